package explain

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/match"
)

// This file finds near misses that involve a Gateway: rules in the route table that almost took the request. The winner
// is the route that did take it. Functions here return a CamelCase reason, and a "why" that says the same in words. A
// route with a VirtualHost belongs to that Gateway listener, and a route without one comes from an Ingress.

// matchesWith reports whether a request matches a route's path and the given conditions.
// It ignores the route's host and the route's own conditions. It uses the proxy's router, compiled for this route alone.
func matchesWith(route routing.Route, conditions routing.Conditions, request match.Request) bool {
	route.VirtualHost = ""
	route.Host = ""
	route.When = conditions
	router := match.CompileIngress(map[string]routing.Route{"": route})
	return router.MatchRequest(&request).Route != nil || route.Path.Type == routing.PathStream
}

// gatewayMisses lists the near misses that involve a Gateway. They are the Gateways' rules that almost took the request,
// and the Ingresses' rules that would have taken it if a Gateway did not have the host or the port.
func gatewayMisses(table *routing.Table, listener routing.Listener, predicted prediction, request Request) []NearMiss {
	var misses []NearMiss
	for _, name := range routeNames(table) {
		if name == predicted.routeName {
			continue
		}
		route := table.Routes[name]
		var reason, why string
		if route.VirtualHost != "" {
			reason, why = explainGatewayMiss(route, table.VirtualHosts[route.VirtualHost], listener, predicted, request)
		} else if predicted.gatewayOnly && listener.Protocol != routing.TCP {
			reason, why = explainLostToGateway(route, listener, predicted, request.host(), request.ingressPath(table))
		}
		// The table repeats a rule for each of its listeners. A copy of the winning rule is no miss.
		miss := NearMiss{ruleOf(route), reason, why}
		winner := predicted.route
		isCopyOfWinner := winner != nil && miss.Rule == ruleOf(*winner) && route.VirtualHost != winner.VirtualHost
		if reason != "" && !isCopyOfWinner && !slices.Contains(misses, miss) {
			misses = append(misses, miss)
		}
	}
	return misses
}

// explainLostToGateway says why an Ingress's route that matches the request does not get it. The reason is "" if the route does not match.
func explainLostToGateway(route routing.Route, listener routing.Listener, predicted prediction, host, path string) (reason, why string) {
	if route.Host != "" && !ingressHostCovers(route.Host, host) {
		return "", ""
	}
	if route.Path.Type != routing.PathPassthrough && !matchesPath(route, path) {
		return "", ""
	}
	switch {
	case listener.OnlyVirtualHosts:
		return "GatewayPort", fmt.Sprintf("a Gateway opened port %d, so no Ingress is served on it", listener.Port)
	case predicted.gatewayListener != nil:
		return "HostWithGateway", "the whole host goes to " + listenerTitle(predicted.gatewayListener.VirtualHost) +
			"; give a route there this path too"
	}
	return "", ""
}

// explainGatewayMiss says why a Gateway's route did not get the request. The reason is "" if the route is not a near
// miss. The parameter attachedTo is the Gateway listener that has the route. The parameter listener is the load
// balancer's port at which the request arrived.
//
// The cases follow the order in which the proxy narrows its choice: by port, host, listener, path, conditions and
// precedence. A route for another port or host is a near miss only if no route won.
func explainGatewayMiss(
	route routing.Route, attachedTo routing.VirtualHost, listener routing.Listener, predicted prediction, request Request,
) (reason, why string) {
	if attachedTo.Protocol == routing.UDP {
		return "", ""
	}
	parsed, _ := request.toMessage() // ParseRequest has already checked the request.
	toMatch := match.Request{Host: parsed.Host, Path: parsed.Path, Query: parsed.Query, Method: parsed.Method, Header: &predicted.header}
	host := request.host()
	if route.Path.Type == routing.PathStream {
		host = request.ServerName()
	}
	hostMatches := routing.HostCovers(route.Host, host) && routing.HostCovers(attachedTo.Host, host)
	pathMatches := func() bool { return matchesWith(route, routing.Conditions{}, toMatch) }
	hasWinner := predicted.route != nil
	chosen := predicted.gatewayListener

	switch {
	case attachedTo.Port != listener.Port:
		if !hasWinner && hostMatches && attachedTo.Protocol != routing.TCP && pathMatches() {
			return "OtherListener", fmt.Sprintf("it is attached to %s, on port %d", listenerTitle(attachedTo), attachedTo.Port)
		}
	case !hostMatches:
		if !hasWinner && matchesWith(route, route.When, toMatch) {
			return "Hostname", fmt.Sprintf("it takes host %s, not %q", cmp.Or(route.Host, attachedTo.Host), host)
		}
	case !predicted.gatewayOnly:
		if pathMatches() {
			return "HostWithIngress", "an Ingress names the host more closely, and keeps all of it; " +
				"to move it, list " + host + " in the route's hostnames"
		}
	case chosen == nil:
		// The connection reached no listener, so no rule was considered.
	case chosen.Name != route.VirtualHost:
		if pathMatches() {
			return "OtherListener", fmt.Sprintf("it is attached to %s, and %s fits the name more closely",
				listenerTitle(attachedTo), listenerTitle(chosen.VirtualHost))
		}
	case !pathMatches():
		return explainPathMismatch(route, request.gatewayPath(), !hasWinner)
	default:
		reason, why = explainUnmetCondition(route, toMatch)
		if reason == "" && hasWinner {
			return explainGatewayPrecedence(route, *predicted.route)
		}
	}
	return reason, why
}

// explainUnmetCondition names the first of a route's conditions that the request does not meet. The reason is "" if it meets all.
// The text leaves out the values of headers and query parameters, which may be secret.
func explainUnmetCondition(route routing.Route, request match.Request) (reason, why string) {
	if !matchesWith(route, routing.Conditions{Method: route.When.Method}, request) {
		return "Method", "it takes only " + route.When.Method + "; try --method"
	}
	for _, header := range route.When.Headers {
		if !matchesWith(route, routing.Conditions{Headers: []routing.ValueMatch{header}}, request) {
			return "Header", "header " + header.Name + " is missing or does not match; try --header"
		}
	}
	for _, parameter := range route.When.Query {
		if !matchesWith(route, routing.Conditions{Query: []routing.ValueMatch{parameter}}, request) {
			return "Query", "query parameter " + parameter.Name + " is missing from the URL or does not match"
		}
	}
	return "", ""
}

// explainGatewayPrecedence says which of Gateway API's rules of precedence decides between two routes that both match.
func explainGatewayPrecedence(loser, winner routing.Route) (reason, why string) {
	conditionsDiffer := winner.When.Method != loser.When.Method ||
		len(winner.When.Headers) != len(loser.When.Headers) ||
		len(winner.When.Query) != len(loser.When.Query)
	switch {
	case loser.Host != winner.Host:
		return "CloserHost", "the rules of host " + winner.Host + " come first"
	case winner.Path.Type == routing.PathExact && loser.Path.Type != routing.PathExact:
		return "ExactPath", "an Exact path wins"
	case winner.Path.Type != loser.Path.Type:
		return "Precedence", "an expression comes before a prefix"
	// The winner's prefix is longer if it does not match the loser's prefix.
	case winner.Path.Type == routing.PathPrefix && !matchesPath(winner, loser.Path.Value):
		return "LongerPath", "the longer prefix " + winner.Path.Value + " wins"
	case conditionsDiffer:
		return "MoreConditions", "a method wins, then more headers, then more query parameters"
	case winner.Source == loser.Source:
		return "Precedence", "an earlier rule of the route wins the tie"
	}
	return "Precedence", winner.Source.String() + " wins the tie, by age and then by name"
}
