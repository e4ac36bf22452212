package nginx

import (
	"os"

	"golang.org/x/sys/unix"
)

// multipath is true of Go's listeners by default. nginx would close such a socket and bind its own beside it, which gets no client.
func multipath(socket *os.File) bool {
	protocol := 0
	if raw, err := socket.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { protocol, _ = unix.GetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_PROTOCOL) })
	}
	return protocol == unix.IPPROTO_MPTCP
}
