package plan

import (
	"maps"
	"net/netip"
	"slices"
)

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
