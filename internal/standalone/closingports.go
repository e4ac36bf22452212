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
	// maxCloseWait limits the wait for a stopping engine to close its ports. No edit is applied during the wait.
	maxCloseWait      = 10 * time.Second
	closePollInterval = 10 * time.Millisecond
)

// closingPorts maps each TCP port that a stopping nginx or Traefik may still have open to the deadline for closing it.
// A new proxy that needs such a port waits for it. Otherwise the port would be reported as in use by another program.
type closingPorts map[netip.AddrPort]time.Time

// add records the TCP ports of a frontend (one claim's proxy on one address) that is about to stop.
// It also forgets the ports whose deadline has passed.
// UDP ports are not recorded, because an engine keeps them open until its sessions end.
func (c closingPorts) add(front *frontend) {
	now := time.Now()
	maps.DeleteFunc(c, func(_ netip.AddrPort, deadline time.Time) bool { return now.After(deadline) })
	if front.isBuiltin() { // The builtin proxy has closed its ports already.
		return
	}
	for _, url := range front.urls() {
		if url.Protocol != routing.UDP {
			c[url.Address] = now.Add(maxCloseWait)
		}
	}
}

// withWait wraps a ListenFunc. The result tries a recorded port again until the port is free or its deadline passes.
// Any other port has the zero time as its deadline, and so is tried once.
func (c closingPorts) withWait(listen ListenFunc) ListenFunc {
	return func(port netip.AddrPort) (net.Listener, error) {
		for {
			socket, err := listen(port)
			if !errors.Is(err, syscall.EADDRINUSE) || time.Now().After(c[port]) {
				return socket, err
			}
			time.Sleep(closePollInterval)
		}
	}
}
