package routing

import (
	"net/netip"
	"slices"
)

// This file keeps a team from using a DNS name to reach another team's pods. A caller is the namespace whose route or
// filter has the DNS name as a backend. If the name resolves to an endpoint inside the cluster, that endpoint must be
// granted to the caller.

// AnyCaller is the key in Cluster.TCP and Cluster.UDP for the endpoints that every namespace may call.
const AnyCaller = "*"

// Cluster tells a proxy which addresses are inside the cluster, and which of them each namespace may call.
// The operator checks every literal address before it enters a table.
// But only the proxy sees what a DNS name resolves to, so the proxy must check those addresses itself.
type Cluster struct {
	// Ranges are the nodes' pod CIDRs.
	Ranges []netip.Prefix `json:"ranges,omitempty"`
	// Addresses are the addresses of the pods, Services and nodes that lie outside Ranges.
	Addresses AddressSet `json:"addresses,omitempty"`
	// TCP and UDP map a namespace, or AnyCaller, to the endpoints inside the cluster that it may call.
	// Each list is sorted.
	TCP map[string][]netip.AddrPort `json:"tcp,omitempty"`
	UDP map[string][]netip.AddrPort `json:"udp,omitempty"`
}

// Contains reports whether an address is inside the cluster. A nil Cluster, as under `berth run`, contains nothing.
func (c *Cluster) Contains(address netip.Addr) bool {
	if c == nil {
		return false
	}
	address = address.Unmap()
	return c.Addresses.Contains(address) || slices.ContainsFunc(c.Ranges, func(each netip.Prefix) bool { return each.Contains(address) })
}

// Grants reports whether a namespace may call an endpoint inside the cluster.
func (c *Cluster) Grants(caller string, endpoint netip.AddrPort, udp bool) bool {
	granted := c.TCP
	if udp {
		granted = c.UDP
	}
	_, toCaller := slices.BinarySearchFunc(granted[caller], endpoint, netip.AddrPort.Compare)
	_, toAnyone := slices.BinarySearchFunc(granted[AnyCaller], endpoint, netip.AddrPort.Compare)
	return toCaller || toAnyone
}

// AddressSet is a compact set of IP addresses. It has one bitmap for each block of 256 addresses, keyed by the block's
// first address. Pods' addresses lie close together, so the set is small enough to send whole whenever a pod comes or goes.
type AddressSet map[netip.Addr][4]uint64

// bitPosition returns the block that an address is in, and the word and the bit for the address in that block's bitmap.
func bitPosition(address netip.Addr) (block netip.Addr, word int, bit uint64) {
	prefix, _ := address.Prefix(address.BitLen() - 8) // Only the zero address fails, and it is in no block.
	last := address.As16()[15]
	return prefix.Addr(), int(last / 64), 1 << (last % 64)
}

// Contains reports whether an address is in the set.
func (s AddressSet) Contains(address netip.Addr) bool {
	block, word, bit := bitPosition(address)
	return s[block][word]&bit != 0
}

// Set adds or removes an address.
func (s AddressSet) Set(address netip.Addr, present bool) {
	block, word, bit := bitPosition(address)
	bitmap := s[block]
	bitmap[word] &^= bit
	if present {
		bitmap[word] |= bit
	}
	s[block] = bitmap
	if bitmap == [4]uint64{} {
		delete(s, block)
	}
}
