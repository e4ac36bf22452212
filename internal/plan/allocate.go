package plan

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
)

// need is what one load balancer wants of the pools.
type need struct {
	balancer  string
	namespace string
	// have is what it holds now, and asked is what its owner names.
	have, asked []netip.Addr
	// askedIn is the field or annotation that names them, for remedies.
	askedIn  string
	families []corev1.IPFamily
	// poolName is where to take a free address; with insist, an asked one must be there too.
	poolName string
	insist   bool
	// classless is a Service that only pools with defaultForServices may serve.
	classless bool
}

// keeps is the address of a family that it has and does not ask to change, if any.
func (n need) keeps(ipv4 bool) netip.Addr {
	have, asked := ofFamily(n.have, ipv4), ofFamily(n.asked, ipv4)
	if asked.IsValid() && asked != have {
		return netip.Addr{}
	}
	return have
}

// assign settles the addresses in the spec of a LoadBalancer that Berth makes.
func (b *builder) assign(balancer *Balancer, n need) *Problem {
	spec := &balancer.Object.Spec
	// A restored load balancer whose address went to another is not renumbered behind its owner's back.
	if balancer.Problem != nil && len(spec.Addresses) > 0 && len(n.asked) == 0 {
		return stalled(balancer.Problem.Reason, "LoadBalancer %s: %s, by setting %s", n.balancer, balancer.Problem.Message, n.askedIn)
	}
	addresses, problem := b.allocate(n)
	if problem == nil {
		balancer.Problem, spec.Addresses = nil, formatAddresses(addresses)
	}
	return problem
}

// keptAfterEdit is what a load balancer holds, less what is outside a pool that
// its owner has newly named. No edit of a class or a pool takes an address away.
func (b *builder) keptAfterEdit(balancer *Balancer, poolName string) []netip.Addr {
	if earlier := balancer.Object.Status.Settings; earlier == nil || poolName == "" || poolName == earlier.PoolName {
		return balancer.held
	}
	p := b.poolNamed(poolName)
	return slices.DeleteFunc(slices.Clone(balancer.held), func(address netip.Addr) bool { return p == nil || !p.declared.Contains(address) })
}

// allocate assigns every address of a need, or none.
func (b *builder) allocate(n need) ([]netip.Addr, *Problem) {
	var chosen []netip.Addr
	families := b.familiesOf(n)
	for i, ipv4 := range families {
		// What it keeps of a later family counts against a limit too.
		beside := slices.Clone(chosen)
		for _, later := range families[i+1:] {
			if kept := n.keeps(later); kept.IsValid() {
				beside = append(beside, kept)
			}
		}
		address, problem := b.choose(n, ipv4, beside)
		if problem != nil {
			return nil, problem
		}
		chosen = append(chosen, address)
	}
	for _, address := range chosen {
		b.allocator.Assign(address, n.balancer)
	}
	return chosen, nil
}

// familiesOf lists the families to have, each as "is it IPv4", in order.
func (b *builder) familiesOf(n need) []bool {
	var families []bool
	add := func(ipv4 bool) {
		if !slices.Contains(families, ipv4) {
			families = append(families, ipv4)
		}
	}
	for _, family := range n.families {
		add(family == corev1.IPv4Protocol)
	}
	for _, address := range n.asked {
		add(address.Is4())
	}
	if len(families) == 0 {
		for _, address := range n.have {
			add(address.Is4())
		}
	}
	if len(families) == 0 {
		offered := func(ipv4 bool) bool { return b.clusterHas(ipv4) && len(b.candidatePools(n, ipv4)) > 0 }
		add(offered(true) || b.clusterHas(true) && !offered(false))
	}
	return families
}

// clusterHas says whether Services can have a family. With no ranges known, the API server is left to refuse.
func (b *builder) clusterHas(ipv4 bool) bool {
	return len(b.ServiceCIDRs) == 0 || slices.ContainsFunc(b.ServiceCIDRs, func(cidr string) bool { return strings.Contains(cidr, ":") != ipv4 })
}

func (b *builder) choose(n need, ipv4 bool, chosen []netip.Addr) (netip.Addr, *Problem) {
	kept, asked := n.keeps(ipv4), ofFamily(n.asked, ipv4)
	switch {
	case b.NamedOnly && !asked.IsValid():
		return netip.Addr{}, stalled(ReasonInvalidValue, "it names no %s address, and hosts that chose one might not agree; name one in %s", familyName(ipv4), n.askedIn)
	case kept.IsValid():
		return kept, nil
	case b.Paused:
		return netip.Addr{}, waiting(ReasonPaused, "allocation is paused; when the restore is complete, an admin removes the annotation %s from Berth's namespace", berthv1.AnnotationPauseAllocation)
	case !b.clusterHas(ipv4):
		return netip.Addr{}, stalled(ReasonUnsupported, "this cluster has no %s Service range, so it cannot route an %[1]s address; ask for the other family, or make the cluster dual-stack", familyName(ipv4))
	case asked.IsValid():
		return asked, b.checkAsked(n, asked, chosen)
	}
	candidates := b.candidatePools(n, ipv4)
	// An operator that stopped between writing the ledger and the LoadBalancer left its choice there.
	for _, address := range b.allocator.Owned(n.balancer) {
		if address.Is4() == ipv4 && slices.Contains(candidates, b.poolOf(address)) {
			return address, nil
		}
	}
	var overLimit, soon *Problem
	for _, p := range candidates {
		if problem := b.checkNamespaceLimit(n, p, chosen); problem != nil {
			overLimit = problem
		} else if address, found := b.allocator.Pick(p.family(ipv4)); found {
			return address, nil
		} else if address, found := b.allocator.PickLingering(p.family(ipv4)); found {
			soon = lingers(address)
		}
	}
	if problem := cmp.Or(soon, overLimit); problem != nil {
		return netip.Addr{}, problem
	}
	return netip.Addr{}, b.explainNoAddress(n, ipv4, candidates)
}

func lingers(address netip.Addr) *Problem {
	return waiting(ReasonAddressLingering, "address %s was released, and is assigned as soon as its last holder stops answering for it", address)
}

func (b *builder) candidatePools(n need, ipv4 bool) []*pool {
	return slices.DeleteFunc(slices.Clone(b.pools), func(p *pool) bool {
		offered := p.Name == n.poolName || n.poolName == "" && p.autoAssigns()
		return !offered || b.checkOpen(p, n) != nil || len(p.family(ipv4).Ranges()) == 0
	})
}

func (b *builder) explainNoAddress(n need, ipv4 bool, candidates []*pool) *Problem {
	family := familyName(ipv4)
	var names []string
	for _, p := range candidates {
		names = append(names, p.Name)
	}
	named, others := b.poolNamed(n.poolName), b.describePools(n.namespace)
	switch {
	case len(candidates) > 0:
		return stalled(ReasonPoolExhausted, "pool %s has no free %s address; delete a claim or a retained LoadBalancer, or ask an admin to widen the pool", sample(names), family)
	case named != nil && b.checkOpen(named, n) != nil:
		return b.checkOpen(named, n)
	case named != nil && named.problem != nil:
		return stalled(ReasonPoolExhausted, "pool %s has no usable %s address; ask an admin to mend it: %s", named.Name, family, named.problem.Message)
	case named != nil:
		return stalled(ReasonPoolExhausted, "pool %s has no %s address; ask for another family or pool, or ask an admin to add a range", named.Name, family)
	case n.poolName != "" && others != "":
		return stalled(ReasonPoolNotFound, "pool %q does not exist; ask an admin to create it, or name one of: %s", n.poolName, others)
	case n.poolName != "":
		return stalled(ReasonPoolNotFound, "pool %q does not exist; ask an admin to create it", n.poolName)
	case others != "":
		return stalled(ReasonPoolNotFound, "no pool assigns %s addresses to namespace %s by itself; name a pool or another family, or ask an admin to check the pools: %s", family, n.namespace, others)
	}
	return stalled(ReasonPoolNotFound, "no AddressPool serves namespace %s; ask an admin to create one with a range that is free on the LAN", n.namespace)
}

// checkAsked says why a need cannot have the address that it names.
func (b *builder) checkAsked(n need, address netip.Addr, chosen []netip.Addr) *Problem {
	if problem := b.checkUsable(address); problem != nil {
		return problem
	}
	p := b.poolOf(address)
	owner, users := b.allocator.Owner(address), b.listedBy[address]
	switch {
	case p == nil && !address.IsLoopback():
		if pools := b.describePools(n.namespace); pools != "" {
			return stalled(ReasonAddressOutsidePools, "address %s is in no pool; remove %s or choose an address in: %s", address, n.askedIn, pools)
		}
		return stalled(ReasonAddressOutsidePools, "address %s is in no pool; ask an admin to create an AddressPool that holds it", address)
	case p != nil && b.checkOpen(p, n) != nil:
		return b.checkOpen(p, n)
	case owner != "" && owner != n.balancer && p == nil:
		return stalled(ReasonAddressTaken, "address %s is held by %s; choose another in %s", address, b.describeOwner(owner), n.askedIn)
	case owner != "" && owner != n.balancer:
		return stalled(ReasonAddressTaken, "address %s is held by %s; remove %s or choose one of the %d free in pool %s", address, b.describeOwner(owner), n.askedIn, b.free(p), p.Name)
	case len(users) > 0 && !slices.ContainsFunc(users, func(user *corev1.Service) bool { return user.Namespace == n.namespace }):
		// kube-proxy would send that Service's traffic here, whoever answers for the address on the LAN.
		return stalled(ReasonAddressTaken, "address %s is in use by Service %s/%s; remove %s or choose another address", address, users[0].Namespace, users[0].Name, n.askedIn)
	case b.allocator.Lingering(address):
		return lingers(address)
	case p == nil:
		return nil
	case !p.usable.Contains(address):
		return stalled(ReasonAddressInvalid, "address %s cannot be handed out; choose another, or ask an admin to mend pool %s: %s", address, p.Name, p.problem.Message)
	case n.insist && p.Name != n.poolName:
		return stalled(ReasonAddressOutsidePools, "address %s is in pool %s, not in pool %s; remove the pool's name or %s", address, p.Name, n.poolName, n.askedIn)
	}
	return b.checkNamespaceLimit(n, p, chosen)
}

// checkNamespaceLimit says whether the namespace may take one more address. What
// this load balancer has of the family being chosen is given up, so does not count.
func (b *builder) checkNamespaceLimit(n need, p *pool, chosen []netip.Addr) *Problem {
	if p.Spec.AddressesPerNamespace == nil {
		return nil
	}
	var held int64
	for _, owner := range b.ownedBy[n.namespace] {
		for _, address := range b.allocator.Owned(owner) {
			if owner != n.balancer && p.declared.Contains(address) {
				held++
			}
		}
	}
	for _, address := range chosen {
		if p.declared.Contains(address) {
			held++
		}
	}
	if limit := *p.Spec.AddressesPerNamespace; held >= int64(limit) {
		return stalled(ReasonLimitExceeded, "namespace %s has reached its limit of %d addresses in pool %s; release one, or ask an admin to raise addressesPerNamespace", n.namespace, limit, p.Name)
	}
	return nil
}

func (b *builder) checkOpen(p *pool, n need) *Problem {
	switch {
	case !b.selects(p.Spec.NamespaceSelector, n.namespace):
		return stalled(ReasonNotAllowed, "pool %s is not open to namespace %s; use another pool, or ask an admin to widen its namespaceSelector", p.Name, n.namespace)
	case n.classless && !p.Spec.DefaultForServices:
		return stalled(ReasonNotAllowed, "pool %s does not serve Services with no loadBalancerClass; create the Service with class %s, or ask an admin to set defaultForServices", p.Name, berthv1.ServiceClass)
	}
	return nil
}
