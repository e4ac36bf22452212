package explain

import (
	"maps"
	"slices"
	"strings"

	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/match"
)

// This file finds near misses among the Ingresses' routes in a route table: rules that almost took the request. The
// winner is the route that did take it. Functions here return a CamelCase reason, and a "why" that says the same in
// words. A route of type PathFallback is a default backend, and a route with a VirtualHost is a Gateway's.

func routeNames(table *routing.Table) []string { return slices.Sorted(maps.Keys(table.Routes)) }

// matchesPath reports whether a route matches a path. It ignores the route's host and conditions.
func matchesPath(route routing.Route, path string) bool {
	return matchesWith(route, routing.Conditions{}, match.Request{Path: path})
}

// isWrongWildcardDepth reports whether a host is in a wildcard's domain, but has too few or too many labels to match.
// For *.example.com, that is true of example.com and of a.b.example.com.
func isWrongWildcardDepth(pattern, host string) bool {
	domain, isWildcard := strings.CutPrefix(pattern, "*.")
	return isWildcard && !ingressHostCovers(pattern, host) && strings.HasSuffix("."+host, "."+domain)
}

// ingressMisses lists the Ingresses' routes that match the request but lose to the winner, and those that fail to match by one detail.
// The winner is nil if no route matched. The result is never nil.
func ingressMisses(table *routing.Table, winner *routing.Route, request Request) []NearMiss {
	misses := []NearMiss{}
	host, path := request.host(), request.ingressPath(table)
	noRuleMatched := winner == nil || winner.Path.Type == routing.PathFallback
	for _, name := range routeNames(table) {
		route := table.Routes[name]
		isWinner := winner != nil && route.Key() == winner.Key()
		if route.VirtualHost != "" || isWinner {
			continue
		}
		isPassthrough := route.Path.Type == routing.PathPassthrough
		var reason, why string
		switch {
		case isWrongWildcardDepth(route.Host, host) && (isPassthrough || matchesPath(route, path)):
			reason = "WildcardDepth"
			why = "a wildcard stands for exactly one label"
		case route.Host != "" && !ingressHostCovers(route.Host, host):
			continue
		case isPassthrough:
			reason = "Passthrough"
			why = "passthrough takes only HTTPS with this server name, and a wildcard only names with no rules of their own"
		case matchesPath(route, path):
			reason, why = explainIngressPrecedence(route, winner)
		default:
			reason, why = explainPathMismatch(route, path, noRuleMatched)
		}
		if reason != "" {
			misses = append(misses, NearMiss{ruleOf(route), reason, why})
		}
	}
	return misses
}

// explainIngressPrecedence says why an Ingress's route did not get a request that it matches. The winner is nil if no route got it.
func explainIngressPrecedence(loser routing.Route, winner *routing.Route) (reason, why string) {
	otherTeam := "another namespace routes this host, which keeps its requests from the wider rules of namespace " + loser.Owner
	if winner == nil {
		return "OtherTeam", otherTeam
	}
	loserIsDefault := loser.Path.Type == routing.PathFallback
	winnerIsDefault := winner.Path.Type == routing.PathFallback
	switch {
	case winner.Path.Type == routing.PathPassthrough:
		return "Passthrough", "the connection is passed through, so the proxy never sees the path"
	case loserIsDefault && !winnerIsDefault:
		return "DefaultBackend", "a default backend gets only what no rule matches"
	case routing.HostBreadth(loser.Host) < routing.HostBreadth(winner.Host), winnerIsDefault && !loserIsDefault:
		// The loser has the narrower host, or is a real rule that lost to a default backend. By precedence it would have
		// won, so only the ownership of the host can have excluded it.
		return "OtherTeam", otherTeam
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

// isPattern reports whether a route's path is a regular expression, or a prefix that need not end at a slash.
func isPattern(route routing.Route) bool {
	return route.Path.Type == routing.PathRegex || route.Path.Type == routing.PathBegins
}

// matchesUnanchored reports whether a route's regular expression would match if it could begin anywhere in the path.
func matchesUnanchored(route routing.Route, path string) bool {
	route.Path.Value = ".*(?:" + route.Path.Value + ")"
	return matchesPath(route, path)
}

// explainPathMismatch names the detail that keeps a route from matching a path. The reason is "" if the two are not close.
// A route for a longer path counts as close only if no rule matched the request.
func explainPathMismatch(route routing.Route, path string, noRuleMatched bool) (reason, why string) {
	rulePath := route.Path.Value
	lowerCaseRoute := route
	lowerCaseRoute.Path.Value = strings.ToLower(rulePath)
	isRegex := route.Path.Type == routing.PathRegex || route.Path.Type == routing.PathWholeRegex
	switch {
	case route.Path.Type == routing.PathRegex && !matchesPath(route, path+"/") && matchesUnanchored(route, path):
		return "RegexStart", "an expression must match from the start of the path"
	case matchesPath(route, path+"/"), matchesPath(route, strings.TrimSuffix(path, "/")):
		return "TrailingSlash", "the paths differ by a final slash"
	case !isRegex && matchesPath(lowerCaseRoute, strings.ToLower(path)):
		return "Case", "paths are case-sensitive"
	case route.Path.Type == routing.PathPrefix && strings.HasPrefix(path, rulePath):
		return "SegmentBoundary", "a prefix matches whole segments, so only a / may follow " + rulePath
	case route.Path.Type == routing.PathExact && isBelow(path, rulePath):
		return "ExactOnly", "an Exact path matches nothing below it; use Prefix for that"
	case noRuleMatched && isBelow(rulePath, path):
		return "PathTooShort", "the rule's path is longer than the request's"
	}
	return "", ""
}

// isBelow reports whether a path continues a parent path after a slash, as /a/b continues /a.
func isBelow(path, parent string) bool {
	return strings.HasPrefix(path, strings.TrimSuffix(parent, "/")+"/")
}

// otherBalancerMisses lists the near misses in the route table of a load balancer that the request does not go to.
func otherBalancerMisses(claim *plan.Claim, table *routing.Table, request Request) []NearMiss {
	var misses []NearMiss
	host, path := request.host(), request.ingressPath(table)
	for _, name := range routeNames(table) {
		route := table.Routes[name]
		servedThere := NearMiss{ruleOf(route), "OtherLoadBalancer", "it is served by " + claim.Title()}
		switch {
		case route.VirtualHost != "":
			if gatewayHostCovers(route.Host, host) && matchesPath(route, path) && !slices.Contains(misses, servedThere) {
				misses = append(misses, servedThere)
			}
		case isWrongWildcardDepth(route.Host, host) && matchesPath(route, path):
			misses = append(misses, NearMiss{ruleOf(route), "WildcardDepth", "a wildcard stands for exactly one label"})
		case ingressHostCovers(route.Host, host) && matchesPath(route, path):
			misses = append(misses, servedThere)
		}
	}
	return misses
}
