// Package builtin is the builtin provider's engine: it serves one route table,
// and swaps it for the next without touching a connection.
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

// ErrShutDown is what Apply and Update return once Shutdown has begun.
var ErrShutDown = errors.New("the proxy is shut down")

// Options configure a proxy.
type Options struct {
	// Logger gets the cause of every 5xx that the proxy answers itself. Nil means slog's default.
	Logger *slog.Logger
	// AccessLog gets the lines of a table that asks for them. Nil means standard output.
	AccessLog io.Writer
	// Listen opens the sockets of a listener, which the proxy then owns. Nil means
	// TCP on all addresses at the listener's port.
	Listen func(routing.Listener) ([]net.Listener, error)
	// ListenUDP does the same for UDP.
	ListenUDP func(routing.Listener) ([]*net.UDPConn, error)
	// Resolve gives the addresses of an external name. Nil means DNS.
	Resolve func(ctx context.Context, host string) ([]netip.Addr, error)
	// MemoryLimit is the container's, in bytes. Work that would not fit is refused. Zero means 4 GiB.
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
	// filterMemory stays as it is when a large table shrinks the budget.
	filterMemory int64
	// defaultDelivery stays zero, and serves every route that has no filters.
	defaultDelivery delivery

	// ready stays set when a later listener fails to open, since the others still serve.
	ready atomic.Bool
	// stopping ends when Shutdown begins.
	stopping context.Context
	stop     context.CancelFunc
	// lifetime ends when draining is over and whatever is left must be cut.
	lifetime   context.Context
	abort      context.CancelFunc
	background sync.WaitGroup
	// endLog comes last, since requests that were cut are logged too.
	endLog context.CancelFunc

	mu        sync.Mutex
	listeners map[listenerKey]*listener
	draining  sync.WaitGroup
	// filterMemoryTaken is what the filters' memory has of the budget: nothing, until a table uses it.
	filterMemoryTaken int64
}

// listenerKey leaves out the rest of a listener, which can change without reopening it.
type listenerKey struct {
	protocol routing.Protocol
	port     uint16
}

func keyOf(spec routing.Listener) listenerKey { return listenerKey{spec.Protocol, spec.Port} }

// New returns a proxy that listens on nothing until a table is applied. Its owner calls Shutdown.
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
	p.http2Window, p.filterMemory = http2WindowFor(p.budget.Size()), filterMemoryFor(p.budget.Size())
	p.mirrorBudget = budget.New(p.budget.Size() / mirrorBudgetDivisor)
	p.monitor = timeout.NewMonitor(p.budget)
	p.backends = upstream.NewRegistry(p.lifetime, upstream.Options{Logger: p.log, Buffers: p.buffers, Resolve: options.Resolve})
	p.table.Store(&compiledTable{Table: dispatch.Empty[*route](filter.NewMemory(p.filterMemory))})
	p.inFlight.Store(new(atomic.Int64))
	p.background.Go(func() { p.monitor.Run(p.lifetime) })
	p.background.Go(p.backends.Run)
	logging, endLog := context.WithCancel(context.Background())
	p.endLog = endLog
	p.background.Go(func() { p.accessLog.run(logging) })
	return p
}

// Apply is Update to a whole table, all of which it compiles.
func (p *Proxy) Apply(table *routing.Table) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.update(p.table.Load().deltaTo(table))
}

// Update swaps in a table's routes, endpoints and certificates at once, then
// closes and opens listeners to match it. If a listener does not open, all else
// still applies, the error wraps the cause, and the next Update tries it again.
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

func (p *Proxy) setListeners(specs []routing.Listener) error {
	wanted := map[listenerKey]bool{}
	for _, spec := range specs {
		wanted[keyOf(spec)] = true
	}
	// Closing comes first, since a port may be changing its protocol.
	for key, l := range p.listeners {
		if !wanted[key] || l.broken.Load() {
			delete(p.listeners, key)
			l.stopAccepting()
			p.draining.Go(func() {
				ctx, cancel := context.WithCancel(p.lifetime)
				defer cancel()
				defer time.AfterFunc(removedListenerDrain, func() {
					if !p.isStopping() { // Shutdown has a limit of its own.
						cancel()
					}
				}).Stop()
				l.drain(ctx)
			})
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

// Shutdown stops accepting and waits for requests and streams to end. If ctx
// ends first, it cuts them and returns ctx's error. Nothing runs once it returns.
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

	keep := context.AfterFunc(ctx, p.abort)
	p.draining.Wait()
	drained := keep()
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
func (p *Proxy) FailingChecks() map[string][]string { return p.backends.Failing() }
