package explain

import (
	"maps"
	"slices"
	"strings"

	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/match"
)

// This file tells the user of `berth explain` why a request did not go to an Ingress rule that looks as if it fits.
// gatewaymisses.go does the same for the routes of Gateways.
//
// Terms:
//   - The winner is the route that gets the request.
//   - A near miss is any other route that almost got the request. It is either a loser, which matches the request but
//     ranks below the winner, or a route that fails to match by one detail, such as a final slash.
//   - A near miss has a reason, which is one CamelCase word, and a "why", which says the same in a sentence.
//
// A route table has the routes of both Ingresses and Gateways. Only a Gateway's route has a VirtualHost. A route of type
// PathFallback is an Ingress's default backend. A route of type PathPassthrough takes whole TLS connections by their
// server name, so it has no path.

func routeNames(table *routing.Table) []string { return slices.Sorted(maps.Keys(table.Routes)) }

// matchesPath reports whether a route matches a path. It ignores the route's host and conditions.
func matchesPath(route routing.Route, path string) bool {
	return matchesWith(route, routing.Conditions{}, match.Request{Path: path})
}

// isWrongWildcardDepth reports whether a host is in the domain of a wildcard, but has too few or too many labels to match.
// An Ingress's wildcard stands for exactly one label. So *.example.com matches neither example.com nor a.b.example.com.
func isWrongWildcardDepth(pattern, host string) bool {
	domain, isWildcard := strings.CutPrefix(pattern, "*.")
	return isWildcard && !ingressHostCovers(pattern, host) && strings.HasSuffix("."+host, "."+domain)
}

// ingressMisses lists the near misses among the Ingresses' routes in the table that gets the request.
// The winner is nil if no route matched. The result may be empty, but is never nil.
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
			continue // The route is for an unrelated host. A route with no host is for every host.
		case isPassthrough:
			// The host fits, but the route did not get the connection. A passthrough route gets only HTTPS connections. If
			// its host is a wildcard, it also gets no server name that has rules of its own.
			reason = "Passthrough"
			why = "passthrough takes only HTTPS connections with this server name; " +
				"a wildcard passthrough does not take a name that has its own rules"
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

// explainIngressPrecedence says why an Ingress's route did not get a request, although its host and path both match.
// The winner is nil if no route got the request.
func explainIngressPrecedence(loser routing.Route, winner *routing.Route) (reason, why string) {
	// On a shared claim, a host belongs to one namespace. Requests for that host never fall through to another namespace's
	// wider rules, such as a rule for a wildcard or for every host. That is how a route can match when there is no winner.
	otherTeam := "another namespace routes this host, so its requests never reach the wildcard or hostless rules of namespace " +
		loser.Owner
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
		// The loser has the more specific host, or is a rule that lost to a default backend. The loser ranks higher in both
		// cases, so it can have lost only because the host belongs to another namespace.
		return "OtherTeam", otherTeam
	case loser.Host != winner.Host:
		return "CloserHost", "the rules of host " + winner.Host + " come first"
	case winner.Path.Type == routing.PathExact:
		return "ExactPath", "an Exact path wins"
	case winner.Path.Type == routing.PathPrefix && loser.Path.Type == routing.PathPrefix:
		return "LongerPath", "the longer prefix " + winner.Path.Value + " wins"
	case (hasIngressPattern(*winner) || hasIngressPattern(loser)) && len(winner.Path.Value) > len(loser.Path.Value):
		// Patterns are ranked by their length as written in the Ingress, and not by how much of the request's path they match.
		return "LongerPath", "the path " + winner.Path.Value + " wins because it is longer as written; the length of the match does not count"
	}
	return "Precedence", winner.Key() + " comes first"
}

// hasIngressPattern reports whether a route's path is one of the two kinds of pattern that an Ingress can have: a regular
// expression, or a prefix that need not end at a slash. PathWholeRegex is left out, because only a Gateway's route has it.
func hasIngressPattern(route routing.Route) bool {
	return route.Path.Type == routing.PathRegex || route.Path.Type == routing.PathBegins
}

// matchesUnanchored reports whether a route's regular expression would match if it could begin anywhere in the path.
func matchesUnanchored(route routing.Route, path string) bool {
	route.Path.Value = ".*(?:" + route.Path.Value + ")"
	return matchesPath(route, path)
}

// explainPathMismatch names the one detail that keeps a route from matching a request's path. The reason is "" if the
// route is not a near miss. The route may be an Ingress's or a Gateway's. The first case that fits gives the answer.
//
// A rule for a longer path, such as /a/b for the request /a, is a near miss only if no rule matched the request.
func explainPathMismatch(route routing.Route, path string, noRuleMatched bool) (reason, why string) {
	rulePath := route.Path.Value
	lowerCaseRoute := route
	lowerCaseRoute.Path.Value = strings.ToLower(rulePath)
	isRegex := route.Path.Type == routing.PathRegex || route.Path.Type == routing.PathWholeRegex
	switch {
	// An expression that would match with a final slash added is left to the next case, which names that smaller difference.
	case route.Path.Type == routing.PathRegex && !matchesPath(route, path+"/") && matchesUnanchored(route, path):
		return "RegexStart", "an expression must match from the start of the path"
	case matchesPath(route, path+"/"), matchesPath(route, strings.TrimSuffix(path, "/")):
		return "TrailingSlash", "the paths differ by a final slash"
	// A regular expression is not tried in lower case, because that could change its meaning, as from \D to \d.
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

// otherBalancerMisses lists the near misses on a load balancer that the request does not go to. They are the routes that
// would match if the request went there, and the Ingresses' routes that would fail only by the depth of a wildcard.
func otherBalancerMisses(claim *plan.Claim, table *routing.Table, request Request) []NearMiss {
	var misses []NearMiss
	host, path := request.host(), request.ingressPath(table)
	for _, name := range routeNames(table) {
		route := table.Routes[name]
		servedThere := NearMiss{ruleOf(route), "OtherLoadBalancer", "it is served by " + claim.Title()}
		switch {
		case route.VirtualHost != "":
			// One rule of a Gateway's route can become several routes in the table, and is listed only once.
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
