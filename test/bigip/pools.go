package bigip

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/netip"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// monitorSecond is the real time that one second of a monitor's interval takes. It is short so that tests do not wait
// 16 s for a member to go down.
const monitorSecond = 200 * time.Millisecond

type monitor struct {
	Class, MonitorType, Send, Receive string
	Interval, Timeout                 int
}

// probe is one monitor applied to one member's address.
type probe struct {
	address netip.AddrPort
	monitor monitor
}

// health is the state of a probe. It survives a new declaration if some pool still has the probe.
type health struct {
	down atomic.Bool
	stop context.CancelFunc
}

type member struct {
	probe
	health atomic.Pointer[health]
	open   atomic.Int32
}

type pool struct {
	leastConnections bool
	members          []*member

	mu   sync.Mutex
	next int
}

// pick chooses a member that is up and increments its open count, which the caller must decrement when it is done. It
// returns nil if no member is up.
func (p *pool) pick() (best *member) {
	if p == nil {
		return nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	first := p.next
	for i := range p.members {
		each := p.members[(first+i)%len(p.members)]
		isUp := !each.health.Load().down.Load()
		if isUp && (best == nil || p.leastConnections && each.open.Load() < best.open.Load()) {
			best = each
			p.next = first + i + 1
		}
	}
	if best != nil {
		best.open.Add(1)
	}
	return best
}

func dialLoopback(ctx context.Context, network, address string) (net.Conn, error) {
	if parsed, err := netip.ParseAddrPort(address); err != nil || !parsed.Addr().IsLoopback() {
		return nil, errors.New("the simulator dials only loopback")
	}
	return new(net.Dialer).DialContext(ctx, network, address)
}

// syncMonitors starts the probes that the live pools need, and stops all others.
func (d *Device) syncMonitors() {
	used := map[probe]bool{}
	for _, tenant := range d.live {
		for _, each := range tenant.pools {
			for _, m := range each.members {
				used[m.probe] = true
				if d.health[m.probe] == nil {
					ctx, stop := context.WithCancel(d.life)
					state := &health{stop: stop}
					d.health[m.probe] = state
					if m.monitor.Interval > 0 {
						d.running.Go(func() { m.watch(ctx, state) })
					}
				}
				m.health.Store(d.health[m.probe])
			}
		}
	}
	for key, state := range d.health {
		if !used[key] {
			state.stop()
			delete(d.health, key)
		}
	}
}

// watch runs the probe at its interval until ctx ends. It measures the timeout in failed intervals and not in elapsed
// time, so that a slow test machine marks no member down.
func (p probe) watch(ctx context.Context, state *health) {
	for failing := 0; ; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(time.Duration(p.monitor.Interval) * monitorSecond):
		}
		failing += p.monitor.Interval
		if p.passes(ctx) {
			failing = 0
		}
		state.down.Store(failing >= p.monitor.Timeout)
	}
}

// passes runs the probe once, and reports whether it succeeded.
func (p probe) passes(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, time.Duration(p.monitor.Timeout)*time.Second)
	defer cancel()
	conn, err := dialLoopback(ctx, "tcp", p.address.String())
	if err != nil {
		return false
	}
	raw := conn
	context.AfterFunc(ctx, func() { _ = raw.Close() })
	if p.monitor.MonitorType == "https" {
		conn = tls.Client(raw, &tls.Config{InsecureSkipVerify: true}) // A real monitor does not verify either.
	}
	if _, err := io.WriteString(conn, strings.NewReplacer(`\r`, "\r", `\n`, "\n").Replace(p.monitor.Send)); err != nil {
		return false
	}
	return p.monitor.Receive == "" ||
		regexp.MustCompile(p.monitor.Receive).MatchReader(bufio.NewReader(io.LimitReader(conn, 5120)))
}
