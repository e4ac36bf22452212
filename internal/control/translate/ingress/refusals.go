package ingress

import (
	"strings"

	"k8s.io/apimachinery/pkg/types"

	"github.com/berth-lb/berth/internal/routing/capability"
)

// FaultsOf addresses a provider's refusals to the Ingresses that they are about, or else to the claim.
func FaultsOf(claim types.NamespacedName, refusals []capability.Refusal) []Fault {
	var faults []Fault
	for _, refusal := range refusals {
		fault := Fault{Claim: claim, Reason: ReasonUnsupportedFeature, Message: refusal.Message, Closes: refusal.Closes}
		if name, isIngress := strings.CutPrefix(refusal.Source, "Ingress "); isIngress {
			fault.Ingress.Namespace, fault.Ingress.Name, _ = strings.Cut(name, "/")
		}
		faults = append(faults, fault)
	}
	return faults
}
