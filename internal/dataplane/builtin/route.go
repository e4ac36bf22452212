package builtin

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/berth-lb/berth/internal/base/cowmap"
	"github.com/berth-lb/berth/internal/dataplane/builtin/upstream"
	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/filter"
)

type route struct {
	spec    *routing.Route
	filters *filter.Chain
	site    *site
	*delivery
	// closed says why the route serves nobody.
	closed      error
	shares      []share
	totalWeight uint64
	idleTimeout time.Duration
	// ofGateway means that it has a virtual host.
	ofGateway bool
	// tally outlives the table.
	tally *tally
}

// plain is shared by the routes that have no filters, and the hosts that ask nothing of clients. It stays zero.
type plain struct {
	filters  filter.Chain
	delivery delivery
	site     site
}

// share has a nil backend if the table lacks the one that it names.
type share struct {
	backend *upstream.Backend
	weight  uint64
	// own is nil if the share has no filters.
	own *shareFilters
}

type shareFilters struct {
	filter.Chain
	mirrors []*mirror
}

func (p *Proxy) compileRoute(spec *routing.Route, backends *cowmap.Map[*upstream.Backend]) *route {
	r := &route{spec: spec, idleTimeout: spec.IdleTimeout, ofGateway: spec.VirtualHost != ""}
	r.filters, r.delivery = &p.plain.filters, &p.plain.delivery
	var err error
	if len(spec.Filters) > 0 {
		r.filters, r.delivery = &filter.Chain{}, &delivery{}
		if *r.filters, err = filter.CompileWith(*spec, p.memory); err == nil {
			*r.delivery, err = compileDelivery(*spec, backends)
		}
	}
	for _, weighted := range spec.Backends {
		each := share{backend: backends.Get(weighted.Name), weight: uint64(weighted.Weight)}
		if len(weighted.Filters) > 0 {
			own := routing.Route{Path: spec.Path, Filters: weighted.Filters}
			chain, chainErr := filter.CompileWith(own, p.memory)
			delivered, deliveryErr := compileDelivery(own, backends)
			each.own, err = &shareFilters{chain, delivered.mirrors}, cmp.Or(err, chainErr, deliveryErr)
		}
		r.shares, r.totalWeight = append(r.shares, each), r.totalWeight+each.weight
	}
	if err != nil {
		r.closed = fmt.Errorf("%w: %w", errClosed, err)
	}
	return r
}

// pick draws one of a route's shares by weight. With none, it has no backend.
func (r *route) pick() share {
	if r.totalWeight == 0 {
		return share{}
	}
	draw := rand.Uint64N(r.totalWeight)
	for _, share := range r.shares {
		if draw < share.weight {
			return share
		}
		draw -= share.weight
	}
	return share{}
}

func (r *route) sendsTo(backend *upstream.Backend) bool {
	return slices.ContainsFunc(r.shares, func(s share) bool { return s.backend == backend && s.weight > 0 })
}
