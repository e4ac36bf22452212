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

// matchPorts declares $route, as a route's number, and $refused, which is not empty if a guard of the request's host
// refuses its path. On a port with virtual hosts, those have the first say.
func (r *renderer) matchPorts(numbers map[string]int, guards looseGuards) {
	routes, refusals := map[uint16]string{}, map[uint16]string{}
	plainRefusal := r.plainRefusal(guards)
	for _, listener := range r.table.Listeners {
		if listener.Protocol != routing.HTTP && listener.Protocol != routing.HTTPS {
			continue
		}
		outline := match.Shorten(r.router.Outline(r.table, listener))
		if outline == nil {
			continue
		}
		route := r.bySite(outline, func(site match.Site) string { return quote(r.matchRules(site, numbers)) })
		refusal := r.bySite(outline, func(site match.Site) string {
			if site.Plain {
				return quote(plainRefusal)
			}
			var reached []string
			for _, each := range site.Rules {
				reached = append(reached, each.Route)
			}
			return r.refusal(guards, reached)
		})
		for _, address := range r.addresses[listener.Name] {
			routes[address.Port()], refusals[address.Port()] = route, refusal
		}
	}
	r.byPort("$refused", refusals, plainRefusal)
	if len(routes) == 0 {
		r.match("$route", numbers)
		return
	}
	r.match("$plain_route", numbers)
	r.byPort("$route", routes, "$plain_route")
}

func (r *renderer) byPort(variable string, values map[uint16]string, otherwise string) {
	r.add("map $server_port " + variable + " {\ndefault " + quote(otherwise) + ";")
	for _, port := range slices.Sorted(maps.Keys(values)) {
		r.add(fmt.Sprintf("%d %s;", port, quote(values[port])))
	}
	r.add("}")
}

// bySite keeps the sites' order, since a map tries exact keys first and then expressions as they are written.
func (r *renderer) bySite(sites []match.Site, word func(match.Site) string) string {
	var body []string
	for _, site := range sites {
		key := hostKey(site.Host)
		switch {
		case site.Host == "":
			key = "default"
		case !validHost(site.Host):
			continue
		case site.Deep:
			key = quote(`~*^=.+` + pattern(site.Host[1:]) + "$")
		}
		body = append(body, key+" "+word(site)+";")
	}
	return r.variable("", "map", `"=$host"`, strings.Join(body, "\n"))
}

func (r *renderer) matchRules(site match.Site, numbers map[string]int) string {
	if site.Plain {
		return "${plain_route}"
	}
	if site.Stream {
		return "closed"
	}
	return r.byPath(site.Rules, numbers)
}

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
		answer, end := numberOf(numbers, each.Route), "(?:/|$)"
		expression, whole := spellings(each.Path)
		switch {
		case !whole: // Its beginning then closes more, never less.
			answer, end = "closed", ""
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
