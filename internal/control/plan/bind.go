package plan

import (
	"net/netip"
	"slices"

	berthv1 "github.com/berth-lb/berth/api/v1"

	"github.com/berth-lb/berth/internal/base/fault"
)

// findBalancer picks the LoadBalancer that a claim should have: the one that it
// names, the one that it has, one reserved for it, and only then a new one.
func (b *builder) findBalancer(claim *Claim, asked request) (*Balancer, *fault.Fault) {
	if name := asked.LoadBalancerName; name != "" {
		named := b.balancers[name]
		if named == nil {
			return nil, fault.New(ReasonBalancerNotFound, "LoadBalancer %q does not exist", name).
				WithRemedy("ask an admin to create it, or remove spec.loadBalancerName to have one provisioned")
		}
		return named, b.checkBindable(named, claim, asked)
	}
	if claim.Balancer != nil {
		return claim.Balancer, b.checkBindable(claim.Balancer, claim, asked)
	}
	owner := claim.Owner()
	if reserved := b.reservedFor[claimKey(&owner)]; len(reserved) > 0 {
		return reserved[0], b.checkBindable(reserved[0], claim, asked)
	}
	if !asked.provision {
		for _, offered := range b.unreserved {
			if offered.Problem == nil && offered.Claim == nil && b.checkBindable(offered, claim, asked) == nil {
				return offered, nil
			}
		}
		return nil, fault.Waitingf(ReasonWaitingForBalancer, "annotation %s is %q, so the claim waits for a LoadBalancer whose claimRef or namespaceSelector "+
			"allows it", berthv1.AnnotationProvisioning, claim.Stored.Annotations[berthv1.AnnotationProvisioning]).
			WithRemedy(`ask an admin for one, or set the annotation to "required"`)
	}
	if name := BalancerName(owner); b.balancers[name] != nil {
		return nil, fault.New(ReasonBalancerTaken, "LoadBalancer %s exists and is not for this claim", name).
			WithRemedy("ask an admin to delete it or to set its claimRef, or rename the claim")
	}
	return newBalancer(owner), b.checkRoom()
}

func (b *builder) checkBindable(balancer *Balancer, claim *Claim, asked request) *fault.Fault {
	name, spec, key := balancer.Object.Name, balancer.Object.Spec, claim.Key().String()
	if balancer.Claim != claim {
		wasBoundTo := boundOwner(balancer.Stored)
		switch {
		case spec.ClaimRef != nil && claimKey(spec.ClaimRef) != key:
			other := b.describeRef(*spec.ClaimRef, claim.Stored.Namespace)
			return other.in(fault.New(ReasonBalancerTaken, "LoadBalancer %s is reserved for %s", name, other.text).
				WithRemedy("name another, or remove spec.loadBalancerName"))
		case spec.ClaimRef == nil && (spec.NamespaceSelector == nil || !b.selects(spec.NamespaceSelector, claim.Stored.Namespace)):
			return fault.New(ReasonNotAllowed, "LoadBalancer %s is not open to namespace %s", name, claim.Stored.Namespace).
				WithRemedy("ask an admin to set its claimRef or namespaceSelector")
		case balancer.Claim != nil:
			other := b.describeRef(balancer.Claim.Owner(), claim.Stored.Namespace)
			return other.in(fault.New(ReasonBalancerTaken, "LoadBalancer %s is bound to %s", name, other.text).
				WithRemedy("name another, or remove spec.loadBalancerName"))
		case balancer.Object.DeletionTimestamp != nil || wasBoundTo != "":
			// The last claim's proxies, with its keys, must be gone before the next one's start.
			return fault.Waitingf(ReasonRecycling, "LoadBalancer %s is being recycled", name)
		case b.Unsaved && spec.ClaimRef == nil:
			return waitsForSave()
		}
	}
	if balancer.Provisioned() {
		return nil
	}
	if asked.ClassName != "" && spec.ClassName != "" && asked.ClassName != spec.ClassName {
		return fault.New(ReasonBalancerMismatch, "LoadBalancer %s is of class %s, not %s", name, spec.ClassName, asked.ClassName).
			WithRemedy("remove the class from the claim")
	}
	return checkHas(balancer, asked.addresses, asked.addressesIn)
}

// checkHas holds a request to the addresses that an admin has fixed.
func checkHas(balancer *Balancer, asked []netip.Addr, askedIn string) *fault.Fault {
	for _, address := range asked {
		if !slices.Contains(balancer.held, address) {
			return fault.New(ReasonBalancerMismatch, "LoadBalancer %s has %v, not address %s", balancer.Object.Name, balancer.Object.Spec.Addresses, address).
				WithRemedy("remove %s", askedIn)
		}
	}
	return nil
}

func checkSound(balancer *Balancer) *fault.Fault {
	if balancer.Problem == nil {
		return nil
	}
	problem := fault.New(balancer.Problem.Reason, "LoadBalancer %s cannot be used", balancer.Object.Name).
		WithRemedy("ask an admin to mend it: %s", balancer.Problem.Message())
	problem.Other = balancer.Problem.Other
	return problem
}
