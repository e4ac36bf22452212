package nginx

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/berth-lb/berth/internal/routing"
)

// matchPorts declares $route, as a route's number. On a port with virtual hosts, those have the first say.
func (r *renderer) matchPorts(numbers map[string]int) {
	doors, ports := routing.CompileDoors(r.table, routing.Compile(r.table.Routes)), map[uint16]string{}
	for _, listener := range r.table.Listeners {
		if listener.Protocol != routing.HTTP && listener.Protocol != routing.HTTPS {
			continue
		}
		if outline := routing.Shorten(doors.Outline(r.table, listener)); outline != nil {
			choice := r.matchSites(outline, numbers)
			for _, address := range r.addresses[listener.Name] {
				ports[address.Port()] = choice
			}
		}
	}
	if len(ports) == 0 {
		r.match("$route", numbers)
		return
	}
	r.match("$plain_route", numbers)
	r.add("map $server_port $route {\ndefault $plain_route;")
	for _, port := range slices.Sorted(maps.Keys(ports)) {
		r.add(fmt.Sprintf("%d %s;", port, quote(ports[port])))
	}
	r.add("}")
}

// matchSites keeps their order, since a map tries exact keys first and then expressions as they are written.
func (r *renderer) matchSites(sites []routing.Site, numbers map[string]int) string {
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
		body = append(body, key+" "+quote(r.matchRules(site, numbers))+";")
	}
	return r.variable("", "map", `"=$host"`, strings.Join(body, "\n"))
}

func (r *renderer) matchRules(site routing.Site, numbers map[string]int) string {
	if site.Plain {
		return "${plain_route}"
	}
	if site.Stream {
		return "closed"
	}
	var body []string
	for _, each := range site.Rules {
		answer, end := "none", "(?:/|$)"
		if number, found := numbers[each.Route]; found {
			answer = strconv.Itoa(number)
		}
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
