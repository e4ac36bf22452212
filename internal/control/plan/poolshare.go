package plan

import (
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/control/ipam"
)

// checkDefaultShare says whether a namespace may take one more address from a pool that states no limit. The released addresses
// that are kept for it count, or it could take the whole pool by naming each address in turn. So does one that it is about to release.
func (b *builder) checkDefaultShare(n need, p *pool, ipv4 bool) *fault.Fault {
	// A Service keeps the address that it brings from the controller that Berth replaces.
	if slices.ContainsFunc(b.listedBy[ofFamily(n.asked, ipv4)], func(user *corev1.Service) bool { return user.Namespace == n.namespace }) {
		return nil
	}
	taken := b.countKept(p, n.namespace, ipv4)
	if p.keepReleasedFor > 0 {
		taken += p.countIn(n.have, ipv4)
	}
	for _, owner := range b.ownedBy[n.namespace] {
		if owner != n.balancer {
			taken += p.countIn(b.allocator.Owned(owner), ipv4)
		}
	}
	share := p.defaultShare(ipv4)
	if taken < share && taken+b.countOwnerless(n, p, ipv4) < share || !b.hasDefaultShare(p, n.namespace) {
		return nil
	}
	return fault.New(ReasonLimitExceeded, "namespace %s has its share of pool %s, which is %d %s addresses, retained and just released ones included",
		n.namespace, p.Name, share, familyName(ipv4)).WithRemedy("share or reuse one, or ask an admin to set the pool's addressesPerNamespace")
}

// countOwnerless counts the namespace's addresses whose LoadBalancer is gone. They are released, and so kept, only by this plan.
func (b *builder) countOwnerless(n need, p *pool, ipv4 bool) int64 {
	var addresses []netip.Addr
	for address, entry := range b.Ledger {
		if entry.Namespace == n.namespace && entry.Owner != "" && entry.Owner != n.balancer && b.balancers[entry.Owner] == nil {
			addresses = append(addresses, address)
		}
	}
	return p.countIn(addresses, ipv4)
}

// defaultShare is how many addresses of one family a namespace may have from a pool with no addressesPerNamespace: half, rounded up.
func (p *pool) defaultShare(ipv4 bool) int64 {
	return (ipam.Count(p.family(ipv4)) + 1) / 2
}

// hasDefaultShare says whether that share bounds a namespace. It does not in a pool that an admin has opened to that namespace alone.
func (b *builder) hasDefaultShare(p *pool, namespace string) bool {
	if p.Spec.AddressesPerNamespace != nil || b.allowanceOf(namespace).Exempt {
		return false
	}
	selector := selectorOrNil(p.Spec.NamespaceSelector)
	if selector == nil || selector.Empty() {
		return true
	}
	for other, labels := range b.NamespaceLabels {
		if other != namespace && selector.Matches(labels) {
			return true
		}
	}
	return false
}

// countIn counts the addresses of one family that are in the pool.
func (p *pool) countIn(addresses []netip.Addr, ipv4 bool) int64 {
	var count int64
	for _, address := range addresses {
		if address.Is4() == ipv4 && p.declared.Contains(address) {
			count++
		}
	}
	return count
}
