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

// Traefik takes the router of the highest priority that matches, and knows nothing of owners. So the
// table's own matcher is asked about each host and path, and its answers are written out.

// decision gives a host and path to a route.
type decision struct {
	host string
	// path is exact, or a prefix with no final slash.
	path routing.PathMatch
	// route is the route's name, if found.
	route string
	found bool
	// own says that ownRules made it.
	own bool
	// rank is higher for the decision that wins.
	rank int
}

// ranksPerTier exceeds twice the length of any path that a request can have.
const ranksPerTier = 1 << 20

// tier is 0 for the empty host, 1 for a wildcard and 2 for an exact host.
func tier(host string) int { return 2 - routing.HostBreadth(host) }

// above is the host whose decisions take the requests that this one's leave.
func above(host string) string {
	if dot := strings.IndexByte(host, '.'); dot > 0 && tier(host) == 2 {
		return "*" + host[dot:]
	}
	return ""
}

func pathRank(path routing.PathMatch) int {
	if path.Type == routing.PathExact {
		return ranksPerTier/2 - 2
	}
	return min(len(path.Value), ranksPerTier/2-3)
}

// pathsByHost has every host that has a route, and the paths that a request could match.
func pathsByHost(routes map[string]routing.Route) map[string][]routing.PathMatch {
	paths := map[string][]routing.PathMatch{"": {{Type: routing.PathPrefix}}}
	for _, route := range routes {
		path, own := route.Path, paths[route.Host]
		switch {
		case !strings.HasPrefix(path.Value, "/") || !utf8.ValidString(path.Value):
		case path.Type == routing.PathPrefix:
			own = append(own, routing.PathMatch{Type: path.Type, Value: strings.TrimRight(path.Value, "/")})
		case path.Type == routing.PathExact:
			own = append(own, path)
		}
		paths[route.Host] = own
	}
	return paths
}

// decide leaves out each decision that one of a lower rank makes already.
func decide(routes map[string]routing.Route, matcher *match.VirtualHost) []decision {
	paths := pathsByHost(routes)
	var decisions []decision
	// The matcher is asked only about what the patterns leave, but must know their owners.
	plain, patterned := maps.Clone(routes), map[string]bool{}
	for name, route := range routes {
		if capability.IsPattern(route.Path) {
			plain[name], patterned[route.Host] = routing.Route{Host: route.Host, Owner: route.Owner}, true
		}
	}
	if len(patterned) > 0 {
		matcher = match.CompileIngress(plain)
		decisions = ownRules(routes, patterned)
	}
	for _, host := range slices.Sorted(maps.Keys(paths)) {
		candidates := slices.Concat(paths[host], paths[above(host)], paths[""])
		slices.SortFunc(candidates, func(x, y routing.PathMatch) int {
			return cmp.Or(cmp.Compare(pathRank(x), pathRank(y)), cmp.Compare(x.Value, y.Value))
		})
		prefixes := map[string]decision{}
		for _, path := range slices.Compact(candidates) {
			sample := path.Value
			if path.Type == routing.PathPrefix {
				sample += "/\xff" // Under this prefix, and under no longer one.
			}
			made := decision{host: host, path: path, rank: tier(host)*ranksPerTier + pathRank(path)}
			made.route, made.found = matcher.Match(host, sample)
			otherwise, covered := longestPrefix(prefixes, sample)
			if !covered && host != "" {
				otherwise.route, otherwise.found = matcher.Match(above(host), sample)
				covered = true
			}
			if covered && otherwise.route == made.route && otherwise.found == made.found {
				continue
			}
			if decisions = append(decisions, made); path.Type == routing.PathPrefix {
				prefixes[path.Value] = made
			}
		}
	}
	return decisions
}

// ownRules ranks the rules of each host that has a pattern, in the matcher's order and above all its other decisions.
func ownRules(routes map[string]routing.Route, patterned map[string]bool) []decision {
	var decisions []decision
	for _, name := range slices.Backward(slices.Sorted(maps.Keys(routes))) {
		host, path := routes[name].Host, routes[name].Path
		if path.Type == routing.PathPrefix {
			path.Value = strings.TrimRight(path.Value, "/")
		}
		if patterned[host] && (capability.IsPattern(path) || path.Type == routing.PathPrefix || path.Type == routing.PathExact) && utf8.ValidString(path.Value) {
			decisions = append(decisions, decision{host: host, path: path, route: name, found: true, own: true})
		}
	}
	slices.SortStableFunc(decisions, func(x, y decision) int { return cmp.Compare(pathregex.Rank(x.path), pathregex.Rank(y.path)) })
	for i := range decisions {
		decisions[i].rank = tier(decisions[i].host)*ranksPerTier + ranksPerTier/2 + i
	}
	return decisions
}

func longestPrefix(prefixes map[string]decision, path string) (decision, bool) {
	for end := len(path); end >= 0; end = strings.LastIndexByte(path[:end], '/') {
		if made, found := prefixes[path[:end]]; found {
			return made, true
		}
	}
	return decision{}, false
}
