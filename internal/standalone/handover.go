package standalone

import (
	"errors"
	"maps"
	"net"
	"net/netip"
	"syscall"
	"time"

	"github.com/berth-lb/berth/internal/routing"
)

const (
	// handoverWait bounds the wait for a stock program to close its ports, since edits wait too.
	handoverWait = 10 * time.Second
	handoverPoll = 10 * time.Millisecond
)

// handovers holds the TCP ports that stopping programs are about to close, and until when each is waited for.
type handovers map[netip.AddrPort]time.Time

// expect notes the ports of a stock program that is told to stop. It keeps those of UDP for its sessions.
func (h handovers) expect(front *frontend) {
	now := time.Now()
	maps.DeleteFunc(h, func(_ netip.AddrPort, deadline time.Time) bool { return now.After(deadline) })
	if front.stock.Provider == "" {
		return
	}
	for _, url := range front.urls() {
		if url.Protocol != routing.UDP {
			h[url.Address] = now.Add(handoverWait)
		}
	}
}

// awaiting makes listen wait for such a port, which would else be reported as another program's.
func (h handovers) awaiting(listen ListenFunc) ListenFunc {
	return func(port netip.AddrPort) (net.Listener, error) {
		for {
			socket, err := listen(port)
			if !errors.Is(err, syscall.EADDRINUSE) || time.Now().After(h[port]) {
				return socket, err
			}
			time.Sleep(handoverPoll)
		}
	}
}
