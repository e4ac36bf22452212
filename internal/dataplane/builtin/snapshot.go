package builtin

import (
	"fmt"
	"iter"
	"maps"
	"slices"

	"github.com/berth-lb/berth/internal/base/cowmap"
	"github.com/berth-lb/berth/internal/dataplane/builtin/timeout"
	"github.com/berth-lb/berth/internal/dataplane/builtin/upstream"
	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/dispatch"
)

// compiledTable is a compiled table, with its backends and certificates. A request uses one from start to end.
type compiledTable struct {
	*dispatch.Table[*route]
	backends     cowmap.Map[*upstream.Backend]
	certificates certificates
	udpListeners int
	// compiledBytes is for routes and backends, and encodedBytes is the table's text.
	compiledBytes, encodedBytes int64
}

// cost has the text twice: the feed's receiver keeps it, and so does the state file, which is in memory.
func (s *compiledTable) cost() int64 {
	return s.compiledBytes + routing.HostBytes*int64(s.Router.Ingress.HostCount()) + s.certificates.bytes + 2*s.encodedBytes
}

// pickBackend picks the backend for a stream. It is nil if the route has none, or the table lacks the one that was drawn.
func (s *compiledTable) pickBackend(r *route) *upstream.Backend {
	if share, ok := dispatch.Draw(r.Spec.Backends); ok {
		return s.backends.Get(r.Spec.Backends[share].Name)
	}
	return nil
}

func (s *compiledTable) sendsTo(r *route, backend *upstream.Backend) bool {
	return slices.ContainsFunc(r.Spec.Backends, func(b routing.WeightedBackend) bool { return b.Weight > 0 && s.backends.Get(b.Name) == backend })
}

// deltaTo takes every entry for changed.
func (s *compiledTable) deltaTo(table *routing.Table) routing.Delta {
	delta := table.Delta()
	markRemoved(delta.Routes, s.Routes.All())
	markRemoved(delta.Backends, s.backends.All())
	markRemoved(delta.Certificates, s.certificates.byName.All())
	markRemoved(delta.VirtualHosts, maps.All(s.VirtualHosts))
	return delta
}

func markRemoved[T, C any](changes map[string]*T, compiled iter.Seq2[string, C]) {
	for name := range compiled {
		if changes[name] == nil {
			changes[name] = nil
		}
	}
}

func (p *Proxy) compile(delta routing.Delta, previous *compiledTable) *compiledTable {
	next := &compiledTable{
		Table:         previous.With(delta, p.newRoute),
		compiledBytes: previous.compiledBytes, encodedBytes: delta.EncodedBytes,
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

// route is a compiled route, with what only a running proxy needs.
type route struct {
	dispatch.Route
	delivery *delivery
	// stats outlives the table.
	stats *routeStats
}

// newRoute takes over the counters of the earlier route of that name, unless the route has changed hands.
// The first route that uses the filters' memory takes that memory out of the budget.
func (p *Proxy) newRoute(compiled dispatch.Route, earlier *route) *route {
	r, spec := &route{Route: compiled, delivery: &p.defaultDelivery}, compiled.Spec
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
		r.stats = &routeStats{route: r.Name, source: spec.Source.String(), account: timeout.Account{Team: spec.Owner}}
	}
	return r
}
