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
	// exitPoll is how often a terminating proxy is asked whether it still runs.
	exitPoll = 200 * time.Millisecond
	// secondSweep is the time after which a sweep is repeated. By then a pod has lost its IP, and kube-proxy no longer leads to it.
	secondSweep = 5 * time.Second
	// dialTimeout allows for one lost SYN.
	dialTimeout = 1500 * time.Millisecond
)

// Sweeper removes the entries that lead from a claim's address to a proxy that has gone.
//
// The kernel keeps the entry of a connection that it did not see end properly, for five minutes to five days. A new connection
// from the same client port follows that entry and not the rules, so it goes to the old pod and times out.
// kube-proxy removes such entries only for UDP.
type Sweeper struct {
	log     *slog.Logger
	remove  func(stale func(Flow) bool) (int, error)
	knock   func(ctx context.Context, proxy netip.Addr) error
	latest  atomic.Pointer[proxyList]
	changed chan struct{}
	stop    context.CancelFunc
	running sync.WaitGroup
}

// proxyList is what a config says of the claims.
type proxyList struct {
	addresses map[netip.Addr]bool
	// kept are the proxies whose entries stay without any question.
	kept map[netip.Addr]bool
	// terminating are this node's proxies that have been told to stop.
	terminating map[netip.Addr]bool
}

// NewSweeper starts a sweeper, which runs until Close.
func NewSweeper(log *slog.Logger) *Sweeper { return startSweeper(log, Remove, knockAtAdminPort) }

func startSweeper(log *slog.Logger, remove func(func(Flow) bool) (int, error), knock func(context.Context, netip.Addr) error) *Sweeper {
	ctx, stop := context.WithCancel(context.Background())
	s := &Sweeper{log: log, remove: remove, knock: knock, changed: make(chan struct{}, 1), stop: stop}
	s.running.Go(func() { s.run(ctx) })
	return s
}

// Watch takes the node's latest config. It never blocks.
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

// run sweeps when a proxy exits or leaves the config. It also sweeps for the first claim,
// since proxies may have gone before the speaker started.
func (s *Sweeper) run(ctx context.Context) {
	var list proxyList
	var poll, again <-chan time.Time
	exited := map[netip.Addr]bool{}
	for {
		var due bool
		select {
		case <-ctx.Done():
			return
		case <-again:
			s.sweep(ctx, exited)
		case <-poll:
		case <-s.changed:
			next := *s.latest.Load()
			due = len(list.addresses) == 0 && len(next.addresses) > 0 || next.lacksAny(list.kept) || next.lacksAny(list.terminating)
			list = next
			maps.DeleteFunc(exited, func(proxy netip.Addr, _ bool) bool { return !list.terminating[proxy] })
		}
		poll = nil
		for proxy := range list.terminating {
			switch {
			case exited[proxy]:
			case errors.Is(s.knock(ctx, proxy), syscall.ECONNREFUSED):
				exited[proxy], due = true, true
			default:
				poll = time.After(exitPoll)
			}
		}
		if due {
			s.sweep(ctx, exited)
			again = time.After(secondSweep)
		}
	}
}

func (l proxyList) lacksAny(proxies map[netip.Addr]bool) bool {
	for proxy := range proxies {
		if !l.kept[proxy] && !l.terminating[proxy] {
			return true
		}
	}
	return false
}

// sweep does not go by the config alone, which may be older than kube-proxy's rules. A pod that is not in the config keeps
// its entries while anything answers at its IP, because removing the entry of a live connection would cut it.
func (s *Sweeper) sweep(ctx context.Context, exited map[netip.Addr]bool) {
	list := s.latest.Load()
	gone := maps.Clone(exited)
	removed, err := s.remove(func(flow Flow) bool {
		proxy := flow.Endpoint.Addr()
		if !list.addresses[flow.To.Addr()] || !flow.Translated() || list.kept[proxy] {
			return false
		}
		if _, known := gone[proxy]; !known && !list.terminating[proxy] {
			gone[proxy] = isUnreachable(s.knock(ctx, proxy))
		}
		return gone[proxy]
	})
	if err != nil {
		s.log.Warn("cannot remove the conntrack entries of proxies that have gone; the speaker needs the capability NET_ADMIN", "error", err)
	}
	if removed > 0 {
		s.log.Info("removed the conntrack entries of proxies that have gone", "entries", removed)
	}
}

// isUnreachable says that nothing has the IP. A refusal or a fault of this node, such as a lack of descriptors, does not show that.
// Some CNIs route a node's unused pod IPs to a black hole, for which the kernel gives EINVAL.
func isUnreachable(err error) bool {
	timeout, isNetError := errors.AsType[net.Error](err)
	return isNetError && timeout.Timeout() || errors.Is(err, syscall.EHOSTUNREACH) || errors.Is(err, syscall.EINVAL)
}

func knockAtAdminPort(ctx context.Context, proxy netip.Addr) error {
	dialer := net.Dialer{Timeout: dialTimeout}
	conn, err := dialer.DialContext(ctx, "tcp", netip.AddrPortFrom(proxy, routing.AdminPort).String())
	if err != nil {
		return err
	}
	return conn.Close()
}
