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

// This file parses the pools, and builds each pool's status at the end of Build.
//
// A pool does not hand out every address that it lists: reserved.go defines the reserved and the forbidden addresses,
// and released.go the kept and the withheld ones. A clash is an overlap with another pool or with a forbidden range.

// pool is a parsed AddressPool.
type pool struct {
	*berthv1.AddressPool
	// declared has every address that the pool's spec lists.
	declared *netipx.IPSet
	// usable has the declared addresses that the pool may hand out, whether they are free or in use.
	// It leaves out reserved addresses, and addresses that clash with another pool or a forbidden range.
	usable          *netipx.IPSet
	problem         *fault.Fault
	keepReleasedFor time.Duration
	// withheld lists the released addresses that are not yet free for everyone, oldest release first.
	withheld []netip.Addr
	// keptByNamespace maps a namespace to the released addresses that are kept for it, oldest release first.
	keptByNamespace map[string][]netip.Addr
	// skipped describes the reserved addresses that the pool lists, for a message.
	skipped string
	// dropped lists the addresses that came from this pool, are still in use, and are in no pool any more.
	dropped []netip.Addr
}

// readPools parses the pools, and works out which addresses each may hand out.
func (b *builder) readPools() {
	for _, stored := range slices.SortedFunc(slices.Values(b.Pools), byName) {
		b.pools = append(b.pools, parsePool(stored))
	}
	for _, p := range b.pools {
		forbidden := slices.Clone(b.forbidden)
		for _, other := range b.pools {
			if other != p {
				forbidden = append(forbidden, forbiddenRange{set: other.declared, description: "pool " + other.Name})
			}
		}
		p.removeClashes(forbidden)
		p.skipReserved(b.Reserved)
	}
}

// parsePool parses a pool's spec. A bad entry in spec.addresses is the pool's problem, but the other entries stay usable.
func parsePool(stored *berthv1.AddressPool) *pool {
	p := &pool{AddressPool: stored, keepReleasedFor: defaultKeepReleasedFor, keptByNamespace: map[string][]netip.Addr{}}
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
		p.problem = fault.New(ReasonInvalidValue, "spec.addresses is empty").
			WithRemedy("list a range such as 192.0.2.100-192.0.2.199")
	}
	if text := stored.Spec.KeepReleasedFor; text != "" {
		period, err := ParseKeepReleasedFor(text)
		if err == nil {
			p.keepReleasedFor = period
		} else {
			p.problem = cmp.Or(p.problem, fault.New(ReasonInvalidValue, "spec.keepReleasedFor %q is %w", text, err))
		}
	}
	p.declared = ipam.SetOf(ranges...)
	p.usable = p.declared

	// If it is unclear who may use the addresses, or where to announce them, the pool hands out none.
	problem := cmp.Or(
		checkSelector("spec.namespaceSelector", stored.Spec.NamespaceSelector),
		checkSelector("spec.nodeSelector", stored.Spec.NodeSelector),
		checkNetwork(stored.Spec.Network),
	)
	if problem != nil {
		p.problem = problem
		p.usable = ipam.SetOf()
	}
	return p
}

// removeClashes takes the forbidden ranges out of the pool's usable addresses. Any overlap is the pool's problem.
func (p *pool) removeClashes(forbidden []forbiddenRange) {
	var clashes []string
	for _, other := range forbidden {
		if !p.declared.Overlaps(other.set) {
			continue
		}
		// Split returns the addresses inside other.set, and then those outside it.
		overlap, _ := ipam.Split(p.declared, other.set)
		_, p.usable = ipam.Split(p.usable, other.set)
		clashes = append(clashes, fmt.Sprintf("%s with %s", formatList(ipam.FormatRanges(overlap)), other.description))
	}
	if len(clashes) > 0 {
		p.problem = cmp.Or(p.problem, fault.New(ReasonRangeClash, "pool %s shares %s", p.Name, formatList(clashes)).
			WithRemedy("remove those addresses from spec.addresses, since Berth does not hand them out"))
	}
}

func (p *pool) usableOfFamily(ipv4 bool) *netipx.IPSet {
	isOtherFamily := func(span netipx.IPRange) bool { return span.From().Is4() != ipv4 }
	return ipam.SetOf(slices.DeleteFunc(p.usable.Ranges(), isOtherFamily)...)
}

// poolNamed returns the pool with that name, or nil.
func (b *builder) poolNamed(name string) *pool {
	for _, p := range b.pools {
		if p.Name == name {
			return p
		}
	}
	return nil
}

// poolOf returns the pool that lists an address, or nil. If several pools list the address, it returns the oldest.
// That way, a mistake in a new pool changes nothing for a load balancer that already serves.
func (b *builder) poolOf(address netip.Addr) *pool {
	var oldest *pool
	for _, p := range b.pools {
		if p.declared.Contains(address) && (oldest == nil || p.CreationTimestamp.Before(&oldest.CreationTimestamp)) {
			oldest = p
		}
	}
	return oldest
}

// countFree counts the pool's usable addresses that have no owner. For a huge pool it returns ipam.MaxCount.
func (b *builder) countFree(p *pool) int64 {
	size := ipam.Count(p.usable)
	if size == ipam.MaxCount {
		return size
	}
	return size - b.allocator.CountOwned(p.usable)
}

// countFreeFor counts the pool's free addresses, without those that are kept for other namespaces.
func (b *builder) countFreeFor(p *pool, namespace string) int64 {
	keptForOthers := countIf(p.withheld, func(address netip.Addr) bool {
		return b.isKeptForOtherNamespace(address, namespace) && b.allocator.Owner(address) == "" && p.usable.Contains(address)
	})
	return b.countFree(p) - keptForOthers
}

// finishPools returns the state of each pool, once all addresses are assigned.
func (b *builder) finishPools() []Pool {
	var pools []Pool
	for _, p := range b.pools {
		pools = append(pools, Pool{
			Stored:       p.AddressPool,
			Used:         b.allocator.CountOwned(p.declared),
			Free:         b.countFree(p),
			Problem:      p.problem,
			Skipped:      p.skipped,
			NoneUsable:   ipam.Count(p.usable) == 0,
			OutsidePools: p.droppedAddressesFault(),
		})
	}
	return pools
}

// describeOpenPools lists the pools that a namespace may use, with their ranges, for a remedy.
func (b *builder) describeOpenPools(namespace string) string {
	var described []string
	for _, p := range b.pools {
		if b.selects(p.Spec.NamespaceSelector, namespace) {
			described = append(described, fmt.Sprintf("%s (%s)", p.Name, formatList(p.Spec.Addresses)))
		}
	}
	return formatList(described)
}

// findOutsidePools reports each address that came from a pool, is still in use, and is in no pool any more.
// It also records each address's pool in status.pools, so that a later plan can tell which pool dropped the address.
// A LoadBalancer that an admin created needs no pool, and neither does a loopback address.
func (b *builder) findOutsidePools() {
	for _, balancer := range b.balancers {
		status := &balancer.Object.Status
		lastPools := status.Pools
		status.Pools = nil
		if !balancer.IsCreatedByBerth() || !balancer.HasVirtualIP() {
			continue
		}
		pools := map[string]string{}
		var outside []string
		for _, address := range balancer.Addresses() {
			if address.IsLoopback() {
				continue
			}
			text := address.String()
			if current := b.poolOf(address); current != nil {
				pools[text] = current.Name
				continue
			}
			outside = append(outside, text)
			if lastName := lastPools[text]; lastName != "" {
				pools[text] = lastName
				if last := b.poolNamed(lastName); last != nil {
					last.dropped = append(last.dropped, address)
				}
			}
		}
		if len(pools) > 0 {
			status.Pools = pools
		}
		if len(outside) > 0 {
			balancer.OutsidePools = fault.New(ReasonAddressOutsidePools,
				"no pool lists %s any more, so another machine may be given an address that is still in use",
				strings.Join(outside, " and ")).
				WithRemedy("ask an admin to put the address back in a pool, or name another address in %s", addressField(balancer))
		}
	}
}

// droppedAddressesFault returns a fault if the pool has stopped listing addresses that are still in use, and else nil.
func (p *pool) droppedAddressesFault() *fault.Fault {
	if len(p.dropped) == 0 {
		return nil
	}
	addresses := FormatAddresses(slices.SortedFunc(slices.Values(p.dropped), netip.Addr.Compare))
	return fault.New(ReasonAddressOutsidePools, "load balancers still use %s, which pool %s no longer lists", formatList(addresses), p.Name).
		WithRemedy("put the addresses back in spec.addresses, or give them to no other machine until those load balancers have moved")
}
