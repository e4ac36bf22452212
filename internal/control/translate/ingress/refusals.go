package ingress

import (
	"k8s.io/apimachinery/pkg/types"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/base/objectref"
)

// FaultsOf addresses a provider's refusals to the Ingresses that they are about, or else to the claim.
func FaultsOf(claim types.NamespacedName, refusals []fault.Fault) []fault.Fault {
	parent := objectref.To(objectref.Claim, claim)
	var faults []fault.Fault
	for _, refusal := range refusals {
		if refusal.Object.Kind != objectref.Ingress {
			refusal.Object = parent
		}
		faults = append(faults, refusal.On(refusal.Object, parent))
	}
	return faults
}
