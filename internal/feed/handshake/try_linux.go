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

// Try checks whether an endpoint accepts TCP connections. It begins a handshake, and sends a reset instead of the last
// ACK. So the endpoint's program sees no connection that it might log or count against this pod, and neither side keeps
// a socket in TIME_WAIT.
//
// Try does not use a net.Dialer, which reports a timeout whenever this process gets no CPU for that long. After the
// deadline, Try asks the kernel once more whether the handshake succeeded.
func Try(ctx context.Context, endpoint netip.AddrPort) reachapi.Outcome {
	family, address := socketAddress(endpoint)
	fd, err := unix.Socket(family, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return reachapi.Unknown
	}
	socket := os.NewFile(uintptr(fd), "handshake")
	defer socket.Close()
	raw, err := socket.SyscallConn()
	// Turning TCP_QUICKACK off delays the last ACK. A linger time of zero makes Close send a reset.
	err = errors.Join(err,
		unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_QUICKACK, 0),
		unix.SetsockoptLinger(fd, unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1}))
	if err != nil {
		return reachapi.Unknown
	}
	// Calling connect again on a non-blocking socket returns the state of the first call.
	err = unix.Connect(fd, address)
	hasEnded := func(uintptr) bool {
		if isConnecting(err) {
			err = unix.Connect(fd, address)
		}
		return !isConnecting(err)
	}
	_ = socket.SetWriteDeadline(time.Now().Add(reachapi.Timeout)) // It fails only for a file that cannot be polled.
	defer context.AfterFunc(ctx, func() { _ = socket.SetWriteDeadline(time.Now()) })()
	waitErr := raw.Write(hasEnded)
	// Ask the kernel once more. hasEnded ignores its argument.
	if hasEnded(0) {
		return outcomeOf(err)
	}
	if ctx.Err() != nil || !errors.Is(waitErr, os.ErrDeadlineExceeded) {
		return reachapi.Unknown
	}
	return reachapi.Silent
}

func isConnecting(err error) bool {
	return errors.Is(err, unix.EINPROGRESS) || errors.Is(err, unix.EALREADY) || errors.Is(err, unix.EINTR)
}

// outcomeOf turns the result of connect into an outcome. A local shortage, such as of ports or memory, gives Unknown,
// because it says nothing about the path to the endpoint.
func outcomeOf(err error) reachapi.Outcome {
	is := func(number unix.Errno) bool { return errors.Is(err, number) }
	switch {
	// A connection can be reset only after its handshake has succeeded.
	case err == nil, is(unix.EISCONN), is(unix.ECONNRESET):
		return reachapi.Connected
	case is(unix.ECONNREFUSED):
		return reachapi.Refused
	case is(unix.ETIMEDOUT):
		return reachapi.Silent
	// A prohibit route gives EACCES, a firewall gives EPERM, and a blackhole route gives EINVAL.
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
