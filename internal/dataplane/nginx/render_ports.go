package nginx

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/match"
)

// This file chooses a request's route by port, then host, then path. A virtual host is a Gateway listener with its
// routes. An outline is the result of match.Router.Flatten for one port: an ordered list of hosts, each with its path
// rules. It is nil for a port that no Gateway uses. $plain_route is the number of the matching Ingress route.

// matchPorts declares $route, the number of the request's route, and $refused, which is not empty if the path could
// bypass an access rule. On a port with virtual hosts, the virtual hosts are tried before the Ingress routes. numbers
// has the number of each route, by name.
func (r *renderer) matchPorts(numbers map[string]int, checks bypassChecks) {
	routes := map[uint16]string{}
	refusals := map[uint16]string{}
	ingressRefusal := r.ingressRefusal(checks)
	for _, listener := range r.table.Listeners {
		if listener.Protocol != routing.HTTP && listener.Protocol != routing.HTTPS {
			continue
		}
		outline := match.DropRedundant(r.router.Flatten(r.table, listener))
		if outline == nil {
			continue
		}
		route := r.byHost(outline, func(hostRules match.HostRules) string { return quote(r.matchRules(hostRules, numbers)) })
		refusal := r.byHost(outline, func(hostRules match.HostRules) string {
			if hostRules.UsesIngress {
				return quote(ingressRefusal)
			}
			var reached []string
			for _, each := range hostRules.Rules {
				reached = append(reached, each.Route)
			}
			return r.refusal(checks, reached)
		})
		for _, address := range r.addresses[listener.Name] {
			routes[address.Port()], refusals[address.Port()] = route, refusal
		}
	}
	r.byPort("$refused", refusals, ingressRefusal)
	if len(routes) == 0 {
		r.matchIngress("$route", numbers)
		return
	}
	r.matchIngress("$plain_route", numbers)
	r.byPort("$route", routes, "$plain_route")
}

// byPort declares the named variable, with a value for each listed port and a default for the other ports.
func (r *renderer) byPort(variable string, values map[uint16]string, otherwise string) {
	r.add("map $server_port " + variable + " {\ndefault " + quote(otherwise) + ";")
	for _, port := range slices.Sorted(maps.Keys(values)) {
		r.add(fmt.Sprintf("%d %s;", port, quote(values[port])))
	}
	r.add("}")
}

// byHost declares a variable with a value for each host of an outline. It keeps the outline's order, because a map
// tries exact keys first and then regular expressions as they are written.
func (r *renderer) byHost(outline []match.HostRules, valueOf func(match.HostRules) string) string {
	var body []string
	for _, hostRules := range outline {
		key := hostKey(hostRules.Host)
		switch {
		case hostRules.Host == "":
			key = "default"
		case !validHost(hostRules.Host):
			continue
		case hostRules.MultiLabel:
			key = quote(`~*^=.+` + escapeRegex(hostRules.Host[1:]) + "$")
		}
		body = append(body, key+" "+valueOf(hostRules)+";")
	}
	return r.variable("", "map", `"=$host"`, strings.Join(body, "\n"))
}

// matchRules returns nginx text that gives the number of a request's route on one host.
func (r *renderer) matchRules(hostRules match.HostRules, numbers map[string]int) string {
	if hostRules.UsesIngress {
		return "${plain_route}"
	}
	if hostRules.Stream { // This host wants TLS passthrough, which Berth does not offer with nginx.
		return "closed"
	}
	return r.byPath(hostRules.Rules, numbers)
}

// numberOf returns a route's number, or "none" if there is no such route. A request with the route "none" gets a 404.
func numberOf(numbers map[string]int, route string) string {
	if number, found := numbers[route]; found {
		return strconv.Itoa(number)
	}
	return "none"
}

// byPath declares a variable with the number of the route that the first matching rule names.
func (r *renderer) byPath(rules []match.Rule, numbers map[string]int) string {
	var body []string
	for _, each := range rules {
		answer := numberOf(numbers, each.Route)
		end := "(?:/|$)"
		expression, whole := anyEncoding(each.Path)
		switch {
		case !whole: // The path is too long, so close every path with the same beginning.
			answer = "closed"
			end = ""
		case each.Exact:
			end = "$"
		case each.Path == "":
			body = append(body, "default "+answer+";")
			continue
		}
		body = append(body, quote("~^"+expression+end)+" "+answer+";")
	}
	return r.variable("", "map", "$path", strings.Join(body, "\n"))
}
