//go:build !linux

package socket

import (
	"errors"
	"net"
	"syscall"
	"time"
)

// On systems other than Linux, reads and writes block in package net, and the socket's state is not available.

func rawConnOf(net.Conn) syscall.RawConn { return nil }

func receive(uintptr, []byte) (int, error) { return 0, errors.ErrUnsupported }

func send(uintptr, []byte) (int, error) { return 0, errors.ErrUnsupported }

// LimitUnsent does nothing, except on Linux.
func (*Conn) LimitUnsent() {}

// SetUserTimeout does nothing, except on Linux.
func (*Conn) SetUserTimeout(time.Duration) {}

// HasPeerClosed always returns false, except on Linux.
func (*Conn) HasPeerClosed() bool { return false }

// UnacknowledgedBytes always returns zero, except on Linux.
func (*Conn) UnacknowledgedBytes() int64 { return 0 }

// Retransmissions always returns zero, except on Linux.
func (*Conn) Retransmissions() int { return 0 }
