package traefik

import (
	"errors"
	"net"
	"os"

	"golang.org/x/sys/unix"

	"github.com/berth-lb/berth/internal/dataplane/supervisor"
)

func listenLoopback(port int) (supervisor.Socket, error) {
	listener, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: port})
	if err != nil {
		return supervisor.Socket{}, err
	}
	defer listener.Close()
	file, err := supervisor.Lendable(listener)
	if err != nil {
		return supervisor.Socket{}, err
	}
	return supervisor.Socket{Address: listener.Addr().(*net.TCPAddr).AddrPort(), File: file}, nil
}

func makePipe(path string) error {
	if err := unix.Mkfifo(path, 0o600); err != nil {
		return &os.PathError{Op: "mkfifo", Path: path, Err: err}
	}
	return nil
}

// openPipe opens one for writing, or gives nil while nobody reads it.
func openPipe(path string) (*os.File, error) {
	pipe, err := os.OpenFile(path, os.O_WRONLY|unix.O_NONBLOCK, 0)
	if errors.Is(err, unix.ENXIO) {
		return nil, nil
	}
	return pipe, err
}
