// Package synfilter makes a listening socket leave new clients unanswered. A refused client fails, whereas an ignored one tries again.
package synfilter

import (
	"errors"
	"syscall"

	"golang.org/x/sys/unix"
)

// Filter drops SYNs alone, so a connection that inherits it is not harmed. Newer kernels deny it to an unprivileged program.
func Filter(socket syscall.Conn) error {
	// On a TCP socket a filter sees the packet from the TCP header on.
	const flagsOffset, syn = 13, 0x02
	program := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_B | unix.BPF_ABS, K: flagsOffset},
		{Code: unix.BPF_JMP | unix.BPF_JSET | unix.BPF_K, K: syn, Jf: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: 0},
		{Code: unix.BPF_RET | unix.BPF_K, K: 1<<32 - 1},
	}
	return control(socket, func(fd int) error {
		return unix.SetsockoptSockFprog(fd, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &unix.SockFprog{Len: uint16(len(program)), Filter: &program[0]})
	})
}

// ByTTL needs no privilege: it drops all that has a TTL under 255, as every forwarded packet
// does. A connection that is half open inherits that, and is deaf until it is released too.
func ByTTL(socket syscall.Conn) error {
	return control(socket, func(fd int) error { return requireTTL(fd, 255) })
}

// Release undoes both.
func Release(socket syscall.Conn) error {
	return control(socket, func(fd int) error {
		_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_DETACH_FILTER, 0) // It fails if there is none.
		return requireTTL(fd, 0)
	})
}

func requireTTL(fd, least int) error {
	err := unix.SetsockoptInt(fd, unix.SOL_IP, unix.IP_MINTTL, least)
	if family, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_DOMAIN); family == unix.AF_INET6 {
		err = errors.Join(err, unix.SetsockoptInt(fd, unix.SOL_IPV6, unix.IPV6_MINHOPCOUNT, least))
	}
	return err
}

// control does nothing to a socket that is closed.
func control(socket syscall.Conn, do func(fd int) error) error {
	raw, err := socket.SyscallConn()
	if err == nil {
		_ = raw.Control(func(fd uintptr) { err = do(int(fd)) })
	}
	return err
}
