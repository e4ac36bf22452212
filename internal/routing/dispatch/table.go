// Package dispatch decides what becomes of a connection or a request, from its forwarded headers to the choice of a backend.
// It does no I/O of its own. The builtin proxy acts on its decisions, and `berth explain` prints them.
package dispatch

import (
	"slices"

	"github.com/berth-lb/berth/internal/base/cowmap"
	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/filter"
	"github.com/berth-lb/berth/internal/routing/match"
)

// Holder is a pointer to a Route, or to a struct that embeds one. The proxy keeps its counters beside each route in that way.
type Holder interface {
	comparable
	compiled() *Route
}

// Table is a compiled route table. It never changes once built, and shares with the last all that did not change.
type Table[R Holder] struct {
	routing.Frontend
	Router       *match.Router
	Routes       cowmap.Map[R]
	VirtualHosts map[string]routing.VirtualHost

	certificates certificateIndex
	// memory and noFilters are shared by a table and all its successors. noFilters stays zero, and serves every route that has none.
	memory    *filter.Memory
	noFilters *filter.Chain
}

// Empty returns a table with no routes. The filters of its successors keep their counters and caches in memory, which may be nil.
func Empty[R Holder](memory *filter.Memory) *Table[R] {
	return &Table[R]{Router: match.Compile(&routing.Table{}), memory: memory, noFilters: &filter.Chain{}}
}

// Compile compiles a whole table, for a caller that keeps nothing beside its routes.
func Compile(table *routing.Table) *Table[*Route] {
	return Empty[*Route](nil).With(table.Delta(), func(route Route, _ *Route) *Route { return &route })
}

// With returns the next table. It calls hold for each route that is new or changed, with the earlier route of that name or nil.
// hold may close the route.
func (t *Table[R]) With(delta routing.Delta, hold func(route Route, earlier R) R) *Table[R] {
	next := &Table[R]{
		Frontend: delta.Frontend, Routes: t.Routes.Fork(), VirtualHosts: routing.Patched(t.VirtualHosts, delta.VirtualHosts),
		certificates: t.certificates.with(delta.Certificates), memory: t.memory, noFilters: t.noFilters,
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
			route := hold(t.compile(name, spec), earlier)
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

// virtualHost is nil if nothing on the listener has the name.
func (t *Table[R]) virtualHost(listener *routing.Listener, name string) *match.VirtualHost {
	host := t.Router.Find(listener.Port, listener.Protocol, name)
	if host.IsIngress() && listener.OnlyVirtualHosts {
		return nil // A Gateway's port that has left the table still has connections.
	}
	return host
}
