package standalone

import (
	"net"
	"net/netip"
	"slices"

	"github.com/berth-lb/berth/internal/feed/speakerapi"
	"github.com/berth-lb/berth/internal/speaker/host"
)

// readHostPrefixes returns the addresses of the host's interfaces, with their prefix lengths. It omits loopback
// addresses, and also link-local addresses, which come and go with containers.
func readHostPrefixes() ([]netip.Prefix, error) {
	listed, err := net.InterfaceAddrs()
	var prefixes []netip.Prefix
	for _, address := range listed {
		prefix, err := netip.ParsePrefix(address.String())
		if err == nil && prefix.Addr().IsGlobalUnicast() {
			prefixes = append(prefixes, prefix)
		}
	}
	return prefixes, err
}

// readHostAddresses returns the addresses of readHostPrefixes, sorted.
func readHostAddresses() ([]netip.Addr, error) {
	prefixes, err := readHostPrefixes()
	var addresses []netip.Addr
	for _, prefix := range prefixes {
		addresses = append(addresses, prefix.Addr())
	}
	slices.SortFunc(addresses, netip.Addr.Compare)
	return addresses, err
}

// readReservedAddresses returns the network, broadcast and gateway addresses of the host's networks.
// Pools must not give those to a claim.
func readReservedAddresses() (speakerapi.Reserved, error) {
	prefixes, err := readHostPrefixes()
	if err != nil {
		return nil, err
	}
	setup, err := host.Read()
	if err != nil {
		return nil, err
	}
	reserved := speakerapi.Reserved{}
	reserved.AddNetworks([]speakerapi.Interface{{Prefixes: prefixes}}, setup.Routes)
	return reserved, nil
}
