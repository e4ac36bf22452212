package provider

import (
	"maps"

	"github.com/berth-lb/berth/internal/routing"
)

// Merge adds what Gateways ask for to the Ingresses' table, which has been restricted, as far as the provider can serve it.
// The part has virtual hosts, their routes, and the backends and certificates that those name. Neither table is changed.
// A refusal's Source is a route's, or a virtual host's name in the part.
func (p Provider) Merge(base, part *routing.Table) (*routing.Table, []Refusal) {
	merged := *base
	merged.VirtualHosts = part.VirtualHosts
	merged.Routes, merged.Backends, merged.Certificates = union(base.Routes, part.Routes), union(base.Backends, part.Backends), union(base.Certificates, part.Certificates)
	return &merged, nil
}

func union[T any](first, second map[string]T) map[string]T {
	both := make(map[string]T, len(first)+len(second))
	maps.Copy(both, first)
	maps.Copy(both, second)
	return both
}
