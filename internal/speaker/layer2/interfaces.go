// Package layer2 is the speaker's side of the LAN: the node's interfaces, ARP and
// NDP on them, and, where there is no kube-proxy, addresses on them.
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
	// Up means up and with carrier.
	Up bool
	// Veth is set for one end of a virtual cable, which most often leads to a pod.
	Veth     bool
	Prefixes []netip.Prefix
	// Leased are the addresses that look like those that Assign adds. They are sorted, and not in Prefixes.
	Leased []netip.Addr
}

// Interfaces are a node's, in order of index.
type Interfaces []Interface

// Choose picks the one interface on which to announce an address. Of several that
// fit, it prefers one that is up, then the longest prefix, then the first. Ports of
// a bond or bridge have no addresses, and so are chosen only by name.
func (all Interfaces) Choose(address netip.Addr, network speakerapi.Network) (Interface, bool) {
	if network.Interface != "" {
		return all.Named(network.Interface)
	}
	var best Interface
	bestFit := 0
	for _, candidate := range all {
		for _, prefix := range candidate.Prefixes {
			fit := 1 + prefix.Bits()
			if candidate.Up {
				fit += 256
			}
			if network.Fits(prefix, address) && fit > bestFit {
				best, bestFit = candidate, fit
			}
		}
	}
	return best, bestFit > 0
}

// Networks describes the interfaces for the operator. It leaves out the pods' own, so that it seldom changes.
func (all Interfaces) Networks() []speakerapi.Interface {
	var described []speakerapi.Interface
	for _, each := range all {
		prefixes := slices.DeleteFunc(slices.Clone(each.Prefixes), func(p netip.Prefix) bool { return p.Addr().IsLinkLocalUnicast() })
		if len(prefixes) > 0 || !each.Veth {
			described = append(described, speakerapi.Interface{Name: each.Name, Prefixes: prefixes, Down: !each.Up})
		}
	}
	return described
}

// Named finds an interface by name.
func (all Interfaces) Named(name string) (Interface, bool) {
	return all.find(func(i Interface) bool { return i.Name == name })
}

// Having finds the interface that has ip as an address of its own.
func (all Interfaces) Having(ip netip.Addr) (Interface, bool) {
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

// HasLease reports whether an address is among Leased. It is asked about every address, and there may be a thousand.
func (i Interface) HasLease(address netip.Addr) bool {
	_, found := slices.BinarySearchFunc(i.Leased, address, netip.Addr.Compare)
	return found
}

// linkLocal is the source for solicitations: the interface's own, or else the one that its MAC implies.
func (i Interface) linkLocal() netip.Addr {
	for _, prefix := range i.Prefixes {
		if ip := prefix.Addr(); ip.Is6() && ip.IsLinkLocalUnicast() {
			return ip
		}
	}
	m := i.MAC
	return netip.AddrFrom16([16]byte{0xfe, 0x80, 8: m[0] ^ 2, m[1], m[2], 0xff, 0xfe, m[3], m[4], m[5]})
}
