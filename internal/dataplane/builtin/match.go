package builtin

import (
	"errors"
	"net/http"

	"github.com/berth-lb/berth/internal/routing"
)

var errTooCostly = errors.New("matching the request against the host's routes takes too many steps; " +
	"send a shorter URL or header, or begin each regular expression with literal text")

// match sets the route, or returns the status that refuses the request.
func (x *exchange) match() int {
	status := x.findRoute()
	if x.matching.Exhausted() {
		x.route, x.err, status = nil, errTooCostly, x.matching.Status()
	}
	x.matching = routing.Budget{}
	return status
}

// admittedBy reports whether a route's ranges let the client in.
func (x *exchange) admittedBy(route string) bool {
	return x.table.routes.Get(route).filters.Admits(x.subject.Client)
}

func (x *exchange) findRoute() int {
	table, host, client := x.table, x.request.Host, x.subject.Client
	if door, plain := x.door(table, host); !plain {
		return x.matchBehind(door)
	}
	if table.passthroughs > 0 && x.secure {
		// A browser reuses a connection for every name on its certificate. This makes it open another.
		if _, ok := table.matcher.Passthrough(host); ok {
			return http.StatusMisdirectedRequest
		}
	}
	match, ok := table.gate.Match(host, x.request.Path, &x.matching)
	if !ok {
		return http.StatusNotFound
	}
	if x.route = table.routes.Get(match.Route); !x.route.filters.Admits(client) {
		return http.StatusForbidden
	}
	if x.suite != 0 && !x.route.site.takes(x.suite) {
		return http.StatusMisdirectedRequest // The handshake was for another host.
	}
	if _, found := table.gate.Guard(match, &x.matching, x.admittedBy); found {
		return http.StatusForbidden
	}
	x.request.Path = match.Path
	return 0
}
