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

// MaxBalancers is how many load balancers Berth provisions in a cluster. With two addresses each, and twice
// that while all are renumbered, the ledger stays within a ConfigMap's 1 MiB.
const MaxBalancers = 1024

// checkRoom refuses a new load balancer past the limit. Those that exist are never touched.
func (b *builder) checkRoom() *fault.Fault {
	if len(b.balancers) < MaxBalancers {
		return nil
	}
	return fault.New(ReasonLimitExceeded, "the cluster has reached Berth's limit of %d load balancers", MaxBalancers).
		WithRemedy("share one, or ask an admin to delete one that kubectl get loadbalancers lists")
}

// checkBalancerTotal refuses a new load balancer past its namespace's total. Those that exist are never touched.
func (b *builder) checkBalancerTotal(namespace string) *fault.Fault {
	allowance := b.allowanceOf(namespace)
	most := allowance.maxBalancers()
	if allowance.Exempt || b.countProvisioned(namespace) < most {
		return nil
	}
	return fault.New(ReasonLimitExceeded, "namespace %s has reached its total of %d load balancers", namespace, most).
		WithRemedy("share or delete one, or ask an admin to raise the namespace's annotation %s", berthv1.AnnotationMaxLoadBalancers)
}

// checkServiceTotal does not refuse a Service that brings its address from the controller that Berth replaces,
// since that would end its service. A tenant cannot write the status that shows the address.
// An address that Berth itself wrote there, for a Service that shared it, does not count.
func (b *builder) checkServiceTotal(service *corev1.Service) *fault.Fault {
	for _, address := range b.adoptable(service) {
		_, kept := b.keptUntil[address]
		if !kept && b.allocator.Owner(address) == "" {
			return nil
		}
	}
	return b.checkBalancerTotal(service.Namespace)
}

// checkRoomForHeir holds a Service that gives up a shared address to the limits on load balancers.
// A Service that stays on the address inherits it in a new load balancer, and is never refused.
func (b *builder) checkRoomForHeir(service *corev1.Service, own *Balancer, n need) *fault.Fault {
	for _, address := range own.held {
		if n.keeps(address.Is4()) == address && slices.Contains(b.familiesOf(n), address.Is4()) {
			continue
		}
		for _, other := range b.listedBy[address] {
			asked, _ := readServiceRequest(other)
			stays := len(asked.addresses) == 0 || slices.Contains(asked.addresses, address)
			if other != service && other.Namespace == service.Namespace && asked.sharingKey != "" && stays {
				return cmp.Or(b.checkRoom(), b.checkBalancerTotal(service.Namespace))
			}
		}
	}
	return nil
}

func (a Allowance) maxBalancers() int64 {
	return int64(a.total(berthv1.AnnotationMaxLoadBalancers) / 1000)
}

// countProvisioned counts the load balancers that Berth has made for a namespace, retained ones included.
func (b *builder) countProvisioned(namespace string) int64 {
	return countIf(b.ownedBy[namespace], func(name string) bool { return b.balancers[name].Provisioned() })
}

// checkDefaultShare says whether a namespace may take one more address from a pool that states no limit. The released addresses
// that are kept for it count, or it could take the whole pool by naming each address in turn. So does one that it is about to release.
func (b *builder) checkDefaultShare(n need, p *pool, ipv4 bool) *fault.Fault {
	// A Service keeps the address that it brings from the controller that Berth replaces.
	if slices.ContainsFunc(b.listedBy[ofFamily(n.asked, ipv4)], func(user *corev1.Service) bool { return user.Namespace == n.namespace }) {
		return nil
	}
	taken := b.countKept(p, n.namespace, ipv4) + p.countIn(b.heldByOthers(n), ipv4)
	if p.keepReleasedFor > 0 {
		taken += p.countIn(n.have, ipv4)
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
	return countIf(addresses, func(address netip.Addr) bool { return address.Is4() == ipv4 && p.declared.Contains(address) })
}

// heldByOthers lists the addresses of the namespace's other load balancers.
func (b *builder) heldByOthers(n need) []netip.Addr {
	var addresses []netip.Addr
	for _, owner := range b.ownedBy[n.namespace] {
		if owner != n.balancer {
			addresses = append(addresses, b.allocator.Owned(owner)...)
		}
	}
	return addresses
}

// Surplus is a namespace that has more load balancers or addresses than it could get now. It keeps them, and gets no more.
type Surplus struct {
	Namespace string
	// Pool is empty if the surplus is of load balancers.
	Pool       string
	Has, Limit int64
	// PoolTotal counts the namespace's addresses of both families, as the pool's addressesPerNamespace does.
	PoolTotal int64
}

// FindSurpluses lists them by namespace, for a plan that was built from this input.
func FindSurpluses(in Input, planned Plan) []Surplus {
	b := &builder{Input: in}
	b.findForbiddenRanges()
	b.readPools()
	provisioned, addresses := map[string]int64{}, map[string][]netip.Addr{}
	for _, balancer := range planned.Balancers {
		if balancer.Provisioned() && !balancer.Recycle {
			namespace := balancer.Object.Spec.ClaimRef.Namespace
			provisioned[namespace]++
			addresses[namespace] = append(addresses[namespace], balancer.held...)
		}
	}
	var surpluses []Surplus
	for _, namespace := range slices.Sorted(maps.Keys(provisioned)) {
		allowance := b.allowanceOf(namespace)
		if !allowance.Exempt && provisioned[namespace] > allowance.maxBalancers() {
			surpluses = append(surpluses, Surplus{Namespace: namespace, Has: provisioned[namespace], Limit: allowance.maxBalancers()})
		}
		for _, p := range b.pools {
			total := countIf(addresses[namespace], p.declared.Contains)
			for _, ipv4 := range []bool{true, false} {
				has := p.countIn(addresses[namespace], ipv4)
				if has > p.defaultShare(ipv4) && b.hasDefaultShare(p, namespace) {
					surpluses = append(surpluses, Surplus{Namespace: namespace, Pool: p.Name, Has: has, Limit: p.defaultShare(ipv4), PoolTotal: total})
					break
				}
			}
		}
	}
	return surpluses
}
