package proxy

import (
	"net/http"
)

// match sets the route, or returns the status that refuses the request.
func (x *exchange) match() int {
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
	match, ok := table.gate.Match(host, x.request.Path)
	if !ok {
		return http.StatusNotFound
	}
	if x.route = table.routes.Get(match.Route); !x.route.filters.Admits(client) {
		return http.StatusForbidden
	}
	if x.suite != 0 && !x.route.site.takes(x.suite) {
		return http.StatusMisdirectedRequest // The handshake was for another host.
	}
	if _, found := table.gate.Guard(match, func(name string) bool { return table.routes.Get(name).filters.Admits(client) }); found {
		return http.StatusForbidden
	}
	x.request.Path = match.Path
	return 0
}
