package builtin

import (
	"iter"
	"maps"
	"slices"

	"github.com/berth-lb/berth/internal/base/cowmap"
	"github.com/berth-lb/berth/internal/dataplane/builtin/upstream"
	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/dispatch"
)

// snapshot is a compiled table, with its backends and certificates. A request uses one from start to end.
type snapshot struct {
	*dispatch.Table[*route]
	backends     cowmap.Map[*upstream.Backend]
	certificates certificates
	udpListeners int
	// remembers means that a filter has used the proxy's filter.Memory.
	remembers bool
	// compiledBytes is for routes and backends, and encodedBytes is the table's text.
	compiledBytes, encodedBytes int64
}

// cost has the text twice: the feed's receiver keeps it, and so does the state file, which is in memory.
func (s *snapshot) cost() int64 {
	return s.compiledBytes + routing.HostBytes*int64(s.Router.Ingress.HostCount()) + s.certificates.bytes + 2*s.encodedBytes
}

// drawBackend picks the backend for a stream. It is nil if the route has none, or the table lacks the one that was drawn.
func (s *snapshot) drawBackend(r *route) *upstream.Backend {
	if share, ok := dispatch.Draw(r.Spec.Backends); ok {
		return s.backends.Get(r.Spec.Backends[share].Name)
	}
	return nil
}

func (s *snapshot) sendsTo(r *route, backend *upstream.Backend) bool {
	return slices.ContainsFunc(r.Spec.Backends, func(b routing.WeightedBackend) bool { return b.Weight > 0 && s.backends.Get(b.Name) == backend })
}

// deltaTo takes every entry for changed.
func (s *snapshot) deltaTo(table *routing.Table) routing.Delta {
	delta := table.Delta()
	removeOthers(delta.Routes, s.Routes.All())
	removeOthers(delta.Backends, s.backends.All())
	removeOthers(delta.Certificates, s.certificates.byName.All())
	removeOthers(delta.VirtualHosts, maps.All(s.VirtualHosts))
	return delta
}

func removeOthers[T, C any](changes map[string]*T, compiled iter.Seq2[string, C]) {
	for name := range compiled {
		if changes[name] == nil {
			changes[name] = nil
		}
	}
}

func (p *Proxy) compile(delta routing.Delta, previous *snapshot) *snapshot {
	next := &snapshot{
		Table:     previous.With(delta, p.newRoute),
		remembers: previous.remembers, compiledBytes: previous.compiledBytes, encodedBytes: delta.EncodedBytes,
	}
	for name, spec := range delta.Routes {
		if earlier := previous.Routes.Get(name); earlier != nil {
			next.compiledBytes -= earlier.Spec.CompiledBytes()
		}
		if spec != nil {
			next.compiledBytes += spec.CompiledBytes()
			next.remembers = next.remembers || slices.ContainsFunc(spec.Filters, usesMemory)
		}
	}
	for name, spec := range delta.Backends {
		if earlier := previous.backends.Get(name); earlier != nil {
			next.compiledBytes -= routing.BackendBytes + routing.EndpointBytes*int64(earlier.Listed())
		}
		if spec != nil {
			next.compiledBytes += routing.BackendBytes + routing.EndpointBytes*int64(len(spec.Endpoints))
		}
	}
	next.backends = p.backends.Update(delta.Backends, delta.Cluster)
	next.certificates = p.loadCertificates(delta, previous)
	next.certificates.pinned = next.DefaultCertificate(next.certificates.pair).Pair
	for _, spec := range next.Listeners {
		if spec.Protocol == routing.UDP {
			next.udpListeners++
		}
	}
	return next
}

func usesMemory(f routing.Filter) bool { return f.RateLimit != nil || f.Authentication != nil }
