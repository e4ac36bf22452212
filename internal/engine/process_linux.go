package engine

import (
	"errors"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// Lendable copies a socket's descriptor. A file from package net would turn blocking
// when it is passed to a child, and so stall the process that accepts on it already.
func Lendable(conn syscall.Conn) (*os.File, error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return nil, err
	}
	var copied int
	var copyErr error
	err = raw.Control(func(fd uintptr) { copied, copyErr = unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0) })
	if err = errors.Join(err, copyErr); err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(copied), "socket"), nil
}

// ownGroup keeps a terminal's Ctrl-C from the program, and stops it if Berth is killed.
func ownGroup() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGTERM}
}

func killGroup(leader int) { _ = unix.Kill(-leader, unix.SIGKILL) }
