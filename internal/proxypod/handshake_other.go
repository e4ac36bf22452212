//go:build !linux

package proxypod

import (
	"context"
	"net/netip"

	"github.com/berth-lb/berth/internal/reach"
)

func tryHandshake(context.Context, netip.AddrPort) reach.Outcome { return reach.Unknown }
