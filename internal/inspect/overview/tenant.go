package overview

import (
	"slices"
	"strconv"
	"strings"
	"time"

	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/control/snapshot"
	"github.com/berth-lb/berth/internal/control/status"
	"github.com/berth-lb/berth/internal/control/translate/cost"
	"github.com/berth-lb/berth/internal/control/translate/ingress"
	"github.com/berth-lb/berth/internal/feed/trafficapi"
	"github.com/berth-lb/berth/internal/routing"
)

// This file builds the overview for a tenant who cannot ask the operator for it. A tenant cannot read classes, pools or
// other namespaces, and may be unable to read Secrets. The overview has no traffic, so it calls no backend healthy.
// To translate is to turn Ingresses into a route table, with the operator's own code.

// ForTenant makes an overview from only the objects that a tenant can read: claims, Ingresses, Gateways, routes, Services and
// EndpointSlices. It translates the Ingresses itself, and assumes that the Secrets and ConfigMaps which they name are valid.
// The faults that only the operator can find come from the objects' status.
func ForTenant(objects *snapshot.Snapshot) Overview {
	view := newOverview()
	view.NotShown = []string{"pools, the listeners and default backend that a class sets, and who holds a Service's address"}
	x := newIndex(objects)
	visible := ingress.Input{
		OneNamespace:     true,
		SecretsHidden:    true,
		ConfigMapsHidden: true,
		Limits:           cost.Limits{Unknown: true},
		Services:         objects.Services,
		EndpointSlices:   objects.EndpointSlices,
	}
	for _, claim := range objects.Claims {
		view.LoadBalancers = append(view.LoadBalancers, x.describeTenantClaim(claim, visible))
	}
	for _, service := range objects.Services {
		if isServedByBerth(service.Status.Conditions) {
			view.LoadBalancers = append(view.LoadBalancers, x.describeService(service, nil))
		}
	}
	x.addTenantGateways(&view, ingress.NewResolver(visible))
	view.finalize()
	return view
}

// isServedByBerth reports whether a Service or Gateway has Berth's Ready condition. A tenant cannot read classes to find that out.
func isServedByBerth(conditions []metav1.Condition) bool {
	return meta.FindStatusCondition(conditions, berthv1.ConditionServiceReady) != nil
}

// describeTenantClaim describes a claim, with the routes of the Ingresses in the claim's own namespace.
func (x *index) describeTenantClaim(claim *berthv1.LoadBalancerClaim, in ingress.Input) LoadBalancer {
	in.Ingresses = slices.DeleteFunc(slices.Clone(x.objects.Ingresses), func(each *networkingv1.Ingress) bool {
		return each.Namespace != claim.Namespace
	})
	in.Targets = []ingress.Target{x.guessTarget(claim, in.Ingresses)}
	translated := ingress.Translate(in)

	b := describeClaim(claim, claim.Status)
	served := newServedTable(translated.Tables[keyOf(claim)], trafficapi.Evidence{}, RunState{Status: claim.Status}, time.Time{})
	served.isGuess = true
	x.addRoutes(&b, keyOf(claim), translated, served)
	if len(claim.Spec.Listeners) == 0 {
		b.Listeners = []Listener{} // The class sets the listeners, so guessTarget's listener is not shown.
	}
	b.OtherIngresses = max(0, int(claim.Status.Ingresses)-len(translated.Bindings))

	// The operator lists the faults of the claim's routes in the condition RoutesAccepted. The condition adds nothing if
	// it has exactly the faults that are already shown.
	accepted := meta.FindStatusCondition(claim.Status.Conditions, berthv1.ConditionRoutesAccepted)
	if accepted != nil && accepted.Status == metav1.ConditionFalse && accepted.Message != status.DescribeFaults(translated.Faults) {
		b.Faults = append(b.Faults, faultsOnlyInCondition(accepted, translated.Faults)...)
	}
	return b
}

// faultsOnlyInCondition splits a RoutesAccepted condition into its faults, and drops the faults that are already shown.
// The condition stores only the reason of its first fault, so the other faults get the general reason RouteFault.
func faultsOnlyInCondition(accepted *metav1.Condition, shown []fault.Fault) (faults []Fault) {
	for i, message := range splitSentences(accepted.Message) {
		if slices.ContainsFunc(shown, func(each fault.Fault) bool { return each.String() == message }) {
			continue
		}
		reason := "RouteFault"
		if i == 0 {
			reason = accepted.Reason
		}
		faults = append(faults, Fault{reason, message})
	}
	return faults
}

// splitSentences splits text at each ". ", which is how status.DescribeFaults joins faults.
// It does not split inside double quotes or backquotes, where a fault quotes what a user wrote.
func splitSentences(text string) (sentences []string) {
	const separator = ". "
	start := 0
	for i := 0; i < len(text); {
		rest := text[i:]
		switch {
		case strings.HasPrefix(rest, separator):
			sentences = append(sentences, text[start:i])
			i += len(separator)
			start = i
		case rest[0] == '"' || rest[0] == '`':
			quoted, _ := strconv.QuotedPrefix(rest) // The result is empty if the quote is never closed.
			i += max(1, len(quoted))
		default:
			i++
		}
	}
	return append(sentences, text[start:])
}

// guessTarget builds the translator's input for a claim without reading the claim's class.
// It assumes that the class allows ExternalName Services. If the claim lists no listeners, it assumes one for HTTPS.
func (x *index) guessTarget(claim *berthv1.LoadBalancerClaim, ingresses []*networkingv1.Ingress) ingress.Target {
	target := ingress.Target{
		Claim:             keyOf(claim),
		ClassNames:        []string{claim.Status.IngressClassName},
		AllowExternalName: true,
		DefaultBackend:    toIngressBackend(claim.Spec.DefaultBackend),
		ListenerBackends:  map[string]*networkingv1.IngressServiceBackend{},
	}
	// An admin may have granted more IngressClass names to the claim, and a tenant cannot read those grants.
	// But if an Ingress's status has the claim's address, then the claim serves that Ingress's class.
	for _, each := range ingresses {
		for _, entry := range each.Status.LoadBalancer.Ingress {
			isClaimAddress := slices.ContainsFunc(claim.Status.Holders, func(h berthv1.Holder) bool { return h.Address == entry.IP })
			if !isClaimAddress {
				continue
			}
			class := ingress.ClassOf(each)
			if class == "" {
				target.Classless = true
			}
			// The name that belongs to a claim by default needs no grant, and must not be given to another claim.
			hasClassName := func(c *berthv1.LoadBalancerClaim) bool { return plan.IngressClassName(keyOf(c)) == class }
			if !slices.ContainsFunc(x.objects.Claims, hasClassName) {
				target.ClassNames = append(target.ClassNames, class)
			}
		}
	}
	listeners := claim.Spec.Listeners
	if len(listeners) == 0 {
		listeners = []berthv1.Listener{{Name: "https", Protocol: berthv1.ProtocolHTTPS, Port: 443}}
	}
	for _, l := range listeners {
		listener := routing.Listener{Name: l.Name, Protocol: routing.Protocol(l.Protocol), Port: uint16(l.Port)}
		target.Frontend.Listeners = append(target.Frontend.Listeners, listener)
		if l.Backend != nil {
			target.ListenerBackends[l.Name] = toIngressBackend(l.Backend)
		}
	}
	return target
}

func toIngressBackend(backend *berthv1.Backend) *networkingv1.IngressServiceBackend {
	if backend == nil {
		return nil
	}
	return &networkingv1.IngressServiceBackend{
		Name: backend.Service.Name,
		Port: networkingv1.ServiceBackendPort{Name: backend.Service.Port.Name, Number: backend.Service.Port.Number},
	}
}
