package traefik

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/berth-lb/berth/internal/dataplane/pathregex"
	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/capability"
	"github.com/berth-lb/berth/internal/routing/match"
)

// Traefik uses the matching router with the highest priority, and cannot express which namespace owns a host. So this
// file runs Berth's own matcher on each host and path of the Ingress routes. Each answer is a decision, which render.go
// turns into routers.
//
// A decision's rank becomes its routers' priority. Ranks come in three tiers: exact hosts rank above wildcards, and
// wildcards above the empty host. The lower half of a tier has the prefixes by length, and then the exact paths. The
// upper half is for hosts with a pattern, which is a path that is a regular expression or a string prefix.

// decision records which route serves a host and path.
type decision struct {
	host string
	// path is exact, or a prefix with no final slash.
	path routing.PathMatch
	// route is the route's name.
	route string
	// found is false if no route matches. The request then gets a 404.
	found bool
	// byPattern is true for a decision that comes from patternHostDecisions.
	byPattern bool
	// rank is higher for the decision that wins.
	rank int
}

// ranksPerTier is more than twice the length of any path that a request can have, so a path's length fits in half a
// tier.
const ranksPerTier = 1 << 20

// hostTier is 0 for the empty host, 1 for a wildcard and 2 for an exact host.
func hostTier(host string) int { return 2 - routing.HostBreadth(host) }

// fallbackHost returns the host whose routes get the requests that match none of this host's. That is the wildcard over
// an exact host, and otherwise the empty host.
func fallbackHost(host string) string {
	if dot := strings.IndexByte(host, '.'); dot > 0 && hostTier(host) == 2 {
		return "*" + host[dot:]
	}
	return ""
}

// pathRank returns a path's rank within the lower half of its tier. An exact path ranks above every prefix.
func pathRank(path routing.PathMatch) int {
	if path.Type == routing.PathExact {
		return ranksPerTier/2 - 2
	}
	return min(len(path.Value), ranksPerTier/2-3)
}

// pathsByHost returns the exact paths and prefixes of every host that has a route. It skips paths that no request could
// match.
func pathsByHost(routes map[string]routing.Route) map[string][]routing.PathMatch {
	paths := map[string][]routing.PathMatch{"": {{Type: routing.PathPrefix}}}
	for _, route := range routes {
		path := route.Path
		own := paths[route.Host]
		switch {
		case !strings.HasPrefix(path.Value, "/") || !utf8.ValidString(path.Value): // Skip the path, but keep the host.
		case path.Type == routing.PathPrefix:
			own = append(own, routing.PathMatch{Type: path.Type, Value: strings.TrimRight(path.Value, "/")})
		case path.Type == routing.PathExact:
			own = append(own, path)
		}
		paths[route.Host] = own
	}
	return paths
}

// decide returns a decision for each host and path. It omits a decision if one of lower rank gives the same result.
func decide(routes map[string]routing.Route, matcher *match.VirtualHost) []decision {
	paths := pathsByHost(routes)
	var decisions []decision
	// patternHostDecisions handles the patterns. The matcher needs only their hosts and owners.
	withoutPatterns := maps.Clone(routes)
	patternHosts := map[string]bool{}
	for name, route := range routes {
		if capability.IsPattern(route.Path) {
			withoutPatterns[name] = routing.Route{Host: route.Host, Owner: route.Owner}
			patternHosts[route.Host] = true
		}
	}
	if len(patternHosts) > 0 {
		matcher = match.CompileIngress(withoutPatterns)
		decisions = patternHostDecisions(routes, patternHosts)
	}
	for _, host := range slices.Sorted(maps.Keys(paths)) {
		candidates := slices.Concat(paths[host], paths[fallbackHost(host)], paths[""])
		slices.SortFunc(candidates, func(x, y routing.PathMatch) int {
			return cmp.Or(cmp.Compare(pathRank(x), pathRank(y)), cmp.Compare(x.Value, y.Value))
		})
		prefixes := map[string]decision{}
		for _, path := range slices.Compact(candidates) {
			sample := path.Value
			if path.Type == routing.PathPrefix {
				sample += "/\xff" // No route has this segment, so the sample matches no longer prefix than this one.
			}
			next := decision{host: host, path: path, rank: hostTier(host)*ranksPerTier + pathRank(path)}
			next.route, next.found = matcher.Match(host, sample)
			// Find where the request would go without this decision: to a shorter prefix, or else to the fallback host.
			broader, covered := longestPrefix(prefixes, sample)
			if !covered && host != "" {
				broader.route, broader.found = matcher.Match(fallbackHost(host), sample)
				covered = true
			}
			if covered && broader.route == next.route && broader.found == next.found {
				continue
			}
			decisions = append(decisions, next)
			if path.Type == routing.PathPrefix {
				prefixes[path.Value] = next
			}
		}
	}
	return decisions
}

// patternHostDecisions returns a decision for each route of the hosts that have a pattern. They rank in the matcher's
// order, above all other decisions for the host.
func patternHostDecisions(routes map[string]routing.Route, patternHosts map[string]bool) []decision {
	var decisions []decision
	for _, name := range slices.Backward(slices.Sorted(maps.Keys(routes))) {
		host := routes[name].Host
		path := routes[name].Path
		if path.Type == routing.PathPrefix {
			path.Value = strings.TrimRight(path.Value, "/")
		}
		matchesByPath := capability.IsPattern(path) || path.Type == routing.PathPrefix || path.Type == routing.PathExact
		if patternHosts[host] && matchesByPath && utf8.ValidString(path.Value) {
			decisions = append(decisions, decision{host: host, path: path, route: name, found: true, byPattern: true})
		}
	}
	slices.SortStableFunc(decisions, func(x, y decision) int { return cmp.Compare(pathregex.Rank(x.path), pathregex.Rank(y.path)) })
	for i := range decisions {
		decisions[i].rank = hostTier(decisions[i].host)*ranksPerTier + ranksPerTier/2 + i
	}
	return decisions
}

// longestPrefix returns the decision of the longest prefix that covers a path, and whether there is one.
func longestPrefix(prefixes map[string]decision, path string) (decision, bool) {
	for end := len(path); end >= 0; end = strings.LastIndexByte(path[:end], '/') {
		if next, found := prefixes[path[:end]]; found {
			return next, true
		}
	}
	return decision{}, false
}
