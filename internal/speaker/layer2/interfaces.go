// Package layer2 gives the speaker access to the LAN. It lists the node's interfaces, and sends and receives ARP, NDP
// and pings on them. For `berth run` it also adds addresses to interfaces. Only package speaker calls it.
//
// To announce an address is to tell the LAN its MAC. A probe is an ARP request or NDP solicitation that asks who has an IP.
// A Port is the ARP or NDP socket of one interface. A lease is an address that Assign has added with a short lifetime.
//
// Start with interfaces.go, which picks the interface for an address. Then read port_linux.go, which has the socket,
// and frames.go, which builds and parses the packets.
package layer2

import (
	"net/netip"
	"slices"

	"github.com/berth-lb/berth/internal/feed/speakerapi"
)

// Interface is an Ethernet interface that uses ARP.
type Interface struct {
	Index int
	Name  string
	MAC   [6]byte
	// Up is true if the interface is switched on and has carrier.
	Up bool
	// Veth is true for one end of a veth pair, which usually leads to a pod.
	Veth bool
	// Prefixes lists the interface's own addresses, each with the length of its subnet.
	Prefixes []netip.Prefix
	// Leased lists, sorted, the addresses that look as if Assign added them: single IPs with a short lifetime. They are
	// not in Prefixes.
	Leased []netip.Addr
}

// Interfaces lists a node's interfaces, sorted by index.
type Interfaces []Interface

// Choose returns the interface on which to announce an address, or false if none fits. Of several that fit, it prefers
// an interface that is up, then the longest prefix, then the lowest index. The members of a bond or bridge have no
// addresses, so they are chosen only by name.
func (all Interfaces) Choose(address netip.Addr, network speakerapi.Network) (Interface, bool) {
	if network.Interface != "" {
		return all.ByName(network.Interface)
	}
	var best Interface
	bestFit := 0
	for _, candidate := range all {
		for _, prefix := range candidate.Prefixes {
			// The 1 makes even a prefix of length zero better than no match.
			fit := 1 + prefix.Bits()
			if candidate.Up {
				fit += 256 // This outweighs any prefix length.
			}
			if network.MatchesPrefix(prefix, address) && fit > bestFit {
				best, bestFit = candidate, fit
			}
		}
	}
	return best, bestFit > 0
}

// Describe lists the interfaces for the speaker's report. It leaves out the veth interfaces of pods, so that the list
// seldom changes.
func (all Interfaces) Describe() []speakerapi.Interface {
	var described []speakerapi.Interface
	for _, each := range all {
		prefixes := slices.DeleteFunc(slices.Clone(each.Prefixes), func(p netip.Prefix) bool {
			return p.Addr().IsLinkLocalUnicast()
		})
		if len(prefixes) > 0 || !each.Veth {
			described = append(described, speakerapi.Interface{Name: each.Name, Prefixes: prefixes, Down: !each.Up})
		}
	}
	return described
}

// ByName returns the interface with the given name.
func (all Interfaces) ByName(name string) (Interface, bool) {
	return all.find(func(i Interface) bool { return i.Name == name })
}

// ByAddress returns the interface that has ip as one of its own addresses. Leased addresses do not count.
func (all Interfaces) ByAddress(ip netip.Addr) (Interface, bool) {
	return all.find(func(i Interface) bool {
		return slices.ContainsFunc(i.Prefixes, func(p netip.Prefix) bool { return p.Addr() == ip })
	})
}

func (all Interfaces) find(matches func(Interface) bool) (Interface, bool) {
	if i := slices.IndexFunc(all, matches); i >= 0 {
		return all[i], true
	}
	return Interface{}, false
}

// HasLease reports whether an address is in Leased. It uses a binary search, because it is called for each of up to a
// thousand addresses.
func (i Interface) HasLease(address netip.Addr) bool {
	_, found := slices.BinarySearchFunc(i.Leased, address, netip.Addr.Compare)
	return found
}

// linkLocal returns the interface's IPv6 link-local address. If it has none, linkLocal derives one from the MAC, by
// EUI-64.
func (i Interface) linkLocal() netip.Addr {
	for _, prefix := range i.Prefixes {
		if ip := prefix.Addr(); ip.Is6() && ip.IsLinkLocalUnicast() {
			return ip
		}
	}
	m := i.MAC
	// EUI-64 flips one bit of the MAC's first byte, and puts ff:fe in the MAC's middle.
	return netip.AddrFrom16([16]byte{0xfe, 0x80, 8: m[0] ^ 2, m[1], m[2], 0xff, 0xfe, m[3], m[4], m[5]})
}
