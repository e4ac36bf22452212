package routing

import (
	"net/netip"
	"slices"
)

// AnyCaller stands for every namespace in a grant.
const AnyCaller = "*"

// Cluster tells a proxy where the DNS names of its table may lead. The operator checks every other
// address before it enters a table, but only the proxy sees what a name resolves to.
type Cluster struct {
	// Ranges are the nodes' pod ranges. Addresses are those of pods, Services and nodes that lie outside the ranges.
	Ranges    []netip.Prefix `json:"ranges,omitempty"`
	Addresses AddressSet     `json:"addresses,omitempty"`
	// TCP and UDP list what each namespace, or AnyCaller, may call inside the cluster. Each list is sorted.
	TCP map[string][]netip.AddrPort `json:"tcp,omitempty"`
	UDP map[string][]netip.AddrPort `json:"udp,omitempty"`
}

// Contains says that an address is inside the cluster. A nil cluster, as under berth run, contains nothing.
func (c *Cluster) Contains(address netip.Addr) bool {
	if c == nil {
		return false
	}
	address = address.Unmap()
	return c.Addresses.Contains(address) || slices.ContainsFunc(c.Ranges, func(each netip.Prefix) bool { return each.Contains(address) })
}

// Grants says that a namespace may call a place that the cluster contains.
func (c *Cluster) Grants(caller string, place netip.AddrPort, udp bool) bool {
	granted := c.TCP
	if udp {
		granted = c.UDP
	}
	_, own := slices.BinarySearchFunc(granted[caller], place, netip.AddrPort.Compare)
	_, anyone := slices.BinarySearchFunc(granted[AnyCaller], place, netip.AddrPort.Compare)
	return own || anyone
}

// AddressSet has a bitmap for each block of 256 addresses, under the block's first address.
// Pods' addresses are dense, so the set stays small enough to send whole whenever a pod comes or goes.
type AddressSet map[netip.Addr][4]uint64

func placeInSet(address netip.Addr) (block netip.Addr, word int, bit uint64) {
	prefix, _ := address.Prefix(address.BitLen() - 8) // Only the zero address fails, and it is in no block.
	last := address.As16()[15]
	return prefix.Addr(), int(last / 64), 1 << (last % 64)
}

// Contains says that the address is in the set.
func (s AddressSet) Contains(address netip.Addr) bool {
	block, word, bit := placeInSet(address)
	return s[block][word]&bit != 0
}

// Set adds or removes an address.
func (s AddressSet) Set(address netip.Addr, present bool) {
	block, word, bit := placeInSet(address)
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
