package speakerapi

import (
	"net/netip"

	"go4.org/netipx"
)

// Reserved has the addresses that a network needs for itself, so that no load balancer can use them.
// Each value says what the address is, such as "the broadcast address of 192.0.2.0/24".
type Reserved map[netip.Addr]string

// AddNetworks adds the network, broadcast and gateway addresses of the networks that a machine is on. It does not add
// the machine's own IPs. One of them may be a virtual IP of keepalived that a claim is about to take over.
func (r Reserved) AddNetworks(interfaces []Interface, routes []Route) {
	for _, prefix := range subnetPrefixes(interfaces) {
		subnet := prefix.Masked()
		switch {
		case subnet.Bits() == subnet.Addr().BitLen()-1:
			// Both addresses of a /31 or a /127 are hosts (RFC 3021 and RFC 6164).
		case subnet.Addr().Is4():
			r.add(subnet.Addr(), "the network address of "+subnet.String())
			r.add(netipx.PrefixLastIP(subnet), "the broadcast address of "+subnet.String())
		default:
			r.add(subnet.Addr(), "the subnet-router anycast address of "+subnet.String())
		}
	}
	for _, route := range routes {
		if route.Via.IsGlobalUnicast() {
			r.add(route.Via, "a gateway")
		}
	}
}

func (r Reserved) add(address netip.Addr, role string) {
	if r[address] == "" {
		r[address] = role
	}
}

// subnetPrefixes returns the interfaces' prefixes, except each /32 and /128. A single IP tells nothing about a network,
// and is often a virtual IP, such as one of Berth's.
func subnetPrefixes(interfaces []Interface) []netip.Prefix {
	var prefixes []netip.Prefix
	for _, each := range interfaces {
		for _, prefix := range each.Prefixes {
			if prefix.IsValid() && !prefix.IsSingleIP() {
				prefixes = append(prefixes, prefix)
			}
		}
	}
	return prefixes
}
