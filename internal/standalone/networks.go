package standalone

import (
	"net"
	"net/netip"

	"github.com/berth-lb/berth/internal/feed/speakerapi"
	"github.com/berth-lb/berth/internal/speaker/host"
)

// ownPrefixes are the addresses of the host's interfaces, with their subnets.
// Link-local ones come and go with containers, and are left out.
func ownPrefixes() ([]netip.Prefix, error) {
	listed, err := net.InterfaceAddrs()
	var own []netip.Prefix
	for _, address := range listed {
		prefix, err := netip.ParsePrefix(address.String())
		if err == nil && prefix.Addr().IsGlobalUnicast() {
			own = append(own, prefix)
		}
	}
	return own, err
}

// reservedHere lists the addresses that this host's networks need for themselves.
func reservedHere() (speakerapi.Reserved, error) {
	prefixes, err := ownPrefixes()
	if err != nil {
		return nil, err
	}
	setup, err := host.Look()
	if err != nil {
		return nil, err
	}
	reserved := speakerapi.Reserved{}
	reserved.AddNetworks([]speakerapi.Interface{{Prefixes: prefixes}}, setup.Routes)
	return reserved, nil
}
