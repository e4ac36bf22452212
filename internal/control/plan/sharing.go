package plan

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/fault"
)

// Services with the same sharing key can use one address on different ports. The first Service owns the LoadBalancer,
// and the others bind to it. So an address still belongs to exactly one LoadBalancer.
//
// The sharing key is the value of an annotation on the Service. The members of a load balancer are the Services that are
// bound to it, including the owner.

// findSharedBalancer returns another Service's load balancer for this Service to share, or nil if it shares none.
// The argument own is the Service's own load balancer or nil, and wanted lists the addresses that the Service names or
// already uses. If there is a fault, the caller must not use the load balancer.
func (b *builder) findSharedBalancer(service *Service, own *Balancer, wanted []netip.Addr) (*Balancer, *fault.Fault) {
	if service.request.sharingKey == "" {
		return nil, nil
	}
	if len(wanted) == 0 {
		if own != nil {
			return nil, nil
		}
		return b.findBalancerBySharingKey(service), nil
	}
	shared := b.serviceBalancerWith(wanted[0])
	if shared == nil || shared == own {
		return nil, nil
	}
	for _, address := range wanted {
		if !shared.specLists(address) {
			owner := b.describeRef(serviceRef(shared.Services[0].Stored), service.Stored.Namespace)
			return nil, owner.attachTo(fault.New(ReasonSharingRefused, "%s has address %s but not %s", owner.text, wanted[0], address).
				WithRemedy("ask for the same addresses in every Service that shares them"))
		}
	}
	members := shared.Services
	// A Service that is new to the address may be planned before the Services that already share it.
	// Count those as members now, so that the new Service cannot take their ports.
	if users := b.servicesByStatusIP[wanted[0]]; !slices.Contains(users, service.Stored) {
		members = slices.Clone(members)
		for _, user := range users {
			if request, _ := readServiceRequest(user); request.sharingKey == service.request.sharingKey {
				members = append(members, &Service{Stored: user, request: request})
			}
		}
	}
	return shared, b.checkSharing(service, shared, members)
}

// findBalancerBySharingKey returns a load balancer to share for a Service that names no address, or nil.
// The owner must have the same namespace, sharing key, pool and IP families. Of several, the first by name is chosen.
func (b *builder) findBalancerBySharingKey(service *Service) *Balancer {
	var found *Balancer
	for _, candidate := range b.serviceBalancersByNamespace[service.Stored.Namespace] {
		owner := candidate.Services[0]
		matches := owner.request.sharingKey == service.request.sharingKey &&
			owner.request.poolName == service.request.poolName &&
			slices.Equal(owner.Stored.Spec.IPFamilies, service.Stored.Spec.IPFamilies)
		sortsFirst := found == nil || candidate.Object.Name < found.Object.Name
		if matches && sortsFirst && b.checkSharing(service, candidate, candidate.Services) == nil {
			found = candidate
		}
	}
	return found
}

// serviceBalancerWith returns the load balancer that owns an address, if a Service is bound to it and this plan leaves
// the address in its spec. Otherwise it returns nil.
func (b *builder) serviceBalancerWith(address netip.Addr) *Balancer {
	balancer := b.balancers[b.allocator.Owner(address)]
	if balancer == nil || len(balancer.Services) == 0 || !balancer.specLists(address) {
		return nil
	}
	return balancer
}

// sharedBalancerToKeep returns the load balancer that a refused Service already shares and may stay on, or nil.
//
// The Service's status is the only record of its address, so unbinding the Service would lose the address. Also,
// Services that are edited one after another disagree for a moment. So the Service is unbound only if it conflicts with
// a member in another namespace.
func (b *builder) sharedBalancerToKeep(service *Service) *Balancer {
	inStatus := statusAddresses(service.Stored)
	if service.request.sharingKey == "" || len(inStatus) == 0 {
		return nil
	}
	shared := b.serviceBalancerWith(inStatus[0])
	if shared == nil {
		return nil
	}
	inOtherNamespaces := filter(shared.Services, func(member *Service) bool {
		return member.Stored.Namespace != service.Stored.Namespace
	})
	if b.checkSharing(service, shared, inOtherNamespaces) != nil {
		return nil
	}
	return shared
}

// checkSharing checks that a Service can share a load balancer's addresses with each of the members.
func (b *builder) checkSharing(service *Service, shared *Balancer, members []*Service) *fault.Fault {
	for _, member := range members {
		memberName := b.describeRef(serviceRef(member.Stored), service.Stored.Namespace)
		if problem := b.checkSharingWith(service, shared, member, memberName.text); problem != nil {
			return memberName.attachTo(problem)
		}
	}
	return nil
}

// checkSharingWith is checkSharing for one member. The argument memberName is how messages refer to the member.
func (b *builder) checkSharingWith(service *Service, shared *Balancer, member *Service, memberName string) *fault.Fault {
	addresses := shared.Object.Spec.Addresses
	key := service.request.sharingKey
	if member.request.sharingKey != key {
		return fault.New(ReasonAddressTaken, "%v is held by %s, whose sharing key is not %q", addresses, memberName, key).
			WithRemedy("give both Services the same sharing key, or choose another address")
	}
	if member.Stored.Namespace != service.Stored.Namespace {
		if problem := b.checkSharingAcrossNamespaces(service.Stored, shared, memberName); problem != nil {
			return problem
		}
	}
	if !canUseOneHolder(service.Stored, member.Stored) {
		return fault.New(ReasonSharingRefused,
			"%v cannot be shared with %s, because the two Services differ in externalTrafficPolicy or in their pods", addresses, memberName).
			WithRemedy("set externalTrafficPolicy to Cluster in both Services, or set it to Local in both and select the same pods")
	}
	for _, port := range service.Stored.Spec.Ports {
		isSamePort := func(other corev1.ServicePort) bool { return other.Port == port.Port && other.Protocol == port.Protocol }
		if slices.ContainsFunc(member.Stored.Spec.Ports, isSamePort) {
			portName := fmt.Sprintf("%d/%s", port.Port, port.Protocol)
			return fault.New(ReasonSharingRefused, "port %s of %v is used by %s", portName, addresses, memberName).
				InPart(portName).WithRemedy("choose another port or address")
		}
	}
	return nil
}

// canUseOneHolder reports whether the node that holds a shared address can always serve both Services.
// With externalTrafficPolicy Local, that is so only if they select the same pods.
func canUseOneHolder(x, y *corev1.Service) bool {
	if x.Spec.ExternalTrafficPolicy != y.Spec.ExternalTrafficPolicy {
		return false
	}
	if x.Spec.ExternalTrafficPolicy != corev1.ServiceExternalTrafficPolicyLocal {
		return true
	}
	return x.Namespace == y.Namespace && maps.Equal(x.Spec.Selector, y.Spec.Selector)
}

// checkSharingAcrossNamespaces checks that an admin lets a Service share addresses with a member of another namespace.
// The sharing key alone is not enough, because it is not a secret.
func (b *builder) checkSharingAcrossNamespaces(service *corev1.Service, shared *Balancer, memberName string) *fault.Fault {
	texts := shared.Object.Spec.Addresses
	addresses, _ := parseAddresses("", texts)
	if len(addresses) == 0 {
		return fault.New(ReasonSharingRefused, "%v is held by %s, whose LoadBalancer has an invalid spec.addresses", texts, memberName).
			WithRemedy("choose another address, or ask an admin to fix that LoadBalancer")
	}
	for _, address := range addresses {
		p := b.poolOf(address)
		switch {
		case p == nil && slices.Contains(b.servicesByStatusIP[address], service):
			// Shrinking or deleting a pool takes no address from a Service that already shares it.
		case p == nil:
			return fault.New(ReasonSharingRefused, "%v is held by %s, and no pool lists %s any more", texts, memberName, address).
				WithRemedy("choose another address, or ask an admin to put it in a pool that sets allowSharing")
		case !b.selects(p.Spec.NamespaceSelector, service.Namespace):
			return fault.New(ReasonSharingRefused, "%v is held by %s, whose pool is not open to namespace %s",
				texts, memberName, service.Namespace).
				WithRemedy("choose another address, or ask an admin to widen that pool's namespaceSelector")
		case !p.Spec.AllowSharing:
			return fault.New(ReasonSharingRefused, "%v is held by %s, whose pool does not allow sharing between namespaces",
				texts, memberName).
				WithRemedy("choose another address, or ask an admin to set allowSharing on its pool")
		}
	}
	return nil
}

// takeOverSharedAddresses gives a Service's new load balancer the wanted addresses that the Service has been sharing,
// if the Service that owned them has left. The addresses are announced without a gap.
func (b *builder) takeOverSharedAddresses(service *Service, successor *Balancer, wanted []netip.Addr) {
	inStatus := statusAddresses(service.Stored)
	for _, address := range wanted {
		if !slices.Contains(inStatus, address) {
			continue
		}
		former := b.balancers[b.allocator.Owner(address)]
		switch {
		case service.request.sharingKey != "" && former != nil && former.isGivingUp(address):
			b.allocator.Transfer(address, successor.Object.Name)
			former.storedAddresses = filter(former.storedAddresses, func(each netip.Addr) bool { return each != address })
			former.Announced = slices.DeleteFunc(former.Announced, func(each Address) bool { return each.IP == address })
			successor.storedAddresses = append(successor.storedAddresses, address)
		case b.Ledger[address].Owner == successor.Object.Name:
			// An earlier plan transferred the address in the ledger, and the LoadBalancer has not been created yet.
			successor.storedAddresses = append(successor.storedAddresses, address)
		}
	}
}

// isGivingUp reports whether a load balancer that Berth created for a Service is about to release an address.
// Either the Service has moved to another address, or the Service has left and the LoadBalancer will be deleted.
func (b *Balancer) isGivingUp(address netip.Addr) bool {
	if !b.IsForServices() || !b.IsCreatedByBerth() {
		return false
	}
	if len(b.Services) > 0 {
		return !b.specLists(address)
	}
	return b.Object.Status.Phase == berthv1.PhaseBound && b.Object.Spec.ReclaimPolicy == berthv1.ReclaimDelete
}
