package builtin

import (
	"math/rand/v2"

	"github.com/cespare/xxhash/v2"

	"github.com/berth-lb/berth/internal/dataplane/builtin/upstream"
	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/message"
)

// choose settles the backend, which may be nil, and how its endpoint is picked.
func (x *exchange) choose() (*upstream.Backend, upstream.Pin) {
	r := x.route
	var brought ticket
	if r.affinity != nil {
		brought = parseTicket(x.request.Header.Cookie(r.affinity.Cookie))
	}
	drawn := r.pick()
	backend := drawn.backend
	x.shareFilters = drawn.own
	if c := r.canary; c != nil && c.backend != nil && c.backend.HasEndpoints() {
		switch {
		case c.Sticky && brought.isFor(backend):
		case c.Sticky && brought.isFor(c.backend), c.takes(x.request.Header):
			backend = c.backend
		}
	}
	switch {
	case r.affinity != nil && brought.isFor(backend):
		if !r.affinity.Persistent {
			brought.Mark = 0
		}
		x.ticket = brought
		return backend, brought.Pin
	case r.affinity != nil:
		return backend, upstream.Pin{Set: true, Key: rand.Uint64()}
	case r.hashBy != nil:
		return backend, upstream.Pin{Set: true, Key: xxhash.Sum64String(x.subject.Expand(r.hashBy.Key)), Subset: r.hashBy.Subset}
	}
	return backend, upstream.Pin{}
}

// canary has a nil backend if the table lacks the one that it names.
type canary struct {
	*routing.Canary
	backend *upstream.Backend
	pattern *routing.Expression
}

func newCanary(spec *routing.Canary, backend *upstream.Backend) (*canary, error) {
	c := &canary{Canary: spec, backend: backend}
	if spec.HeaderPattern == "" {
		return c, nil
	}
	compiled, err := routing.CompilePattern(spec.HeaderPattern)
	if err != nil {
		return nil, err
	}
	c.pattern = routing.NewExpression(compiled)
	return c, nil
}

func (c *canary) takes(header message.Header) bool {
	const always, never = "always", "never"
	switch said := header.Get(c.Header); {
	case said == "":
	case c.HeaderValue != "":
		if said == c.HeaderValue {
			return true
		}
	case c.pattern != nil:
		// A header that takes too many steps does not match. Both sides have the same access rules.
		if c.pattern.Matches(said, &routing.Budget{}) {
			return true
		}
	case said == always || said == never:
		return said == always
	}
	if c.Cookie != "" {
		if said := header.Cookie(c.Cookie); said == always || said == never {
			return said == always
		}
	}
	return c.Total > 0 && rand.Uint32N(c.Total) < c.Weight
}
