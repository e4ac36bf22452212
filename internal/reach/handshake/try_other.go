//go:build !linux

package handshake

import (
	"context"
	"net/netip"

	"github.com/berth-lb/berth/internal/reach"
)

// Try needs Linux. Elsewhere it checks nothing.
func Try(context.Context, netip.AddrPort) reach.Outcome { return reach.Unknown }
