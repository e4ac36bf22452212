package traefik

import (
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/match"
)

// virtualHosts adds the routers of one port's outline. They rank above all others, so each leaves out the names of the plain sites within it.
func (r *renderer) virtualHosts(listener routing.Listener, port front, outline []match.Site) {
	on := *r
	on.web, on.fronts = port.entries, []front{port}
	rank := 4 * ranksPerTier
	for i, site := range slices.Backward(outline) {
		if site.Plain {
			continue
		}
		name := label(fmt.Sprint(listener.Name, " ", site.Host, " ", site.Deep))
		hosts := siteRule("HostRegexp", site, outline[:i])
		if site.Stream {
			rank, r.streamed = rank+1, true
			route := r.table.Routes[site.Rules[0].Route]
			r.out.TCP.Routers[name] = r.guardStream(route, router{
				EntryPoints: port.entries, Rule: siteRule("HostSNIRegexp", site, outline[:i]), Priority: rank, TLS: &routerTLS{Passthrough: true},
				Service: split(r.out.TCP.Services, route.Backends, r.tcpBackend),
			})
			// Its requests can still come on another host's connection.
			on.answer(name, on.web, hosts, rank*steps+stepRoute, http.StatusMisdirectedRequest)
			continue
		}
		if site.Host != "" && routing.IsPlain(site.Host, ".-") {
			hosts = hostRule(site.Host, false) // So that Traefik ends TLS for it, whatever wildcard is passed through.
		}
		rank = on.site(name, hosts, site.Rules, rank)
	}
	r.faults = on.faults
}

// site adds a router for each rule, above a rank, and returns the highest rank that it has used.
func (r *renderer) site(siteName, hosts string, rules []match.Rule, rank int) int {
	top := rank + len(rules) + 1
	var admitted []string
	for _, each := range slices.Backward(rules) {
		rank++
		path := routing.PathMatch{Type: routing.PathPrefix, Value: each.Path}
		if each.Exact {
			path.Type = routing.PathExact
		}
		name, rule := siteName+"-"+label(string(path.Type)+" "+path.Value), all(hosts, pathRule(path))
		route, found := r.table.Routes[each.Route]
		if !found {
			r.answer(name, r.web, rule, rank*steps+stepRoute, http.StatusNotFound)
			continue
		}
		if admits, guarded := r.admissionRule(route, r.route(name, rule, rank*steps, route)); guarded {
			// A backend could take these paths for the guarded route's.
			admitted = append(admitted, admits)
			if path.Value != "" {
				r.answer(name+"-loose", r.web, all(hosts, looseRule(path), "!("+admits+")"), top*steps+stepRoute, http.StatusForbidden)
			}
		}
	}
	r.refuseHiddenDots(siteName+"-dots", hosts, admitted, top*steps+stepHiddenDots)
	return top
}

// siteRule matches a site's names, but for those of the earlier sites that no router of a higher rank would take.
func siteRule(matcher string, site match.Site, earlier []match.Site) string {
	var others []string
	for _, other := range earlier {
		if site.Covers(other) && (other.Plain || site.Stream && !other.Stream) {
			// Sites within the other have routers of their own, which rank higher.
			others = append(others, "(?:"+sitePattern(other)+")")
		}
	}
	rule := matcher + "(`" + sitePattern(site) + "`)"
	if len(others) > 0 {
		rule = all(rule, "!"+matcher+"(`"+strings.Join(others, "|")+"`)")
	}
	return rule
}

func sitePattern(site match.Site) string {
	switch {
	case site.Host == "":
		return "^.*$"
	case site.Deep:
		return "(?i)^.+" + literal(site.Host[1:]) + `\.?$`
	}
	return hostPattern(site.Host)
}
