//go:build !linux

package pod

import (
	"errors"
	"syscall"
	"time"
)

func freeBind(string, string, syscall.RawConn) error { return nil }

func lastReceived(syscall.Conn) time.Time { return time.Time{} }

func allowLowPorts(string) error { return errors.ErrUnsupported }
