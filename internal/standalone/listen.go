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

// firstUnprivilegedPort is the lowest port that Linux lets any user bind, by default.
const firstUnprivilegedPort = 1024

// ListenFunc opens a TCP port on one address.
type ListenFunc func(netip.AddrPort) (net.Listener, error)

// Listen opens a TCP port. On Linux the address need not be on an interface yet, because the speaker adds it later.
func Listen(address netip.AddrPort) (net.Listener, error) {
	return listenConfigFor(address).Listen(context.Background(), "tcp", address.String())
}

// listenShared is like Listen, but lets another server of the same user bind the same port on the wildcard address.
// Linux still gives the clients of this one address to this socket.
func listenShared(address netip.AddrPort) (net.Listener, error) {
	return newListenConfig(sharePort).Listen(context.Background(), "tcp", address.String())
}

func listenUDP(address netip.AddrPort) (*net.UDPConn, error) {
	socket, err := listenConfigFor(address).ListenPacket(context.Background(), "udp", address.String())
	if err != nil {
		return nil, err
	}
	return socket.(*net.UDPConn), nil
}

// listenConfigFor returns the socket settings for an address.
// Any address but a loopback address needs freeBind, because it is on no interface until the speaker adds it.
func listenConfigFor(address netip.AddrPort) *net.ListenConfig {
	if address.Addr().IsLoopback() {
		return newListenConfig(nil)
	}
	return newListenConfig(freeBind)
}

// newListenConfig returns socket settings with Multipath TCP off, which Go turns on by default. nginx cannot inherit a
// Multipath socket. Such a socket also accepts no packet filter, and Berth attaches one while Traefik starts.
func newListenConfig(control func(network, address string, socket syscall.RawConn) error) *net.ListenConfig {
	config := &net.ListenConfig{Control: control}
	config.SetMultipathTCP(false)
	return config
}

// Windows sockets have their own error numbers, which errors.Is does not match to the Unix errors.
const (
	wsaAddressInUse        = syscall.Errno(10048)
	wsaAddressNotAvailable = syscall.Errno(10049)
)

// explainListenError turns the error of opening a port into a fault with a remedy.
func explainListenError(address netip.AddrPort, err error) error {
	_, isFault := errors.AsType[*fault.Fault](err)
	switch {
	case isFault:
		return fault.Errorf("%s is not opened: %w", address, err)
	case errors.Is(err, syscall.EADDRINUSE), errors.Is(err, wsaAddressInUse):
		return fault.Errorf("%s is in use by another program", address).
			WithRemedy("stop that program or choose another port in spec.listeners (Berth keeps trying)")
	case errors.Is(err, fs.ErrPermission) && address.Port() < firstUnprivilegedPort:
		return fault.Errorf("this user may not bind %s", address).
			WithRemedy("choose a port above 1023 in spec.listeners, or run as root or with CAP_NET_BIND_SERVICE")
	case errors.Is(err, syscall.EADDRNOTAVAIL), errors.Is(err, wsaAddressNotAvailable):
		ip := address.Addr()
		missing := fault.Errorf("this host has no address %s", ip)
		if runtime.GOOS == "darwin" && ip.IsLoopback() && ip.Is4() {
			return missing.WithRemedy("use 127.0.0.1, or add it with `sudo ifconfig lo0 alias %s`", ip)
		}
		return missing.WithRemedy("use 127.0.0.1, or add it to an interface")
	}
	return fault.Errorf("cannot open %s: %v", address, err).WithRemedy("choose another address or port (Berth keeps trying)")
}
