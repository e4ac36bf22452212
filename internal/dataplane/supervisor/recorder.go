package supervisor

import (
	"context"
	"log/slog"
	"net/netip"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/feed/handshake"
	"github.com/berth-lb/berth/internal/feed/trafficapi"
	"github.com/berth-lb/berth/internal/routing"
)

// This file counts the requests that the drivers read from their engines' logs. diagnosis.go finds the causes that those
// logs leave open, and failurelog.go logs the failures.

// Request is a finished request or TCP connection, as an engine's log describes it.
type Request struct {
	Route   trafficapi.RouteID
	Outcome trafficapi.Outcome
	// Status is the HTTP status that the client got, or zero.
	Status int
	// Endpoint is the last endpoint that the engine tried, if it tried one.
	Endpoint netip.AddrPort
	// Took is the request's duration. IsTimed is false for a WebSocket or a TCP connection, whose length is not a latency.
	Took    time.Duration
	IsTimed bool

	// An engine logs the same line for several causes of failure. If MayNotHaveConnected is set, the recorder checks the
	// endpoint, and Outcome applies only if the endpoint accepts connections. If MayBeHandshake is set and the backend uses
	// TLS, HandshakeFailed takes the place of Outcome.
	MayNotHaveConnected, MayBeHandshake bool
}

// Recorder counts each route's requests. It belongs to the supervisor, so the counts outlive an engine's reloads and
// restarts. Its methods are safe for concurrent use.
type Recorder struct {
	log *slog.Logger
	try handshake.Func
	// lifetime ends when the recorder is closed. goroutines tracks the writer of the log, and the checks of endpoints.
	lifetime   context.Context
	end        context.CancelFunc
	goroutines sync.WaitGroup
	// lines queues the failures to log, so that a slow log cannot hold up the reader of the engine's log.
	lines chan failureLine

	mu       sync.Mutex
	coverage Coverage
	routes   map[trafficapi.RouteID]*recordedRoute
	// former has the routes that the last table with any removal took away. Their last requests may still be under way.
	former map[trafficapi.RouteID]*recordedRoute
	checks map[netip.AddrPort]*endpointCheck
	// checking is the number of checks that are running.
	checking int
}

// recordedRoute is a route, or a listener that has a backend of its own.
type recordedRoute struct {
	id     trafficapi.RouteID
	name   string
	source objectref.Ref
	// backends has the backends that can get the route's traffic.
	backends []namedBackend
	// meter is nil until the first request, and logLimiter until the first failure. Most routes of a large table have neither.
	meter      *trafficapi.Meter
	logLimiter *rate.Limiter
	// unlogged counts the failures since the last line that were not logged.
	unlogged uint64
}

type namedBackend struct {
	name      string
	endpoints []routing.Endpoint
	usesTLS   bool
}

func newRecorder(log *slog.Logger, try handshake.Func) *Recorder {
	r := &Recorder{log: log, try: try, lines: make(chan failureLine, maxQueuedLines), checks: map[netip.AddrPort]*endpointCheck{}}
	r.lifetime, r.end = context.WithCancel(context.Background())
	r.goroutines.Go(r.writeLines)
	return r
}

// close ends the recorder's goroutines. No request may be recorded after it.
func (r *Recorder) close() {
	r.end()
	r.goroutines.Wait()
}

// setTable tells the recorder of a table's routes. It must come before an engine serves the table.
func (r *Recorder) setTable(table *routing.Table) {
	next := routesOf(table)
	r.mu.Lock()
	defer r.mu.Unlock()
	for id, route := range next {
		// A request that waits for a check refers to the known route, so that route is updated in place.
		if known := r.find(id); known != nil {
			known.backends = route.backends
			next[id] = known
			delete(r.former, id)
		}
	}
	removed := map[trafficapi.RouteID]*recordedRoute{}
	for id, route := range r.routes {
		if next[id] == nil {
			removed[id] = route
		}
	}
	if len(removed) > 0 {
		r.former = removed
	}
	r.routes = next
	r.forgetOldChecks()
}

func routesOf(table *routing.Table) map[trafficapi.RouteID]*recordedRoute {
	routes := make(map[trafficapi.RouteID]*recordedRoute, len(table.Routes))
	add := func(id trafficapi.RouteID, name string, source objectref.Ref, backends ...string) {
		route := &recordedRoute{id: id, name: name, source: source}
		for _, each := range backends {
			if backend, found := table.Backends[each]; found {
				route.backends = append(route.backends, namedBackend{each, backend.Endpoints, backend.TLS != nil})
			}
		}
		routes[id] = route
	}
	for name, route := range table.Routes {
		add(trafficapi.IDOfRoute(name, route.Source), name, route.Source, backendsOf(route)...)
	}
	for _, listener := range table.Listeners {
		add(trafficapi.IDOfListener(listener.Name), "listener "+listener.Name, objectref.Ref{}, listener.Backend)
	}
	return routes
}

// backendsOf returns the names of the backends that can get a route's requests. A canary comes last.
func backendsOf(route routing.Route) (names []string) {
	for _, backend := range route.Backends {
		if backend.Weight > 0 {
			names = append(names, backend.Name)
		}
	}
	for _, filter := range route.Filters {
		if filter.Canary != nil {
			names = append(names, filter.Canary.Backend)
		}
	}
	return names
}

// find returns a route, or nil. The caller holds mu.
func (r *Recorder) find(id trafficapi.RouteID) *recordedRoute {
	if route := r.routes[id]; route != nil {
		return route
	}
	return r.former[id]
}

// Describe returns the fields "route" and "source" for a log line. For an unknown route they are "none" and "".
func (r *Recorder) Describe(id trafficapi.RouteID) (route, source string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if known := r.find(id); known != nil {
		return known.name, known.source.String()
	}
	return "none", ""
}

// Coverage says which traffic an engine records.
type Coverage int

// The zero value is for an engine that records HTTP requests and TCP connections.
const (
	HTTPAndTCP Coverage = iota
	OnlyHTTP
	NoTraffic
)

// SetCoverage makes the reports say which traffic the engine records.
func (r *Recorder) SetCoverage(coverage Coverage) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.coverage = coverage
}

// Record counts a request, and logs it if it failed. It never waits for I/O, and ignores a request of an unknown route.
func (r *Recorder) Record(request Request) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch route := r.find(request.Route); {
	case route == nil:
	case request.MayNotHaveConnected && request.Endpoint.IsValid():
		r.countAfterCheck(route, request)
	default:
		r.count(route, request)
	}
}

// count counts a request that needs no check of its endpoint. The caller holds mu.
func (r *Recorder) count(route *recordedRoute, request Request) {
	if route.meter == nil {
		route.meter = &trafficapi.Meter{ID: route.id}
	}
	if request.IsTimed {
		route.meter.Time(request.Took)
	}
	if !request.Outcome.IsError() {
		route.meter.Count(request.Outcome)
		return
	}
	backend := route.backendOf(request)
	failure := trafficapi.Failure{Outcome: request.Outcome, Backend: backend.name, Endpoint: request.Endpoint, Status: request.Status}
	if request.MayBeHandshake && backend.usesTLS {
		failure.Outcome = trafficapi.HandshakeFailed
	}
	route.meter.CountFailure(failure)
	r.logFailure(route, failure)
}

// backendOf returns the backend that a failed request was meant for, or the zero value if that is unknown.
func (route *recordedRoute) backendOf(request Request) namedBackend {
	if request.Outcome == trafficapi.Closed {
		return namedBackend{}
	}
	if len(route.backends) == 1 {
		return route.backends[0]
	}
	isTried := func(endpoint routing.Endpoint) bool { return endpoint.Address == request.Endpoint }
	for _, backend := range route.backends {
		if request.Outcome == trafficapi.NoEndpoint && len(backend.endpoints) == 0 || slices.ContainsFunc(backend.endpoints, isTried) {
			return backend
		}
	}
	return namedBackend{}
}

// takeReport returns what was counted since the last call. Only one goroutine may call it.
func (r *Recorder) takeReport() trafficapi.Report {
	var meters []*trafficapi.Meter
	r.mu.Lock()
	report := trafficapi.Report{CountsRequests: r.coverage != NoTraffic, OnlyHTTP: r.coverage == OnlyHTTP}
	for _, route := range r.routes {
		if route.meter != nil {
			meters = append(meters, route.meter)
		}
	}
	r.mu.Unlock()
	report.Routes = trafficapi.TakeSamples(meters)
	return report
}
