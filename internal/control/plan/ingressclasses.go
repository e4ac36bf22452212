package plan

import (
	"cmp"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/fault"
)

// This file decides which IngressClass names each claim serves. A claim has its own name, NAMESPACE.NAME. An admin can
// give it more with ingressClassGrants in the claim's LoadBalancerClass. A bare "class" here is the LoadBalancerClass.

func (b *builder) readIngressClasses() {
	b.ingressControllers = map[string]string{}
	for _, class := range b.IngressClasses {
		b.ingressControllers[class.Name] = class.Spec.Controller
	}
}

// checkIngressClassName refuses a claim whose IngressClass name another controller already uses.
func (b *builder) checkIngressClassName(claim *Claim) *fault.Fault {
	if claim.Gateway != nil { // A synthetic claim has no IngressClass.
		return nil
	}
	name := IngressClassName(claim.Key())
	if controller, exists := b.ingressControllers[name]; exists && controller != berthv1.IngressController {
		return fault.New(ReasonIngressClassTaken, "IngressClass %s belongs to controller %s", name, controller).
			WithRemedy("give the claim another name, or ask an admin to delete that IngressClass")
	}
	return nil
}

// ingressClassOwners maps an IngressClass name to the claim that serves it.
// The key "" is for the Ingresses that name no class.
type ingressClassOwners map[string]*Claim

// grantIngressClasses applies each class's ingressClassGrants, which let a claim serve more IngressClass names.
// A claim's own name wins over any grant, and an older class's grant wins over a newer class's.
// A grant that has no effect is a fault of its class.
func (b *builder) grantIngressClasses() {
	owners := ingressClassOwners{}
	servingClaims := map[string]*Claim{}
	for _, balancer := range b.balancers {
		if claim := balancer.Claim; balancer.Serving != nil && claim.Gateway == nil {
			servingClaims[claim.Key().String()] = claim
			owners[IngressClassName(claim.Key())] = claim
		}
	}
	for _, stored := range oldestFirst(b.Classes) {
		class := b.classes[stored.Name]
		for _, grant := range stored.Spec.IngressClassGrants {
			claim := servingClaims[claimKey(&grant.ClaimRef)]
			if claim == nil || !b.selects(stored.Spec.NamespaceSelector, grant.ClaimRef.Namespace) {
				continue
			}
			if claim.ClassName != stored.Name {
				problem := fault.New(ReasonNotAllowed, "the grant to claim %s has no effect, since that claim is of class %s",
					claim.Key(), claim.ClassName).WithRemedy("move the grant to class %s", claim.ClassName)
				class.Problem = cmp.Or(class.Problem, problem)
				continue
			}
			target := &claim.Balancer.Serving.Target
			if grant.Name != "" && owners.grant(grant.Name, claim, class) {
				target.ClassNames = append(target.ClassNames, grant.Name)
			}
			if grant.Default && owners.grant("", claim, class) {
				target.Classless = true
			}
		}
	}
}

// grant gives an IngressClass name to a claim if the name is free, and reports whether it did.
// If another claim has the name, it records a fault on the class that has the grant.
func (o ingressClassOwners) grant(name string, claim *Claim, class *Class) bool {
	owner := o[name]
	if owner == nil {
		o[name] = claim
		return true
	}
	if owner != claim {
		granted := "IngressClass " + name
		if name == "" {
			granted = "the default IngressClass"
		}
		problem := fault.New(ReasonIngressClassTaken, "the grant of %s to claim %s has no effect, since claim %s serves it",
			granted, claim.Key(), owner.Key()).WithRemedy("remove one of the two grants")
		class.Problem = cmp.Or(class.Problem, problem)
	}
	return false
}
