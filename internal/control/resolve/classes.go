package resolve

import (
	"k8s.io/apimachinery/pkg/types"

	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/control/translate/ingress"
)

// knownClasses lists the class names from which the translator tells a mistyped class from one that is merely not served.
func knownClasses(in plan.Input) *ingress.KnownClasses {
	known := &ingress.KnownClasses{Ingress: map[string]bool{}, Balancer: map[string]bool{}}
	for _, class := range in.IngressClasses {
		known.Ingress[class.Name] = true
	}
	for _, claim := range in.Claims {
		known.Ingress[plan.IngressClassName(types.NamespacedName{Namespace: claim.Namespace, Name: claim.Name})] = true
	}
	for _, class := range in.Classes {
		known.Balancer[class.Name] = true
		for _, grant := range class.Spec.IngressClassGrants {
			known.Ingress[grant.Name] = true
		}
	}
	return known
}
