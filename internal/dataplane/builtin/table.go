package builtin

import (
	"fmt"
	"iter"
	"maps"
	"slices"

	"github.com/berth-lb/berth/internal/base/cowmap"
	"github.com/berth-lb/berth/internal/dataplane/builtin/timeout"
	"github.com/berth-lb/berth/internal/dataplane/builtin/upstream"
	"github.com/berth-lb/berth/internal/feed/trafficapi"
	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/dispatch"
)

// This file builds the table that requests use, from the previous table and a delta. A delta lists the routes, backends
// and certificates that changed, with nil for each that was removed. Package dispatch compiles the matching and the
// filters. This file adds the backends, the certificates, the delivery settings and the memory estimates.

// compiledTable is a route table that is ready to serve, with its backends and certificates.
// It is replaced and never changed, so a request can use one from start to end.
type compiledTable struct {
	*dispatch.Table[*route]
	backends     cowmap.Map[*upstream.Backend]
	certificates certificates
	udpListeners int
	// compiledBytes is the memory of the routes and backends.
	// encodedBytes is the size of the table as the feed's text.
	compiledBytes, encodedBytes int64
}

// cost estimates the table's memory. The feed's JSON text counts twice: the feed's receiver keeps one copy, and the
// state file on tmpfs is another.
func (t *compiledTable) cost() int64 {
	hostBytes := routing.HostBytes * int64(t.Router.Ingress.HostCount())
	return t.compiledBytes + hostBytes + t.certificates.bytes + 2*t.encodedBytes
}

// pickBackend chooses one of the backends of a TCP, TLS or UDP route at random, by weight. It returns nil if the route
// has no backends, or if the chosen backend is not in the table.
func (t *compiledTable) pickBackend(r *route) *upstream.Backend {
	if chosen, ok := dispatch.Draw(r.Spec.Backends); ok {
		return t.backends.Get(r.Spec.Backends[chosen].Name)
	}
	return nil
}

// sendsTo reports whether the route still gives the backend a share of its traffic.
func (t *compiledTable) sendsTo(r *route, backend *upstream.Backend) bool {
	return slices.ContainsFunc(r.Spec.Backends, func(b routing.WeightedBackend) bool {
		return b.Weight > 0 && t.backends.Get(b.Name) == backend
	})
}

// deltaTo returns a delta that replaces this table with another. It lists every entry of the new table as changed.
func (t *compiledTable) deltaTo(table *routing.Table) routing.Delta {
	delta := table.Delta()
	markRemoved(delta.Routes, t.Routes.All())
	markRemoved(delta.Backends, t.backends.All())
	markRemoved(delta.Certificates, t.certificates.byName.All())
	markRemoved(delta.VirtualHosts, maps.All(t.VirtualHosts))
	return delta
}

// markRemoved adds a nil entry, which means a removal, for each name that the old table has and the map of changes
// lacks.
func markRemoved[T, C any](changes map[string]*T, oldEntries iter.Seq2[string, C]) {
	for name := range oldEntries {
		if changes[name] == nil {
			changes[name] = nil
		}
	}
}

// compile applies a delta to the previous table, and returns the new table. It updates the running backends at once.
func (p *Proxy) compile(delta routing.Delta, previous *compiledTable) *compiledTable {
	next := &compiledTable{
		Table:         previous.With(delta, p.newRoute),
		compiledBytes: previous.compiledBytes,
		encodedBytes:  delta.EncodedBytes,
	}
	for name, spec := range delta.Routes {
		if earlier := previous.Routes.Get(name); earlier != nil {
			next.compiledBytes -= earlier.Spec.CompiledBytes()
		}
		if spec != nil {
			next.compiledBytes += spec.CompiledBytes()
		}
	}
	for name, spec := range delta.Backends {
		if earlier := previous.backends.Get(name); earlier != nil {
			next.compiledBytes -= routing.BackendBytes + routing.EndpointBytes*int64(earlier.ListedEndpointCount())
		}
		if spec != nil {
			next.compiledBytes += routing.BackendBytes + routing.EndpointBytes*int64(len(spec.Endpoints))
		}
	}
	next.backends = p.backends.Update(delta.Backends, delta.Cluster)
	next.certificates = p.loadCertificates(delta, previous)
	next.certificates.defaultPair = next.DefaultCertificate(next.certificates.pair).Pair
	for _, spec := range next.Listeners {
		if spec.Protocol == routing.UDP {
			next.udpListeners++
		}
	}
	return next
}

func usesFilterMemory(f routing.Filter) bool { return f.RateLimit != nil || f.Authentication != nil }

// route is a compiled route, with the state that only a running proxy needs.
type route struct {
	dispatch.Route
	delivery *delivery
	// stats is kept from one table to the next.
	stats *routeStats
}

// newRoute compiles a route's delivery settings, and closes the route if they are invalid. earlier is the previous
// table's route of the same name, or nil. The new route takes over the earlier route's stats, unless the source object
// or its owner has changed.
//
// Rate limits and authentication keep state in memory that all routes share. The first route with either filter takes
// all of that memory from the budget.
func (p *Proxy) newRoute(compiled dispatch.Route, earlier *route) *route {
	spec := compiled.Spec
	r := &route{Route: compiled, delivery: &p.defaultDelivery}
	backendHasFilters := slices.ContainsFunc(spec.Backends, func(b routing.WeightedBackend) bool { return len(b.Filters) > 0 })
	if r.Closed == nil && (len(spec.Filters) > 0 || backendHasFilters) {
		r.delivery = &delivery{}
		*r.delivery, r.Closed = compileDelivery(spec)
	}
	if r.Closed != nil {
		r.Closed = fmt.Errorf("%w: %w", errRouteClosed, r.Closed)
	}
	if p.filterMemoryTaken == 0 && slices.ContainsFunc(spec.Filters, usesFilterMemory) {
		p.filterMemoryTaken = p.filterMemory
		p.budget.Force(p.filterMemoryTaken)
	}
	if earlier != nil && earlier.Spec.Source == spec.Source && earlier.Spec.Owner == spec.Owner {
		r.stats = earlier.stats
	} else {
		r.stats = &routeStats{
			route: r.Name, source: spec.Source.String(), id: trafficapi.IDOfRoute(r.Name, spec.Source),
			account: timeout.Account{Team: spec.Owner},
		}
	}
	return r
}
