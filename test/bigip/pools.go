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

// monitorSecond is a second to a monitor, so that tests do not wait 16 s for a member to go down.
const monitorSecond = 200 * time.Millisecond

type monitor struct {
	Class, MonitorType, Send, Receive string
	Interval, Timeout                 int
}

type probe struct {
	address netip.AddrPort
	monitor monitor
}

// health outlives a declaration, as long as some pool has its probe.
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
	least   bool
	members []*member

	mu   sync.Mutex
	next int
}

// pick gives nil if no member is up. The caller takes one from the member's open count when it is done.
func (p *pool) pick() (best *member) {
	if p == nil {
		return nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	first := p.next
	for i := range p.members {
		each := p.members[(first+i)%len(p.members)]
		if !each.health.Load().down.Load() && (best == nil || p.least && each.open.Load() < best.open.Load()) {
			best, p.next = each, first+i+1
		}
	}
	if best != nil {
		best.open.Add(1)
	}
	return best
}

func dial(ctx context.Context, network, address string) (net.Conn, error) {
	if parsed, err := netip.ParseAddrPort(address); err != nil || !parsed.Addr().IsLoopback() {
		return nil, errors.New("the simulator dials only loopback")
	}
	return new(net.Dialer).DialContext(ctx, network, address)
}

func (d *Device) programMonitors() {
	used := map[probe]bool{}
	for _, tenant := range d.live {
		for _, each := range tenant.pools {
			for _, m := range each.members {
				if used[m.probe] = true; d.health[m.probe] == nil {
					ctx, stop := context.WithCancel(d.life)
					state := &health{stop: stop}
					if d.health[m.probe] = state; m.monitor.Interval > 0 {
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

// watch counts failures and not time, so that a slow machine marks nothing down.
func (p probe) watch(ctx context.Context, state *health) {
	for failing := 0; ; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(time.Duration(p.monitor.Interval) * monitorSecond):
		}
		if failing += p.monitor.Interval; p.passes(ctx) {
			failing = 0
		}
		state.down.Store(failing >= p.monitor.Timeout)
	}
}

func (p probe) passes(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, time.Duration(p.monitor.Timeout)*time.Second)
	defer cancel()
	conn, err := dial(ctx, "tcp", p.address.String())
	if err != nil {
		return false
	}
	raw := conn
	context.AfterFunc(ctx, func() { _ = raw.Close() })
	if p.monitor.MonitorType == "https" {
		conn = tls.Client(raw, &tls.Config{InsecureSkipVerify: true}) // As the device's monitor does.
	}
	if _, err := io.WriteString(conn, strings.NewReplacer(`\r`, "\r", `\n`, "\n").Replace(p.monitor.Send)); err != nil {
		return false
	}
	return p.monitor.Receive == "" || regexp.MustCompile(p.monitor.Receive).MatchReader(bufio.NewReader(io.LimitReader(conn, 5120)))
}
