package speakerapi

import (
	"net/netip"
	"slices"
	"strings"
)

// Network picks the interface to announce on. The zero value picks the one whose subnet holds the address.
type Network struct {
	Interface string         `json:"interface,omitempty"`
	CIDRs     []netip.Prefix `json:"cidrs,omitempty"`
}

// Interface is one of a node's network interfaces.
type Interface struct {
	Name string `json:"name"`
	// Prefixes are its addresses, less the link-local ones.
	Prefixes []netip.Prefix `json:"prefixes,omitempty"`
	// Down says that it is switched off or has no carrier.
	Down bool `json:"down,omitempty"`
}

// Named says that an admin chose the network.
func (n Network) Named() bool { return n.Interface != "" || len(n.CIDRs) > 0 }

func (n Network) String() string {
	if n.Interface != "" {
		return "interface " + n.Interface
	}
	var cidrs []string
	for _, cidr := range n.CIDRs {
		cidrs = append(cidrs, cidr.String())
	}
	return "network " + strings.Join(cidrs, " or ")
}

// Fits says whether an interface that has the prefix can announce the address, on a network that names no interface.
func (n Network) Fits(prefix netip.Prefix, address netip.Addr) bool {
	if len(n.CIDRs) > 0 {
		return slices.ContainsFunc(n.CIDRs, func(cidr netip.Prefix) bool { return cidr.Contains(prefix.Addr()) })
	}
	return prefix.Contains(address) && !prefix.IsSingleIP()
}

// Reaches says whether a node with these interfaces can announce the address.
func (n Network) Reaches(interfaces []Interface, address netip.Addr) bool {
	return slices.ContainsFunc(interfaces, func(each Interface) bool {
		if n.Interface != "" {
			return each.Name == n.Interface
		}
		return slices.ContainsFunc(each.Prefixes, func(prefix netip.Prefix) bool { return n.Fits(prefix, address) })
	})
}

// AddressesOn lists a node's own addresses on a named network. Those without a subnet come last, since they tend to float.
func (n Network) AddressesOn(interfaces []Interface) []netip.Addr {
	var fixed, floating []netip.Addr
	for _, each := range interfaces {
		for _, prefix := range each.Prefixes {
			switch {
			case each.Name != n.Interface && !n.Fits(prefix, netip.Addr{}):
			case prefix.IsSingleIP():
				floating = append(floating, prefix.Addr())
			default:
				fixed = append(fixed, prefix.Addr())
			}
		}
	}
	return append(fixed, floating...)
}
