package socket

import (
	"net"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// maxUnsent keeps the kernel from queueing megabytes for a slow peer, which the pod's memory limit would pay for.
const maxUnsent = 64 << 10

func rawConnOf(conn net.Conn) syscall.RawConn {
	if socket, ok := conn.(syscall.Conn); ok {
		if raw, err := socket.SyscallConn(); err == nil {
			return raw
		}
	}
	return nil
}

func receive(fd uintptr, into []byte) (int, error) { return transfer(unix.SYS_RECVFROM, fd, into, 0) }

func send(fd uintptr, bytes []byte) (int, error) {
	return transfer(unix.SYS_SENDTO, fd, bytes, unix.MSG_NOSIGNAL)
}

// transfer does not tell the scheduler, since the socket never blocks. Told, it would
// wake another thread whenever the kernel took a few microseconds to deliver a packet.
func transfer(call, fd uintptr, bytes []byte, flags uintptr) (int, error) {
	for {
		count, _, errno := syscall.RawSyscall6(call, fd, uintptr(unsafe.Pointer(unsafe.SliceData(bytes))), uintptr(len(bytes)), flags, 0, 0)
		switch errno {
		case 0:
			return int(count), nil
		case syscall.EINTR:
		default:
			return 0, errno
		}
	}
}

func (c *Conn) withFD(use func(fd int)) {
	if c.raw != nil {
		_ = c.raw.Control(func(fd uintptr) { use(int(fd)) }) // It fails only once the socket is closed.
	}
}

// LimitUnsent bounds what the kernel queues for this connection.
func (c *Conn) LimitUnsent() {
	c.withFD(func(fd int) { _ = unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, maxUnsent) })
}

// SetUserTimeout has the kernel end the connection when bytes go unacknowledged for so long.
func (c *Conn) SetUserTimeout(after time.Duration) {
	c.withFD(func(fd int) {
		_ = unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, int(after.Milliseconds()))
	})
}

// HasPeerClosed reports whether the peer has closed its side, even if bytes are still unread.
func (c *Conn) HasPeerClosed() (hungUp bool) {
	c.withFD(func(fd int) {
		count, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLRDHUP}}, 0)
		hungUp = err == nil && count > 0
	})
	return hungUp
}

// UnacknowledgedBytes counts the last bytes sent that the peer's kernel has not confirmed.
func (c *Conn) UnacknowledgedBytes() (count int64) {
	c.withFD(func(fd int) {
		if queued, err := unix.IoctlGetInt(fd, unix.SIOCOUTQ); err == nil {
			count = int64(queued)
		}
	})
	return count
}

// Retransmissions counts how often in a row the kernel has sent the same bytes in vain.
func (c *Conn) Retransmissions() (count int) {
	c.withFD(func(fd int) {
		if info, err := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO); err == nil {
			count = int(info.Retransmits)
		}
	})
	return count
}
