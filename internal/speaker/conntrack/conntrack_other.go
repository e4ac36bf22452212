//go:build !linux

package conntrack

import (
	"errors"
	"net/netip"
)

// Trace needs Linux.
func (*Tracer) Trace(netip.AddrPort, bool) (Flow, error) { return Flow{}, errors.ErrUnsupported }

// TraceConnection needs Linux.
func TraceConnection(netip.AddrPort) (Flow, error) { return Flow{}, errors.ErrUnsupported }

// Remove needs Linux.
func Remove(func(Flow) bool) (int, error) { return 0, errors.ErrUnsupported }
