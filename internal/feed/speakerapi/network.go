package speakerapi

import (
	"net/netip"
	"slices"
	"strings"
)

// Network selects the interface on which an address is announced, by name or by CIDR. The zero value selects the
// interface whose subnet contains the address.
type Network struct {
	Interface string         `json:"interface,omitempty"`
	CIDRs     []netip.Prefix `json:"cidrs,omitempty"`
}

// Interface is one of a node's network interfaces.
type Interface struct {
	Name string `json:"name"`
	// Prefixes lists the interface's addresses, except link-local ones.
	Prefixes []netip.Prefix `json:"prefixes,omitempty"`
	// Down is true if the interface is switched off or has no carrier.
	Down bool `json:"down,omitempty"`
}

// IsExplicit reports whether an admin has selected the network, by an interface name or by CIDRs.
func (n Network) IsExplicit() bool { return n.Interface != "" || len(n.CIDRs) > 0 }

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

// MatchesPrefix reports whether an interface can announce the address, given one of the interface's own IPs with its
// prefix length. It ignores n.Interface, which the caller must check first.
func (n Network) MatchesPrefix(prefix netip.Prefix, address netip.Addr) bool {
	if len(n.CIDRs) > 0 {
		return slices.ContainsFunc(n.CIDRs, func(cidr netip.Prefix) bool { return cidr.Contains(prefix.Addr()) })
	}
	return prefix.Contains(address) && !prefix.IsSingleIP()
}

// CanAnnounce reports whether a node with these interfaces can announce the address.
func (n Network) CanAnnounce(interfaces []Interface, address netip.Addr) bool {
	return slices.ContainsFunc(interfaces, func(each Interface) bool {
		if n.Interface != "" {
			return each.Name == n.Interface
		}
		return slices.ContainsFunc(each.Prefixes, func(prefix netip.Prefix) bool { return n.MatchesPrefix(prefix, address) })
	})
}

// AddressesOn returns a node's own IPs on an explicitly selected network. Each /32 and /128 comes last, because it is
// often a virtual IP that can move to another node.
func (n Network) AddressesOn(interfaces []Interface) []netip.Addr {
	var fixed, floating []netip.Addr
	for _, each := range interfaces {
		for _, prefix := range each.Prefixes {
			// With the zero address, MatchesPrefix can match only by n.CIDRs.
			onNetwork := each.Name == n.Interface || n.MatchesPrefix(prefix, netip.Addr{})
			if !onNetwork {
				continue
			}
			if prefix.IsSingleIP() {
				floating = append(floating, prefix.Addr())
			} else {
				fixed = append(fixed, prefix.Addr())
			}
		}
	}
	return append(fixed, floating...)
}
