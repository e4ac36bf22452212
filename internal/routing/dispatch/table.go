// Package dispatch decides what happens to a connection or a request.
// It sets the forwarded headers, finds the route, checks the access rules, runs the filters and chooses the backend.
// It does no I/O of its own. The builtin proxy acts on these decisions and `berth explain` prints them, so the two
// cannot disagree.
//
// Terms:
//
//   - A decision is one request together with its outcome: the route, and either a backend or an answer.
//   - An answer is a response that the proxy gives itself, in place of a backend.
//   - A virtual host is a set of routes that compete for requests: the routes of one Gateway listener, or the routes of
//     all Ingresses.
//   - A spec is a route or filter as the route table has it, before it is compiled.
//   - A chain is the compiled filters of one route, or of one backend of a route.
//   - A stream is a connection or UDP session that is forwarded whole, without being read as HTTP.
//   - A canary is a second backend that takes some of a route's requests.
//   - The budget limits the work of matching one request; see match.Budget.
//
// Read decide.go first. The other files are:
//
//   - table.go, route.go: compiling a route table.
//   - forwarded.go: the client's address, the X-Forwarded headers and the request ID.
//   - choose.go: weights, canaries and affinity cookies.
//   - connection.go, certificate.go: TLS handshakes, and connections that are forwarded whole.
package dispatch

import (
	"slices"

	"github.com/berth-lb/berth/internal/base/cowmap"
	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/filter"
	"github.com/berth-lb/berth/internal/routing/match"
)

// RouteWrapper is a *Route, or a pointer to a struct that embeds a Route.
// The proxy embeds Route in order to keep its own counters with each route.
type RouteWrapper interface {
	comparable
	compiled() *Route
}

// Table is a compiled route table. It never changes once it is built.
// It shares everything that did not change with the previous table.
type Table[R RouteWrapper] struct {
	routing.Frontend
	Router       *match.Router
	Routes       cowmap.Map[R]
	VirtualHosts map[string]routing.VirtualHost

	certificates certificateIndex
	// store has the filters' counters and caches. A table passes it on to the next table.
	store *filter.Store
	// noFilters is an empty chain, which all routes without filters share.
	noFilters *filter.Chain
}

// Empty returns a table with no routes. Call the method With to add some.
// The filters keep their counters and caches in the given store, which may be nil.
func Empty[R RouteWrapper](store *filter.Store) *Table[R] {
	return &Table[R]{Router: match.Compile(&routing.Table{}), store: store, noFilters: &filter.Chain{}}
}

// Compile compiles a whole table, for a caller that needs no data of its own with each route.
func Compile(table *routing.Table) *Table[*Route] {
	return Empty[*Route](nil).With(table.Delta(), func(route Route, _ *Route) *Route { return &route })
}

// With returns the table that results from applying a delta, which lists the entries that changed.
// It calls the function wrap for each new or changed route, and stores the result. That function also gets the previous
// route of the same name, or nil. It may close the new route by setting Route.Closed.
func (t *Table[R]) With(delta routing.Delta, wrap func(route Route, earlier R) R) *Table[R] {
	next := &Table[R]{
		Frontend:     delta.Frontend,
		Routes:       t.Routes.Fork(),
		VirtualHosts: routing.Patched(t.VirtualHosts, delta.VirtualHosts),
		certificates: t.certificates.with(delta.Certificates),
		store:        t.store,
		noFilters:    t.noFilters,
	}
	next.Listeners = slices.Clone(delta.Listeners)
	changes := make([]match.Change, 0, len(delta.Routes))
	for name, spec := range delta.Routes {
		change := match.Change{Name: name, After: spec}
		earlier, existed := t.Routes.Lookup(name)
		if existed {
			change.Before = earlier.compiled().Spec
		}
		if spec == nil {
			next.Routes.Delete(name)
		} else {
			route := wrap(t.compile(name, spec), earlier)
			next.Routes.Set(name, route)
			change.Closed = route.compiled().Closed != nil
		}
		changes = append(changes, change)
	}
	next.Router = t.Router.WithRoutes(changes)
	if len(delta.VirtualHosts) > 0 || !slices.Equal(next.Listeners, t.Listeners) {
		next.Router = next.Router.WithVirtualHosts(next.Listeners, next.VirtualHosts)
	}
	return next
}

// virtualHost returns the virtual host that serves a name on a listener, or nil if there is none.
func (t *Table[R]) virtualHost(listener *routing.Listener, name string) *match.VirtualHost {
	found := t.Router.Find(listener.Port, listener.Protocol, name)
	if found.IsIngress() && listener.OnlyVirtualHosts {
		// The router falls back to the Ingresses on a port that it does not know. That happens if a Gateway's port has been
		// removed from the table, but still has open connections. Those connections must not reach the Ingresses.
		return nil
	}
	return found
}
