//go:build !linux

package socket

import (
	"errors"
	"net"
	"syscall"
	"time"
)

// Elsewhere reads and writes block in package net, and the kernel is asked nothing.

func rawOf(net.Conn) syscall.RawConn { return nil }

func receive(uintptr, []byte) (int, error) { return 0, errors.ErrUnsupported }

func send(uintptr, []byte) (int, error) { return 0, errors.ErrUnsupported }

// LimitUnsent works on Linux only.
func (*Conn) LimitUnsent() {}

// FailUnacknowledged works on Linux only.
func (*Conn) FailUnacknowledged(time.Duration) {}

// HungUp knows on Linux only.
func (*Conn) HungUp() bool { return false }

// Unacknowledged knows on Linux only.
func (*Conn) Unacknowledged() int64 { return 0 }

// Retransmissions knows on Linux only.
func (*Conn) Retransmissions() int { return 0 }
