package probe

import (
	"context"
	"net"
	"net/netip"
)

// Resolver returns a resolver that asks the given DNS server. For the zero address it returns the system's resolver.
// Go's DNS errors name the system's server, even if the resolver asked another.
func Resolver(server netip.AddrPort) *net.Resolver {
	if !server.IsValid() {
		return net.DefaultResolver
	}
	return &net.Resolver{PreferGo: true, Dial: func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, server.String())
	}}
}
