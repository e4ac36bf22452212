//go:build !linux

package pod

import (
	"errors"
	"syscall"
	"time"
)

// Proxy pods run only on Linux. These stubs let the package build elsewhere.

// freeBind does nothing, so a socket can bind only an address that the machine already has.
func freeBind(string, string, syscall.RawConn) error { return nil }

// lastReceived reports no datagram, so a drain does not wait for UDP to fall silent.
func lastReceived(syscall.Conn) time.Time { return time.Time{} }

// allowLowPorts fails, since only Linux has file capabilities and the caller has asked for one.
func allowLowPorts(string) error { return errors.ErrUnsupported }
