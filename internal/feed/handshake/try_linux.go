package handshake

import (
	"context"
	"errors"
	"net/netip"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/berth-lb/berth/internal/feed/reachapi"
)

// Try begins a TCP handshake, and resets it in place of the last ACK. So the endpoint's program sees no
// connection that it might log or count against this pod, and neither side keeps a socket in TIME_WAIT.
//
// A net.Dialer would report a timeout whenever this process had been starved for that long. Here the kernel has the last word.
func Try(ctx context.Context, endpoint netip.AddrPort) reachapi.Outcome {
	family, address := socketAddress(endpoint)
	fd, err := unix.Socket(family, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return reachapi.Unknown
	}
	socket := os.NewFile(uintptr(fd), "handshake")
	defer socket.Close()
	raw, err := socket.SyscallConn()
	err = errors.Join(err,
		unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_QUICKACK, 0),
		unix.SetsockoptLinger(fd, unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1}))
	if err != nil {
		return reachapi.Unknown
	}
	// Each further call of connect says how the first one stands.
	err = unix.Connect(fd, address)
	ended := func(uintptr) bool {
		if isConnecting(err) {
			err = unix.Connect(fd, address)
		}
		return !isConnecting(err)
	}
	_ = socket.SetWriteDeadline(time.Now().Add(reachapi.Timeout)) // It fails only for a file that cannot be polled.
	defer context.AfterFunc(ctx, func() { _ = socket.SetWriteDeadline(time.Now()) })()
	waited := raw.Write(ended)
	if ended(0) {
		return outcomeOf(err)
	}
	if ctx.Err() != nil || !errors.Is(waited, os.ErrDeadlineExceeded) {
		return reachapi.Unknown
	}
	return reachapi.Silent
}

func isConnecting(err error) bool {
	return errors.Is(err, unix.EINPROGRESS) || errors.Is(err, unix.EALREADY) || errors.Is(err, unix.EINTR)
}

// outcomeOf holds no local shortage, such as one of ports or memory, against the path to the endpoint.
func outcomeOf(err error) reachapi.Outcome {
	is := func(number unix.Errno) bool { return errors.Is(err, number) }
	switch {
	case err == nil, is(unix.EISCONN), is(unix.ECONNRESET):
		return reachapi.Connected
	case is(unix.ECONNREFUSED):
		return reachapi.Refused
	case is(unix.ETIMEDOUT):
		return reachapi.Silent
	// The last three are what a prohibiting route, a firewall and a blackhole route give.
	case is(unix.EHOSTUNREACH), is(unix.ENETUNREACH), is(unix.EHOSTDOWN), is(unix.EACCES), is(unix.EPERM), is(unix.EINVAL):
		return reachapi.NoRoute
	}
	return reachapi.Unknown
}

func socketAddress(endpoint netip.AddrPort) (family int, address unix.Sockaddr) {
	ip := endpoint.Addr().Unmap()
	if ip.Is4() {
		return unix.AF_INET, &unix.SockaddrInet4{Port: int(endpoint.Port()), Addr: ip.As4()}
	}
	return unix.AF_INET6, &unix.SockaddrInet6{Port: int(endpoint.Port()), Addr: ip.As16()}
}
