package gcp

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"google.golang.org/api/compute/v1"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/control/remoteapi"
	"github.com/berth-lb/berth/internal/routing"
)

const (
	maxHosts, maxPaths, maxServices, maxPathLength = 1000, 1000, 2500, 1024
	// Google takes 1 MB. The rest is room for what it adds. No host may take over half.
	maxMapBytes = 950_000
	emptyRole   = "none"
)

// host is one site's share of a URL map.
type host struct {
	site    remoteapi.Site
	rule    *compute.HostRule
	matcher *compute.PathMatcher
	bytes   int
}

func (r *rendering) urlMap(f front, plain bool) string {
	at := r.global(urlMaps, f.role)
	m := &compute.UrlMap{Name: at.name(), Description: r.mark, DefaultService: r.nowhere(), DefaultRouteAction: abort(http.StatusNotFound)}
	var hosts []host
	for _, site := range f.sites {
		hosts = append(hosts, r.host(site, f.ports, plain))
	}
	// Sites ends with every other host, which always fits. Then the small go first, so that a large one crowds out only itself.
	slices.Reverse(hosts)
	slices.SortFunc(hosts[1:], func(x, y host) int {
		return cmp.Or(cmp.Compare(x.bytes, y.bytes), cmp.Compare(x.site.Host, y.site.Host))
	})
	bytes, used := 0, map[string]bool{}
	for _, h := range hosts {
		fresh := slices.DeleteFunc(servicesOf(h.matcher), func(link string) bool { return link == "" || used[link] })
		if len(m.HostRules) == maxHosts || bytes+h.bytes > maxMapBytes || len(used)+len(fresh) > maxServices {
			for _, rule := range h.site.Rules {
				if route, found := r.Table.Routes[rule.Route]; found && route.Host == h.site.Host {
					r.Refuse(route.Source, fault.Errorf("host %s is left out: a URL map takes 1,000 hosts, 2,500 backends and 1 MB", route.Host).
						WithRemedy("move it to another claim"))
				}
			}
			continue
		}
		bytes += h.bytes
		m.HostRules, m.PathMatchers = append(m.HostRules, h.rule), append(m.PathMatchers, h.matcher)
		for _, link := range fresh {
			used[link] = true
			if backend, found := r.backends[link]; found {
				r.service(backend)
			}
		}
		r.keepIdleServices(h.site)
	}
	slices.SortFunc(m.HostRules, func(x, y *compute.HostRule) int { return cmp.Compare(x.PathMatcher, y.PathMatcher) })
	slices.SortFunc(m.PathMatchers, func(x, y *compute.PathMatcher) int { return cmp.Compare(x.Name, y.Name) })
	return r.add(at, m)
}

// keepIdleServices keeps those with no endpoint or no weight just now, since making one again takes minutes.
func (r *rendering) keepIdleServices(site remoteapi.Site) {
	for _, rule := range site.Rules {
		route := r.Table.Routes[rule.Route]
		for _, share := range route.Backends {
			if _, found := r.Table.Backends[share.Name]; found && r.unservable(route) == nil {
				r.service(share.Name)
			}
		}
	}
}

// nowhere is a service with no backends. A rule must name a service even if it aborts every request.
func (r *rendering) nowhere() string {
	at := r.global(services, emptyRole)
	if r.objects[at] == nil {
		r.emptyService(at)
	}
	return r.link(at)
}

func abort(status int64) *compute.HttpRouteAction {
	return &compute.HttpRouteAction{FaultInjectionPolicy: &compute.HttpFaultInjection{Abort: &compute.HttpFaultAbort{HttpStatus: status, Percentage: 100}}}
}

func (r *rendering) host(site remoteapi.Site, ports []uint16, plain bool) host {
	name := "host-" + digest(site.Host)
	h := host{
		site:    site,
		rule:    &compute.HostRule{Hosts: []string{cmp.Or(site.Host, "*")}, PathMatcher: name},
		matcher: &compute.PathMatcher{Name: name, DefaultService: r.nowhere(), DefaultRouteAction: abort(http.StatusNotFound)},
	}
	if site.Host != "" { // Google compares the Host header with its port.
		for _, port := range ports {
			h.rule.Hosts = append(h.rule.Hosts, fmt.Sprint(site.Host, ":", port))
		}
	}
	h.bytes = len(encode(h.rule)) + len(encode(h.matcher))
	paths := 0
	// The widest go first, so that what is left out has a rule to fall to.
	for _, rule := range slices.Backward(site.Rules) {
		if rule == (remoteapi.Rule{}) { // The matcher's default is this 404.
			continue
		}
		made, morePaths, moreBytes := r.routeRules(site, rule, plain), 0, 0
		for _, each := range made {
			morePaths, moreBytes = morePaths+len(each.MatchRules), moreBytes+len(encode(each))+len(`"priority":1000,,`)
		}
		if len(rule.Path) >= maxPathLength || paths+morePaths > maxPaths || h.bytes+moreBytes > maxMapBytes/2 {
			r.Refuse(r.Table.Routes[rule.Route].Source, fault.Errorf("path %.80q of host %s is left out: a host takes 1,000 paths (a prefix counts twice) of under "+
				"1,024 bytes, and 475 kB of rules", rule.Path, h.rule.Hosts[0]).WithRemedy("use fewer or shorter ones"))
			continue
		}
		paths, h.bytes = paths+morePaths, h.bytes+moreBytes
		h.matcher.RouteRules = append(h.matcher.RouteRules, made...)
	}
	slices.Reverse(h.matcher.RouteRules)
	for i, rule := range h.matcher.RouteRules {
		rule.Priority = int64(i + 1)
	}
	return h
}

// routeRules spells a prefix as two matches, since Google's prefixes know no segments.
func (r *rendering) routeRules(site remoteapi.Site, rule remoteapi.Rule, plain bool) []*compute.HttpRouteRule {
	var matches []*compute.HttpRouteRuleMatch
	if rule.Path != "" {
		matches = append(matches, &compute.HttpRouteRuleMatch{FullPathMatch: rule.Path})
	}
	if !rule.Exact {
		matches = append(matches, &compute.HttpRouteRuleMatch{PrefixMatch: rule.Path + "/"})
	}
	route, found := r.Table.Routes[rule.Route]
	if !found {
		return []*compute.HttpRouteRule{{MatchRules: matches, Service: r.nowhere(), RouteAction: abort(http.StatusNotFound)}}
	}
	closed := []*compute.HttpRouteRule{{MatchRules: matches, Service: r.nowhere(), RouteAction: abort(http.StatusServiceUnavailable)}}
	if problem := r.unservable(route); problem != nil {
		r.Refuse(route.Source, fault.Errorf("the route %.120q is closed: %w", route.Host+route.Path.Value, problem))
		return closed
	}
	changes := changesOf(route)
	if to := changes.redirect; to != nil && (plain || !to.OnlyPlain) {
		codes := map[int]string{301: "MOVED_PERMANENTLY_DEFAULT", 302: "FOUND", 303: "SEE_OTHER", 307: "TEMPORARY_REDIRECT", 308: "PERMANENT_REDIRECT"}
		redirect := &compute.HttpRedirectAction{HttpsRedirect: true, RedirectResponseCode: codes[to.Status], HostRedirect: to.Host}
		if to.Host == "" && !strings.HasPrefix(site.Host, "*") { // It drops a listener's port.
			redirect.HostRedirect = site.Host
		}
		return []*compute.HttpRouteRule{{MatchRules: matches, UrlRedirect: redirect}}
	}
	shares := remoteapi.Shares(route, r.Table)
	if len(shares) == 0 {
		return closed
	}
	if changes.prefix == "" {
		return []*compute.HttpRouteRule{r.forward(matches, shares, changes, "")}
	}
	var made []*compute.HttpRouteRule
	for _, match := range matches {
		path := rewritten(route.Path, match.FullPathMatch+match.PrefixMatch, changes.prefix)
		if len(path) > maxPathLength {
			r.Refuse(route.Source, fault.Errorf("the route %.120q is closed: Google Cloud rewrites to at most 1,024 bytes", route.Host+route.Path.Value).
				WithRemedy("shorten the replacement"))
			return closed
		}
		made = append(made, r.forward([]*compute.HttpRouteRuleMatch{match}, shares, changes, path))
	}
	return made
}

// rewritten is what takes the place of all that a rule matched, which may be more than its route's own path.
func rewritten(own routing.PathMatch, matched, with string) string {
	rest := strings.TrimPrefix(matched, strings.TrimRight(own.Value, "/"))
	if own.Type == routing.PathExact || rest == "" {
		return with
	}
	return strings.TrimRight(with, "/") + rest
}

func (r *rendering) forward(matches []*compute.HttpRouteRuleMatch, shares []routing.WeightedBackend, changes changes, path string) *compute.HttpRouteRule {
	rule, action := &compute.HttpRouteRule{MatchRules: matches, HeaderAction: changes.headerAction()}, new(compute.HttpRouteAction)
	if path != "" || changes.host != "" {
		rule.RouteAction, action.UrlRewrite = action, &compute.UrlRewrite{PathPrefixRewrite: path, HostRewrite: changes.host}
	}
	if len(shares) == 1 {
		rule.Service = r.serviceLink(shares[0].Name)
		return rule
	}
	const maxWeight = 1000
	weights, heaviest := map[string]int64{}, int64(maxWeight)
	for _, share := range shares {
		weights[share.Name] += int64(share.Weight)
		heaviest = max(heaviest, weights[share.Name])
	}
	for _, share := range shares {
		if weight, first := weights[share.Name]; first {
			delete(weights, share.Name)
			action.WeightedBackendServices = append(action.WeightedBackendServices,
				&compute.WeightedBackendService{BackendService: r.serviceLink(share.Name), Weight: max(1, weight*maxWeight/heaviest)})
		}
	}
	rule.RouteAction = action
	return rule
}
