// Package synfilter makes a listening socket leave new clients unanswered. A refused client fails, whereas an ignored
// client retries. Package pod uses it during a drain, and package traefik while Traefik starts or stops. The code is in
// synfilter_linux.go.
package synfilter

import (
	"errors"
	"syscall"

	"golang.org/x/sys/unix"
)

// Filter attaches a socket filter that drops only SYN packets, so a connection that inherits it is not harmed. Newer
// kernels deny this to an unprivileged program.
func Filter(socket syscall.Conn) error {
	// On a TCP socket a filter sees the packet from the TCP header on.
	const flagsOffset, syn = 13, 0x02
	// Load the TCP flags. If SYN is set, return 0, which drops the packet. Otherwise keep the whole packet.
	program := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_B | unix.BPF_ABS, K: flagsOffset},
		{Code: unix.BPF_JMP | unix.BPF_JSET | unix.BPF_K, K: syn, Jf: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: 0},
		{Code: unix.BPF_RET | unix.BPF_K, K: 1<<32 - 1},
	}
	filter := &unix.SockFprog{Len: uint16(len(program)), Filter: &program[0]}
	return control(socket, func(fd int) error {
		return unix.SetsockoptSockFprog(fd, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, filter)
	})
}

// ByTTL is the fallback for Filter, and needs no privilege. It drops every packet with a TTL under 255, which includes
// every forwarded packet. A connection that is still in its handshake inherits the setting, and receives nothing until
// Release is called on that connection too.
func ByTTL(socket syscall.Conn) error {
	return control(socket, func(fd int) error { return requireTTL(fd, 255) })
}

// Release undoes Filter and ByTTL.
func Release(socket syscall.Conn) error {
	return control(socket, func(fd int) error {
		_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_DETACH_FILTER, 0) // It fails if there is none.
		return requireTTL(fd, 0)
	})
}

func requireTTL(fd, minTTL int) error {
	err := unix.SetsockoptInt(fd, unix.SOL_IP, unix.IP_MINTTL, minTTL)
	if family, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_DOMAIN); family == unix.AF_INET6 {
		err = errors.Join(err, unix.SetsockoptInt(fd, unix.SOL_IPV6, unix.IPV6_MINHOPCOUNT, minTTL))
	}
	return err
}

// control calls do with a socket's descriptor. It does nothing if the socket is closed.
func control(socket syscall.Conn, do func(fd int) error) error {
	raw, err := socket.SyscallConn()
	if err == nil {
		_ = raw.Control(func(fd uintptr) { err = do(int(fd)) })
	}
	return err
}
