//go:build e2e && verify

package e2e

import (
	"net/netip"
	"sync/atomic"
	"testing"

	"github.com/berth-lb/berth/test/nameserver"
)

// nameServer is a DNS server that resolves only appHost.
type nameServer struct {
	address  string
	address4 atomic.Pointer[netip.Addr]
}

func startNameServer(t *testing.T) *nameServer {
	server := &nameServer{}
	server.address = nameserver.Start(t, func(name string) netip.Addr {
		if address := server.address4.Load(); address != nil && name == appHost {
			return *address
		}
		return netip.Addr{}
	})
	return server
}
