//go:build !linux

package traefik

import (
	"errors"
	"os"

	"github.com/berth-lb/berth/internal/dataplane/supervisor"
)

var errLinuxOnly = errors.New("provider traefik runs on Linux only; use provider builtin")

func listenLoopback(int) (supervisor.Socket, error) { return supervisor.Socket{}, errLinuxOnly }

func makePipe(string) error { return errLinuxOnly }

func openPipe(string) (*os.File, error) { return nil, errLinuxOnly }
