// Package health watches what must work on this node before it may hold an
// address: its proxies, and kube-proxy's rules.
package health

import (
	"bufio"
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/berth-lb/berth/internal/feed/reachapi"
	"github.com/berth-lb/berth/internal/feed/speakerapi"
	"github.com/berth-lb/berth/internal/speaker/conntrack"
)

// Verdict is a check's latest answer. The zero value is that of a check with none yet.
type Verdict struct {
	Known, OK bool
	// Problem completes a sentence about what was checked. It holds nothing that varies by attempt.
	Problem string
	// Reach is what a proxy that passes says of its backends.
	Reach reachapi.Pulse
	// Finding qualifies a verdict on kube-proxy.
	Finding Finding
	// Endpoints is the last count of a health check port that passes. It is zero for a port that nothing serves.
	Endpoints int
}

// Finding is what a check of kube-proxy found, where passing or failing does not say enough.
type Finding uint8

const (
	// NoEndpoint means that the health check port counts no endpoint on this node.
	NoEndpoint Finding = iota + 1
	// Hung means that the health check port accepts connections, and has never answered.
	Hung
	// Lapsed means that the health check port has not answered since an endpoint that it counted was told to stop.
	Lapsed
	// Missing means that the rules do not lead to the address's endpoints. The verdict is not Known while kube-proxy may still catch up.
	Missing
	// Dropped means that a rule drops the node's own packets to the address. It is never Known.
	Dropped
	// Outdated means that the rules still lead to an endpoint that has been told to stop, or has gone.
	Outdated
	// Untraceable means that the rules cannot be traced on this node. The verdict passes, but proves nothing.
	Untraceable
)

func passed() Verdict               { return Verdict{Known: true, OK: true} }
func failed(problem string) Verdict { return Verdict{Known: true, Problem: problem} }

// Targets are what to watch.
type Targets struct {
	// Proxies are the admin addresses of the proxies on this node.
	Proxies map[netip.AddrPort]bool
	// Ports are health check node ports, each with the endpoints on this node that it should count.
	Ports map[uint16][]netip.Addr
	// Paths are the addresses to trace through this node's rules.
	Paths map[netip.Addr]Path
	// Hosts are this node's own addresses, on one of which kube-proxy listens.
	Hosts []netip.Addr
}

const (
	quickPoll = 100 * time.Millisecond
	slowPoll  = time.Second
	// pollPerCheck stretches both, so that a thousand checks still cost little.
	pollPerCheck = 4 * time.Millisecond
	// eagerFor is how long polls stay quick after a sign of change.
	eagerFor = 15 * time.Second
	// dialTimeout allows for one lost SYN. A kernel accepts connections for a
	// process however starved, so load does not run into it.
	dialTimeout = 1500 * time.Millisecond
)

// Monitor runs the checks. Its methods are for one goroutine.
type Monitor struct {
	log     *slog.Logger
	changed func()
	proxies map[netip.AddrPort]*check
	ports   map[uint16]*check
	paths   map[netip.Addr]*check
	targets atomic.Pointer[Targets]
	running sync.WaitGroup
	connect func(ctx context.Context, network, address string) (net.Conn, error)
	trace   func(to netip.AddrPort, udp bool) (conntrack.Flow, error)
	// traceConnection is trace for a connection that a socket makes.
	traceConnection func(to netip.AddrPort) (conntrack.Flow, error)
	bypass          bypass
	// warnOnce keeps a node that cannot be traced from saying so for each address.
	warnOnce sync.Once
}

type check struct {
	verdict atomic.Pointer[Verdict]
	stop    context.CancelFunc
	// hint describes the target. A change of it wakes the check, since its answer is about to change.
	hint  string
	nudge chan struct{}
	// eagerUntil belongs to the check's goroutine.
	eagerUntil time.Time
}

// NewMonitor returns a monitor that calls changed, from any goroutine, after a verdict changes.
func NewMonitor(log *slog.Logger, changed func()) *Monitor {
	dialer := &net.Dialer{Timeout: dialTimeout, KeepAlive: -1}
	return &Monitor{
		log: log, changed: changed, connect: dialer.DialContext,
		trace: new(conntrack.Tracer).Trace, traceConnection: conntrack.TraceConnection,
		proxies: map[netip.AddrPort]*check{}, ports: map[uint16]*check{}, paths: map[netip.Addr]*check{},
	}
}

// Watch starts and stops checks to match targets. Those that stay keep their verdicts.
func (m *Monitor) Watch(targets Targets) {
	m.targets.Store(&targets)
	stopUnwanted(m.proxies, targets.Proxies)
	stopUnwanted(m.ports, targets.Ports)
	stopUnwanted(m.paths, targets.Paths)
	for admin := range targets.Proxies {
		m.proxies[admin] = m.startOrNudge(m.proxies[admin], "", func(ctx context.Context, c *check) { m.watchProxy(ctx, c, admin) })
	}
	for port, own := range targets.Ports {
		m.ports[port] = m.startOrNudge(m.ports[port], fmt.Sprint(own), func(ctx context.Context, c *check) { m.watchRules(ctx, c, port) })
	}
	for address, path := range targets.Paths {
		// A change of another node's endpoints does not bear on this node's clients.
		used := slices.DeleteFunc(slices.Clone(path.Endpoints), func(endpoint speakerapi.Endpoint) bool { return !endpoint.UsedBy(path.Node) })
		hint := fmt.Sprint(path.To, path.UDP, path.Reference, used)
		m.paths[address] = m.startOrNudge(m.paths[address], hint, func(ctx context.Context, c *check) { m.watchPath(ctx, c, address) })
	}
}

// startOrNudge starts a check if c is nil. Otherwise it wakes c if its hint has changed.
func (m *Monitor) startOrNudge(c *check, hint string, watch func(context.Context, *check)) *check {
	if c == nil {
		ctx, stop := context.WithCancel(context.Background())
		c = &check{stop: stop, hint: hint, nudge: make(chan struct{}, 1), eagerUntil: time.Now().Add(eagerFor)}
		c.verdict.Store(&Verdict{})
		m.running.Go(func() { watch(ctx, c) })
	} else if c.hint != hint {
		c.hint = hint
		select {
		case c.nudge <- struct{}{}:
		default:
		}
	}
	return c
}

func stopUnwanted[K comparable, V any](checks map[K]*check, wanted map[K]V) {
	for key, c := range checks {
		if _, ok := wanted[key]; !ok {
			c.stop()
			delete(checks, key)
		}
	}
}

// Proxy is the verdict on a proxy.
func (m *Monitor) Proxy(admin netip.AddrPort) Verdict { return m.proxies[admin].latest() }

// Rules is the verdict on a health check node port.
func (m *Monitor) Rules(port uint16) Verdict { return m.ports[port].latest() }

// Path is the verdict on what this node's rules do with an address.
func (m *Monitor) Path(address netip.Addr) Verdict { return m.paths[address].latest() }

// Close stops every check and waits for it.
func (m *Monitor) Close() {
	m.Watch(Targets{})
	m.running.Wait()
}

func (c *check) latest() Verdict {
	if c == nil {
		return Verdict{}
	}
	return *c.verdict.Load()
}

func (m *Monitor) record(c *check, v Verdict) {
	if c.latest() == v {
		return
	}
	c.verdict.Store(&v)
	c.eagerUntil = time.Time{}
	if !v.OK {
		c.eagerUntil = time.Now().Add(eagerFor)
	}
	m.changed()
}

// rest waits for the next poll, and reports whether the check goes on.
func (m *Monitor) rest(ctx context.Context, c *check) bool {
	targets := m.targets.Load()
	stretch := time.Duration(max(len(targets.Ports), len(targets.Paths))) * pollPerCheck
	wait := slowPoll + stretch
	if time.Now().Before(c.eagerUntil) {
		wait = quickPoll + stretch/4
	}
	select {
	case <-ctx.Done():
		return false
	case <-c.nudge:
		c.eagerUntil = time.Now().Add(eagerFor)
	case <-time.After(wait):
	}
	return true
}

// call is one GET on a connection of its own. http.Client would cost two more
// goroutines and their buffers for each, and hide which step failed.
type call struct {
	net.Conn
	release func() bool
}

func (m *Monitor) dial(ctx context.Context, to netip.AddrPort) (call, error) {
	conn, err := m.connect(ctx, "tcp", to.String())
	if err != nil {
		return call{}, err
	}
	return call{conn, context.AfterFunc(ctx, func() { conn.Close() })}, nil
}

func (c call) hangUp() {
	c.release()
	c.Close()
}

func (c call) get(path string, timeout time.Duration) (*http.Response, error) {
	if err := c.SetDeadline(time.Now().Add(timeout)); err != nil {
		return nil, err
	}
	if _, err := fmt.Fprintf(c, "GET %s HTTP/1.1\r\nHost: %s\r\nUser-Agent: berth-speaker\r\nConnection: close\r\n\r\n", path, c.RemoteAddr()); err != nil {
		return nil, err
	}
	return http.ReadResponse(bufio.NewReaderSize(c, 512), nil)
}
