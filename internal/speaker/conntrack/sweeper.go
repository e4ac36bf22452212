package conntrack

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/berth-lb/berth/internal/feed/speakerapi"
	"github.com/berth-lb/berth/internal/routing"
)

const (
	// exitPoll is the time between checks of whether a terminating proxy has exited.
	exitPoll = 200 * time.Millisecond
	// secondSweepDelay is the time after which each sweep is repeated. By then the pod has lost its IP, and kube-proxy
	// no longer sends connections to it.
	secondSweepDelay = 5 * time.Second
	// dialTimeout allows for one lost SYN.
	dialTimeout = 1500 * time.Millisecond
)

// Sweeper removes the conntrack entries that lead from a claim's address to a proxy that has gone.
//
// If the kernel does not see a connection end properly, it keeps the entry for five minutes to five days. A new
// connection from the same client port follows that entry instead of the rules, so it goes to the old pod and times
// out. kube-proxy removes such entries only for UDP.
type Sweeper struct {
	log       *slog.Logger
	remove    func(stale func(Flow) bool) (int, error)
	dialProxy func(ctx context.Context, proxy netip.Addr) error
	latest    atomic.Pointer[proxyList]
	changed   chan struct{}
	stop      context.CancelFunc
	running   sync.WaitGroup
}

// proxyList has the claims' addresses and proxies from one config.
type proxyList struct {
	addresses map[netip.Addr]bool
	// kept has the proxies whose entries are never removed: every proxy in the config, except this node's terminating
	// proxies.
	kept map[netip.Addr]bool
	// terminating has this node's proxies that have been told to stop.
	terminating map[netip.Addr]bool
}

// NewSweeper starts a sweeper, which runs until Close.
func NewSweeper(log *slog.Logger) *Sweeper { return startSweeper(log, Remove, dialAdminPort) }

// startSweeper is NewSweeper with the two functions that tests replace.
func startSweeper(
	log *slog.Logger,
	remove func(stale func(Flow) bool) (int, error),
	dialProxy func(ctx context.Context, proxy netip.Addr) error,
) *Sweeper {
	ctx, stop := context.WithCancel(context.Background())
	s := &Sweeper{log: log, remove: remove, dialProxy: dialProxy, changed: make(chan struct{}, 1), stop: stop}
	s.running.Go(func() { s.run(ctx) })
	return s
}

// Watch gives the sweeper the latest config. node is this node's name. It never blocks.
func (s *Sweeper) Watch(node string, config *speakerapi.Config) {
	list := proxyList{addresses: map[netip.Addr]bool{}, kept: map[netip.Addr]bool{}, terminating: map[netip.Addr]bool{}}
	for address, spec := range config.Addresses {
		if !spec.NeedsProxy || !spec.Forwarding.To.IsValid() {
			continue
		}
		list.addresses[address] = true
		for _, endpoint := range spec.Forwarding.Endpoints {
			if endpoint.Terminating && endpoint.Node == node {
				list.terminating[endpoint.IP] = true
			} else {
				list.kept[endpoint.IP] = true
			}
		}
	}
	s.latest.Store(&list)
	select {
	case s.changed <- struct{}{}:
	default:
	}
}

// Close stops the sweeper and waits for it.
func (s *Sweeper) Close() {
	s.stop()
	s.running.Wait()
}

// run sweeps whenever a proxy exits or leaves the config. It also sweeps when the first claim appears, because proxies
// may have gone before the speaker started.
func (s *Sweeper) run(ctx context.Context) {
	var list proxyList
	var poll, secondSweep <-chan time.Time
	exited := map[netip.Addr]bool{}
	for {
		var due bool
		select {
		case <-ctx.Done():
			return
		case <-secondSweep:
			s.sweep(ctx, exited)
		case <-poll:
		case <-s.changed:
			next := *s.latest.Load()
			hasFirstClaim := len(list.addresses) == 0 && len(next.addresses) > 0
			due = hasFirstClaim || next.lacksAny(list.kept) || next.lacksAny(list.terminating)
			list = next
			maps.DeleteFunc(exited, func(proxy netip.Addr, _ bool) bool { return !list.terminating[proxy] })
		}
		poll = nil
		for proxy := range list.terminating {
			switch {
			case exited[proxy]:
			// A terminating proxy has exited once its admin port refuses connections.
			case errors.Is(s.dialProxy(ctx, proxy), syscall.ECONNREFUSED):
				exited[proxy] = true
				due = true
			default:
				poll = time.After(exitPoll)
			}
		}
		if due {
			s.sweep(ctx, exited)
			secondSweep = time.After(secondSweepDelay)
		}
	}
}

// lacksAny reports whether any of the proxies is missing from the list.
func (l proxyList) lacksAny(proxies map[netip.Addr]bool) bool {
	for proxy := range proxies {
		if !l.kept[proxy] && !l.terminating[proxy] {
			return true
		}
	}
	return false
}

// sweep removes the entries that lead to an exited proxy, or to an unlisted IP that is unreachable.
//
// The config may be older than kube-proxy's rules, so an unlisted IP may be a new proxy. Its entries stay while
// anything answers at that IP, because removing the entry of a live connection would cut it.
// An IP is unlisted if the speaker's config has no proxy with that IP.
func (s *Sweeper) sweep(ctx context.Context, exited map[netip.Addr]bool) {
	list := s.latest.Load()
	gone := maps.Clone(exited)
	removed, err := s.remove(func(flow Flow) bool {
		proxy := flow.Endpoint.Addr()
		if !list.addresses[flow.To.Addr()] || !flow.Translated() || list.kept[proxy] {
			return false
		}
		if _, known := gone[proxy]; !known && !list.terminating[proxy] {
			gone[proxy] = isUnreachable(s.dialProxy(ctx, proxy))
		}
		return gone[proxy]
	})
	if err != nil {
		message := "cannot remove the conntrack entries of proxies that have gone"
		if errors.Is(err, syscall.EPERM) {
			message += "; the speaker needs the capability NET_ADMIN"
		}
		s.log.Warn(message, "error", err)
	}
	if removed > 0 {
		s.log.Info("removed the conntrack entries of proxies that have gone", "entries", removed)
	}
}

// isUnreachable reports whether an error from a dial shows that no pod has the IP. A refusal does not show that. Nor
// does a local failure, such as a lack of file descriptors. EINVAL does: some CNIs send a node's unused pod IPs to a
// blackhole route.
func isUnreachable(err error) bool {
	netErr, isNetError := errors.AsType[net.Error](err)
	timedOut := isNetError && netErr.Timeout()
	return timedOut || errors.Is(err, syscall.EHOSTUNREACH) || errors.Is(err, syscall.EINVAL)
}

// dialAdminPort connects to a proxy's admin port and closes the connection again.
func dialAdminPort(ctx context.Context, proxy netip.Addr) error {
	dialer := net.Dialer{Timeout: dialTimeout}
	conn, err := dialer.DialContext(ctx, "tcp", netip.AddrPortFrom(proxy, routing.AdminPort).String())
	if err != nil {
		return err
	}
	return conn.Close()
}
