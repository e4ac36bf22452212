package plan

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	berthv1 "github.com/berth-lb/berth/api/v1"

	"github.com/berth-lb/berth/internal/base/fault"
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
func (b *builder) assign(balancer *Balancer, n need) *fault.Fault {
	spec := &balancer.Object.Spec
	// A restored load balancer whose address went to another is not renumbered behind its owner's back.
	if balancer.Problem != nil && len(spec.Addresses) > 0 && len(n.asked) == 0 {
		problem := fault.New(balancer.Problem.Reason, "LoadBalancer %s: %s, by setting %s", n.balancer, balancer.Problem.Message(), n.askedIn)
		problem.Other = balancer.Problem.Other
		return problem
	}
	addresses, problem := b.allocate(n)
	if problem == nil {
		balancer.Problem, spec.Addresses = nil, FormatAddresses(addresses)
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
func (b *builder) allocate(n need) ([]netip.Addr, *fault.Fault) {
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

func (b *builder) choose(n need, ipv4 bool, chosen []netip.Addr) (netip.Addr, *fault.Fault) {
	kept, asked := n.keeps(ipv4), ofFamily(n.asked, ipv4)
	switch {
	case b.NamedOnly && !asked.IsValid():
		return netip.Addr{}, fault.New(ReasonInvalidValue, "it names no %s address, and hosts that chose one might not agree", familyName(ipv4)).
			WithRemedy("name one in %s", n.askedIn)
	case kept.IsValid():
		return kept, nil
	case b.Unsaved:
		return netip.Addr{}, waitsForSave()
	case b.Paused:
		return netip.Addr{}, fault.Waitingf(ReasonPaused, "allocation is paused").
			WithRemedy("when the restore is complete, an admin removes the annotation %s from Berth's namespace", berthv1.AnnotationPauseAllocation)
	case !b.clusterHas(ipv4):
		return netip.Addr{}, fault.New(ReasonUnsupported, "this cluster has no %s Service range, so it cannot route an %[1]s address", familyName(ipv4)).
			WithRemedy("ask for the other family, or make the cluster dual-stack")
	case asked.IsValid():
		return asked, b.checkAsked(n, asked, chosen)
	}
	candidates := b.candidatePools(n, ipv4)
	if b.NetworksAwaited && !n.remote && len(candidates) > 0 {
		return netip.Addr{}, fault.Waitingf(ReasonNetworksUnknown, "no speaker has reported the nodes' networks yet, so it is not known which addresses they "+
			"reserve").WithRemedy("if this lasts, ask an admin to run `berth doctor`")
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
func (b *builder) pick(n need, ipv4 bool, chosen []netip.Addr, candidates []*pool) (netip.Addr, *fault.Fault) {
	var overLimit, soon *fault.Fault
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

func waitsForSave() *fault.Fault {
	return fault.Waitingf(ReasonPaused, "it gets a new address only once the state file can be saved")
}

func lingers(address netip.Addr) *fault.Fault {
	return fault.Waitingf(ReasonAddressLingering, "address %s was released, and is assigned as soon as its last holder stops answering for it", address)
}

func (b *builder) candidatePools(n need, ipv4 bool) []*pool {
	return slices.DeleteFunc(slices.Clone(b.pools), func(p *pool) bool {
		offered := p.Name == n.poolName || n.poolName == "" && ptr.Deref(p.Spec.AutoAssign, true)
		return !offered || b.checkOpen(p, n) != nil || len(p.family(ipv4).Ranges()) == 0
	})
}

func (b *builder) explainNoAddress(n need, ipv4 bool, candidates []*pool) *fault.Fault {
	family := familyName(ipv4)
	var names []string
	for _, p := range candidates {
		names = append(names, p.Name)
	}
	named, others := b.poolNamed(n.poolName), b.describePools(n.namespace)
	switch {
	case len(candidates) > 0:
		return fault.New(ReasonPoolExhausted, "pool %s has no free %s address", sample(names), family).
			WithRemedy("delete a claim or a retained LoadBalancer, or ask an admin to widen the pool")
	case named != nil && b.checkOpen(named, n) != nil:
		return b.checkOpen(named, n)
	case named != nil && named.problem != nil:
		return fault.New(ReasonPoolExhausted, "pool %s has no usable %s address", named.Name, family).
			WithRemedy("ask an admin to mend it: %s", named.problem.Message())
	case named != nil && named.skipped != "":
		return fault.New(ReasonPoolExhausted, "pool %s has no usable %s address, and skips %s", named.Name, family, named.skipped).
			WithRemedy("ask an admin to add a range")
	case named != nil:
		return fault.New(ReasonPoolExhausted, "pool %s has no %s address", named.Name, family).
			WithRemedy("ask for another family or pool, or ask an admin to add a range")
	case n.poolName != "" && others != "":
		return fault.New(ReasonPoolNotFound, "pool %q does not exist", n.poolName).WithRemedy("ask an admin to create it, or name one of: %s", others)
	case n.poolName != "":
		return fault.New(ReasonPoolNotFound, "pool %q does not exist", n.poolName).WithRemedy("ask an admin to create it")
	case others != "":
		return fault.New(ReasonPoolNotFound, "no pool assigns %s addresses to namespace %s by itself", family, n.namespace).
			WithRemedy("name a pool or another family, or ask an admin to check the pools: %s", others)
	}
	return fault.New(ReasonPoolNotFound, "no AddressPool serves namespace %s", n.namespace).
		WithRemedy("ask an admin to create one with a range that is free on the LAN")
}

// checkAsked says why a need cannot have the address that it names.
func (b *builder) checkAsked(n need, address netip.Addr, chosen []netip.Addr) *fault.Fault {
	unusable := cmp.Or(b.checkUsable(address), b.checkNotReserved(n, address))
	if unusable != nil {
		return unusable
	}
	p := b.poolOf(address)
	owner, users := b.allocator.Owner(address), b.listedBy[address]
	switch {
	case p == nil && !address.IsLoopback():
		if pools := b.describePools(n.namespace); pools != "" {
			return fault.New(ReasonAddressOutsidePools, "address %s is in no pool", address).WithRemedy("remove %s or choose an address in: %s", n.askedIn, pools)
		}
		return fault.New(ReasonAddressOutsidePools, "address %s is in no pool", address).WithRemedy("ask an admin to create an AddressPool that holds it")
	case p != nil && !b.selects(p.Spec.NamespaceSelector, n.namespace):
		// The pool's name may tell whose address it is.
		return mention{hidden: "pool " + p.Name}.in(fault.New(ReasonNotAllowed, "address %s is in a pool that is not open to namespace %s", address, n.namespace).
			WithRemedy("choose another address, or ask an admin to widen that pool's namespaceSelector"))
	case p != nil && b.checkOpen(p, n) != nil:
		return b.checkOpen(p, n)
	case owner != "" && owner != n.balancer:
		return b.explainTaken(n, address, p)
	case len(users) > 0 && !slices.ContainsFunc(users, func(user *corev1.Service) bool { return user.Namespace == n.namespace }):
		// kube-proxy would send that Service's traffic here, whoever answers for the address on the LAN.
		user := b.describeRef(serviceRef(users[0]), n.namespace)
		return user.in(fault.New(ReasonAddressTaken, "address %s is in use by %s", address, user.text).WithRemedy("remove %s or choose another address", n.askedIn))
	}
	problem := cmp.Or(b.checkExternalIP(n, address), b.checkReleased(n, address))
	switch {
	case problem != nil:
		return problem
	case p == nil:
		return nil
	case !p.usable.Contains(address):
		return fault.New(ReasonAddressInvalid, "address %s cannot be handed out", address).
			WithRemedy("choose another, or ask an admin to mend pool %s: %s", p.Name, p.problem.Message())
	case n.insist && p.Name != n.poolName:
		return fault.New(ReasonAddressOutsidePools, "address %s is in pool %s, not in pool %s", address, p.Name, n.poolName).
			WithRemedy("remove the pool's name or %s", n.askedIn)
	}
	if slices.Contains(p.keptFor[n.namespace], address) {
		return b.checkNamespaceLimit(n, p, chosen, 0)
	}
	return cmp.Or(b.checkNamespaceLimit(n, p, chosen, b.countKept(p, n.namespace, address.Is4())), b.checkDefaultShare(n, p, address.Is4()))
}

// explainTaken refuses an address that another load balancer has. The pool is nil for a loopback address.
func (b *builder) explainTaken(n need, address netip.Addr, p *pool) *fault.Fault {
	holder := b.describeOwner(b.allocator.Owner(address), n.namespace)
	if p == nil {
		return holder.in(fault.New(ReasonAddressTaken, "address %s is held by %s", address, holder.text).WithRemedy("choose another in %s", n.askedIn))
	}
	return holder.in(fault.New(ReasonAddressTaken, "address %s is held by %s", address, holder.text).
		WithRemedy("remove %s or choose one of the %d free in pool %s", n.askedIn, b.freeFor(p, n.namespace), p.Name))
}

// checkNamespaceLimit says whether the namespace may take one more address. What
// this load balancer has of the family being chosen is given up, so does not count.
// Kept is how many released addresses count too. It is zero when the namespace takes one of those back.
func (b *builder) checkNamespaceLimit(n need, p *pool, chosen []netip.Addr, kept int64) *fault.Fault {
	if p.Spec.AddressesPerNamespace == nil {
		return nil
	}
	held := countIf(append(b.heldByOthers(n), chosen...), p.declared.Contains)
	limit := int64(*p.Spec.AddressesPerNamespace)
	if held < limit && held+kept >= limit {
		return fault.New(ReasonLimitExceeded, "namespace %s has reached its limit of %d addresses in pool %s, counting %d that it released and that are kept for it",
			n.namespace, limit, p.Name, kept).WithRemedy("use one of those, wait until one is no longer kept, or ask an admin to raise addressesPerNamespace")
	}
	if held >= limit {
		return fault.New(ReasonLimitExceeded, "namespace %s has reached its limit of %d addresses in pool %s", n.namespace, limit, p.Name).
			WithRemedy("release one, or ask an admin to raise addressesPerNamespace")
	}
	return nil
}

func (b *builder) checkOpen(p *pool, n need) *fault.Fault {
	switch {
	case !b.selects(p.Spec.NamespaceSelector, n.namespace):
		return fault.New(ReasonNotAllowed, "pool %s is not open to namespace %s", p.Name, n.namespace).
			WithRemedy("use another pool, or ask an admin to widen its namespaceSelector")
	case n.classless && !p.Spec.DefaultForServices:
		return fault.New(ReasonNotAllowed, "pool %s does not serve Services with no loadBalancerClass", p.Name).
			WithRemedy("create the Service with class %s, or ask an admin to set defaultForServices", berthv1.ServiceClass)
	}
	return nil
}
