package standalone

import (
	"context"
	"errors"
	"io/fs"
	"net"
	"net/netip"
	"runtime"
	"syscall"

	"github.com/berth-lb/berth/internal/base/fault"
)

// ListenFunc opens a port.
type ListenFunc func(netip.AddrPort) (net.Listener, error)

// Listen opens a port. On Linux the address need not be on an interface yet: the speaker adds it.
func Listen(address netip.AddrPort) (net.Listener, error) {
	return configFor(address).Listen(context.Background(), "tcp", address.String())
}

// listenShared also lets a server of the same user listen on the port of every address. Linux gives this address's clients to this socket.
func listenShared(address netip.AddrPort) (net.Listener, error) {
	return plainTCP(sharePort).Listen(context.Background(), "tcp", address.String())
}

func listenUDP(address netip.AddrPort) (*net.UDPConn, error) {
	socket, err := configFor(address).ListenPacket(context.Background(), "udp", address.String())
	if err != nil {
		return nil, err
	}
	return socket.(*net.UDPConn), nil
}

func configFor(address netip.AddrPort) *net.ListenConfig {
	if address.Addr().IsLoopback() {
		return plainTCP(nil)
	}
	return plainTCP(freeBind)
}

// plainTCP turns off Go's default of Multipath TCP. nginx cannot inherit such a socket, and it takes no filter, which Traefik's start needs.
func plainTCP(control func(network, address string, socket syscall.RawConn) error) *net.ListenConfig {
	config := &net.ListenConfig{Control: control}
	config.SetMultipathTCP(false)
	return config
}

// Winsock has numbers of its own, which package syscall does not match to the Unix ones.
const (
	wsaAddressInUse        = syscall.Errno(10048)
	wsaAddressNotAvailable = syscall.Errno(10049)
)

func explainListen(address netip.AddrPort, err error) error {
	switch _, explained := errors.AsType[*fault.Fault](err); {
	case explained:
		return fault.Errorf("%s is not opened: %w", address, err)
	case errors.Is(err, syscall.EADDRINUSE), errors.Is(err, wsaAddressInUse):
		return fault.Errorf("%s is in use by another program", address).
			WithRemedy("stop that program or choose another port in spec.listeners (Berth keeps trying)")
	case errors.Is(err, fs.ErrPermission):
		return fault.Errorf("this user may not bind %s", address).
			WithRemedy("choose a port above 1023 in spec.listeners, or run as root or with CAP_NET_BIND_SERVICE")
	case !errors.Is(err, syscall.EADDRNOTAVAIL) && !errors.Is(err, wsaAddressNotAvailable):
		return fault.Errorf("cannot open %s: %v", address, err).WithRemedy("choose another address or port (Berth keeps trying)")
	case runtime.GOOS == "darwin" && address.Addr().IsLoopback() && address.Addr().Is4():
		return fault.Errorf("this host has no address %s", address.Addr()).WithRemedy("use 127.0.0.1, or add it with `sudo ifconfig lo0 alias %s`", address.Addr())
	}
	return fault.Errorf("this host has no address %s", address.Addr()).WithRemedy("use 127.0.0.1, or add it to an interface")
}
