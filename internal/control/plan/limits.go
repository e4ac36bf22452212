package plan

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/control/ipam"
)

// This file limits the number of load balancers and addresses. The limits on proxies are in demand.go.
//
// A namespace's total is the limit in its annotation, here on load balancers. Its default share of a pool is half of
// the pool, and applies if the pool sets no addressesPerNamespace. A kept address has been released, and for a time
// only the namespace that released it may take it.

// MaxBalancers is the most load balancers that Berth provisions in a cluster. The limit keeps the ledger within a
// ConfigMap's 1 MiB, even if every load balancer is dual-stack and is being renumbered, and so has four addresses.
const MaxBalancers = 1024

// checkClusterBalancerLimit refuses a new load balancer once the cluster has MaxBalancers.
func (b *builder) checkClusterBalancerLimit() *fault.Fault {
	if len(b.balancers) < MaxBalancers {
		return nil
	}
	return fault.New(ReasonLimitExceeded, "the cluster has reached Berth's limit of %d load balancers", MaxBalancers).
		WithRemedy("share an existing one, or ask an admin to delete an unused one, which `kubectl get loadbalancers` lists")
}

// checkNamespaceBalancerLimit refuses a new load balancer once the namespace has as many as its total allows.
func (b *builder) checkNamespaceBalancerLimit(namespace string) *fault.Fault {
	allowance := b.allowanceOf(namespace)
	limit := allowance.maxBalancers()
	if allowance.Exempt || b.countProvisioned(namespace) < limit {
		return nil
	}
	return fault.New(ReasonLimitExceeded, "namespace %s has reached its limit of %d load balancers", namespace, limit).
		WithRemedy("share or delete one, or ask an admin to raise the namespace's annotation %s", berthv1.AnnotationMaxLoadBalancers)
}

// checkServiceBalancerLimit is checkNamespaceBalancerLimit for a Service that needs a new load balancer.
//
// A Service is exempt if its status has an address from the controller that Berth replaces, because a refusal would
// take a working Service down. Tenants cannot write a Service's status, so they cannot fake that.
// An address that has an owner in the ledger, or was just released, came from Berth and gives no exemption.
func (b *builder) checkServiceBalancerLimit(service *corev1.Service) *fault.Fault {
	for _, address := range b.adoptableAddresses(service) {
		_, kept := b.keptUntil[address]
		if !kept && b.allocator.Owner(address) == "" {
			return nil
		}
	}
	return b.checkNamespaceBalancerLimit(service.Namespace)
}

// checkMayLeaveSharedAddress applies the limits on load balancers to a Service that gives up an address that it shares.
// Another Service of the namespace stays on the address, and will need a new load balancer for it.
// That other Service is never refused, so the Service that leaves is checked instead.
func (b *builder) checkMayLeaveSharedAddress(service *corev1.Service, own *Balancer, request addressRequest) *fault.Fault {
	for _, address := range own.storedAddresses {
		ipv4 := address.Is4()
		// Skip an address that the Service does not give up.
		if request.unchangedAddress(ipv4) == address && slices.Contains(b.familiesOf(request), ipv4) {
			continue
		}
		for _, other := range b.servicesByStatusIP[address] {
			otherRequest, _ := readServiceRequest(other)
			shares := other != service && other.Namespace == service.Namespace && otherRequest.sharingKey != ""
			stays := len(otherRequest.addresses) == 0 || slices.Contains(otherRequest.addresses, address)
			if shares && stays {
				return cmp.Or(b.checkClusterBalancerLimit(), b.checkNamespaceBalancerLimit(service.Namespace))
			}
		}
	}
	return nil
}

// maxBalancers returns the namespace's limit on load balancers. It divides because total returns thousandths.
func (a Allowance) maxBalancers() int64 {
	return int64(a.total(berthv1.AnnotationMaxLoadBalancers) / 1000)
}

// countProvisioned counts the load balancers that Berth has created for a namespace, including retained ones.
func (b *builder) countProvisioned(namespace string) int64 {
	return countIf(b.balancerNamesByNamespace[namespace], func(name string) bool { return b.balancers[name].IsCreatedByBerth() })
}

// checkMayTakeNewAddress checks that the namespace may take one more address from a pool.
// The released addresses that are kept for the namespace count against it.
func (b *builder) checkMayTakeNewAddress(request addressRequest, p *pool, ipv4 bool, otherFamily []netip.Addr) *fault.Fault {
	return cmp.Or(
		b.checkAddressLimit(request, p, otherFamily, b.countKept(p, request.namespace, ipv4)),
		b.checkDefaultShare(request, p, ipv4),
	)
}

// checkAddressLimit enforces a pool's addressesPerNamespace for one more address.
//
// The address that the new one replaces does not count. The load balancer's address of the other family, in
// otherFamily, does count. The argument kept is the number of released addresses that count too. It is zero if the
// namespace takes a released address back.
func (b *builder) checkAddressLimit(request addressRequest, p *pool, otherFamily []netip.Addr, kept int64) *fault.Fault {
	if p.Spec.AddressesPerNamespace == nil {
		return nil
	}
	limit := int64(*p.Spec.AddressesPerNamespace)
	owned := countIf(append(b.otherAddressesInNamespace(request), otherFamily...), p.declared.Contains)
	switch {
	case owned >= limit:
		return fault.New(ReasonLimitExceeded, "namespace %s has reached its limit of %d addresses in pool %s",
			request.namespace, limit, p.Name).
			WithRemedy("release one, or ask an admin to raise addressesPerNamespace")
	case owned+kept >= limit:
		return fault.New(ReasonLimitExceeded,
			"namespace %s has reached its limit of %d addresses in pool %s, counting %d that it released and that are kept for it",
			request.namespace, limit, p.Name, kept).
			WithRemedy("reuse a released address, wait until one is no longer kept, or ask an admin to raise addressesPerNamespace")
	}
	return nil
}

// checkDefaultShare enforces the default limit of a pool that sets no addressesPerNamespace: half of the pool.
// The released addresses that are kept for the namespace count, and so do the addresses that it is about to release.
// Otherwise the namespace could block the whole pool by naming each address in turn.
func (b *builder) checkDefaultShare(request addressRequest, p *pool, ipv4 bool) *fault.Fault {
	// The namespace may always name an address that is in the status of one of its Services. So a Service keeps the
	// address that it got from the controller that Berth replaces.
	if anyInNamespace(b.servicesByStatusIP[firstOfFamily(request.named, ipv4)], request.namespace) {
		return nil
	}
	taken := b.countKept(p, request.namespace, ipv4) + p.countListed(b.otherAddressesInNamespace(request), ipv4)
	// The address that the new one replaces will be released and then kept, so it counts too.
	if p.keepReleasedFor > 0 {
		taken += p.countListed(request.current, ipv4)
	}
	share := p.defaultShare(ipv4)
	// countBeingReleased reads the whole ledger, so it is called only if the answer depends on it.
	belowShare := taken < share && taken+b.countBeingReleased(request, p, ipv4) < share
	if belowShare || !b.defaultShareApplies(p, request.namespace) {
		return nil
	}
	return fault.New(ReasonLimitExceeded,
		"namespace %s has used up its share of pool %s, which is %d %s addresses, counting retained and recently released ones",
		request.namespace, p.Name, share, familyName(ipv4)).
		WithRemedy("share or reuse an address, or ask an admin to set the pool's addressesPerNamespace")
}

// countBeingReleased counts the namespace's addresses in a pool whose LoadBalancer has just been deleted.
// This plan releases them, so countKept does not include them yet.
func (b *builder) countBeingReleased(request addressRequest, p *pool, ipv4 bool) int64 {
	var addresses []netip.Addr
	for address, entry := range b.Ledger {
		hasOtherOwner := entry.Owner != "" && entry.Owner != request.balancer
		if entry.Namespace == request.namespace && hasOtherOwner && b.balancers[entry.Owner] == nil {
			addresses = append(addresses, address)
		}
	}
	return p.countListed(addresses, ipv4)
}

// defaultShare returns half of the pool's usable addresses of one family, rounded up.
func (p *pool) defaultShare(ipv4 bool) int64 {
	return (ipam.Count(p.usableOfFamily(ipv4)) + 1) / 2
}

// defaultShareApplies reports whether the default share limits a namespace in a pool. It does not if the pool sets
// addressesPerNamespace, if the namespace is exempt from limits, or if the pool selects no other namespace.
func (b *builder) defaultShareApplies(p *pool, namespace string) bool {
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

// countListed counts the addresses that are of one family and that the pool lists.
func (p *pool) countListed(addresses []netip.Addr, ipv4 bool) int64 {
	return countIf(addresses, func(address netip.Addr) bool {
		return address.Is4() == ipv4 && p.declared.Contains(address)
	})
}

// otherAddressesInNamespace lists the addresses of the other load balancers in the request's namespace.
func (b *builder) otherAddressesInNamespace(request addressRequest) []netip.Addr {
	var addresses []netip.Addr
	for _, owner := range b.balancerNamesByNamespace[request.namespace] {
		if owner != request.balancer {
			addresses = append(addresses, b.allocator.Owned(owner)...)
		}
	}
	return addresses
}

// Surplus describes a namespace that has more load balancers than its total, or more addresses than its default share
// of a pool. The namespace keeps what it has, and gets no more.
type Surplus struct {
	Namespace string
	// Pool names the pool for a surplus of addresses. It is empty for a surplus of load balancers.
	Pool string
	// Has and Limit count load balancers, or addresses of one family.
	Has, Limit int64
	// PoolTotal counts the namespace's addresses of both families in the pool, as addressesPerNamespace does.
	PoolTotal int64
}

// FindSurpluses lists the surpluses in a plan, sorted by namespace. The plan must have been built from this input.
func FindSurpluses(in Input, planned Plan) []Surplus {
	b := &builder{Input: in}
	b.findForbiddenRanges()
	b.readPools()
	provisioned := map[string]int64{}
	addresses := map[string][]netip.Addr{}
	for _, balancer := range planned.Balancers {
		if balancer.IsCreatedByBerth() && !balancer.Recycle {
			namespace := balancer.Object.Spec.ClaimRef.Namespace
			provisioned[namespace]++
			addresses[namespace] = append(addresses[namespace], balancer.storedAddresses...)
		}
	}
	var surpluses []Surplus
	for _, namespace := range slices.Sorted(maps.Keys(provisioned)) {
		allowance := b.allowanceOf(namespace)
		if !allowance.Exempt && provisioned[namespace] > allowance.maxBalancers() {
			surpluses = append(surpluses, Surplus{Namespace: namespace, Has: provisioned[namespace], Limit: allowance.maxBalancers()})
		}
		for _, p := range b.pools {
			for _, ipv4 := range []bool{true, false} {
				has := p.countListed(addresses[namespace], ipv4)
				if has > p.defaultShare(ipv4) && b.defaultShareApplies(p, namespace) {
					surpluses = append(surpluses, Surplus{
						Namespace: namespace,
						Pool:      p.Name,
						Has:       has,
						Limit:     p.defaultShare(ipv4),
						PoolTotal: countIf(addresses[namespace], p.declared.Contains),
					})
					break // One surplus for each pool is enough.
				}
			}
		}
	}
	return surpluses
}
