package plan

import (
	"cmp"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"

	"github.com/berth-lb/berth/internal/base/fault"
)

// The order in which Services are planned: what is in use comes before what is wished for.
const (
	rankHolds = iota
	rankAdopts
	rankNames
	rankAny
)

// findServices lists the Services that are Berth's to serve, by rank.
func (b *builder) findServices() (ranked [rankAny + 1][]*Service) {
	balanced := slices.DeleteFunc(slices.Clone(b.Services), func(stored *corev1.Service) bool { return stored.Spec.Type != corev1.ServiceTypeLoadBalancer })
	b.listedBy = map[netip.Addr][]*corev1.Service{}
	for _, stored := range oldestFirst(balanced) {
		listed := statusAddresses(stored)
		for _, address := range listed {
			b.allocator.Avoid(address)
			b.listedBy[address] = append(b.listedBy[address], stored)
		}
		if !b.serves(stored, listed) {
			continue
		}
		rank := rankAny
		asked, problem := readServiceRequest(stored)
		if b.ownBalancer(stored) != nil || len(b.allocator.Owned(BalancerName(serviceRef(stored)))) > 0 {
			rank = rankHolds
		} else if len(listed) > 0 {
			rank = rankAdopts
		} else if len(asked.addresses) > 0 {
			rank = rankNames
		}
		ranked[rank] = append(ranked[rank], &Service{Stored: stored, Problem: problem, asked: asked})
	}
	// One that asks for another's address can join it only once that has been planned.
	slices.SortStableFunc(ranked[rankHolds], func(x, y *Service) int { return cmp.Compare(b.othersAskedFor(x), b.othersAskedFor(y)) })
	// Of those who share, the one that gets the LoadBalancer must have every address that the others use.
	slices.SortStableFunc(ranked[rankAdopts], func(x, y *Service) int {
		return cmp.Compare(len(statusAddresses(y.Stored)), len(statusAddresses(x.Stored)))
	})
	return ranked
}

// othersAskedFor counts the addresses that a Service names and another load balancer has.
func (b *builder) othersAskedFor(service *Service) int64 {
	return countIf(service.asked.addresses, func(address netip.Addr) bool {
		owner := b.allocator.Owner(address)
		return owner != "" && owner != BalancerName(serviceRef(service.Stored))
	})
}

// serves decides whose a Service is. One with no class may be another
// controller's, so it is Berth's only on a pool's word, and never if its address is from elsewhere.
func (b *builder) serves(service *corev1.Service, listed []netip.Addr) bool {
	if class := service.Spec.LoadBalancerClass; class != nil {
		return *class == berthv1.ServiceClass
	}
	// Deleting a pool does not take its addresses away; switching the opt-in off does.
	optedIn := func(address netip.Addr) bool {
		if p := b.poolOf(address); p != nil {
			return p.Spec.DefaultForServices
		}
		// An heir has the address in the ledger before it has a LoadBalancer.
		name := b.allocator.Owner(address)
		return name == BalancerName(serviceRef(service)) || b.balancers[name] != nil && b.balancers[name].ForServices()
	}
	switch own := b.ownBalancer(service); {
	case own != nil:
		return !own.Provisioned() || len(own.held) == 0 || slices.ContainsFunc(own.held, optedIn)
	case len(service.Status.LoadBalancer.Ingress) > 0:
		return slices.ContainsFunc(listed, optedIn)
	}
	return slices.ContainsFunc(b.pools, func(p *pool) bool {
		return p.Spec.DefaultForServices && b.selects(p.Spec.NamespaceSelector, service.Namespace)
	})
}

func (b *builder) ownBalancer(service *corev1.Service) *Balancer {
	own := b.forService[serviceRef(service)]
	if own != nil && own.Object.DeletionTimestamp != nil && own.Object.Status.Phase != berthv1.PhaseBound {
		return nil
	}
	return own
}

func (b *builder) planServices(services ...[]*Service) {
	for _, service := range slices.Concat(services...) {
		own := b.ownBalancer(service.Stored)
		var target *Balancer
		if service.Problem == nil {
			target, service.Problem = b.admitService(service, own)
		}
		if service.Problem == nil {
			b.bindService(service, target)
			continue
		}
		// A refused edit leaves the Service with the addresses that it has.
		if kept := cmp.Or(own, b.currentHost(service)); kept != nil {
			b.bindService(service, kept)
			// kube-proxy forwards only what the status lists.
			if UnenforcedAccessRule(service.Stored) != "" {
				service.Addresses, service.Barred = nil, true
			}
		}
	}
}

// admitService finds or makes the load balancer that a Service asks for. With a problem, that result is not to be used.
func (b *builder) admitService(service *Service, own *Balancer) (*Balancer, *fault.Fault) {
	stored, asked := service.Stored, service.asked
	if own != nil && !own.Provisioned() {
		return own, cmp.Or(checkSound(own), checkHas(own, asked.addresses, asked.addressesIn))
	}
	wanted, wantedIn := asked.addresses, asked.addressesIn
	if len(wanted) == 0 && own == nil {
		wanted, wantedIn = b.adoptable(stored), "it from the Service's status"
	}
	host, problem := b.findHost(service, own, wanted)
	if host != nil || problem != nil {
		return host, problem
	}

	target := own
	if target == nil {
		if target = newBalancer(serviceRef(stored)); b.balancers[target.Object.Name] != nil {
			return nil, fault.Waitingf(ReasonRecycling, "LoadBalancer %s exists and is not this Service's", target.Object.Name).
				WithRemedy("if it is not being deleted, ask an admin to delete it")
		}
		target.Object.Spec.ReclaimPolicy = berthv1.ReclaimDelete
		// An heir takes the place of a load balancer that is on its way out.
		if b.inherit(service, target, wanted); len(target.held) == 0 {
			if problem := cmp.Or(b.checkRoom(), b.checkServiceTotal(stored)); problem != nil {
				return nil, problem
			}
		}
	}
	n := need{
		balancer: target.Object.Name, namespace: stored.Namespace, classless: stored.Spec.LoadBalancerClass == nil,
		asked: wanted, askedIn: wantedIn, poolName: asked.poolName, insist: asked.poolName != "" && len(asked.addresses) > 0,
	}
	n.have = b.keptAfterEdit(target, asked.poolName)
	n.families = b.serviceFamilies(stored, n)
	problem = b.checkRoomForHeir(stored, target, n)
	if problem == nil {
		problem = b.assign(target, n)
	}
	if problem != nil {
		return nil, problem
	}
	target.Object.Status.Settings = &berthv1.Settings{PoolName: asked.poolName}
	b.add(target)
	return target, nil
}

// adoptable is what the Service's status lists already, from the controller that
// Berth replaces or from a Service that it shares with. An address that Berth
// knows nothing of is left out, so that the Service gets one from a pool.
func (b *builder) adoptable(service *corev1.Service) []netip.Addr {
	var kept []netip.Addr
	for _, address := range statusAddresses(service) {
		if slices.Contains(service.Spec.IPFamilies, familyName(address.Is4())) && !ofFamily(kept, address.Is4()).IsValid() &&
			(b.poolOf(address) != nil || b.allocator.Owner(address) != "") {
			kept = append(kept, address)
		}
	}
	return kept
}

// serviceFamilies are the Service's own, less one that it only prefers and no pool has.
func (b *builder) serviceFamilies(service *corev1.Service, n need) []corev1.IPFamily {
	families := service.Spec.IPFamilies
	if policy := service.Spec.IPFamilyPolicy; policy == nil || *policy != corev1.IPFamilyPolicyPreferDualStack {
		return families
	}
	return orSlice(slices.DeleteFunc(slices.Clone(families), func(family corev1.IPFamily) bool {
		ipv4 := family == corev1.IPv4Protocol
		return !ofFamily(slices.Concat(n.have, n.asked), ipv4).IsValid() && (len(n.asked) > 0 || len(b.candidatePools(n, ipv4)) == 0)
	}), families)
}

func (b *builder) bindService(service *Service, balancer *Balancer) {
	service.Balancer, balancer.Services = balancer, append(balancer.Services, service)
	for _, address := range balancer.held {
		if slices.Contains(service.Stored.Spec.IPFamilies, familyName(address.Is4())) {
			service.Addresses = append(service.Addresses, address)
		}
	}
	if len(balancer.Services) == 1 {
		balancer.Object.Status.Phase, balancer.Object.Status.Owner = berthv1.PhaseBound, service.Key().String()
		balancer.Announced = b.announce(balancer, nil)
		b.hostsIn[service.Stored.Namespace] = append(b.hostsIn[service.Stored.Namespace], balancer)
	}
}

// finishServices lists the Services by name, and marks those whose status shows an address that is not theirs.
func (b *builder) finishServices(ranked [rankAny + 1][]*Service) []*Service {
	services := slices.Concat(ranked[:]...)
	for _, service := range services {
		own := BalancerName(serviceRef(service.Stored))
		service.Barred = service.Barred || service.Balancer == nil && slices.ContainsFunc(statusAddresses(service.Stored), func(address netip.Addr) bool {
			return cmp.Or(b.allocator.Owner(address), own) != own
		})
	}
	slices.SortFunc(services, func(x, y *Service) int { return byName(x.Stored, y.Stored) })
	return services
}

func serviceRef(service *corev1.Service) berthv1.ClaimRef {
	return berthv1.ClaimRef{Kind: berthv1.KindService, Namespace: service.Namespace, Name: service.Name}
}

func statusAddresses(service *corev1.Service) []netip.Addr {
	var addresses []netip.Addr
	for _, entry := range service.Status.LoadBalancer.Ingress {
		if address, err := netip.ParseAddr(entry.IP); err == nil {
			addresses = append(addresses, address)
		}
	}
	return addresses
}
