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
	// remote says that a provider outside the cluster answers for the address, so no speaker is needed.
	remote bool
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
		problem := stalled(balancer.Problem.Reason, "LoadBalancer %s: %s, by setting %s", n.balancer, balancer.Problem.Message, n.askedIn)
		problem.Other = balancer.Problem.Other
		return problem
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
	case b.Unsaved:
		return netip.Addr{}, waitsForSave()
	case b.Paused:
		return netip.Addr{}, waiting(ReasonPaused, "allocation is paused; when the restore is complete, an admin removes the annotation %s from Berth's namespace", berthv1.AnnotationPauseAllocation)
	case !b.clusterHas(ipv4):
		return netip.Addr{}, stalled(ReasonUnsupported, "this cluster has no %s Service range, so it cannot route an %[1]s address; ask for the other family, or make the cluster dual-stack", familyName(ipv4))
	case asked.IsValid():
		return asked, b.checkAsked(n, asked, chosen)
	}
	candidates := b.candidatePools(n, ipv4)
	if b.NetworksAwaited && !n.remote && len(candidates) > 0 {
		return netip.Addr{}, waiting(ReasonNetworksUnknown, "no speaker has reported the nodes' networks yet, so it is not known "+
			"which addresses they reserve; if this lasts, ask an admin to run `berth doctor`")
	}
	// An operator that stopped between writing the ledger and the LoadBalancer left its choice there.
	for _, address := range b.allocator.Owned(n.balancer) {
		if address.Is4() == ipv4 && slices.Contains(candidates, b.poolOf(address)) && b.Reserved[address] == "" {
			return address, nil
		}
	}
	former, found := b.formerAddress(n, ipv4, candidates)
	if found && b.checkNamespaceLimit(n, b.poolOf(former), chosen, 0) == nil {
		return former, b.checkReleased(n, former)
	}
	return b.pick(n, ipv4, chosen, candidates)
}

// pick finds an address for a need that names none. One that is kept for its namespace comes last, since its former owner may return.
func (b *builder) pick(n need, ipv4 bool, chosen []netip.Addr, candidates []*pool) (netip.Addr, *Problem) {
	var overLimit, soon *Problem
	for _, p := range candidates {
		problem := cmp.Or(b.checkNamespaceLimit(n, p, chosen, b.countKept(p, n.namespace, ipv4)), b.checkDefaultShare(n, p, ipv4))
		if problem != nil {
			overLimit = problem
			continue
		}
		address, found := b.allocator.Pick(p.family(ipv4))
		if found {
			return address, nil
		}
		address, found = b.allocator.PickLingering(p.family(ipv4))
		if found {
			soon = lingers(address)
		}
		soon = cmp.Or(soon, b.explainWithheld(n, ipv4, p))
	}
	for _, p := range candidates {
		address, found := b.keptAddress(n, ipv4, p)
		if found && b.checkNamespaceLimit(n, p, chosen, 0) == nil {
			return address, nil
		}
	}
	problem := cmp.Or(soon, overLimit)
	if problem != nil {
		return netip.Addr{}, problem
	}
	return netip.Addr{}, b.explainNoAddress(n, ipv4, candidates)
}

func waitsForSave() *Problem {
	return waiting(ReasonPaused, "it gets a new address only once the state file can be saved")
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
	case named != nil && named.skipped != "":
		return stalled(ReasonPoolExhausted, "pool %s has no usable %s address, and skips %s; ask an admin to add a range",
			named.Name, family, named.skipped)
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
	unusable := cmp.Or(b.checkUsable(address), b.checkNotReserved(n, address))
	if unusable != nil {
		return unusable
	}
	p := b.poolOf(address)
	owner, users := b.allocator.Owner(address), b.listedBy[address]
	switch {
	case p == nil && !address.IsLoopback():
		if pools := b.describePools(n.namespace); pools != "" {
			return stalled(ReasonAddressOutsidePools, "address %s is in no pool; remove %s or choose an address in: %s", address, n.askedIn, pools)
		}
		return stalled(ReasonAddressOutsidePools, "address %s is in no pool; ask an admin to create an AddressPool that holds it", address)
	case p != nil && !b.selects(p.Spec.NamespaceSelector, n.namespace):
		// The pool's name may tell whose address it is.
		return mention{hidden: "pool " + p.Name}.in(stalled(ReasonNotAllowed, "address %s is in a pool that is not open to namespace %s; "+
			"choose another address, or ask an admin to widen that pool's namespaceSelector", address, n.namespace))
	case p != nil && b.checkOpen(p, n) != nil:
		return b.checkOpen(p, n)
	case owner != "" && owner != n.balancer:
		return b.explainTaken(n, address, p)
	case len(users) > 0 && !slices.ContainsFunc(users, func(user *corev1.Service) bool { return user.Namespace == n.namespace }):
		// kube-proxy would send that Service's traffic here, whoever answers for the address on the LAN.
		user := describeService(users[0], n.namespace)
		return user.in(stalled(ReasonAddressTaken, "address %s is in use by %s; remove %s or choose another address",
			address, user.text, n.askedIn))
	}
	problem := cmp.Or(b.checkExternalIP(n, address), b.checkReleased(n, address))
	switch {
	case problem != nil:
		return problem
	case p == nil:
		return nil
	case !p.usable.Contains(address):
		return stalled(ReasonAddressInvalid, "address %s cannot be handed out; choose another, or ask an admin to mend pool %s: %s", address, p.Name, p.problem.Message)
	case n.insist && p.Name != n.poolName:
		return stalled(ReasonAddressOutsidePools, "address %s is in pool %s, not in pool %s; remove the pool's name or %s", address, p.Name, n.poolName, n.askedIn)
	}
	if slices.Contains(p.keptFor[n.namespace], address) {
		return b.checkNamespaceLimit(n, p, chosen, 0)
	}
	return cmp.Or(b.checkNamespaceLimit(n, p, chosen, b.countKept(p, n.namespace, address.Is4())), b.checkDefaultShare(n, p, address.Is4()))
}

// explainTaken refuses an address that another load balancer has. The pool is nil for a loopback address.
func (b *builder) explainTaken(n need, address netip.Addr, p *pool) *Problem {
	holder := b.describeOwner(b.allocator.Owner(address), n.namespace)
	if p == nil {
		return holder.in(stalled(ReasonAddressTaken, "address %s is held by %s; choose another in %s", address, holder.text, n.askedIn))
	}
	return holder.in(stalled(ReasonAddressTaken, "address %s is held by %s; remove %s or choose one of the %d free in pool %s",
		address, holder.text, n.askedIn, b.freeFor(p, n.namespace), p.Name))
}

// checkNamespaceLimit says whether the namespace may take one more address. What
// this load balancer has of the family being chosen is given up, so does not count.
// Kept is how many released addresses count too. It is zero when the namespace takes one of those back.
func (b *builder) checkNamespaceLimit(n need, p *pool, chosen []netip.Addr, kept int64) *Problem {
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
	limit := int64(*p.Spec.AddressesPerNamespace)
	if held < limit && held+kept >= limit {
		return stalled(ReasonLimitExceeded, "namespace %s has reached its limit of %d addresses in pool %s, counting %d that it released "+
			"and that are kept for it; use one of those, wait until one is no longer kept, or ask an admin to raise addressesPerNamespace",
			n.namespace, limit, p.Name, kept)
	}
	if held >= limit {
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
