//go:build e2e

package e2e

import (
	"net/netip"
	"testing"

	"github.com/vishvananda/netlink"

	"github.com/berth-lb/berth/test/onlab"
)

// tap listens on the host "client" or "cp" until it is closed or the test ends.
func tap(t *testing.T, host string) *onlab.Wiretap {
	t.Helper()
	w, err := onlab.Tap(host)
	must(t, err)
	t.Cleanup(w.Close)
	return w
}

// responders lists the hosts that answer an ARP or NDP query for an address.
func responders(t *testing.T, host string, address netip.Addr) []string {
	t.Helper()
	w := tap(t, host)
	defer w.Close()
	must(t, w.Query(address))
	return w.Claimants(address)
}

// nextHop is the host that the client's neighbour table sends an address's packets to, or empty.
func nextHop(t *testing.T, address netip.Addr) string {
	t.Helper()
	neighbours, err := netlink.NeighList(0, netlink.FAMILY_ALL)
	must(t, err)
	for _, neighbour := range neighbours {
		if neighbour.IP.Equal(address.AsSlice()) {
			return onlab.HostWith(neighbour.HardwareAddr)
		}
	}
	return ""
}
