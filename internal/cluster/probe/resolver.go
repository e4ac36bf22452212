package probe

import (
	"context"
	"net"
	"net/netip"
)

// Resolver asks a DNS server or, given the zero address, is the system's. Its errors name the system's server either way.
func Resolver(server netip.AddrPort) *net.Resolver {
	if !server.IsValid() {
		return net.DefaultResolver
	}
	return &net.Resolver{PreferGo: true, Dial: func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, server.String())
	}}
}
