package explain

import (
	"maps"
	"slices"
	"strings"

	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/match"
)

func routeNames(table *routing.Table) []string { return slices.Sorted(maps.Keys(table.Routes)) }

func takesPath(route routing.Route, path string) bool {
	return takes(route, routing.Conditions{}, match.Request{Path: path})
}

// missesByDepth is true of *.example.com for example.com and for a.b.example.com.
func missesByDepth(pattern, host string) bool {
	parent, isWildcard := strings.CutPrefix(pattern, "*.")
	return isWildcard && !covers(pattern, host) && strings.HasSuffix("."+host, "."+parent)
}

// nearMisses are the Ingresses' rules that match and lose, and those that fail to match by one detail.
func nearMisses(table *routing.Table, winner *routing.Route, request Request) []Miss {
	misses, host, path := []Miss{}, request.host(), request.ingressPath(table)
	for _, name := range routeNames(table) {
		route := table.Routes[name]
		var reason, why string
		switch {
		case route.VirtualHost != "", winner != nil && route.Key() == winner.Key():
		case missesByDepth(route.Host, host) && (route.Path.Type == routing.PathPassthrough || takesPath(route, path)):
			reason, why = "WildcardDepth", "a wildcard stands for exactly one label"
		case route.Host != "" && !covers(route.Host, host):
		case route.Path.Type == routing.PathPassthrough:
			reason, why = "Passthrough", "passthrough takes only HTTPS with this server name, and a wildcard only names with no rules of their own"
		case takesPath(route, path):
			reason, why = outranked(route, winner)
		default:
			reason, why = mismatch(route, path, winner == nil || winner.Path.Type == routing.PathFallback)
		}
		if reason != "" {
			misses = append(misses, Miss{ruleOf(route), reason, why})
		}
	}
	return misses
}

func outranked(loser routing.Route, winner *routing.Route) (reason, why string) {
	isFallback := func(route routing.Route) bool { return route.Path.Type == routing.PathFallback }
	switch {
	case winner != nil && winner.Path.Type == routing.PathPassthrough:
		return "Passthrough", "the connection is passed through, so the proxy never sees the path"
	case winner != nil && isFallback(loser) && !isFallback(*winner):
		return "DefaultBackend", "a default backend gets only what no rule matches"
	case winner == nil, routing.HostBreadth(loser.Host) < routing.HostBreadth(winner.Host), isFallback(*winner) && !isFallback(loser):
		return "OtherTeam", "another namespace routes this host, which keeps its requests from the wider rules of namespace " + loser.Owner
	case loser.Host != winner.Host:
		return "CloserHost", "the rules of host " + winner.Host + " come first"
	case winner.Path.Type == routing.PathExact:
		return "ExactPath", "an Exact path wins"
	case winner.Path.Type == routing.PathPrefix && loser.Path.Type == routing.PathPrefix:
		return "LongerPath", "the longer prefix " + winner.Path.Value + " wins"
	case (isPattern(*winner) || isPattern(loser)) && len(winner.Path.Value) > len(loser.Path.Value):
		return "LongerPath", "the longer text " + winner.Path.Value + " wins, however much of the path each matches"
	}
	return "Precedence", winner.Key() + " comes first"
}

func isPattern(route routing.Route) bool {
	return route.Path.Type == routing.PathRegex || route.Path.Type == routing.PathBegins
}

// matchesWithin reports whether an expression would match were it not anchored.
func matchesWithin(route routing.Route, path string) bool {
	route.Path.Value = ".*(?:" + route.Path.Value + ")"
	return takesPath(route, path)
}

// mismatch names the detail that keeps a rule from matching. Paths below the request's are of interest only if no rule matched.
func mismatch(route routing.Route, path string, unmatched bool) (reason, why string) {
	value, lower := route.Path.Value, route
	lower.Path.Value = strings.ToLower(value)
	switch {
	case route.Path.Type == routing.PathRegex && !takesPath(route, path+"/") && matchesWithin(route, path):
		return "RegexStart", "an expression must match from the start of the path"
	case takesPath(route, path+"/"), takesPath(route, strings.TrimSuffix(path, "/")):
		return "TrailingSlash", "the paths differ by a final slash"
	case route.Path.Type != routing.PathRegex && route.Path.Type != routing.PathWholeRegex && takesPath(lower, strings.ToLower(path)):
		return "Case", "paths are case-sensitive"
	case route.Path.Type == routing.PathPrefix && strings.HasPrefix(path, value):
		return "SegmentBoundary", "a prefix matches whole segments, so only a / may follow " + value
	case route.Path.Type == routing.PathExact && strings.HasPrefix(path, strings.TrimSuffix(value, "/")+"/"):
		return "ExactOnly", "an Exact path matches nothing below it; use Prefix for that"
	case unmatched && strings.HasPrefix(value, strings.TrimSuffix(path, "/")+"/"):
		return "PathTooShort", "the rule's path is longer than the request's"
	}
	return "", ""
}

// elsewhere are the near misses of a load balancer that the request does not go to.
func elsewhere(claim *plan.Claim, table *routing.Table, request Request) []Miss {
	var misses []Miss
	host, path := request.host(), request.ingressPath(table)
	for _, name := range routeNames(table) {
		switch route := table.Routes[name]; {
		case route.VirtualHost != "":
			miss := Miss{ruleOf(route), "OtherLoadBalancer", "it is served by " + claim.Title()}
			if spans(route.Host, host) && takesPath(route, path) && !slices.Contains(misses, miss) {
				misses = append(misses, miss)
			}
		case missesByDepth(route.Host, host) && takesPath(route, path):
			misses = append(misses, Miss{ruleOf(route), "WildcardDepth", "a wildcard stands for exactly one label"})
		case covers(route.Host, host) && takesPath(route, path):
			misses = append(misses, Miss{ruleOf(route), "OtherLoadBalancer", "it is served by " + claim.Title()})
		}
	}
	return misses
}
