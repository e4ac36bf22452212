package builtin

import (
	"fmt"
	"slices"

	"github.com/berth-lb/berth/internal/dataplane/builtin/timeout"
	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/dispatch"
)

// route is a compiled route, with what only a running proxy needs.
type route struct {
	dispatch.Route
	delivery *delivery
	// tally outlives the table.
	tally *tally
}

// newRoute takes over the counters of the earlier route of that name, unless the route has changed hands.
func (p *Proxy) newRoute(compiled dispatch.Route, earlier *route) *route {
	r, spec := &route{Route: compiled, delivery: &p.plainDelivery}, compiled.Spec
	backendHasFilters := slices.ContainsFunc(spec.Backends, func(b routing.WeightedBackend) bool { return len(b.Filters) > 0 })
	if r.Closed == nil && (len(spec.Filters) > 0 || backendHasFilters) {
		r.delivery = &delivery{}
		*r.delivery, r.Closed = compileDelivery(spec)
	}
	if r.Closed != nil {
		r.Closed = fmt.Errorf("%w: %w", errClosed, r.Closed)
	}
	if earlier != nil && earlier.Spec.Source == spec.Source && earlier.Spec.Owner == spec.Owner {
		r.tally = earlier.tally
	} else {
		r.tally = &tally{route: r.Name, source: spec.Source.String(), account: timeout.Account{Team: spec.Owner}}
	}
	return r
}
