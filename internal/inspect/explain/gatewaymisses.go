package explain

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/match"
)

// takes asks the router about one route alone, whatever its host, and with these conditions in place of its own.
func takes(route routing.Route, when routing.Conditions, request match.Request) bool {
	route.VirtualHost, route.Host, route.When = "", "", when
	alone := match.CompileIngress(map[string]routing.Route{"": route})
	return alone.MatchRequest(&request).Route != nil || route.Path.Type == routing.PathStream
}

// gatewayMisses are the Gateways' rules that nearly took a request, and the Ingresses' that a Gateway keeps it from.
func gatewayMisses(table *routing.Table, listener routing.Listener, v verdict, request Request) []Miss {
	var misses []Miss
	for _, name := range routeNames(table) {
		route := table.Routes[name]
		var reason, why string
		switch {
		case name == v.name:
		case route.VirtualHost != "":
			reason, why = whyNotGateways(route, table.VirtualHosts[route.VirtualHost], listener, v, request)
		case v.ofGateway && listener.Protocol != routing.TCP:
			reason, why = whyNotIngresses(route, listener, v, request.host(), request.ingressPath(table))
		}
		// A route has an entry for each of its listeners.
		miss := Miss{ruleOf(route), reason, why}
		isWinner := v.route != nil && miss.Rule == ruleOf(*v.route) && route.VirtualHost != v.route.VirtualHost
		if reason != "" && !isWinner && !slices.Contains(misses, miss) {
			misses = append(misses, miss)
		}
	}
	return misses
}

func whyNotIngresses(route routing.Route, listener routing.Listener, v verdict, host, path string) (reason, why string) {
	switch {
	case route.Host != "" && !covers(route.Host, host), route.Path.Type != routing.PathPassthrough && !takesPath(route, path):
	case listener.OnlyVirtualHosts:
		return "GatewayPort", fmt.Sprintf("a Gateway opened port %d, so no Ingress is served on it", listener.Port)
	case v.gateway != nil:
		return "HostWithGateway", "the whole host goes to " + titleOf(v.gateway.VirtualHost) + "; give a route there this path too"
	}
	return "", ""
}

func whyNotGateways(route routing.Route, on routing.VirtualHost, listener routing.Listener, v verdict, request Request) (reason, why string) {
	received, _ := request.received() // ParseRequest has checked it.
	asked := match.Request{Host: received.Host, Path: received.Path, Query: received.Query, Method: received.Method, Header: &v.header}
	host := request.host()
	if route.Path.Type == routing.PathStream {
		host = request.ServerName()
	}
	fits := routing.HostCovers(route.Host, host) && routing.HostCovers(on.Host, host)
	hasPath := func() bool { return takes(route, routing.Conditions{}, asked) }
	switch {
	case on.Protocol == routing.UDP:
	case on.Port != listener.Port:
		if v.route == nil && fits && on.Protocol != routing.TCP && hasPath() {
			return "OtherListener", fmt.Sprintf("it is attached to %s, on port %d", titleOf(on), on.Port)
		}
	case !fits:
		if v.route == nil && takes(route, route.When, asked) {
			return "Hostname", fmt.Sprintf("it takes host %s, not %q", cmp.Or(route.Host, on.Host), host)
		}
	case !v.ofGateway:
		if hasPath() {
			return "HostWithIngress", "an Ingress names the host more closely, and keeps all of it; to move it, list " + host + " in the route's hostnames"
		}
	case v.gateway == nil:
	case v.gateway.Name != route.VirtualHost:
		if hasPath() {
			return "OtherListener", "it is attached to " + titleOf(on) + ", and " + titleOf(v.gateway.VirtualHost) + " fits the name more closely"
		}
	case !hasPath():
		return mismatch(route, request.path(), v.route == nil)
	default:
		if reason, why = unmet(route, asked); reason == "" && v.route != nil {
			return outrankedOnGateway(route, *v.route)
		}
	}
	return reason, why
}

// unmet names the first condition that does not hold. It leaves out the values, which may be secret.
func unmet(route routing.Route, asked match.Request) (reason, why string) {
	if !takes(route, routing.Conditions{Method: route.When.Method}, asked) {
		return "Method", "it takes only " + route.When.Method + "; try --method"
	}
	for _, header := range route.When.Headers {
		if !takes(route, routing.Conditions{Headers: []routing.ValueMatch{header}}, asked) {
			return "Header", "header " + header.Name + " is missing or does not match; try --header"
		}
	}
	for _, parameter := range route.When.Query {
		if !takes(route, routing.Conditions{Query: []routing.ValueMatch{parameter}}, asked) {
			return "Query", "query parameter " + parameter.Name + " is missing from the URL or does not match"
		}
	}
	return "", ""
}

func outrankedOnGateway(loser, winner routing.Route) (reason, why string) {
	switch {
	case loser.Host != winner.Host:
		return "CloserHost", "the rules of host " + winner.Host + " come first"
	case winner.Path.Type == routing.PathExact && loser.Path.Type != routing.PathExact:
		return "ExactPath", "an Exact path wins"
	case winner.Path.Type != loser.Path.Type:
		return "Precedence", "an expression comes before a prefix"
	case winner.Path.Type == routing.PathPrefix && !takesPath(winner, loser.Path.Value):
		return "LongerPath", "the longer prefix " + winner.Path.Value + " wins"
	case winner.When.Method != loser.When.Method || len(winner.When.Headers) != len(loser.When.Headers) || len(winner.When.Query) != len(loser.When.Query):
		return "MoreConditions", "a method wins, then more headers, then more query parameters"
	case winner.Source == loser.Source:
		return "Precedence", "an earlier rule of the route wins the tie"
	}
	return "Precedence", winner.Source.String() + " wins the tie, by age and then by name"
}
