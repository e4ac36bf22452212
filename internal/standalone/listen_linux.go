package standalone

import (
	"errors"
	"syscall"

	"golang.org/x/sys/unix"
)

// freeBind lets a socket bind an address that is on no interface yet. Linux applies IP_FREEBIND to IPv6 sockets too.
func freeBind(_, _ string, socket syscall.RawConn) error {
	return enableSocketOption(socket, unix.SOL_IP, unix.IP_FREEBIND)
}

// sharePort does what freeBind does, and also lets other programs of the same user bind the socket's port.
func sharePort(network, address string, socket syscall.RawConn) error {
	return errors.Join(freeBind(network, address, socket), enableSocketOption(socket, unix.SOL_SOCKET, unix.SO_REUSEPORT))
}

func enableSocketOption(socket syscall.RawConn, level, option int) error {
	var optionErr error
	err := socket.Control(func(fd uintptr) { optionErr = unix.SetsockoptInt(int(fd), level, option, 1) })
	return errors.Join(err, optionErr)
}
