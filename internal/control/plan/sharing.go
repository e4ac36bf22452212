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

// findHost finds the load balancer whose addresses a Service shares, if any.
// Those who share use the first one's LoadBalancer, so an address still belongs to only one.
func (b *builder) findHost(service *Service, own *Balancer, wanted []netip.Addr) (*Balancer, *fault.Fault) {
	if service.asked.sharingKey == "" {
		return nil, nil
	}
	if len(wanted) == 0 {
		if own != nil {
			return nil, nil
		}
		var found *Balancer
		for _, host := range b.hostsIn[service.Stored.Namespace] {
			founder := host.Services[0]
			alike := founder.asked.sharingKey == service.asked.sharingKey && founder.asked.poolName == service.asked.poolName &&
				slices.Equal(founder.Stored.Spec.IPFamilies, service.Stored.Spec.IPFamilies)
			if alike && (found == nil || host.Object.Name < found.Object.Name) && b.checkSharing(service, host, host.Services) == nil {
				found = host
			}
		}
		return found, nil
	}
	host := b.balancers[b.allocator.Owner(wanted[0])]
	if host == nil || host == own || len(host.Services) == 0 || !host.lists(wanted[0]) {
		return nil, nil
	}
	if i := slices.IndexFunc(wanted, func(address netip.Addr) bool { return !host.lists(address) }); i >= 0 {
		founder := b.describeRef(serviceRef(host.Services[0].Stored), service.Stored.Namespace)
		return nil, founder.in(fault.New(ReasonSharingRefused, "%s has address %s but not %s", founder.text, wanted[0], wanted[i]).
			WithRemedy("Services that share must ask for the same addresses"))
	}
	members := host.Services
	// A newcomer may be planned before some who share already, and must not take their ports.
	if users := b.listedBy[wanted[0]]; !slices.Contains(users, service.Stored) {
		members = slices.Clone(members)
		for _, user := range users {
			if asked, _ := readServiceRequest(user); asked.sharingKey == service.asked.sharingKey {
				members = append(members, &Service{Stored: user, asked: asked})
			}
		}
	}
	return host, b.checkSharing(service, host, members)
}

// currentHost is the load balancer that a Service shares already, if it may stay there though it has a
// problem. Its status is the only record of its address, so to put it out would be to renumber it, and
// Services that are edited one after the other disagree for a moment. Only another team's objection counts.
func (b *builder) currentHost(service *Service) *Balancer {
	listed := statusAddresses(service.Stored)
	if service.asked.sharingKey == "" || len(listed) == 0 {
		return nil
	}
	host := b.balancers[b.allocator.Owner(listed[0])]
	if host == nil || len(host.Services) == 0 || !host.lists(listed[0]) {
		return nil
	}
	strangers := slices.DeleteFunc(slices.Clone(host.Services), func(member *Service) bool { return member.Stored.Namespace == service.Stored.Namespace })
	if b.checkSharing(service, host, strangers) != nil {
		return nil
	}
	return host
}

func (b *builder) checkSharing(service *Service, host *Balancer, members []*Service) *fault.Fault {
	spec, addresses := service.Stored.Spec, host.Object.Spec.Addresses
	for _, member := range members {
		other, holder := member.Stored.Spec, b.describeRef(serviceRef(member.Stored), service.Stored.Namespace)
		isLocal := spec.ExternalTrafficPolicy == corev1.ServiceExternalTrafficPolicyLocal
		switch {
		case member.asked.sharingKey != service.asked.sharingKey:
			return holder.in(fault.New(ReasonAddressTaken, "%v is held by %s, whose sharing key is not %q", addresses, holder.text, service.asked.sharingKey).
				WithRemedy("give both the same key, or choose another address"))
		case member.Stored.Namespace != service.Stored.Namespace && !b.sharesAcross(host, service.Stored):
			return holder.in(fault.New(ReasonSharingRefused, "%v is held by %s", addresses, holder.text).
				WithRemedy("choose another address, or ask an admin to set allowSharing on its pool"))
		case spec.ExternalTrafficPolicy != other.ExternalTrafficPolicy || isLocal && (!maps.Equal(spec.Selector, other.Selector) || member.Stored.Namespace != service.Stored.Namespace):
			// One node holds the address, and must be able to serve them all.
			return holder.in(fault.New(ReasonSharingRefused, "%v cannot be shared with %s", addresses, holder.text).
				WithRemedy("give both externalTrafficPolicy Cluster, or both Local and the same pods"))
		}
		for _, port := range spec.Ports {
			if slices.ContainsFunc(other.Ports, func(taken corev1.ServicePort) bool { return taken.Port == port.Port && taken.Protocol == port.Protocol }) {
				return holder.in(fault.New(ReasonSharingRefused, "port %d/%s of %v is used by %s", port.Port, port.Protocol, addresses, holder.text).
					In(fmt.Sprintf("%d/%s", port.Port, port.Protocol)).WithRemedy("choose another port or address"))
			}
		}
	}
	return nil
}

// sharesAcross needs an admin's word, since a sharing key is no secret.
func (b *builder) sharesAcross(host *Balancer, service *corev1.Service) bool {
	addresses, _ := parseAddresses("", host.Object.Spec.Addresses)
	return len(addresses) > 0 && !slices.ContainsFunc(addresses, func(address netip.Addr) bool {
		p := b.poolOf(address)
		if p == nil {
			// Shrinking or deleting a pool takes an address from nobody, and gives it to nobody new.
			return !slices.Contains(b.listedBy[address], service)
		}
		return !p.Spec.AllowSharing || !b.selects(p.Spec.NamespaceSelector, service.Namespace)
	})
}

// inherit passes shared addresses to a Service that has been using them, when
// the one whose LoadBalancer they were has left. They are served throughout.
func (b *builder) inherit(service *Service, heir *Balancer, wanted []netip.Addr) {
	inUse := statusAddresses(service.Stored)
	for _, address := range wanted {
		if !slices.Contains(inUse, address) {
			continue
		}
		if former := b.balancers[b.allocator.Owner(address)]; service.asked.sharingKey != "" && former != nil && former.abandons(address) {
			b.allocator.Transfer(address, heir.Object.Name)
			former.held = slices.DeleteFunc(slices.Clone(former.held), func(held netip.Addr) bool { return held == address })
			former.Announced = slices.DeleteFunc(former.Announced, func(announced Address) bool { return announced.IP == address })
		} else if b.Ledger[address].Owner != heir.Object.Name {
			continue
		}
		heir.held = append(heir.held, address)
	}
}

func (b *Balancer) abandons(address netip.Addr) bool {
	if !b.ForServices() || !b.Provisioned() {
		return false
	}
	if len(b.Services) > 0 {
		return !b.lists(address)
	}
	return b.Object.Status.Phase == berthv1.PhaseBound && b.Object.Spec.ReclaimPolicy == berthv1.ReclaimDelete
}
