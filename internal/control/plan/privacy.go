package plan

import (
	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/fault"
)

// A team is told the names of its own objects only. A message calls another team's object something like "a claim of
// another namespace". The real name goes in the fault's field Other, which only admins see.

// objectDescription is how a message to one team refers to an object.
type objectDescription struct {
	// text goes into the message.
	text string
	// hiddenName is the object's real name if text leaves it out. Otherwise it is empty.
	hiddenName string
}

// attachTo records the hidden name on a fault, for admins, and returns the fault.
func (d objectDescription) attachTo(problem *fault.Fault) *fault.Fault {
	problem.Other = d.hiddenName
	return problem
}

// isVisibleTo reports whether a namespace may be told an object's name. The Services in front of proxies are never
// visible. They are all in Berth's namespace, but their names reveal the claims of other teams.
func isVisibleTo(ref berthv1.ClaimRef, namespace string) bool {
	return ref.Namespace == namespace && !IsChildName(ref.Name)
}

// describeRef describes a claim, Gateway or Service for a message to the team of readerNamespace.
// `berth run` has no tenants, so it hides nothing.
func (b *builder) describeRef(ref berthv1.ClaimRef, readerNamespace string) objectDescription {
	if b.Standalone || isVisibleTo(ref, readerNamespace) {
		return objectDescription{text: title(ref)}
	}
	return objectDescription{text: "a " + kindInMessages(ref) + " of another namespace", hiddenName: title(ref)}
}

// describeOwner describes an address's owner in the ledger, for a message to the team of readerNamespace.
// It names the claim, Gateway or Service if Berth created the LoadBalancer for one. Otherwise it names the LoadBalancer.
func (b *builder) describeOwner(balancerName, readerNamespace string) objectDescription {
	balancer := b.balancers[balancerName]
	var ref *berthv1.ClaimRef
	if balancer != nil {
		ref = balancer.Object.Spec.ClaimRef
	}
	name := "LoadBalancer " + balancerName
	if balancer != nil && balancer.IsCreatedByBerth() {
		if balancer.Object.Status.Phase == berthv1.PhaseReserved {
			name += ", which is reserved for " + ref.Namespace + "/" + ref.Name
		} else {
			name = title(*ref)
		}
	}
	if b.Standalone || ref != nil && isVisibleTo(*ref, readerNamespace) {
		return objectDescription{text: name}
	}
	return objectDescription{text: "another load balancer", hiddenName: name}
}

// namespace returns the namespace in the LoadBalancer's claimRef, or "" if it has no claimRef.
func (b *Balancer) namespace() string {
	if b.Object.Spec.ClaimRef == nil {
		return ""
	}
	return b.Object.Spec.ClaimRef.Namespace
}

// onlyNamespace returns the namespace of the claim or the Services that are bound to the load balancer.
// It returns "" if Services of several namespaces share the load balancer.
func (b *Balancer) onlyNamespace() string {
	if b.Claim != nil {
		return b.Claim.Stored.Namespace
	}
	namespace := ""
	for _, member := range b.Services {
		if namespace != "" && member.Stored.Namespace != namespace {
			return ""
		}
		namespace = member.Stored.Namespace
	}
	return namespace
}
