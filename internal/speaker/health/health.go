// Package health checks what must work on this node before it may hold an address: the node's proxies, and kube-proxy's
// rules. The loop in package speaker says what to check, and reads the results.
//
// Start with health.go, which has the Monitor that runs one goroutine for each check. There are three kinds of check:
//   - proxy.go reads a proxy's liveness stream.
//   - port.go polls a Service's health check node port.
//   - trace.go sends packets through kube-proxy's rules, to see where they lead. Such a check is a trace.
//
// A proxy's liveness stream is an HTTP response that stays open for as long as the proxy serves. The config is the
// speaker's list of addresses and their endpoints, which comes from the operator.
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

// Result is the latest result of a check. The zero value means that the check has no result yet.
type Result struct {
	// Known is false while the check has no definite result.
	Known bool
	// OK is true if the check passes.
	OK bool
	// Problem says what failed, as the end of a sentence about the thing that was checked, such as "has hung". It has
	// no details that differ between attempts, because each change of a result wakes the speaker.
	Problem string
	// Reach says how many of its backends a proxy that passes can connect to.
	Reach reachapi.Status
	// Diagnosis adds detail to the result of a health check port or a trace.
	Diagnosis Diagnosis
	// Endpoints is the last count from a health check port that passes. It is zero if nothing serves the port.
	Endpoints int
}

// Diagnosis says what a check of kube-proxy found, for callers that need more than whether it passed.
type Diagnosis uint8

const (
	// NoEndpoint means that the health check port counts no endpoint on this node.
	NoEndpoint Diagnosis = iota + 1
	// PortHung means that the health check port accepts connections, and has never answered.
	PortHung
	// CountOutdated means that the health check port has not answered since an endpoint that it counted was told to
	// stop.
	CountOutdated
	// RulesMissing means that the rules do not lead to the address's endpoints. The result is not Known while
	// kube-proxy may still catch up.
	RulesMissing
	// PacketDropped means that a rule drops the node's own packets to the address. The result is never Known.
	PacketDropped
	// RulesOutdated means that the rules still lead to an endpoint that has been told to stop, or has gone.
	RulesOutdated
	// Untraceable means that the rules cannot be traced on this node. The result passes, but proves nothing.
	Untraceable
)

func passed() Result               { return Result{Known: true, OK: true} }
func failed(problem string) Result { return Result{Known: true, Problem: problem} }

// Targets lists what the monitor should check.
type Targets struct {
	// Proxies has the IP and admin port of each proxy on this node.
	Proxies map[netip.AddrPort]bool
	// Ports has each health check node port, with the endpoints on this node that it should count.
	Ports map[uint16][]netip.Addr
	// Traces has the addresses to trace through this node's rules.
	Traces map[netip.Addr]TraceTarget
	// NodeIPs lists this node's own IPs. kube-proxy serves the health check ports on at least one of them.
	NodeIPs []netip.Addr
}

const (
	// A check polls every quickPoll while its result is likely to change, and otherwise every slowPoll.
	quickPoll = 100 * time.Millisecond
	slowPoll  = time.Second
	// pollPerCheck lengthens the intervals as the number of checks grows, so that a thousand checks still cost little.
	pollPerCheck = 4 * time.Millisecond
	// quickPollFor is how long polls stay quick after a sign of change.
	quickPollFor = 15 * time.Second
	// dialTimeout is long enough to resend one lost SYN. The kernel accepts connections even for a process that gets no
	// CPU, so load does not cause this timeout.
	dialTimeout = 1500 * time.Millisecond
)

// Monitor runs the checks. Its exported methods must be called from one goroutine.
type Monitor struct {
	log      *slog.Logger
	onChange func()
	proxies  map[netip.AddrPort]*check
	ports    map[uint16]*check
	traces   map[netip.Addr]*check
	targets  atomic.Pointer[Targets]
	running  sync.WaitGroup

	// Tests replace the next three functions.
	connect func(ctx context.Context, network, address string) (net.Conn, error)
	trace   func(to netip.AddrPort, udp bool) (conntrack.Flow, error)
	// traceConnection is like trace, but makes a real TCP connection.
	traceConnection func(to netip.AddrPort) (conntrack.Flow, error)
	bypass          bypassCache
	// warnOnce makes a node whose rules cannot be traced log that once, and not for each address.
	warnOnce sync.Once
}

// check is one running check.
type check struct {
	result atomic.Pointer[Result]
	stop   context.CancelFunc
	// targetKey describes the check's target. When it changes, the check is woken, because its result is about to change.
	targetKey string
	wake      chan struct{}
	// quickPollUntil is when quick polling ends. Only the check's own goroutine uses it.
	quickPollUntil time.Time
}

// NewMonitor returns a monitor that checks nothing yet. It calls onChange, from any goroutine, after a result changes.
func NewMonitor(log *slog.Logger, onChange func()) *Monitor {
	dialer := &net.Dialer{Timeout: dialTimeout, KeepAlive: -1}
	return &Monitor{
		log:             log,
		onChange:        onChange,
		connect:         dialer.DialContext,
		trace:           new(conntrack.Tracer).Trace,
		traceConnection: conntrack.TraceConnection,
		proxies:         map[netip.AddrPort]*check{},
		ports:           map[uint16]*check{},
		traces:          map[netip.Addr]*check{},
	}
}

// Watch starts and stops checks to match the targets. A check that goes on keeps its result.
func (m *Monitor) Watch(targets Targets) {
	m.targets.Store(&targets)
	stopUnwanted(m.proxies, targets.Proxies)
	stopUnwanted(m.ports, targets.Ports)
	stopUnwanted(m.traces, targets.Traces)
	for admin := range targets.Proxies {
		watch := func(ctx context.Context, c *check) { m.watchProxy(ctx, c, admin) }
		m.proxies[admin] = m.startOrWake(m.proxies[admin], "", watch)
	}
	for port, endpoints := range targets.Ports {
		watch := func(ctx context.Context, c *check) { m.watchPort(ctx, c, port) }
		m.ports[port] = m.startOrWake(m.ports[port], fmt.Sprint(endpoints), watch)
	}
	for address, target := range targets.Traces {
		// The key leaves out endpoints that only other nodes use. A change of those does not affect this node's clients.
		used := slices.DeleteFunc(slices.Clone(target.Endpoints), func(endpoint speakerapi.Endpoint) bool {
			return !endpoint.UsedBy(target.Node)
		})
		targetKey := fmt.Sprint(target.To, target.UDP, target.Reference, used)
		watch := func(ctx context.Context, c *check) { m.watchTrace(ctx, c, address) }
		m.traces[address] = m.startOrWake(m.traces[address], targetKey, watch)
	}
}

// startOrWake returns the running check for a target. If c is nil, it starts a new check, whose goroutine runs the
// function watch. Otherwise it wakes c if the target's key has changed.
func (m *Monitor) startOrWake(c *check, targetKey string, watch func(context.Context, *check)) *check {
	if c == nil {
		ctx, stop := context.WithCancel(context.Background())
		c = &check{
			stop:           stop,
			targetKey:      targetKey,
			wake:           make(chan struct{}, 1),
			quickPollUntil: time.Now().Add(quickPollFor),
		}
		c.result.Store(&Result{})
		m.running.Go(func() { watch(ctx, c) })
	} else if c.targetKey != targetKey {
		c.targetKey = targetKey
		select {
		case c.wake <- struct{}{}:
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

// ProxyResult returns the latest result for the proxy with this admin port.
func (m *Monitor) ProxyResult(admin netip.AddrPort) Result { return m.proxies[admin].latest() }

// PortResult returns the latest result for a health check node port.
func (m *Monitor) PortResult(port uint16) Result { return m.ports[port].latest() }

// TraceResult returns the latest result of tracing an address through this node's rules.
func (m *Monitor) TraceResult(address netip.Addr) Result { return m.traces[address].latest() }

// Close stops every check and waits for it.
func (m *Monitor) Close() {
	m.Watch(Targets{})
	m.running.Wait()
}

// latest returns the check's result. It returns the zero Result if c is nil.
func (c *check) latest() Result {
	if c == nil {
		return Result{}
	}
	return *c.result.Load()
}

// record stores a check's result, and tells the speaker if it has changed. A new failure starts quick polling, so that
// a recovery is seen soon.
func (m *Monitor) record(c *check, result Result) {
	if c.latest() == result {
		return
	}
	c.result.Store(&result)
	c.quickPollUntil = time.Time{}
	if !result.OK {
		c.quickPollUntil = time.Now().Add(quickPollFor)
	}
	m.onChange()
}

// waitForNextPoll waits until the next poll is due or the check is woken. It returns false if the check has been
// stopped.
func (m *Monitor) waitForNextPoll(ctx context.Context, c *check) bool {
	targets := m.targets.Load()
	stretch := time.Duration(max(len(targets.Ports), len(targets.Traces))) * pollPerCheck
	wait := slowPoll + stretch
	if time.Now().Before(c.quickPollUntil) {
		wait = quickPoll + stretch/4
	}
	select {
	case <-ctx.Done():
		return false
	case <-c.wake:
		c.quickPollUntil = time.Now().Add(quickPollFor)
	case <-time.After(wait):
	}
	return true
}

// httpConn is a connection for one GET request. An http.Client would cost two more goroutines and their buffers for
// each connection, and would hide which step failed.
type httpConn struct {
	net.Conn
	stopWatchingContext func() bool
}

// dial opens a connection that is closed when ctx ends.
func (m *Monitor) dial(ctx context.Context, to netip.AddrPort) (httpConn, error) {
	conn, err := m.connect(ctx, "tcp", to.String())
	if err != nil {
		return httpConn{}, err
	}
	return httpConn{conn, context.AfterFunc(ctx, func() { conn.Close() })}, nil
}

func (c httpConn) close() {
	c.stopWatchingContext()
	c.Close()
}

// get sends the request and reads the headers of the response. The timeout also covers the body, unless the caller sets a
// new deadline.
func (c httpConn) get(path string, timeout time.Duration) (*http.Response, error) {
	if err := c.SetDeadline(time.Now().Add(timeout)); err != nil {
		return nil, err
	}
	const request = "GET %s HTTP/1.1\r\nHost: %s\r\nUser-Agent: berth-speaker\r\nConnection: close\r\n\r\n"
	if _, err := fmt.Fprintf(c, request, path, c.RemoteAddr()); err != nil {
		return nil, err
	}
	return http.ReadResponse(bufio.NewReaderSize(c, 512), nil)
}
