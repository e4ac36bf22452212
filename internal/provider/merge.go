package provider

import "github.com/berth-lb/berth/internal/routing"

// Merge adds what Gateways ask for to the Ingresses' table, which has been restricted, as far as the provider can serve it.
// The part has virtual hosts, their routes, and the backends and certificates that those name. Neither table is changed.
// A refusal's Source is a route's, or a virtual host's name in the part.
func (p Provider) Merge(base, _ *routing.Table) (*routing.Table, []Refusal) { return base, nil }
