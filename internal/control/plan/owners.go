package plan

import (
	berthv1 "github.com/berth-lb/berth/api/v1"

	"github.com/berth-lb/berth/internal/base/fault"
)

// mention is how a message refers to an object. A team is told the names of its own objects only.
type mention struct {
	// text goes into the message.
	text string
	// hidden is the object's name if text leaves it out.
	hidden string
}

// in notes on a problem what its message leaves out, for admins.
func (m mention) in(problem *fault.Fault) *fault.Fault {
	problem.Other = m.hidden
	return problem
}

// ownedBy says that an object is the namespace's own. The Services in front of proxies share Berth's namespace, but each is some team's.
func ownedBy(ref berthv1.ClaimRef, namespace string) bool {
	return ref.Namespace == namespace && !IsChildName(ref.Name)
}

// describeRef refers to a claim, Gateway or Service in a message to the namespace reader. `berth run` has no tenants, so it hides nothing.
func (b *builder) describeRef(ref berthv1.ClaimRef, reader string) mention {
	if b.Standalone || ownedBy(ref, reader) {
		return mention{text: title(ref)}
	}
	return mention{text: "a " + kindInMessages(ref) + " of another namespace", hidden: title(ref)}
}

// describeOwner refers to whoever has a LoadBalancer in a message to the namespace reader.
func (b *builder) describeOwner(name, reader string) mention {
	balancer, full := b.balancers[name], "LoadBalancer "+name
	if balancer != nil && balancer.Provisioned() {
		ref := *balancer.Object.Spec.ClaimRef
		if balancer.Object.Status.Phase == berthv1.PhaseReserved {
			full += ", which is reserved for " + ref.Namespace + "/" + ref.Name
		} else {
			full = title(ref)
		}
	}
	if b.Standalone || balancer != nil && balancer.Object.Spec.ClaimRef != nil && ownedBy(*balancer.Object.Spec.ClaimRef, reader) {
		return mention{text: full}
	}
	return mention{text: "another load balancer", hidden: full}
}

// namespace is that of the load balancer's claimRef, or empty.
func (b *Balancer) namespace() string {
	if b.Object.Spec.ClaimRef == nil {
		return ""
	}
	return b.Object.Spec.ClaimRef.Namespace
}

// onlyNamespace is the namespace of whatever is bound to the load balancer, or empty if several namespaces share it.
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
