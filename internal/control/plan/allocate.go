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

// This file chooses the addresses of a LoadBalancer that Berth creates, and explains a refusal. Claims and Services
// both enter through assignAddresses.
//
// The owner is the claim, Gateway or Service. A named address is a specific IP address that the owner asks for. A
// released address has lost its owner: see released.go for when it is kept, lingering or withheld. An IP family is
// passed as the boolean ipv4.

// addressRequest describes the addresses that one load balancer wants from the pools.
type addressRequest struct {
	// balancer is the LoadBalancer's name.
	balancer string
	// namespace is the namespace of the LoadBalancer's owner.
	namespace string
	// current lists the addresses that the load balancer has now and may keep.
	current []netip.Addr
	// named lists the specific IP addresses that the owner asks for.
	named []netip.Addr
	// addressSource is the field or annotation in which the owner names addresses, such as "spec.addresses". Remedies
	// quote it.
	addressSource string
	families      []corev1.IPFamily
	// poolName is the pool to take a free address from. If it is empty, any pool with autoAssign is used.
	poolName string
	// requirePool is true if a named address must also be in the pool poolName.
	requirePool bool
	// classless is true for a Service with no loadBalancerClass. It may use only pools that set defaultForServices.
	classless bool
	// remote is true if a remote provider answers for the address, so that no speaker is needed.
	remote bool
}

// unchangedAddress returns the current address of a family, unless the owner names a different one.
// It returns the zero Addr if the load balancer needs a new address of that family.
func (r addressRequest) unchangedAddress(ipv4 bool) netip.Addr {
	current := firstOfFamily(r.current, ipv4)
	named := firstOfFamily(r.named, ipv4)
	if named.IsValid() && named != current {
		return netip.Addr{}
	}
	return current
}

// assignAddresses allocates the addresses of a LoadBalancer that Berth creates, and writes them to its spec.
func (b *builder) assignAddresses(balancer *Balancer, request addressRequest) *fault.Fault {
	spec := &balancer.Object.Spec
	// The stored address is unusable, perhaps because it went to someone else before this LoadBalancer was restored.
	// Only the owner may renumber a load balancer, so wait until the owner names a new address.
	if balancer.Problem != nil && len(spec.Addresses) > 0 && len(request.named) == 0 {
		problem := fault.New(balancer.Problem.Reason, "LoadBalancer %s: %s", request.balancer, balancer.Problem.Cause).
			WithRemedy("name another address in %s, or ask an admin to fix that LoadBalancer", request.addressSource)
		problem.Other = balancer.Problem.Other
		return problem
	}
	addresses, problem := b.allocate(request)
	if problem != nil {
		return problem
	}
	balancer.Problem = nil
	spec.Addresses = FormatAddresses(addresses)
	return nil
}

// addressesToKeep returns the addresses that a load balancer may keep, given the pool that its owner names.
// If the owner has just named a different pool, the addresses outside that pool are dropped.
// Nothing else drops an address, so an admin's edit of a class or a pool never renumbers a load balancer.
func (b *builder) addressesToKeep(balancer *Balancer, poolName string) []netip.Addr {
	accepted := balancer.Object.Status.Settings
	if accepted == nil || poolName == "" || poolName == accepted.PoolName {
		return balancer.storedAddresses
	}
	p := b.poolNamed(poolName)
	return filter(balancer.storedAddresses, func(address netip.Addr) bool { return p != nil && p.declared.Contains(address) })
}

// allocate chooses one address for each family of the request, and assigns them in the ledger.
// If any family fails, it assigns none.
func (b *builder) allocate(request addressRequest) ([]netip.Addr, *fault.Fault) {
	var chosen []netip.Addr
	families := b.familiesOf(request)
	for i, ipv4 := range families {
		// The load balancer's address of the other family counts against the pool's addressesPerNamespace,
		// even if this loop has not reached that family yet.
		otherFamily := slices.Clone(chosen)
		for _, later := range families[i+1:] {
			if unchanged := request.unchangedAddress(later); unchanged.IsValid() {
				otherFamily = append(otherFamily, unchanged)
			}
		}
		address, problem := b.chooseAddress(request, ipv4, otherFamily)
		if problem != nil {
			return nil, problem
		}
		chosen = append(chosen, address)
	}
	for _, address := range chosen {
		b.allocator.Assign(address, request.balancer)
	}
	return chosen, nil
}

// familiesOf lists the IP families that the load balancer should have, in order. True is IPv4, and false is IPv6. They
// are the families that the request lists or names an address of, or else the current families, or else one default.
func (b *builder) familiesOf(request addressRequest) []bool {
	var families []bool
	add := func(ipv4 bool) {
		if !slices.Contains(families, ipv4) {
			families = append(families, ipv4)
		}
	}
	for _, family := range request.families {
		add(family == corev1.IPv4Protocol)
	}
	for _, address := range request.named {
		add(address.Is4())
	}
	if len(families) == 0 {
		for _, address := range request.current {
			add(address.Is4())
		}
	}
	if len(families) == 0 {
		add(b.defaultsToIPv4(request))
	}
	return families
}

// defaultsToIPv4 reports whether a new load balancer that asks for no family gets IPv4.
// It gets IPv6 if the cluster has no IPv4, or if IPv6 is the only family that it could get from a pool.
func (b *builder) defaultsToIPv4(request addressRequest) bool {
	const ipv4, ipv6 = true, false
	isAvailable := func(family bool) bool {
		return b.clusterHasFamily(family) && len(b.candidatePools(request, family)) > 0
	}
	return b.clusterHasFamily(ipv4) && (isAvailable(ipv4) || !isAvailable(ipv6))
}

// clusterHasFamily reports whether the cluster's Services can use an IP family.
// If the Service CIDRs are unknown it reports true, and leaves any refusal to the API server.
func (b *builder) clusterHasFamily(ipv4 bool) bool {
	return len(b.ServiceCIDRs) == 0 || slices.ContainsFunc(b.ServiceCIDRs, func(cidr string) bool {
		isIPv4 := !strings.Contains(cidr, ":")
		return isIPv4 == ipv4
	})
}

// chooseAddress returns the load balancer's address of one family. It prefers the current address, then the named
// address, then an address that this load balancer had before, and last a free one.
// The argument otherFamily has the load balancer's address of the other family, if it has one.
func (b *builder) chooseAddress(request addressRequest, ipv4 bool, otherFamily []netip.Addr) (netip.Addr, *fault.Fault) {
	unchanged := request.unchangedAddress(ipv4)
	named := firstOfFamily(request.named, ipv4)
	switch {
	case b.OnlyNamedAddresses && !named.IsValid():
		return netip.Addr{}, fault.New(ReasonInvalidValue,
			"no %s address is named, and each machine might pick a different one", familyName(ipv4)).
			WithRemedy("name one in %s", request.addressSource)
	case unchanged.IsValid():
		return unchanged, nil
	case b.CannotSave:
		return netip.Addr{}, cannotSaveFault()
	case b.Paused:
		return netip.Addr{}, fault.Waitingf(ReasonPaused, "address allocation is paused").
			WithRemedy("when the restore is complete, an admin removes the annotation %s from Berth's namespace",
				berthv1.AnnotationPauseAllocation)
	case !b.clusterHasFamily(ipv4):
		return netip.Addr{}, fault.New(ReasonUnsupported,
			"this cluster has no %s Service range, so it cannot route an %[1]s address", familyName(ipv4)).
			WithRemedy("ask for the other family, or make the cluster dual-stack")
	case named.IsValid():
		return named, b.checkNamedAddress(request, named, otherFamily)
	}

	candidates := b.candidatePools(request, ipv4)
	if b.WaitingForNetworks && !request.remote && len(candidates) > 0 {
		return netip.Addr{}, fault.Waitingf(ReasonNetworksUnknown,
			"no speaker has reported the nodes' networks yet, so Berth cannot tell which addresses are safe to assign").
			WithRemedy("if this lasts, ask an admin to run `berth doctor`")
	}
	// An operator may have stored the ledger, and then stopped before it stored the LoadBalancer. Reuse the address
	// that the ledger has, if it is still in a candidate pool and has not turned out to be reserved.
	for _, address := range b.allocator.Owned(request.balancer) {
		if address.Is4() == ipv4 && slices.Contains(candidates, b.poolOf(address)) && b.Reserved[address] == "" {
			return address, nil
		}
	}
	// The namespace takes back an address that it released, so 0 of its released addresses count against the limit.
	former, found := b.formerAddress(request, ipv4, candidates)
	if found && b.checkAddressLimit(request, b.poolOf(former), otherFamily, 0) == nil {
		return former, b.checkReleased(request, former)
	}
	return b.pickFreeAddress(request, ipv4, otherFamily, candidates)
}

// pickFreeAddress picks an address from the first candidate pool that has one. A released address that is kept for the
// namespace is the last resort, because the claim that released it may be applied again.
func (b *builder) pickFreeAddress(
	request addressRequest, ipv4 bool, otherFamily []netip.Addr, candidates []*pool,
) (netip.Addr, *fault.Fault) {
	// If no address is found, the fault is waiting, which says that an address will become free, or else overLimit.
	var waiting, overLimit *fault.Fault
	for _, p := range candidates {
		if problem := b.checkMayTakeNewAddress(request, p, ipv4, otherFamily); problem != nil {
			overLimit = problem
			continue
		}
		if address, found := b.allocator.Pick(p.usableOfFamily(ipv4)); found {
			return address, nil
		}
		if address, found := b.allocator.PickLingering(p.usableOfFamily(ipv4)); found {
			waiting = lingeringFault(address)
		}
		waiting = cmp.Or(waiting, b.explainWithheld(request, ipv4, p))
	}
	for _, p := range candidates {
		// Taking back a kept address adds nothing to what the namespace blocks, so 0 kept addresses count against the
		// limit.
		address, found := b.oldestKeptAddress(request, ipv4, p)
		if found && b.checkAddressLimit(request, p, otherFamily, 0) == nil {
			return address, nil
		}
	}
	if problem := cmp.Or(waiting, overLimit); problem != nil {
		return netip.Addr{}, problem
	}
	return netip.Addr{}, b.explainNoAddress(request, ipv4, candidates)
}

func cannotSaveFault() *fault.Fault {
	return fault.Waitingf(ReasonPaused, "no new address is assigned until the state file can be saved")
}

func lingeringFault(address netip.Addr) *fault.Fault {
	return fault.Waitingf(ReasonAddressLingering,
		"address %s was released, and will be assigned as soon as the node that held it stops answering for it", address)
}

// candidatePools lists the pools from which the request may take a free address of one family, sorted by name.
// A candidate may be full.
func (b *builder) candidatePools(request addressRequest, ipv4 bool) []*pool {
	return filter(b.pools, func(p *pool) bool {
		isNamed := p.Name == request.poolName
		isAutomatic := request.poolName == "" && ptr.Deref(p.Spec.AutoAssign, true)
		return (isNamed || isAutomatic) && b.checkPoolOpen(p, request) == nil && len(p.usableOfFamily(ipv4).Ranges()) > 0
	})
}

// explainNoAddress returns the fault of a request whose candidate pools are all full, or that has no candidate pool.
func (b *builder) explainNoAddress(request addressRequest, ipv4 bool, candidates []*pool) *fault.Fault {
	family := familyName(ipv4)
	if len(candidates) > 0 {
		return explainFullPools(candidates, family)
	}
	if named := b.poolNamed(request.poolName); named != nil {
		return cmp.Or(b.checkPoolOpen(named, request), explainEmptyPool(named, family))
	}
	openPools := b.describeOpenPools(request.namespace)
	switch {
	case request.poolName != "" && openPools != "":
		return fault.New(ReasonPoolNotFound, "pool %q does not exist", request.poolName).
			WithRemedy("ask an admin to create it, or name one of: %s", openPools)
	case request.poolName != "":
		return fault.New(ReasonPoolNotFound, "pool %q does not exist", request.poolName).
			WithRemedy("ask an admin to create it")
	case openPools != "":
		return fault.New(ReasonPoolNotFound, "no pool assigns %s addresses to namespace %s automatically", family, request.namespace).
			WithRemedy("name a pool or another family, or ask an admin to check the pools: %s", openPools)
	}
	return fault.New(ReasonPoolNotFound, "no AddressPool serves namespace %s", request.namespace).
		WithRemedy("ask an admin to create one with a range that is free on the LAN")
}

func explainFullPools(pools []*pool, family corev1.IPFamily) *fault.Fault {
	if len(pools) == 1 {
		return fault.New(ReasonPoolExhausted, "pool %s has no free %s address", pools[0].Name, family).
			WithRemedy("delete a claim or a retained LoadBalancer, or ask an admin to widen the pool")
	}
	var names []string
	for _, p := range pools {
		names = append(names, p.Name)
	}
	return fault.New(ReasonPoolExhausted, "pools %s have no free %s address", formatList(names), family).
		WithRemedy("delete a claim or a retained LoadBalancer, or ask an admin to widen a pool")
}

// explainEmptyPool returns the fault of a pool that has no usable address of a family, whether free or in use.
func explainEmptyPool(p *pool, family corev1.IPFamily) *fault.Fault {
	switch {
	case p.problem != nil:
		return fault.New(ReasonPoolExhausted, "pool %s has no usable %s address", p.Name, family).
			WithRemedy("ask an admin to fix it: %s", p.problem.Message())
	case p.skipped != "":
		return fault.New(ReasonPoolExhausted, "pool %s has no usable %s address, and skips %s", p.Name, family, p.skipped).
			WithRemedy("ask an admin to add a range")
	}
	return fault.New(ReasonPoolExhausted, "pool %s has no %s address", p.Name, family).
		WithRemedy("ask for another family or pool, or ask an admin to add a range")
}

// checkNamedAddress checks that a load balancer may have the address that its owner names.
func (b *builder) checkNamedAddress(request addressRequest, address netip.Addr, otherFamily []netip.Addr) *fault.Fault {
	if problem := cmp.Or(b.checkNotForbidden(address), b.checkNotReserved(request, address)); problem != nil {
		return problem
	}
	p := b.poolOf(address)
	if problem := b.checkInOpenPool(request, address, p); problem != nil {
		return problem
	}
	if problem := b.checkNotInUse(request, address, p); problem != nil {
		return problem
	}
	switch {
	case p == nil: // Only a loopback address under `berth run` gets this far without a pool.
		return nil
	case !p.usable.Contains(address):
		return fault.New(ReasonAddressInvalid, "address %s cannot be handed out", address).
			WithRemedy("choose another address, or ask an admin to fix pool %s: %s", p.Name, p.problem.Message())
	case request.requirePool && p.Name != request.poolName:
		return fault.New(ReasonAddressOutsidePools, "address %s is in pool %s, not in pool %s", address, p.Name, request.poolName).
			WithRemedy("stop naming a pool, or remove %s", request.addressSource)
	case slices.Contains(p.keptByNamespace[request.namespace], address):
		// The namespace takes back an address that it released, so its released addresses do not count against it.
		return b.checkAddressLimit(request, p, otherFamily, 0)
	}
	return b.checkMayTakeNewAddress(request, p, address.Is4(), otherFamily)
}

// checkInOpenPool checks that the address is in a pool that the request may use. The argument p is the pool that lists
// the address, or nil. A loopback address needs no pool.
func (b *builder) checkInOpenPool(request addressRequest, address netip.Addr, p *pool) *fault.Fault {
	switch {
	case p == nil && address.IsLoopback():
		return nil
	case p == nil:
		problem := fault.New(ReasonAddressOutsidePools, "address %s is in no pool", address)
		if pools := b.describeOpenPools(request.namespace); pools != "" {
			return problem.WithRemedy("remove %s or choose an address in: %s", request.addressSource, pools)
		}
		return problem.WithRemedy("ask an admin to create an AddressPool that holds it")
	case !b.selects(p.Spec.NamespaceSelector, request.namespace):
		// Only admins see the pool's name, because the name may reveal which team uses the address.
		problem := fault.New(ReasonNotAllowed, "address %s is in a pool that is not open to namespace %s", address, request.namespace).
			WithRemedy("choose another address, or ask an admin to widen that pool's namespaceSelector")
		problem.Other = "pool " + p.Name
		return problem
	}
	return b.checkPoolOpen(p, request)
}

// checkNotInUse refuses a named address that another load balancer owns, that a Service of another namespace uses,
// or that was released too recently. The argument p is the pool that lists the address, or nil.
func (b *builder) checkNotInUse(request addressRequest, address netip.Addr, p *pool) *fault.Fault {
	if owner := b.allocator.Owner(address); owner != "" && owner != request.balancer {
		return b.explainTaken(request, address, p)
	}
	// Another controller may have given the address to a Service. Then kube-proxy would send that Service's traffic to
	// this load balancer, whoever answers for the address on the LAN. A team may still move its own Service's address.
	if users := b.servicesByStatusIP[address]; len(users) > 0 && !anyInNamespace(users, request.namespace) {
		user := b.describeRef(serviceRef(users[0]), request.namespace)
		return user.attachTo(fault.New(ReasonAddressTaken, "address %s is in use by %s", address, user.text).
			WithRemedy("remove %s or choose another address", request.addressSource))
	}
	return cmp.Or(b.checkExternalIP(request, address), b.checkReleased(request, address))
}

func anyInNamespace(services []*corev1.Service, namespace string) bool {
	return slices.ContainsFunc(services, func(service *corev1.Service) bool { return service.Namespace == namespace })
}

// explainTaken returns the fault for a named address that another load balancer owns.
// The argument p is the pool that lists the address. It is nil for a loopback address.
func (b *builder) explainTaken(request addressRequest, address netip.Addr, p *pool) *fault.Fault {
	owner := b.describeOwner(b.allocator.Owner(address), request.namespace)
	problem := owner.attachTo(fault.New(ReasonAddressTaken, "address %s is held by %s", address, owner.text))
	if p == nil {
		return problem.WithRemedy("choose another address in %s", request.addressSource)
	}
	free := b.countFreeFor(p, request.namespace)
	if free <= 0 {
		return problem.WithRemedy("choose an address in another pool, or ask an admin to widen pool %s, which has no free address", p.Name)
	}
	return problem.WithRemedy("remove %s or choose one of the %d free addresses in pool %s", request.addressSource, free, p.Name)
}

// checkPoolOpen checks that a pool selects the request's namespace.
// For a Service with no loadBalancerClass, the pool must also set defaultForServices.
func (b *builder) checkPoolOpen(p *pool, request addressRequest) *fault.Fault {
	switch {
	case !b.selects(p.Spec.NamespaceSelector, request.namespace):
		return fault.New(ReasonNotAllowed, "pool %s is not open to namespace %s", p.Name, request.namespace).
			WithRemedy("use another pool, or ask an admin to widen its namespaceSelector")
	case request.classless && !p.Spec.DefaultForServices:
		return fault.New(ReasonNotAllowed, "pool %s does not serve Services with no loadBalancerClass", p.Name).
			WithRemedy("create the Service with loadBalancerClass %s, or ask an admin to set the pool's defaultForServices",
				berthv1.ServiceClass)
	}
	return nil
}
