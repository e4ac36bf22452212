//go:build !linux

package handshake

import (
	"context"
	"net/netip"

	"github.com/berth-lb/berth/internal/feed/reachapi"
)

// Try works only on Linux. On other systems it checks nothing, and returns Unknown.
func Try(context.Context, netip.AddrPort) reachapi.Outcome { return reachapi.Unknown }
