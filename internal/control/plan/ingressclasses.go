package plan

import (
	"cmp"

	berthv1 "github.com/berth-lb/berth/api/v1"

	"github.com/berth-lb/berth/internal/base/fault"
)

func (b *builder) readIngressClasses() {
	b.controllerOf = map[string]string{}
	for _, class := range b.IngressClasses {
		b.controllerOf[class.Name] = class.Spec.Controller
	}
}

func (b *builder) checkIngressClassName(claim *Claim) *fault.Fault {
	name := IngressClassName(claim.Key())
	if controller, exists := b.controllerOf[name]; exists && claim.Gateway == nil && controller != berthv1.IngressController {
		return fault.New(ReasonIngressClassTaken, "IngressClass %s belongs to controller %s", name, controller).
			WithRemedy("give the claim another name, or ask an admin to delete that IngressClass")
	}
	return nil
}

// grantIngressClasses adds the class names that admins have granted. A claim's
// own name comes before any grant, and an older class's grant before a newer one's.
func (b *builder) grantIngressClasses() {
	const classless = ""
	servedBy := map[string]*Claim{}
	byClaim := map[string]*Balancer{}
	for _, balancer := range b.balancers {
		if balancer.Serving != nil && balancer.Claim.Gateway == nil {
			byClaim[balancer.Claim.Key().String()] = balancer
			servedBy[IngressClassName(balancer.Claim.Key())] = balancer.Claim
		}
	}
	for _, stored := range oldestFirst(b.Classes) {
		class := b.classes[stored.Name]
		for _, grant := range stored.Spec.IngressClassGrants {
			balancer := byClaim[claimKey(&grant.ClaimRef)]
			if balancer == nil || !b.selects(stored.Spec.NamespaceSelector, grant.ClaimRef.Namespace) {
				continue
			}
			if other := balancer.Claim.ClassName; other != stored.Name {
				class.Problem = cmp.Or(class.Problem, fault.New(ReasonNotAllowed, "the grant to claim %s has no effect, since that claim is of class %s",
					balancer.Claim.Key(), other).WithRemedy("move the grant there"))
				continue
			}
			take := func(name, what string) bool {
				if holder := servedBy[name]; holder != nil {
					if holder != balancer.Claim {
						class.Problem = cmp.Or(class.Problem, fault.New(ReasonIngressClassTaken, "the grant of %s to claim %s has no effect, since claim %s serves it",
							what, balancer.Claim.Key(), holder.Key()).WithRemedy("remove one of the two"))
					}
					return false
				}
				servedBy[name] = balancer.Claim
				return true
			}
			target := &balancer.Serving.Target
			if grant.Name != "" && take(grant.Name, "IngressClass "+grant.Name) {
				target.ClassNames = append(target.ClassNames, grant.Name)
			}
			if grant.Default && take(classless, "the default") {
				target.Classless = true
			}
		}
	}
}
