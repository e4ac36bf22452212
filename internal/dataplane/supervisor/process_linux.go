package supervisor

import (
	"errors"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// DupSocket duplicates a socket's descriptor for a child process. A file from package net would become blocking when it
// is passed to a child, and would stall a process that already accepts on the socket.
func DupSocket(conn syscall.Conn) (*os.File, error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return nil, err
	}
	var copied int
	var copyErr error
	err = raw.Control(func(fd uintptr) { copied, copyErr = unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0) })
	err = errors.Join(err, copyErr)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(copied), "socket"), nil
}

// queueLength counts the connections that wait to be accepted. It is zero for a socket that is closed or not TCP.
func queueLength(socket syscall.Conn) (length int) {
	raw, err := socket.SyscallConn()
	if err != nil {
		return 0
	}
	_ = raw.Control(func(fd uintptr) {
		info, err := unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO)
		if err == nil {
			length = int(info.Unacked) // On a listening socket, Unacked is the length of the accept queue.
		}
	})
	return length
}

// ownGroup puts the program in its own process group, so a terminal's Ctrl-C does not reach it. It also has the program
// stopped if Berth is killed.
func ownGroup() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGTERM}
}

func killGroup(leader int) { _ = unix.Kill(-leader, unix.SIGKILL) }

func signalInGroup(leader, pid int, signal syscall.Signal) {
	group, err := unix.Getpgid(pid)
	if err == nil && group == leader {
		_ = unix.Kill(pid, signal) // It may just have gone.
	}
}

// Multipath reports whether a socket uses Multipath TCP, as Go's listeners do by default. nginx would close such a
// socket and bind another beside it, which would get no clients.
func Multipath(socket *os.File) bool {
	protocol := 0
	if raw, err := socket.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { protocol, _ = unix.GetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_PROTOCOL) })
	}
	return protocol == unix.IPPROTO_MPTCP
}

// MakePipe makes a named pipe that only its owner can open.
func MakePipe(path string) error {
	if err := unix.Mkfifo(path, 0o600); err != nil {
		return &os.PathError{Op: "mkfifo", Path: path, Err: err}
	}
	return nil
}

// openPipe opens a named pipe for reading and writing, so that reads wait while no engine has it open. The file is kept
// out of Go's poller, which would wake up at each of the engine's writes.
func openPipe(path string) (*os.File, error) {
	fd, err := unix.Open(path, unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, &os.PathError{Op: "open", Path: path, Err: err}
	}
	_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETPIPE_SZ, pipeSize) // If the kernel refuses, the default size works too.
	return os.NewFile(uintptr(fd), path), nil
}
