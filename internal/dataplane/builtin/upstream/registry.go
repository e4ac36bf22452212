// Package upstream is the backend side of the builtin proxy. It chooses the endpoint for each request, keeps connections to
// endpoints, retries failures, and ejects endpoints that are unhealthy. Package builtin calls it.
//
// Start in call.go, which sends one HTTP request. The other files are:
//   - registry.go, backend.go and endpoint.go: the state that lasts from one route table to the next.
//   - external.go: backends that are DNS names.
//   - balance.go and pin.go: the choice of an endpoint.
//   - attempts.go and policy.go: retries and timeouts.
//   - http1.go, upload.go and conn.go: HTTP/1 requests, their bodies and their pooled connections.
//   - http2.go, replay.go and http2_pool.go: the same for HTTP/2.
//   - pipe.go: TCP and UDP. tls.go: TLS to backends.
//   - reachability.go: ejection of endpoints that cannot be reached. check.go: active health checks.
//   - outlier.go, probe.go and comparison.go: ejection of endpoints that do worse than the others.
//
// Terms:
//   - A call is one HTTP request to a backend, with its retries. An attempt is one try at one endpoint.
//   - A head is a message's first line and header fields. A piece is the part of a body that one read returns.
//   - The registry has all backends. Its upkeep is a background round, twice a second, that starts whatever work is
//     due.
//   - A watch (package timeout) ends a request that makes no progress. The budget (package budget) counts reserved
//     memory.
//   - An endpoint is in use unless it is ejected or has not passed its health check.
//   - A last resort is an endpoint, such as a terminating pod, that is chosen only if no ready endpoint is as healthy.
//   - A tier is either all of a backend's ready endpoints, or all of its last resorts.
//   - A pin ties a request to an endpoint, for cookie affinity or a route's hash key.
//   - An external name is a backend that is given as a DNS name: an ExternalName Service, or an auth or mirror URL.
//   - An endpoint's siblings are the backend's other endpoints. A suspect is an endpoint whose requests have failed
//     twice in a row. An outlier is an endpoint that was ejected because a test showed that it does worse than its
//     siblings.
//   - The tests are probes, comparisons and trials; see outlier.go. A probe sends GET /.
//   - A connection probe only connects, to see whether an unreachable endpoint is back.
//   - A local error is the proxy's own lack of ports, file descriptors or memory. It never counts against an endpoint.
package upstream

import (
	"context"
	"log/slog"
	"net/netip"
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	"github.com/berth-lb/berth/internal/base/cowmap"
	"github.com/berth-lb/berth/internal/dataplane/builtin/socket"
	"github.com/berth-lb/berth/internal/routing"
)

// upkeepInterval is how often the registry starts the checks, probes and lookups that are due, and closes idle connections.
const upkeepInterval = 500 * time.Millisecond

// Options configure a registry.
type Options struct {
	Logger  *slog.Logger
	Buffers *socket.Buffers
	// Resolve returns the addresses of an external name. If it is nil, DNS is used.
	Resolve func(ctx context.Context, host string) ([]netip.Addr, error)
}

// Registry keeps the state of all backends from one route table to the next, and runs their background work ("upkeep").
type Registry struct {
	Options
	// lifetime cancels all dials and lookups when it ends.
	lifetime context.Context
	// tasks are the goroutines of checks, probes and lookups.
	tasks sync.WaitGroup
	wake  chan struct{}
	// checkSlots is a semaphore with one entry for each health check under way.
	checkSlots chan struct{}
	// retries counts the attempts that followed a failed attempt, for the metrics.
	retries atomic.Uint64
	// epoch is when the registry was created. Points in time in this package are durations since epoch; see
	// Registry.now.
	epoch time.Time

	// queue lists the backends that the next upkeep must visit. Most backends of a large table need no upkeep.
	queueMu sync.Mutex
	queue   []*Backend

	// mu is "the registry's lock". It protects the fields below, and the fields of other types whose comments say so.
	mu       sync.Mutex
	backends cowmap.Map[*Backend]
	// cluster says which IPs are inside the cluster, and which of them each namespace may call.
	cluster *routing.Cluster
	// drainingHTTP2 lists the removed HTTP/2 endpoints whose connections may still have requests under way.
	drainingHTTP2 []*endpoint
	// probes counts the probes of suspects that are under way.
	probes int
}

// NewRegistry returns a registry that works until lifetime ends. Its owner must call Run.
func NewRegistry(lifetime context.Context, options Options) *Registry {
	if options.Resolve == nil {
		options.Resolve = resolveWithDNS
	}
	return &Registry{
		Options:    options,
		lifetime:   lifetime,
		wake:       make(chan struct{}, 1),
		checkSlots: make(chan struct{}, maxConcurrentChecks),
		epoch:      time.Now(),
	}
}

// wakeUpkeep makes the next upkeep run now, without waiting for its tick.
func (r *Registry) wakeUpkeep() {
	select {
	case r.wake <- struct{}{}:
	default:
	}
}

// now returns the time since the registry was created. It is monotonic, and cheaper than time.Now.
func (r *Registry) now() time.Duration { return time.Since(r.epoch) }

// Retries returns how many attempts have followed a failed attempt.
func (r *Registry) Retries() uint64 { return r.retries.Load() }

// Update applies changed backends, and returns all backends. A nil value in the map removes the backend of that name.
// An endpoint that stays keeps its health and its connections. An endpoint that is removed finishes its requests.
func (r *Registry) Update(changes map[string]*routing.Backend, cluster *routing.Cluster) cowmap.Map[*Backend] {
	r.mu.Lock()
	defer r.mu.Unlock()
	clusterChanged := !reflect.DeepEqual(r.cluster, cluster)
	if clusterChanged {
		r.cluster = cluster
	}
	r.backends = r.backends.Fork()
	for name, spec := range changes {
		backend := r.backends.Get(name)
		switch {
		case spec != nil && backend == nil:
			backend = &Backend{Name: name, registry: r}
			backend.endpoints.Store(&endpointSet{})
			r.backends.Set(name, backend)
			fallthrough
		case spec != nil:
			backend.update(*spec)
		case backend != nil:
			r.backends.Delete(name)
			r.removeBackend(backend)
		}
	}
	if clusterChanged {
		for _, backend := range r.backends.All() {
			if backend.lookup != nil {
				backend.setResolved()
			}
		}
	}
	return r.backends.Fork()
}

// removeBackend marks a backend and its endpoints as removed.
// The backend keeps its list of endpoints, because a request that was routed just before may still need it.
func (r *Registry) removeBackend(backend *Backend) {
	backend.lookup = nil
	backend.removed = true
	for _, e := range backend.endpoints.Load().all {
		r.removeEndpoint(e)
	}
}

func (r *Registry) removeAll() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, backend := range r.backends.All() {
		r.removeBackend(backend)
	}
	r.backends = cowmap.Map[*Backend]{}
}

// queueUpkeep makes the next upkeep visit the backend. Call it after the change that needs upkeep, or the visit could miss the change.
func (b *Backend) queueUpkeep() {
	// The Load spares most requests a write to memory that all of the backend's requests share.
	if b.upkeepQueued.Load() || b.upkeepQueued.Swap(true) {
		return
	}
	r := b.registry
	r.queueMu.Lock()
	defer r.queueMu.Unlock()
	r.queue = append(r.queue, b)
}

// removeEndpoint marks an endpoint as removed and closes its idle connections. Its HTTP/2 connections are closed later, by upkeep.
func (r *Registry) removeEndpoint(e *endpoint) {
	e.removed.Store(true)
	e.idle.closeAll()
	if e.protocol.http2 {
		e.removedAt = r.now()
		r.drainingHTTP2 = append(r.drainingHTTP2, e)
	}
}

// Run does the upkeep until the registry's lifetime ends, and then closes every idle connection.
func (r *Registry) Run() {
	ticker := time.NewTicker(upkeepInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
		case <-r.wake:
		case <-r.lifetime.Done():
			r.tasks.Wait()
			r.removeAll()
			r.runUpkeep()
			return
		}
		r.runUpkeep()
	}
}

// maintain does the upkeep of one backend, and reports whether the backend needs the next upkeep too.
func (r *Registry) maintain(backend *Backend, now time.Duration) (again bool) {
	if lookup := backend.lookup; lookup.begin(now) {
		r.tasks.Go(func() { backend.resolve(lookup) })
	}
	for _, e := range backend.endpoints.Load().all {
		hasIdleConns := e.idle.sweep(now)
		if hasIdleConns || e.reachability.ejected.Load() {
			again = true
		}
		if e.reachability.beginProbe(now) {
			r.tasks.Go(e.probeConnection)
		}
		if e.checks.begin(now) {
			settings := e.checks.checker
			r.tasks.Go(func() { e.runHealthCheck(settings) })
		}
	}
	isTesting := backend.reviewOutliers(now)
	return again || isTesting || backend.lookup != nil || backend.checker != nil
}

// runUpkeep visits the queued backends, and closes the connections of removed HTTP/2 endpoints that have drained.
func (r *Registry) runUpkeep() {
	r.mu.Lock()
	defer r.mu.Unlock()
	now := r.now()
	r.queueMu.Lock()
	queued := r.queue
	r.queue = nil
	r.queueMu.Unlock()
	for _, backend := range queued {
		backend.upkeepQueued.Store(false)
		if !backend.removed && r.maintain(backend, now) {
			backend.queueUpkeep()
		}
	}
	var stillDraining []*endpoint
	for _, e := range r.drainingHTTP2 {
		// A request that was routed just before the removal may still arrive, so connections stay open for one more interval.
		if r.lifetime.Err() == nil && (e.active.Load() > 0 || now-e.removedAt < upkeepInterval) {
			stillDraining = append(stillDraining, e)
		} else {
			e.http2.closeAll()
		}
	}
	r.drainingHTTP2 = stillDraining
}
