//go:build !linux

package handshake

import (
	"context"
	"net/netip"

	"github.com/berth-lb/berth/internal/feed/reachapi"
)

// Try needs Linux. Elsewhere it checks nothing.
func Try(context.Context, netip.AddrPort) reachapi.Outcome { return reachapi.Unknown }
