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
	Name string
	// Spec is the route as the table has it.
	Spec    *routing.Route
	Filters *filter.Chain
	// Closed says why the proxy cannot apply the route, for example because a filter does not compile. It is nil for a
	// route that works. A closed route answers every request with an error.
	Closed error
	// Affinity is nil unless a cookie keeps each client on one endpoint.
	Affinity *routing.Affinity

	// backendFilters has the compiled filters of each of Spec.Backends, with nil for a backend that has none.
	// The slice is nil if no backend has filters.
	backendFilters []*filter.Chain
	canary         *canary
	accessLog      *routing.AccessLog
}

// compiled implements RouteWrapper.
func (r *Route) compiled() *Route { return r }

// compile compiles the filters of a route and of its backends. An error closes the route, and is kept in Closed.
func (t *Table[R]) compile(name string, spec *routing.Route) Route {
	route := Route{Name: name, Spec: spec, Filters: t.noFilters}
	compileChain := func(spec routing.Route) *filter.Chain {
		chain, err := filter.CompileWith(spec, t.store)
		route.Closed = cmp.Or(route.Closed, err)
		return &chain // The chain enforces its address ranges even after an error.
	}
	if len(spec.Filters) > 0 {
		route.Filters = compileChain(*spec)
	}
	isStream := spec.Path.Type == routing.PathPassthrough || spec.Path.Type == routing.PathStream
	if isStream && route.Filters.NeedsLogin() {
		route.Closed = errors.New("it requires a login, which the proxy cannot check because the route forwards whole connections; " +
			"remove the login, or stop using passthrough or a stream for this route")
	}
	for i, backend := range spec.Backends {
		if len(backend.Filters) == 0 {
			continue
		}
		if route.backendFilters == nil {
			route.backendFilters = make([]*filter.Chain, len(spec.Backends))
		}
		route.backendFilters[i] = compileChain(routing.Route{Path: spec.Path, Filters: backend.Filters})
	}
	for _, f := range spec.Filters {
		route.Affinity = cmp.Or(f.Affinity, route.Affinity)
		route.accessLog = cmp.Or(f.AccessLog, route.accessLog)
		if f.Canary != nil {
			canary, err := newCanary(f.Canary)
			route.canary = canary
			route.Closed = cmp.Or(route.Closed, err)
		}
	}
	return route
}

// UnavailableStatus returns the status for a request whose route is closed or whose backend is invalid.
// An Ingress route answers 503. Gateway API requires a 500, except that gRPC must get UNAVAILABLE, which is how gRPC
// clients read a 503.
func (r *Route) UnavailableStatus(header message.Header) int {
	if r.Spec.VirtualHost != "" && !header.IsGRPC() {
		return http.StatusInternalServerError
	}
	return http.StatusServiceUnavailable
}
