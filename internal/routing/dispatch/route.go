package dispatch

import (
	"cmp"
	"errors"
	"net/http"

	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/filter"
	"github.com/berth-lb/berth/internal/routing/message"
)

// Route is a route with its filters compiled.
type Route struct {
	Name    string
	Spec    *routing.Route
	Filters *filter.Chain
	// Closed says why the filters could not be compiled. The route then answers every request with an error.
	Closed error
	// Affinity is nil unless a cookie keeps each client on one endpoint.
	Affinity *routing.Affinity

	// backendFilters is nil unless some backend has filters. It then has an entry, perhaps nil, for each of Spec.Backends.
	backendFilters []*filter.Chain
	canary         *canary
	accessLog      *routing.AccessLog
}

func (r *Route) compiled() *Route { return r }

func (t *Table[R]) compile(name string, spec *routing.Route) Route {
	route := Route{Name: name, Spec: spec, Filters: t.noFilters}
	chainOf := func(spec routing.Route) *filter.Chain {
		chain, err := filter.CompileWith(spec, t.memory)
		route.Closed = cmp.Or(route.Closed, err)
		return &chain // Its address ranges hold even after an error.
	}
	if len(spec.Filters) > 0 {
		route.Filters = chainOf(*spec)
	}
	if route.Filters.NeedsLogin() && (spec.Path.Type == routing.PathPassthrough || spec.Path.Type == routing.PathStream) {
		route.Closed = errors.New("it has a login, but forwards whole connections and sees no requests; remove one of the two")
	}
	for i, backend := range spec.Backends {
		if len(backend.Filters) == 0 {
			continue
		}
		if route.backendFilters == nil {
			route.backendFilters = make([]*filter.Chain, len(spec.Backends))
		}
		route.backendFilters[i] = chainOf(routing.Route{Path: spec.Path, Filters: backend.Filters})
	}
	for _, f := range spec.Filters {
		route.Affinity, route.accessLog = cmp.Or(f.Affinity, route.Affinity), cmp.Or(f.AccessLog, route.accessLog)
		if f.Canary != nil {
			canary, err := newCanary(f.Canary)
			route.canary, route.Closed = canary, cmp.Or(route.Closed, err)
		}
	}
	return route
}

// UnavailableStatus is the status for a request that the route cannot serve, since it is closed or the backend is not valid.
// Gateway API asks for a 500, and of gRPC for UNAVAILABLE, which is what its clients make of a 503.
func (r *Route) UnavailableStatus(header message.Header) int {
	if r.Spec.VirtualHost != "" && !header.IsGRPC() {
		return http.StatusInternalServerError
	}
	return http.StatusServiceUnavailable
}
