package plan

import (
	"cmp"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/fault"
)

// This file plans the Services of type LoadBalancer. A Service gets addresses and no proxies: the speakers announce the
// addresses, and kube-proxy forwards the traffic. Several Services can share an address, as sharing.go explains.
//
// A Service's own LoadBalancer is the one whose claimRef names the Service. That LoadBalancer is provisioned if Berth
// created it, and not an admin. A classless Service has no spec.loadBalancerClass. A Service adopts an address by
// keeping the one that its status already lists.

// Services are planned in the order of these ranks, so that an address that is in use wins over a request for it.
const (
	// rankHasAddress is for a Service that has its own LoadBalancer, or has an address in the ledger.
	rankHasAddress = iota
	// rankAdoptsAddress is for a Service whose status lists an address, from sharing or from another controller.
	rankAdoptsAddress
	// rankNamesAddress is for a new Service that asks for a specific IP address.
	rankNamesAddress
	// rankAnyAddress is for a new Service that takes any address.
	rankAnyAddress
	rankCount
)

// rankedServices has the Services of each rank, in the order in which they are planned.
type rankedServices [rankCount][]*Service

// findServices returns the Services that Berth should serve. It also keeps the allocator from picking an address that is
// in the status of any Service of type LoadBalancer, including the Services of other controllers.
func (b *builder) findServices() (ranked rankedServices) {
	ofTypeLoadBalancer := filter(b.Services, func(stored *corev1.Service) bool {
		return stored.Spec.Type == corev1.ServiceTypeLoadBalancer
	})
	b.servicesByStatusIP = map[netip.Addr][]*corev1.Service{}
	for _, stored := range oldestFirst(ofTypeLoadBalancer) {
		inStatus := statusAddresses(stored)
		for _, address := range inStatus {
			b.allocator.Avoid(address)
			b.servicesByStatusIP[address] = append(b.servicesByStatusIP[address], stored)
		}
		if !b.shouldServe(stored, inStatus) {
			continue
		}
		request, problem := readServiceRequest(stored)
		rank := rankAnyAddress
		switch {
		case b.ownBalancer(stored) != nil || len(b.allocator.Owned(BalancerName(serviceRef(stored)))) > 0:
			rank = rankHasAddress
		case len(inStatus) > 0:
			rank = rankAdoptsAddress
		case len(request.addresses) > 0:
			rank = rankNamesAddress
		}
		ranked[rank] = append(ranked[rank], &Service{Stored: stored, Problem: problem, request: request})
	}
	// A Service that asks for another Service's address goes later, because sharing needs that other Service to be
	// bound.
	slices.SortStableFunc(ranked[rankHasAddress], func(x, y *Service) int {
		return cmp.Compare(b.countNamedAddressesOfOthers(x), b.countNamedAddressesOfOthers(y))
	})
	// Dual-stack Services go first. Of the Services that share an address, the first gets the LoadBalancer,
	// which must have every address that the others use.
	slices.SortStableFunc(ranked[rankAdoptsAddress], func(x, y *Service) int {
		return cmp.Compare(len(statusAddresses(y.Stored)), len(statusAddresses(x.Stored)))
	})
	return ranked
}

// countNamedAddressesOfOthers counts the addresses that a Service names and that another load balancer owns.
func (b *builder) countNamedAddressesOfOthers(service *Service) int64 {
	return countIf(service.request.addresses, func(address netip.Addr) bool {
		owner := b.allocator.Owner(address)
		return owner != "" && owner != BalancerName(serviceRef(service.Stored))
	})
}

// shouldServe reports whether a Service of type LoadBalancer is Berth's. The argument inStatus lists the addresses in
// the Service's status.
//
// A Service with no loadBalancerClass may belong to another controller. Berth serves it only through a pool that sets
// defaultForServices, and never if the Service already has an address from somewhere else.
func (b *builder) shouldServe(service *corev1.Service, inStatus []netip.Addr) bool {
	if class := service.Spec.LoadBalancerClass; class != nil {
		return *class == berthv1.ServiceClass
	}
	// suitsClasslessService reports whether Berth may serve a classless Service on the address. If a pool lists the
	// address, the pool's defaultForServices decides.
	suitsClasslessService := func(address netip.Addr) bool {
		if p := b.poolOf(address); p != nil {
			return p.Spec.DefaultForServices
		}
		// No pool lists the address. Deleting a pool takes no address away, so the ledger decides:
		// the address must belong to the LoadBalancer of some Service.
		owner := b.allocator.Owner(address)
		// The ledger may name this Service's LoadBalancer before that LoadBalancer exists. That happens when the
		// Service takes over an address that it shared.
		if owner == BalancerName(serviceRef(service)) {
			return true
		}
		return b.balancers[owner] != nil && b.balancers[owner].IsForServices()
	}
	if own := b.ownBalancer(service); own != nil {
		// The Service is Berth's if an admin created the LoadBalancer for it, or if the LoadBalancer has no usable
		// address and so no pool to ask. Otherwise one of the LoadBalancer's addresses must suit a classless Service.
		return !own.IsCreatedByBerth() || len(own.storedAddresses) == 0 || slices.ContainsFunc(own.storedAddresses, suitsClasslessService)
	}
	if len(service.Status.LoadBalancer.Ingress) > 0 {
		return slices.ContainsFunc(inStatus, suitsClasslessService)
	}
	return slices.ContainsFunc(b.pools, func(p *pool) bool {
		return p.Spec.DefaultForServices && b.selects(p.Spec.NamespaceSelector, service.Namespace)
	})
}

// ownBalancer returns the stored load balancer whose claimRef names the Service, or nil.
// It ignores a LoadBalancer that is being deleted, unless that LoadBalancer is still bound.
func (b *builder) ownBalancer(service *corev1.Service) *Balancer {
	own := b.serviceBalancers[serviceRef(service)]
	if own != nil && own.Object.DeletionTimestamp != nil && own.Object.Status.Phase != berthv1.PhaseBound {
		return nil
	}
	return own
}

// planServices admits or refuses each Service, in order, and binds it to its load balancer.
func (b *builder) planServices(services ...[]*Service) {
	for _, service := range slices.Concat(services...) {
		own := b.ownBalancer(service.Stored)
		var chosen *Balancer
		if service.Problem == nil {
			chosen, service.Problem = b.admitService(service, own)
		}
		if service.Problem == nil {
			b.bindService(service, chosen)
			continue
		}
		// After a refused edit, the Service keeps the addresses that it has.
		current := cmp.Or(own, b.sharedBalancerToKeep(service))
		if current == nil {
			continue
		}
		b.bindService(service, current)
		// The Service has an annotation that should keep some clients out, but nothing enforces it on a Service. Rather
		// than admit every client, empty the status: kube-proxy forwards only the addresses that the status lists.
		if UnenforcedAccessRule(service.Stored) != "" {
			service.Addresses = nil
			service.ClearStatus = true
		}
	}
}

// admitService returns the load balancer that a Service should use: an admin's, another Service's, its own, or a new one.
// The argument own is the result of ownBalancer. If there is a fault, the caller must not use the load balancer.
func (b *builder) admitService(service *Service, own *Balancer) (*Balancer, *fault.Fault) {
	stored, request := service.Stored, service.request
	if own != nil && !own.IsCreatedByBerth() {
		return own, cmp.Or(checkBalancerValid(own), checkHasAddresses(own, request.addresses, request.addressSource))
	}
	wanted, addressSource := request.addresses, request.addressSource
	if len(wanted) == 0 && own == nil {
		wanted = b.adoptableAddresses(stored)
		addressSource = "the address in the Service's status"
	}
	shared, problem := b.findSharedBalancer(service, own, wanted)
	if shared != nil || problem != nil {
		return shared, problem
	}

	chosen := own
	if chosen == nil {
		chosen, problem = b.newServiceBalancer(service, wanted)
		if problem != nil {
			return nil, problem
		}
	}
	poolRequest := addressRequest{
		balancer:      chosen.Object.Name,
		namespace:     stored.Namespace,
		current:       b.addressesToKeep(chosen, request.poolName),
		named:         wanted,
		addressSource: addressSource,
		poolName:      request.poolName,
		requirePool:   request.poolName != "" && len(request.addresses) > 0,
		classless:     stored.Spec.LoadBalancerClass == nil,
	}
	poolRequest.families = b.serviceFamilies(stored, poolRequest)
	if problem := b.checkMayLeaveSharedAddress(stored, chosen, poolRequest); problem != nil {
		return nil, problem
	}
	if problem := b.assignAddresses(chosen, poolRequest); problem != nil {
		return nil, problem
	}
	chosen.Object.Status.Settings = &berthv1.Settings{PoolName: request.poolName}
	b.addBalancer(chosen)
	return chosen, nil
}

// newServiceBalancer returns a new load balancer for a Service, if the limits allow one.
// The argument wanted lists the addresses that the Service asks for or adopts.
func (b *builder) newServiceBalancer(service *Service, wanted []netip.Addr) (*Balancer, *fault.Fault) {
	balancer := newBalancer(serviceRef(service.Stored))
	// The name is taken, usually by an earlier LoadBalancer that is being deleted. The reason Recycling stands for that
	// wait.
	if name := balancer.Object.Name; b.balancers[name] != nil {
		return nil, fault.Waitingf(ReasonRecycling, "LoadBalancer %s already exists and does not belong to this Service", name).
			WithRemedy("if it is not being deleted, ask an admin to delete it")
	}
	balancer.Object.Spec.ReclaimPolicy = berthv1.ReclaimDelete
	b.takeOverSharedAddresses(service, balancer, wanted)
	if len(balancer.storedAddresses) > 0 {
		// The Service already uses these addresses, so no limit may refuse it.
		return balancer, nil
	}
	if problem := cmp.Or(b.checkClusterBalancerLimit(), b.checkServiceBalancerLimit(service.Stored)); problem != nil {
		return nil, problem
	}
	return balancer, nil
}

// adoptableAddresses returns the addresses in a Service's status that the Service can keep, at most one of each family.
// They come from the controller that Berth replaces, or from another Service that shares its address.
// An address that is in no pool and has no owner is left out, so that the Service gets an address from a pool instead.
func (b *builder) adoptableAddresses(service *corev1.Service) []netip.Addr {
	var adoptable []netip.Addr
	for _, address := range statusAddresses(service) {
		if !hasFamilyOf(service.Spec.IPFamilies, address) || firstOfFamily(adoptable, address.Is4()).IsValid() {
			continue
		}
		if b.poolOf(address) != nil || b.allocator.Owner(address) != "" {
			adoptable = append(adoptable, address)
		}
	}
	return adoptable
}

// serviceFamilies returns the IP families that a Service should get addresses of. That is its spec.ipFamilies, except
// that a Service with policy PreferDualStack does without a family that it cannot get.
func (b *builder) serviceFamilies(service *corev1.Service, request addressRequest) []corev1.IPFamily {
	families := service.Spec.IPFamilies
	if policy := service.Spec.IPFamilyPolicy; policy == nil || *policy != corev1.IPFamilyPolicyPreferDualStack {
		return families
	}
	available := filter(families, func(family corev1.IPFamily) bool {
		ipv4 := family == corev1.IPv4Protocol
		if firstOfFamily(slices.Concat(request.current, request.named), ipv4).IsValid() {
			return true
		}
		// A Service that names an address gets no extra address of the other family.
		return len(request.named) == 0 && len(b.candidatePools(request, ipv4)) > 0
	})
	return firstNonEmpty(available, families)
}

// bindService adds a Service to a load balancer. The first Service to be added becomes the load balancer's owner.
func (b *builder) bindService(service *Service, balancer *Balancer) {
	service.Balancer = balancer
	balancer.Services = append(balancer.Services, service)
	for _, address := range balancer.storedAddresses {
		if hasFamilyOf(service.Stored.Spec.IPFamilies, address) {
			service.Addresses = append(service.Addresses, address)
		}
	}
	if len(balancer.Services) == 1 {
		balancer.Object.Status.Phase = berthv1.PhaseBound
		balancer.Object.Status.Owner = service.Key().String()
		balancer.Announced = b.planAnnouncements(balancer, nil)
		namespace := service.Stored.Namespace
		b.serviceBalancersByNamespace[namespace] = append(b.serviceBalancersByNamespace[namespace], balancer)
	}
}

// finishServices returns all the Services, sorted by name.
// It sets ClearStatus on each unbound Service whose status lists an address of another load balancer.
func (b *builder) finishServices(ranked rankedServices) []*Service {
	services := slices.Concat(ranked[:]...)
	for _, service := range services {
		if service.Balancer != nil {
			continue
		}
		ownName := BalancerName(serviceRef(service.Stored))
		for _, address := range statusAddresses(service.Stored) {
			if owner := b.allocator.Owner(address); owner != "" && owner != ownName {
				service.ClearStatus = true
			}
		}
	}
	slices.SortFunc(services, func(x, y *Service) int { return byName(x.Stored, y.Stored) })
	return services
}

func serviceRef(service *corev1.Service) berthv1.ClaimRef {
	return berthv1.ClaimRef{Kind: berthv1.KindService, Namespace: service.Namespace, Name: service.Name}
}

// statusAddresses returns the IP addresses in a Service's status. It skips host names.
func statusAddresses(service *corev1.Service) []netip.Addr {
	var addresses []netip.Addr
	for _, entry := range service.Status.LoadBalancer.Ingress {
		if address, err := netip.ParseAddr(entry.IP); err == nil {
			addresses = append(addresses, address)
		}
	}
	return addresses
}
