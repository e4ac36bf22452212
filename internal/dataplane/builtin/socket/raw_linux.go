package socket

import (
	"net"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// maxUnsent stops the kernel from queueing megabytes for a slow peer. That queue counts against the pod's memory limit.
const maxUnsent = 64 << 10

// rawConnOf returns access to a connection's file descriptor, or nil if the connection has none.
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

// transfer makes a recvfrom or sendto system call, and repeats it after EINTR.
//
// The socket never blocks, so transfer uses a raw call that bypasses Go's scheduler. With an ordinary call,
// the scheduler would wake another thread whenever the kernel took a few microseconds to deliver a packet.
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

// withFD calls the function with the socket's file descriptor. It does nothing if the socket is closed.
func (c *Conn) withFD(use func(fd int)) {
	if c.raw != nil {
		_ = c.raw.Control(func(fd uintptr) { use(int(fd)) }) // It fails only once the socket is closed.
	}
}

// LimitUnsent limits the unsent bytes that the kernel queues for this connection to maxUnsent.
func (c *Conn) LimitUnsent() {
	c.withFD(func(fd int) { _ = unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, maxUnsent) })
}

// SetUserTimeout makes the kernel end the connection when sent bytes stay unacknowledged for the given time.
func (c *Conn) SetUserTimeout(after time.Duration) {
	c.withFD(func(fd int) {
		_ = unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, int(after.Milliseconds()))
	})
}

// HasPeerClosed reports whether the peer has closed its side, even if some of its bytes are still unread.
func (c *Conn) HasPeerClosed() (closed bool) {
	c.withFD(func(fd int) {
		count, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLRDHUP}}, 0)
		closed = err == nil && count > 0
	})
	return closed
}

// UnacknowledgedBytes returns how many of the written bytes the peer's kernel has not yet acknowledged.
func (c *Conn) UnacknowledgedBytes() (count int64) {
	c.withFD(func(fd int) {
		if queued, err := unix.IoctlGetInt(fd, unix.SIOCOUTQ); err == nil {
			count = int64(queued)
		}
	})
	return count
}

// Retransmissions returns how many times in a row the kernel has resent the same bytes with no acknowledgement.
func (c *Conn) Retransmissions() (count int) {
	c.withFD(func(fd int) {
		if info, err := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO); err == nil {
			count = int(info.Retransmits)
		}
	})
	return count
}
