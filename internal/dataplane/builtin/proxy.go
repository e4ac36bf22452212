package builtin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/berth-lb/berth/internal/dataplane/builtin/budget"
	"github.com/berth-lb/berth/internal/dataplane/builtin/socket"
	"github.com/berth-lb/berth/internal/dataplane/builtin/timeout"
	"github.com/berth-lb/berth/internal/dataplane/builtin/upstream"
	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/dispatch"
	"github.com/berth-lb/berth/internal/routing/filter"
)

// This file has the life of a Proxy: New, each change of the route table, and Shutdown. The state that requests use is
// in the embedded struct shared. The budget is the memory that connections and requests may reserve; see memory.go.

// ErrShutDown is what Apply and Update return once Shutdown has begun.
var ErrShutDown = errors.New("the proxy is shut down")

// Options configure a proxy.
type Options struct {
	// Logger gets the cause of every 5xx that the proxy makes itself. If it is nil, slog's default is used.
	Logger *slog.Logger
	// AccessLog gets the access log, if the table turns that on. If it is nil, standard output is used.
	AccessLog io.Writer
	// Listen opens the sockets of a listener, which the proxy then owns.
	// If it is nil, the proxy listens on the listener's port on all addresses.
	Listen func(routing.Listener) ([]net.Listener, error)
	// ListenUDP is like Listen, for UDP listeners.
	ListenUDP func(routing.Listener) ([]*net.UDPConn, error)
	// Resolve returns the addresses of an external name. If it is nil, DNS is used.
	Resolve func(ctx context.Context, host string) ([]netip.Addr, error)
	// MemoryLimit is the container's memory limit in bytes. The proxy refuses work that would exceed it. Zero means 4 GiB.
	MemoryLimit int64
	Timeouts    Timeouts
}

// Proxy serves route tables. Its methods are safe for concurrent use.
type Proxy struct {
	shared
	listen    func(routing.Listener) ([]net.Listener, error)
	listenUDP func(routing.Listener) ([]*net.UDPConn, error)
	backends  *upstream.Registry

	memoryLimit int64
	// filterMemory is how much memory filters may use for rate counters, cached auth replies and checked passwords. It
	// does not change when a large table shrinks the budget.
	filterMemory int64
	// defaultDelivery is always the zero value. All routes that have no filters share it.
	defaultDelivery delivery

	// ready is set once all listeners of a table have opened. It stays set if a later listener fails, because the others still serve.
	ready atomic.Bool
	// stopping ends when Shutdown begins.
	stopping context.Context
	stop     context.CancelFunc
	// lifetime ends when draining is over, and all remaining work must be aborted.
	lifetime context.Context
	abort    context.CancelFunc
	// background has the goroutines that check timeouts, look after the backends and write the access log.
	background sync.WaitGroup
	// endLog stops the access log. It is called last, so that aborted requests are logged too.
	endLog context.CancelFunc

	mu        sync.Mutex
	listeners map[listenerKey]*listener
	// draining has a goroutine for each closed listener that may still have connections.
	draining sync.WaitGroup
	// filterMemoryTaken is what filters have taken from the budget. It is zero until a route needs filter memory.
	filterMemoryTaken int64
}

// listenerKey identifies an open listener. All other settings of a listener can change without reopening it.
type listenerKey struct {
	protocol routing.Protocol
	port     uint16
}

func keyOf(spec routing.Listener) listenerKey { return listenerKey{spec.Protocol, spec.Port} }

// New returns a proxy that listens on nothing until a table is applied. Its owner must call Shutdown.
func New(options Options) *Proxy {
	p := &Proxy{
		shared: shared{
			log:       cmp.Or(options.Logger, slog.Default()),
			accessLog: newAccessLog(cmp.Or[io.Writer](options.AccessLog, os.Stdout)),
			timeouts:  options.Timeouts.withDefaults(),
			budget:    budget.New(budgetFor(options.MemoryLimit, 0)),
			unrouted:  &routeStats{route: "none"},
		},
		listen:      options.Listen,
		listenUDP:   options.ListenUDP,
		memoryLimit: options.MemoryLimit,
		listeners:   map[listenerKey]*listener{},
	}
	if p.listen == nil {
		p.listen = listenTCPOnAllAddresses
	}
	if p.listenUDP == nil {
		p.listenUDP = listenUDPOnAllAddresses
	}
	p.stopping, p.stop = context.WithCancel(context.Background())
	p.lifetime, p.abort = context.WithCancel(context.Background())
	p.buffers = &socket.Buffers{Budget: p.budget}
	p.http2Window = http2WindowFor(p.budget.Size())
	p.filterMemory = filterMemoryFor(p.budget.Size())
	p.mirrorBudget = budget.New(p.budget.Size() / mirrorBudgetDivisor)
	p.monitor = timeout.NewMonitor(p.budget)
	p.backends = upstream.NewRegistry(p.lifetime, upstream.Options{Logger: p.log, Buffers: p.buffers, Resolve: options.Resolve})
	p.table.Store(&compiledTable{Table: dispatch.Empty[*route](filter.NewStore(p.filterMemory))})
	p.inFlight.Store(new(atomic.Int64))
	p.background.Go(func() { p.monitor.Run(p.lifetime) })
	p.background.Go(p.backends.Run)
	logging, endLog := context.WithCancel(context.Background())
	p.endLog = endLog
	p.background.Go(func() { p.accessLog.run(logging) })
	return p
}

// Apply is like Update, but takes a whole table and compiles all of it.
func (p *Proxy) Apply(table *routing.Table) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.update(p.table.Load().deltaTo(table))
}

// Update applies a change to the route table. It swaps in the new routes, endpoints and certificates all at once,
// and then closes and opens listeners to match.
//
// If a listener cannot be opened, the rest of the change still applies. The error wraps the cause, and the next Update tries again.
func (p *Proxy) Update(delta routing.Delta) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.update(delta)
}

func (p *Proxy) update(delta routing.Delta) error {
	if p.isStopping() {
		return ErrShutDown
	}
	next := p.compile(delta, p.table.Load())
	p.resizeBudgetFor(next)
	p.table.Store(next)
	return p.setListeners(delta.Listeners)
}

// setListeners closes the listeners that are broken or no longer wanted, and opens or updates the others.
func (p *Proxy) setListeners(specs []routing.Listener) error {
	wanted := map[listenerKey]bool{}
	for _, spec := range specs {
		wanted[keyOf(spec)] = true
	}
	// Close first, because a port may be changing its protocol.
	for key, l := range p.listeners {
		if !wanted[key] || l.broken.Load() {
			delete(p.listeners, key)
			l.stopAccepting()
			p.draining.Go(func() { p.drainRemoved(l) })
		}
	}
	var failures []error
	for _, spec := range specs {
		if err := p.openListener(spec); err != nil {
			failures = append(failures, fmt.Errorf("listener %q (%s, port %d): %w", spec.Name, spec.Protocol, spec.Port, err))
		}
	}
	if len(failures) == 0 {
		p.ready.Store(true)
	}
	return errors.Join(failures...)
}

// drainRemoved drains a listener that has left the table. It ends the connections that are still open after
// removedListenerDrain.
func (p *Proxy) drainRemoved(l *listener) {
	ctx, cancel := context.WithCancel(p.lifetime)
	defer cancel()
	timer := time.AfterFunc(removedListenerDrain, func() {
		if !p.isStopping() { // Shutdown has its own time limit.
			cancel()
		}
	})
	defer timer.Stop()
	l.drain(ctx)
}

// Shutdown stops accepting, and waits for requests and streams to end. If ctx ends first, Shutdown aborts them and
// returns ctx's error. None of the proxy's goroutines run after it returns.
func (p *Proxy) Shutdown(ctx context.Context) error {
	p.mu.Lock()
	p.stop()
	for _, l := range p.listeners {
		l.stopAccepting()
		p.draining.Go(func() { l.drain(p.lifetime) })
	}
	clear(p.listeners)
	p.budget.Return(p.filterMemoryTaken)
	p.filterMemoryTaken = 0
	p.mu.Unlock()

	cancelAbort := context.AfterFunc(ctx, p.abort)
	p.draining.Wait()
	// cancelAbort returns false if ctx ended first, and so the remaining work was aborted.
	drained := cancelAbort()
	p.abort()
	p.monitor.EndAll(&p.mirrorGroup)
	p.mirrorSends.Wait()
	p.endLog()
	p.background.Wait()
	if !drained {
		return ctx.Err()
	}
	return nil
}

func (p *Proxy) isStopping() bool { return p.stopping.Err() != nil }

// FailingChecks lists the endpoints that fail their health check, by backend.
func (p *Proxy) FailingChecks() map[string][]string {
	failing := map[string][]string{}
	for _, endpoint := range p.backends.Unhealthy() {
		if endpoint.FailsCheck {
			failing[endpoint.Backend] = append(failing[endpoint.Backend], endpoint.Address.String())
		}
	}
	return failing
}
