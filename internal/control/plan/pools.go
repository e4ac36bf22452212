package plan

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"go4.org/netipx"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/control/ipam"
)

// pool is an AddressPool, parsed.
type pool struct {
	*berthv1.AddressPool
	// declared is what the pool lists; usable is that, less whatever clashes or is reserved.
	declared, usable *netipx.IPSet
	problem          *fault.Fault
	keepReleasedFor  time.Duration
	// withheld are the released addresses that not everyone may take yet, and keptFor those of each namespace. Both are oldest first.
	withheld []netip.Addr
	keptFor  map[string][]netip.Addr
	// skipped names the reserved addresses that it lists.
	skipped string
	// dropped are the addresses in use that it was the last pool to list.
	dropped []netip.Addr
}

func (b *builder) readPools() {
	for _, stored := range slices.SortedFunc(slices.Values(b.Pools), byName) {
		b.pools = append(b.pools, parsePool(stored))
	}
	for _, p := range b.pools {
		others := slices.Clone(b.forbidden)
		for _, other := range b.pools {
			if other != p {
				others = append(others, forbiddenRange{other.declared, "pool " + other.Name})
			}
		}
		p.removeClashes(others)
		p.skipReserved(b.Reserved)
	}
}

// parsePool keeps the good entries of a pool that has a bad one.
func parsePool(stored *berthv1.AddressPool) *pool {
	p := &pool{AddressPool: stored, keepReleasedFor: defaultKeepReleasedFor, keptFor: map[string][]netip.Addr{}}
	var ranges []netipx.IPRange
	for _, text := range stored.Spec.Addresses {
		span, err := ipam.ParseRange(text)
		if err != nil {
			p.problem = cmp.Or(p.problem, fault.New(ReasonInvalidValue, "spec.addresses: %w", err))
			continue
		}
		ranges = append(ranges, span)
	}
	if len(stored.Spec.Addresses) == 0 {
		p.problem = fault.New(ReasonInvalidValue, "spec.addresses is empty").WithRemedy("list a range such as 192.0.2.100-192.0.2.199")
	}
	if stored.Spec.KeepReleasedFor != "" {
		period, err := ParseKeepReleasedFor(stored.Spec.KeepReleasedFor)
		if err == nil {
			p.keepReleasedFor = period
		} else {
			p.problem = cmp.Or(p.problem, fault.New(ReasonInvalidValue, "spec.keepReleasedFor %q is %w", stored.Spec.KeepReleasedFor, err))
		}
	}
	p.declared = ipam.SetOf(ranges...)
	p.usable = p.declared
	// Not knowing who may use the addresses, or where, closes the pool.
	if problem := cmp.Or(
		checkSelector("spec.namespaceSelector", stored.Spec.NamespaceSelector),
		checkSelector("spec.nodeSelector", stored.Spec.NodeSelector),
		checkNetwork(stored.Spec.Network),
	); problem != nil {
		p.problem, p.usable = problem, ipam.SetOf()
	}
	return p
}

func (p *pool) removeClashes(others []forbiddenRange) {
	var clashes []string
	for _, other := range others {
		if !p.declared.Overlaps(other.set) {
			continue
		}
		shared, _ := ipam.Split(p.declared, other.set)
		_, p.usable = ipam.Split(p.usable, other.set)
		clashes = append(clashes, fmt.Sprintf("%s with %s", ipam.Format(shared), other.what))
	}
	if len(clashes) > 0 {
		p.problem = cmp.Or(p.problem, fault.New(ReasonRangeClash, "pool %s shares %s", p.Name, sample(clashes)).
			WithRemedy("those addresses are not handed out, so narrow spec.addresses"))
	}
}

// family is the usable addresses of one family.
func (p *pool) family(ipv4 bool) *netipx.IPSet {
	return ipam.SetOf(slices.DeleteFunc(p.usable.Ranges(), func(span netipx.IPRange) bool { return span.From().Is4() != ipv4 })...)
}

func (b *builder) poolNamed(name string) *pool {
	if i := slices.IndexFunc(b.pools, func(p *pool) bool { return p.Name == name }); i >= 0 {
		return b.pools[i]
	}
	return nil
}

// poolOf is the pool that lists an address. Of two that overlap it is the older,
// so that a new pool's mistake changes nothing for a live load balancer.
func (b *builder) poolOf(address netip.Addr) *pool {
	var oldest *pool
	for _, p := range b.pools {
		if p.declared.Contains(address) && (oldest == nil || p.CreationTimestamp.Before(&oldest.CreationTimestamp)) {
			oldest = p
		}
	}
	return oldest
}

func (b *builder) free(p *pool) int64 {
	size := ipam.Count(p.usable)
	if size == ipam.MaxCount {
		return size
	}
	return size - b.allocator.Held(p.usable)
}

// freeFor leaves out the addresses that are kept for other namespaces.
func (b *builder) freeFor(p *pool, namespace string) int64 {
	return b.free(p) - countIf(p.withheld, func(address netip.Addr) bool {
		return b.keptForAnother(address, namespace) && b.allocator.Owner(address) == "" && p.usable.Contains(address)
	})
}

func (b *builder) countPools() []Pool {
	var counted []Pool
	for _, p := range b.pools {
		counted = append(counted, Pool{
			Stored: p.AddressPool, Used: b.allocator.Held(p.declared), Free: b.free(p), Problem: p.problem,
			Skipped: p.skipped, NoneUsable: ipam.Count(p.usable) == 0, OutsidePools: p.describeDropped(),
		})
	}
	return counted
}

// describePools lists the pools that a namespace may use, for a remedy.
func (b *builder) describePools(namespace string) string {
	var described []string
	for _, p := range b.pools {
		if b.selects(p.Spec.NamespaceSelector, namespace) {
			described = append(described, fmt.Sprintf("%s (%s)", p.Name, strings.Join(p.Spec.Addresses, " ")))
		}
	}
	return sample(described)
}

// findOutsidePools notes in status the pool of each address that Berth handed out, and marks the addresses that no pool lists any more.
// A LoadBalancer that an admin made needs no pool, and neither does a loopback address.
func (b *builder) findOutsidePools() {
	for _, balancer := range b.balancers {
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
					former := b.poolNamed(earlier[text])
					if former != nil {
						former.dropped = append(former.dropped, address)
					}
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

// describeDropped is nil unless the pool has stopped listing addresses that are still in use.
func (p *pool) describeDropped() *fault.Fault {
	if len(p.dropped) == 0 {
		return nil
	}
	addresses := FormatAddresses(slices.SortedFunc(slices.Values(p.dropped), netip.Addr.Compare))
	return fault.New(ReasonAddressOutsidePools, "load balancers still use %s, which pool %s no longer lists", sample(addresses), p.Name).
		WithRemedy("put them back in spec.addresses, or keep them from other machines until those load balancers have moved")
}
