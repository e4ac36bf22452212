package demo

import (
	"net"
	"net/netip"

	"github.com/berth-lb/berth/internal/standalone"
)

// reservations hold ports open from when they are chosen until they are used, so that a second demo cannot slip in between.
type reservations map[netip.AddrPort]net.Listener

// reserve takes the first free port from the one preferred, and any port if many are busy.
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

// take hands over a reserved port, or opens another.
func (r reservations) take(address netip.AddrPort) (net.Listener, error) {
	if listener := r[address]; listener != nil {
		delete(r, address)
		return listener, nil
	}
	return standalone.Listen(address)
}

func (r reservations) release() {
	for _, listener := range r {
		_ = listener.Close()
	}
}

// loopbackAddresses lists those that this host has: macOS lacks 127.0.0.2, and many containers ::1.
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
