// Package upstream is the backend side of the proxy: which endpoint gets a request,
// the connections to it, and what happens when it fails.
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

// upkeepInterval is how often checks, probes, lookups and idle connections are seen to.
const upkeepInterval = 500 * time.Millisecond

// Options configure a registry.
type Options struct {
	Logger  *slog.Logger
	Buffers *socket.Buffers
	// Resolve gives the addresses of an external name. Nil means DNS.
	Resolve func(ctx context.Context, host string) ([]netip.Addr, error)
}

// Registry keeps what is known of backends from one route table to the next.
type Registry struct {
	Options
	// lifetime ends dials and lookups.
	lifetime context.Context
	tasks    sync.WaitGroup
	wake     chan struct{}
	// checkSlots holds a token for each health check under way.
	checkSlots chan struct{}
	retries    atomic.Uint64
	epoch      time.Time

	// attended are the backends that upkeep has something to do for. Most of a large table's are not.
	queueMu sync.Mutex
	queue   []*Backend

	mu       sync.Mutex
	backends cowmap.Map[*Backend]
	cluster  *routing.Cluster
	// drainingHTTP2 are endpoints that left the table, and may have HTTP/2 requests under way.
	drainingHTTP2 []*endpoint
	// probes counts the probes of suspects that are under way.
	probes int
}

// NewRegistry returns a registry that works until the context ends. Its owner calls Run.
func NewRegistry(lifetime context.Context, options Options) *Registry {
	if options.Resolve == nil {
		options.Resolve = resolveWithDNS
	}
	return &Registry{Options: options, lifetime: lifetime, wake: make(chan struct{}, 1), checkSlots: make(chan struct{}, maxConcurrentChecks), epoch: time.Now()}
}

// wakeUpkeep brings the next upkeep forward.
func (r *Registry) wakeUpkeep() {
	select {
	case r.wake <- struct{}{}:
	default:
	}
}

// now is monotonic, and cheaper than time.Now.
func (r *Registry) now() time.Duration { return time.Since(r.epoch) }

// Retries counts the attempts that followed a failed one.
func (r *Registry) Retries() uint64 { return r.retries.Load() }

// Update changes some backends, removes those that are nil, and returns them all. Endpoints that stay keep
// their health and connections. Those that leave finish their requests.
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

// removeBackend leaves a backend its members, for a request that was routed just before.
func (r *Registry) removeBackend(backend *Backend) {
	backend.lookup, backend.removed = nil, true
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

// queueUpkeep has the next upkeep see to a backend. It is called after the change that needs it.
func (b *Backend) queueUpkeep() {
	if b.upkeepQueued.Load() || b.upkeepQueued.Swap(true) {
		return
	}
	r := b.registry
	r.queueMu.Lock()
	defer r.queueMu.Unlock()
	r.queue = append(r.queue, b)
}

func (r *Registry) removeEndpoint(e *endpoint) {
	e.removed.Store(true)
	e.idle.closeAll()
	if e.protocol.http2 {
		e.removedAt = r.now()
		r.drainingHTTP2 = append(r.drainingHTTP2, e)
	}
}

// Run checks, probes, resolves and tidies until the registry's lifetime ends, and then closes every idle connection.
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

// maintain reports whether the backend needs the next upkeep too.
func (r *Registry) maintain(backend *Backend, now time.Duration) (again bool) {
	if lookup := backend.lookup; lookup.begin(now) {
		r.tasks.Go(func() { backend.resolve(lookup) })
	}
	for _, e := range backend.endpoints.Load().all {
		again = e.idle.sweep(now) || e.reachability.ejected.Load() || again
		if e.reachability.beginProbe(now) {
			r.tasks.Go(e.probeConnection)
		}
		if by := e.checks.checker; e.checks.begin(now) {
			r.tasks.Go(func() { e.runHealthCheck(by) })
		}
	}
	return backend.reviewOutliers(now) || again || backend.lookup != nil || backend.checker != nil
}

func (r *Registry) runUpkeep() {
	r.mu.Lock()
	defer r.mu.Unlock()
	now := r.now()
	r.queueMu.Lock()
	attended := r.queue
	r.queue = nil
	r.queueMu.Unlock()
	for _, backend := range attended {
		if backend.upkeepQueued.Store(false); !backend.removed && r.maintain(backend, now) {
			backend.queueUpkeep()
		}
	}
	var staying []*endpoint
	for _, e := range r.drainingHTTP2 {
		// A request that was routed just before may still come, and must find its connection open.
		if r.lifetime.Err() == nil && (e.active.Load() > 0 || now-e.removedAt < upkeepInterval) {
			staying = append(staying, e)
		} else {
			e.http2.closeAll()
		}
	}
	r.drainingHTTP2 = staying
}
