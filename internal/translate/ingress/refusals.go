package ingress

import (
	"strings"

	"k8s.io/apimachinery/pkg/types"

	"github.com/berth-lb/berth/internal/provider"
)

// restrictToProvider closes what the claim's provider cannot serve, and tells its author.
func (b *builder) restrictToProvider() {
	table, refusals := b.target.Provider.Restrict(b.table)
	b.table, b.faults = table, append(b.faults, FaultsOf(b.target.Claim, refusals)...)
}

// FaultsOf addresses a provider's refusals to the Ingresses that they are about, or else to the claim.
func FaultsOf(claim types.NamespacedName, refusals []provider.Refusal) []Fault {
	var faults []Fault
	for _, refusal := range refusals {
		fault := Fault{Claim: claim, Reason: ReasonUnsupportedFeature, Message: refusal.Message, Closes: true}
		if name, isIngress := strings.CutPrefix(refusal.Source, "Ingress "); isIngress {
			fault.Ingress.Namespace, fault.Ingress.Name, _ = strings.Cut(name, "/")
		}
		faults = append(faults, fault)
	}
	return faults
}
