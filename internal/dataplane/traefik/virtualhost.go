package traefik

import (
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/match"
)

// This file renders virtual hosts. A virtual host is a Gateway listener with its routes. The input is an outline, the
// result of match.Router.Flatten for one port: a list of hosts from the most specific to the least, each with its path
// rules in order. A router's rank sets its priority, as in match.go.

// addVirtualHosts adds the routers for one port's virtual hosts. These routers rank above all Ingress routers, so each
// must exclude the names that Ingress routes serve.
func (r *renderer) addVirtualHosts(listener routing.Listener, port httpListener, outline []match.HostRules) {
	// Work on a copy of the renderer that knows only this port. The copy shares the output maps.
	onPort := *r
	onPort.httpEntryPoints = port.entryPoints
	onPort.httpListeners = []httpListener{port}
	// Start above the three tiers of Ingress routers and their 421 routers. The least specific host gets the lowest
	// ranks.
	rank := 4 * ranksPerTier
	for i, hostRules := range slices.Backward(outline) {
		if hostRules.UsesIngress {
			continue
		}
		name := objectName(fmt.Sprint(listener.Name, " ", hostRules.Host, " ", hostRules.MultiLabel))
		hosts := namesRule("HostRegexp", hostRules, outline[:i])
		if hostRules.Stream {
			rank++
			r.hasPassthrough = true
			route := r.table.Routes[hostRules.Rules[0].Route]
			r.out.TCP.Routers[name] = r.withAccessRules(route, router{
				EntryPoints: port.entryPoints,
				Rule:        namesRule("HostSNIRegexp", hostRules, outline[:i]),
				Priority:    rank,
				TLS:         &routerTLS{Passthrough: true},
				Service:     split(r.out.TCP.Services, route.Backends, r.tcpBackend),
			})
			// HTTP requests for this host can still arrive on another host's TLS connection. Answer them with 421.
			onPort.addStatusRouter(name, onPort.httpEntryPoints, hosts, rank*steps+stepRoute, http.StatusMisdirectedRequest)
			continue
		}
		if hostRules.Host != "" && routing.IsPlain(hostRules.Host, ".-") {
			// A Host matcher makes Traefik terminate TLS for this name, even if a wildcard over it is passed through.
			hosts = hostRule(hostRules.Host, false)
		}
		rank = onPort.addHostRules(name, hosts, hostRules.Rules, rank)
	}
	r.faults = onPort.faults
}

// addHostRules adds the routers for each path rule of one host, which hostsRule matches. All the routers rank above the
// given rank. It returns the highest rank that it used.
func (r *renderer) addHostRules(namePrefix, hostsRule string, rules []match.Rule, rank int) int {
	top := rank + len(rules) + 1
	var admissionRules []string
	for _, each := range slices.Backward(rules) {
		rank++
		path := routing.PathMatch{Type: routing.PathPrefix, Value: each.Path}
		if each.Exact {
			path.Type = routing.PathExact
		}
		name := namePrefix + "-" + objectName(string(path.Type)+" "+path.Value)
		rule := allOf(hostsRule, pathRule(path))
		route, found := r.table.Routes[each.Route]
		if !found {
			r.addStatusRouter(name, r.httpEntryPoints, rule, rank*steps+stepRoute, http.StatusNotFound)
			continue
		}
		open := r.addRoute(name, rule, rank*steps, each.Route)
		if admits, protected := r.admissionRule(route, open); protected {
			// Refuse the paths that a lenient backend could read as this protected route's.
			admissionRules = append(admissionRules, admits)
			if path.Value != "" {
				r.addStatusRouter(
					name+"-loose",
					r.httpEntryPoints,
					allOf(hostsRule, looseRule(path), "!("+admits+")"),
					top*steps+stepRoute,
					http.StatusForbidden,
				)
			}
		}
	}
	r.refuseHiddenDots(namePrefix+"-dots", hostsRule, admissionRules, top*steps+stepHiddenDots)
	return top
}

// namesRule returns a rule that matches a host's names. matcher is HostRegexp or HostSNIRegexp. moreSpecific lists the
// hosts before this one in the outline. Most of those win by their rank, but the rule must exclude two kinds: a host
// that the Ingress routes serve, whose routers rank lower, and an HTTP host under a passthrough host, which has no TCP
// router.
func namesRule(matcher string, hostRules match.HostRules, moreSpecific []match.HostRules) string {
	var others []string
	for _, other := range moreSpecific {
		if hostRules.Covers(other) && (other.UsesIngress || hostRules.Stream && !other.Stream) {
			// Hosts within the excluded one have routers of their own, which rank higher.
			others = append(others, "(?:"+namesPattern(other)+")")
		}
	}
	rule := matcher + "(`" + namesPattern(hostRules) + "`)"
	if len(others) > 0 {
		rule = allOf(rule, "!"+matcher+"(`"+strings.Join(others, "|")+"`)")
	}
	return rule
}

// namesPattern returns a regular expression for a host's names.
func namesPattern(hostRules match.HostRules) string {
	switch {
	case hostRules.Host == "":
		return "^.*$"
	case hostRules.MultiLabel:
		return "(?i)^.+" + literal(hostRules.Host[1:]) + `\.?$`
	}
	return hostPattern(hostRules.Host)
}
