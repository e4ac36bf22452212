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

// This file renders URL maps, Google's routing tables. For each host, a URL map has a host rule that names a path
// matcher, and the path matcher holds the host's route rules in order. plainHTTP is true for the map of the HTTP ports,
// and false for that of the HTTPS ports.

const (
	// Google limits the hosts and backend services of a URL map, the paths of one host, and the bytes of one path.
	maxHosts, maxPaths, maxServices, maxPathLength = 1000, 1000, 2500, 1024
	// Google limits a URL map to 1 MB, including the fields that it adds. One host may use at most half of
	// maxMapBytes.
	maxMapBytes = 950_000
	// emptyRole ends the name of the backend service that has no backends.
	emptyRole = "none"
)

// renderedHost is one host's part of a URL map, with its encoded size in bytes.
type renderedHost struct {
	source  remoteapi.HostRules
	rule    *compute.HostRule
	matcher *compute.PathMatcher
	bytes   int
}

// addURLMap adds a port group's URL map and the backend services that it uses, and returns the map's URL. Hosts that
// do not fit in Google's limits are left out, with a fault on their routes.
func (r *renderer) addURLMap(group portGroup, protocol routing.Protocol) string {
	plainHTTP := protocol == routing.HTTP
	at := r.globalRef(urlMaps, group.role)
	m := &compute.UrlMap{
		Name:               at.name(),
		Description:        r.mark,
		DefaultService:     r.emptyServiceLink(),
		DefaultRouteAction: abortAction(http.StatusNotFound),
	}
	var hosts []renderedHost
	for _, hostRules := range group.hostRules {
		hosts = append(hosts, r.renderHost(hostRules, group.ports, plainHTTP))
	}
	// The last entry is the catch-all host. It goes first, so that it always fits. The other hosts follow from the
	// smallest, so that a large host cannot push out small ones.
	slices.Reverse(hosts)
	slices.SortFunc(hosts[1:], func(x, y renderedHost) int {
		return cmp.Or(cmp.Compare(x.bytes, y.bytes), cmp.Compare(x.source.Host, y.source.Host))
	})
	bytes := 0
	used := map[string]bool{}
	for _, h := range hosts {
		newServices := slices.DeleteFunc(servicesOf(h.matcher), func(link string) bool { return link == "" || used[link] })
		if len(m.HostRules) == maxHosts || bytes+h.bytes > maxMapBytes || len(used)+len(newServices) > maxServices {
			for _, rule := range h.source.Rules {
				if route, found := r.Table.Routes[rule.Route]; found && route.Host == h.source.Host {
					r.Refuse(route.Source, fault.Errorf(
						"host %s is left out: a Google Cloud URL map holds at most 1,000 hosts, 2,500 backends and 1 MB", route.Host).
						WithRemedy("move it to another claim"))
				}
			}
			continue
		}
		bytes += h.bytes
		m.HostRules = append(m.HostRules, h.rule)
		m.PathMatchers = append(m.PathMatchers, h.matcher)
		for _, link := range newServices {
			used[link] = true
			if backend, found := r.backends[link]; found {
				r.addService(backend)
			}
		}
		r.addIdleServices(h.source)
	}
	slices.SortFunc(m.HostRules, func(x, y *compute.HostRule) int { return cmp.Compare(x.PathMatcher, y.PathMatcher) })
	slices.SortFunc(m.PathMatchers, func(x, y *compute.PathMatcher) int { return cmp.Compare(x.Name, y.Name) })
	return r.add(at, m)
}

// addIdleServices adds the backend services of a host's routes even if they have no endpoint or no weight now.
// Deleting such a service would be costly, since creating it again takes minutes.
func (r *renderer) addIdleServices(hostRules remoteapi.HostRules) {
	for _, rule := range hostRules.Rules {
		route := r.Table.Routes[rule.Route]
		for _, weighted := range route.Backends {
			if _, found := r.Table.Backends[weighted.Name]; found && r.checkRoute(route) == nil {
				r.addService(weighted.Name)
			}
		}
	}
}

// emptyServiceLink returns the URL of a backend service with no backends, and adds that service if needed. Google
// requires a rule to name a service even if the rule aborts every request.
func (r *renderer) emptyServiceLink() string {
	at := r.globalRef(services, emptyRole)
	if r.objects[at] == nil {
		r.addEmptyService(at)
	}
	return r.link(at)
}

// abortAction returns a route action that answers every request with the given status.
func abortAction(status int64) *compute.HttpRouteAction {
	return &compute.HttpRouteAction{
		FaultInjectionPolicy: &compute.HttpFaultInjection{Abort: &compute.HttpFaultAbort{HttpStatus: status, Percentage: 100}},
	}
}

// renderHost returns the host rule and path matcher for one host. Paths that do not fit in Google's limits are left
// out, with a fault on their routes.
func (r *renderer) renderHost(hostRules remoteapi.HostRules, ports []uint16, plainHTTP bool) renderedHost {
	name := "host-" + digest(hostRules.Host)
	h := renderedHost{
		source: hostRules,
		rule:   &compute.HostRule{Hosts: []string{cmp.Or(hostRules.Host, "*")}, PathMatcher: name},
		matcher: &compute.PathMatcher{
			Name:               name,
			DefaultService:     r.emptyServiceLink(),
			DefaultRouteAction: abortAction(http.StatusNotFound),
		},
	}
	if hostRules.Host != "" { // Google matches the Host header with its port included.
		for _, port := range ports {
			h.rule.Hosts = append(h.rule.Hosts, fmt.Sprint(hostRules.Host, ":", port))
		}
	}
	h.bytes = len(encode(h.rule)) + len(encode(h.matcher))
	paths := 0
	// Add the least specific rules first, so that requests for a path that is left out still match a broader rule.
	for _, rule := range slices.Backward(hostRules.Rules) {
		if rule == (remoteapi.Rule{}) { // The matcher's default action already answers 404.
			continue
		}
		rendered := r.routeRules(hostRules, rule, plainHTTP)
		morePaths := 0
		moreBytes := 0
		for _, each := range rendered {
			morePaths = morePaths + len(each.MatchRules)
			// The rules get their priorities only below, so allow for that field and for a comma between rules.
			moreBytes = moreBytes + len(encode(each)) + len(`"priority":1000,,`)
		}
		if len(rule.Path) >= maxPathLength || paths+morePaths > maxPaths || h.bytes+moreBytes > maxMapBytes/2 {
			r.Refuse(r.Table.Routes[rule.Route].Source, fault.Errorf(
				"path %.80q of host %s is left out: Google Cloud allows a host 1,000 paths (a prefix counts twice), each under "+
					"1,024 bytes, and 475 kB of rules", rule.Path, h.rule.Hosts[0]).
				WithRemedy("use fewer or shorter paths"))
			continue
		}
		paths = paths + morePaths
		h.bytes = h.bytes + moreBytes
		h.matcher.RouteRules = append(h.matcher.RouteRules, rendered...)
	}
	slices.Reverse(h.matcher.RouteRules)
	for i, rule := range h.matcher.RouteRules {
		rule.Priority = int64(i + 1)
	}
	return h
}

// routeRules returns the URL map's rules for one path. A prefix becomes two matches, /a and /a/, since Google's prefix
// match ignores segment boundaries.
func (r *renderer) routeRules(hostRules remoteapi.HostRules, rule remoteapi.Rule, plainHTTP bool) []*compute.HttpRouteRule {
	var matches []*compute.HttpRouteRuleMatch
	if rule.Path != "" {
		matches = append(matches, &compute.HttpRouteRuleMatch{FullPathMatch: rule.Path})
	}
	if !rule.Exact {
		matches = append(matches, &compute.HttpRouteRuleMatch{PrefixMatch: rule.Path + "/"})
	}
	route, found := r.Table.Routes[rule.Route]
	if !found {
		return []*compute.HttpRouteRule{
			{MatchRules: matches, Service: r.emptyServiceLink(), RouteAction: abortAction(http.StatusNotFound)},
		}
	}
	closed := []*compute.HttpRouteRule{
		{MatchRules: matches, Service: r.emptyServiceLink(), RouteAction: abortAction(http.StatusServiceUnavailable)},
	}
	if problem := r.checkRoute(route); problem != nil {
		r.Refuse(route.Source, fault.Errorf("the route %.120q is closed: %w", route.Host+route.Path.Value, problem))
		return closed
	}
	changes := combineFilters(route)
	if to := changes.redirect; to != nil && (plainHTTP || !to.OnlyPlain) {
		codes := map[int]string{
			301: "MOVED_PERMANENTLY_DEFAULT",
			302: "FOUND",
			303: "SEE_OTHER",
			307: "TEMPORARY_REDIRECT",
			308: "PERMANENT_REDIRECT",
		}
		redirect := &compute.HttpRedirectAction{HttpsRedirect: true, RedirectResponseCode: codes[to.Status], HostRedirect: to.Host}
		// Naming the host drops the listener's port from the Location.
		if to.Host == "" && !strings.HasPrefix(hostRules.Host, "*") {
			redirect.HostRedirect = hostRules.Host
		}
		return []*compute.HttpRouteRule{{MatchRules: matches, UrlRedirect: redirect}}
	}
	backends := remoteapi.UsableBackends(route, r.Table)
	if len(backends) == 0 {
		return closed
	}
	if changes.prefix == "" {
		return []*compute.HttpRouteRule{r.forwardRule(matches, backends, changes, "")}
	}
	var rendered []*compute.HttpRouteRule
	for _, match := range matches {
		path := rewrittenPrefix(route.Path, match.FullPathMatch+match.PrefixMatch, changes.prefix)
		if len(path) > maxPathLength {
			r.Refuse(route.Source, fault.Errorf(
				"the route %.120q is closed: Google Cloud limits a rewritten path to 1,024 bytes", route.Host+route.Path.Value).
				WithRemedy("shorten the replacement"))
			return closed
		}
		rendered = append(rendered, r.forwardRule([]*compute.HttpRouteRuleMatch{match}, backends, changes, path))
	}
	return rendered
}

// rewrittenPrefix returns the text that replaces the part of a path that a rule matched. A rule may match more than
// its route's own path, and that extra part is kept.
func rewrittenPrefix(routePath routing.PathMatch, matched, replacement string) string {
	rest := strings.TrimPrefix(matched, strings.TrimRight(routePath.Value, "/"))
	if routePath.Type == routing.PathExact || rest == "" {
		return replacement
	}
	return strings.TrimRight(replacement, "/") + rest
}

// forwardRule returns a rule that sends matching requests to the backends. If path is set, it replaces the matched
// prefix. Weights are scaled down if one is over Google's maximum.
func (r *renderer) forwardRule(
	matches []*compute.HttpRouteRuleMatch, backends []routing.WeightedBackend, changes filterEffects, path string,
) *compute.HttpRouteRule {
	rule := &compute.HttpRouteRule{MatchRules: matches, HeaderAction: changes.headerAction()}
	action := new(compute.HttpRouteAction)
	if path != "" || changes.host != "" {
		rule.RouteAction = action
		action.UrlRewrite = &compute.UrlRewrite{PathPrefixRewrite: path, HostRewrite: changes.host}
	}
	if len(backends) == 1 {
		rule.Service = r.serviceLink(backends[0].Name)
		return rule
	}
	const maxWeight = 1000
	weights := map[string]int64{}
	heaviest := int64(maxWeight)
	for _, weighted := range backends {
		weights[weighted.Name] += int64(weighted.Weight)
		heaviest = max(heaviest, weights[weighted.Name])
	}
	for _, weighted := range backends {
		if weight, first := weights[weighted.Name]; first {
			delete(weights, weighted.Name)
			action.WeightedBackendServices = append(action.WeightedBackendServices,
				&compute.WeightedBackendService{
					BackendService: r.serviceLink(weighted.Name),
					Weight:         max(1, weight*maxWeight/heaviest),
				})
		}
	}
	rule.RouteAction = action
	return rule
}
