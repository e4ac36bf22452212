package plan

import (
	"net/netip"
	"slices"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/fault"
)

// This file finds the LoadBalancer for a claim, as one step of admitClaim. Binding works as it does for a
// PersistentVolumeClaim: the claim gets a LoadBalancer that an admin created, or Berth provisions one, which means that
// Berth creates it.

// findBalancer returns the load balancer that a claim should bind to. It takes the first of these that applies:
//
//  1. the LoadBalancer that the claim names
//  2. the LoadBalancer that the claim is bound to
//  3. a LoadBalancer whose claimRef names the claim
//  4. a new LoadBalancer or, if the claim has turned provisioning off, any free one that is open to its namespace
//
// If it returns a fault, the caller must not use the load balancer.
func (b *builder) findBalancer(claim *Claim, request claimRequest) (*Balancer, *fault.Fault) {
	if name := request.LoadBalancerName; name != "" {
		named := b.balancers[name]
		if named == nil {
			return nil, fault.New(ReasonBalancerNotFound, "LoadBalancer %q does not exist", name).
				WithRemedy("ask an admin to create it, or remove spec.loadBalancerName to have one provisioned")
		}
		return named, b.checkBindable(named, claim, request)
	}
	if claim.Balancer != nil {
		return claim.Balancer, b.checkBindable(claim.Balancer, claim, request)
	}
	owner := claim.Owner()
	if reserved := b.reservedBalancers[claimKey(&owner)]; len(reserved) > 0 {
		return reserved[0], b.checkBindable(reserved[0], claim, request)
	}
	if !request.mayProvision {
		for _, candidate := range b.unreserved {
			if candidate.Problem == nil && candidate.Claim == nil && b.checkBindable(candidate, claim, request) == nil {
				return candidate, nil
			}
		}
		return nil, fault.Waitingf(ReasonWaitingForBalancer,
			"annotation %s is %q, so the claim waits for a LoadBalancer whose claimRef or namespaceSelector allows it",
			berthv1.AnnotationProvisioning, claim.Stored.Annotations[berthv1.AnnotationProvisioning]).
			WithRemedy(`ask an admin for one, or set the annotation to "required"`)
	}
	if name := BalancerName(owner); b.balancers[name] != nil {
		kind := kindInMessages(owner)
		return nil, fault.New(ReasonBalancerTaken, "LoadBalancer %s already exists and is not reserved for this %s", name, kind).
			WithRemedy("ask an admin to delete it or to set its claimRef, or rename the %s", kind)
	}
	return newBalancer(owner), b.checkClusterBalancerLimit()
}

// checkBindable checks that a claim may bind to an existing load balancer, or stay bound to it.
func (b *builder) checkBindable(balancer *Balancer, claim *Claim, request claimRequest) *fault.Fault {
	if balancer.Claim != claim {
		if problem := b.checkAvailableTo(balancer, claim, request); problem != nil {
			return problem
		}
	}
	if balancer.IsCreatedByBerth() {
		return nil
	}
	// Berth does not edit a LoadBalancer that an admin created, so the claim must agree with its spec.
	className := balancer.Object.Spec.ClassName
	if request.ClassName != "" && className != "" && request.ClassName != className {
		return fault.New(ReasonBalancerMismatch, "LoadBalancer %s is of class %s, not %s",
			balancer.Object.Name, className, request.ClassName).
			WithRemedy("use class %s, or ask an admin to change the LoadBalancer's className", className)
	}
	return checkHasAddresses(balancer, request.addresses, request.addressSource)
}

// checkAvailableTo checks that a load balancer is free, and that it allows a claim that is not bound to it yet.
func (b *builder) checkAvailableTo(balancer *Balancer, claim *Claim, request claimRequest) *fault.Fault {
	name := balancer.Object.Name
	spec := balancer.Object.Spec
	namespace := claim.Stored.Namespace
	takenRemedy := "name another LoadBalancer, or remove spec.loadBalancerName"
	if request.LoadBalancerName == "" {
		takenRemedy = "wait until that owner is deleted, or ask an admin to change the LoadBalancer's claimRef"
	}
	switch {
	case spec.ClaimRef != nil && claimKey(spec.ClaimRef) != claim.Key().String():
		other := b.describeRef(*spec.ClaimRef, namespace)
		return other.attachTo(fault.New(ReasonBalancerTaken, "LoadBalancer %s is reserved for %s", name, other.text).
			WithRemedy("%s", takenRemedy))
	// A LoadBalancer with neither a claimRef nor a namespaceSelector is open to no namespace.
	case spec.ClaimRef == nil && (spec.NamespaceSelector == nil || !b.selects(spec.NamespaceSelector, namespace)):
		return fault.New(ReasonNotAllowed, "LoadBalancer %s is not open to namespace %s", name, namespace).
			WithRemedy("ask an admin to set its claimRef or namespaceSelector")
	case balancer.Claim != nil:
		other := b.describeRef(balancer.Claim.Owner(), namespace)
		return other.attachTo(fault.New(ReasonBalancerTaken, "LoadBalancer %s is bound to %s", name, other.text).
			WithRemedy("%s", takenRemedy))
	case balancer.Object.DeletionTimestamp != nil || boundClaimKey(balancer.Stored) != "":
		// The LoadBalancer is being deleted, or is still stored as bound to a previous claim. That claim's proxies have
		// its private keys, so they must be gone before this claim's proxies start.
		return fault.Waitingf(ReasonRecycling, "LoadBalancer %s is being deleted", name)
	case b.CannotSave && spec.ClaimRef == nil:
		return cannotSaveFault()
	}
	return nil
}

// checkHasAddresses checks that an admin's LoadBalancer has every address that the claim or Service asks for. The
// argument addressSource is the field or annotation that asks for the addresses.
func checkHasAddresses(balancer *Balancer, named []netip.Addr, addressSource string) *fault.Fault {
	for _, address := range named {
		if !slices.Contains(balancer.storedAddresses, address) {
			return fault.New(ReasonBalancerMismatch, "LoadBalancer %s has %v, not address %s",
				balancer.Object.Name, balancer.Object.Spec.Addresses, address).WithRemedy("remove %s", addressSource)
		}
	}
	return nil
}

// checkBalancerValid returns nil unless an admin's LoadBalancer has a fault. It then rewords the fault for the claim or
// Service that wants the LoadBalancer.
func checkBalancerValid(balancer *Balancer) *fault.Fault {
	if balancer.Problem == nil {
		return nil
	}
	problem := fault.New(balancer.Problem.Reason, "LoadBalancer %s cannot be used", balancer.Object.Name).
		WithRemedy("ask an admin to fix it: %s", balancer.Problem.Message())
	problem.Other = balancer.Problem.Other
	return problem
}
