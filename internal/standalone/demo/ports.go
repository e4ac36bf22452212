package demo

import (
	"net"
	"net/netip"

	"github.com/berth-lb/berth/internal/standalone"
)

// reservations keeps each port open from when it is written into a manifest until it is served.
// Otherwise a second demo could take the port in between.
type reservations map[netip.AddrPort]net.Listener

// reserve opens the first free port at or above the preferred port, and returns it.
// If many ports in a row are busy, it lets the system choose one.
func (r reservations) reserve(address netip.Addr, preferred uint16) (netip.AddrPort, error) {
	const tries = 50
	for port := preferred; ; port++ {
		if port == preferred+tries {
			port = 0
		}
		listener, err := standalone.Listen(netip.AddrPortFrom(address, port))
		if err == nil {
			bound := netip.AddrPortFrom(address, listener.Addr().(*net.TCPAddr).AddrPort().Port())
			r[bound] = listener
			return bound, nil
		}
		if port == 0 {
			return netip.AddrPort{}, err
		}
	}
}

// take returns a listening socket, which the caller then owns. If the port is reserved, the socket is the one that held
// the reservation. Otherwise take opens the port.
func (r reservations) take(address netip.AddrPort) (net.Listener, error) {
	if listener := r[address]; listener != nil {
		delete(r, address)
		return listener, nil
	}
	return standalone.Listen(address)
}

// release closes the ports that were never taken.
func (r reservations) release() {
	for _, listener := range r {
		_ = listener.Close()
	}
}

// loopbackAddresses returns those of 127.0.0.1, 127.0.0.2 and ::1 on which this machine can listen.
// macOS has no 127.0.0.2, and many containers have no ::1.
func loopbackAddresses() []netip.Addr {
	var usable []netip.Addr
	for _, text := range []string{"127.0.0.1", "127.0.0.2", "::1"} {
		address := netip.MustParseAddr(text)
		if listener, err := standalone.Listen(netip.AddrPortFrom(address, 0)); err == nil {
			_ = listener.Close()
			usable = append(usable, address)
		}
	}
	return usable
}
