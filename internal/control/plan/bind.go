package plan

import (
	"net/netip"
	"slices"

	berthv1 "github.com/berth-lb/berth/api/v1"
)

// findBalancer picks the LoadBalancer that a claim should have: the one that it
// names, the one that it has, one reserved for it, and only then a new one.
func (b *builder) findBalancer(claim *Claim, asked request) (*Balancer, *Problem) {
	if name := asked.LoadBalancerName; name != "" {
		named := b.balancers[name]
		if named == nil {
			return nil, stalled(ReasonBalancerNotFound, "LoadBalancer %q does not exist; ask an admin to create it, or remove spec.loadBalancerName to have one provisioned", name)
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
		return nil, waiting(ReasonWaitingForBalancer, "annotation %s is %q, so the claim waits for a LoadBalancer whose claimRef or namespaceSelector allows it; ask an admin for one, or set the annotation to \"required\"",
			berthv1.AnnotationProvisioning, claim.Stored.Annotations[berthv1.AnnotationProvisioning])
	}
	if name := BalancerName(owner); b.balancers[name] != nil {
		return nil, stalled(ReasonBalancerTaken, "LoadBalancer %s exists and is not for this claim; ask an admin to delete it or to set its claimRef, or rename the claim", name)
	}
	return newBalancer(owner), b.checkRoom()
}

func (b *builder) checkBindable(balancer *Balancer, claim *Claim, asked request) *Problem {
	name, spec, key := balancer.Object.Name, balancer.Object.Spec, claim.Key().String()
	if balancer.Claim != claim {
		wasBoundTo := boundOwner(balancer.Stored)
		switch {
		case spec.ClaimRef != nil && claimKey(spec.ClaimRef) != key:
			other := b.describeRef(*spec.ClaimRef, claim.Stored.Namespace)
			return other.in(stalled(ReasonBalancerTaken, "LoadBalancer %s is reserved for %s; name another, or remove spec.loadBalancerName",
				name, other.text))
		case spec.ClaimRef == nil && (spec.NamespaceSelector == nil || !b.selects(spec.NamespaceSelector, claim.Stored.Namespace)):
			return stalled(ReasonNotAllowed, "LoadBalancer %s is not open to namespace %s; ask an admin to set its claimRef or namespaceSelector", name, claim.Stored.Namespace)
		case balancer.Claim != nil:
			other := b.describeRef(balancer.Claim.Owner(), claim.Stored.Namespace)
			return other.in(stalled(ReasonBalancerTaken, "LoadBalancer %s is bound to %s; name another, or remove spec.loadBalancerName",
				name, other.text))
		case balancer.Object.DeletionTimestamp != nil || wasBoundTo != "":
			// The last claim's proxies, with its keys, must be gone before the next one's start.
			return waiting(ReasonRecycling, "LoadBalancer %s is being recycled", name)
		case b.Unsaved && spec.ClaimRef == nil:
			return waitsForSave()
		}
	}
	if balancer.Provisioned() {
		return nil
	}
	if asked.ClassName != "" && spec.ClassName != "" && asked.ClassName != spec.ClassName {
		return stalled(ReasonBalancerMismatch, "LoadBalancer %s is of class %s, not %s; remove the class from the claim", name, spec.ClassName, asked.ClassName)
	}
	return checkHas(balancer, asked.addresses, asked.addressesIn)
}

// checkHas holds a request to the addresses that an admin has fixed.
func checkHas(balancer *Balancer, asked []netip.Addr, askedIn string) *Problem {
	for _, address := range asked {
		if !slices.Contains(balancer.held, address) {
			return stalled(ReasonBalancerMismatch, "LoadBalancer %s has %v, not address %s; remove %s", balancer.Object.Name, balancer.Object.Spec.Addresses, address, askedIn)
		}
	}
	return nil
}

func checkSound(balancer *Balancer) *Problem {
	if balancer.Problem == nil {
		return nil
	}
	problem := stalled(balancer.Problem.Reason, "LoadBalancer %s cannot be used; ask an admin to mend it: %s",
		balancer.Object.Name, balancer.Problem.Message)
	problem.Other = balancer.Problem.Other
	return problem
}
