//go:build !linux

// Package synfilter makes a listening socket leave new clients unanswered, on Linux.
package synfilter

import (
	"errors"
	"syscall"
)

// Filter is for Linux only.
func Filter(syscall.Conn) error { return errors.ErrUnsupported }

// ByTTL is for Linux only.
func ByTTL(syscall.Conn) error { return errors.ErrUnsupported }

// Release has nothing to undo.
func Release(syscall.Conn) error { return nil }
