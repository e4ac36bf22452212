//go:build !linux

package supervisor

import (
	"errors"
	"os"
	"syscall"
)

// The engines run only on Linux. Elsewhere DupSocket fails, so no engine gets a socket, and these stubs only let the
// package build.

// DupSocket is for Linux only.
func DupSocket(syscall.Conn) (*os.File, error) {
	return nil, errors.New("nginx and Traefik are run on Linux only; use provider builtin")
}

func queueLength(syscall.Conn) int { return 0 }

func ownGroup() *syscall.SysProcAttr { return nil }

func killGroup(int) {}

func signalInGroup(int, int, syscall.Signal) {}

// Multipath is for Linux only.
func Multipath(*os.File) bool { return false }

// MakePipe is for Linux only.
func MakePipe(string) error { return errors.ErrUnsupported }

func openPipe(string) (*os.File, error) { return nil, errors.ErrUnsupported }
