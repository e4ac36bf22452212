package plan

import (
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/berth-lb/berth/internal/base/fault"
)

// findOutsidePools notes in status the pool of each address that Berth handed out, and marks the addresses that no pool lists any more.
// A LoadBalancer that an admin made needs no pool, and neither does a loopback address.
func (b *builder) findOutsidePools() {
	for _, name := range slices.Sorted(maps.Keys(b.balancers)) {
		balancer := b.balancers[name]
		status := &balancer.Object.Status
		earlier := status.Pools
		status.Pools = nil
		if !balancer.Provisioned() || !balancer.Pooled() {
			continue
		}
		pools := map[string]string{}
		var outside []string
		for _, address := range balancer.Addresses() {
			text, current := address.String(), b.poolOf(address)
			switch {
			case address.IsLoopback():
			case current != nil:
				pools[text] = current.Name
			default:
				outside = append(outside, text)
				if earlier[text] != "" {
					pools[text] = earlier[text]
					b.noteDropped(earlier[text], address)
				}
			}
		}
		if len(pools) > 0 {
			status.Pools = pools
		}
		if len(outside) > 0 {
			balancer.OutsidePools = fault.New(ReasonAddressOutsidePools, "no pool lists %s any more, so another machine may be given an address that is still in use",
				strings.Join(outside, " and ")).WithRemedy("ask an admin to put it back in a pool, or name another address in %s", addressField(balancer))
		}
	}
}

func (b *builder) noteDropped(poolName string, address netip.Addr) {
	p := b.poolNamed(poolName)
	if p != nil {
		p.dropped = append(p.dropped, address)
	}
}

// describeDropped is nil unless the pool has stopped listing addresses that are still in use.
func (p *pool) describeDropped() *fault.Fault {
	if len(p.dropped) == 0 {
		return nil
	}
	addresses := formatAddresses(slices.SortedFunc(slices.Values(p.dropped), netip.Addr.Compare))
	return fault.New(ReasonAddressOutsidePools, "load balancers still use %s, which pool %s no longer lists", sample(addresses), p.Name).
		WithRemedy("put them back in spec.addresses, or keep them from other machines until those load balancers have moved")
}
