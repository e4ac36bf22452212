package overview

import (
	"slices"

	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/control/snapshot"
	"github.com/berth-lb/berth/internal/control/status"
	"github.com/berth-lb/berth/internal/control/translate/cost"
	"github.com/berth-lb/berth/internal/control/translate/ingress"
	"github.com/berth-lb/berth/internal/routing"
)

// ForTenant shows what can be told from claims, Ingresses, Gateways, routes, Services and EndpointSlices alone.
// What only the operator can judge, such as a Secret, comes from the objects' status.
func ForTenant(world *snapshot.World) Overview {
	view, x := newOverview(), newIndex(world)
	view.NotShown = []string{"pools, the listeners and default backend that a class sets, and who holds a Service's address"}
	visible := ingress.Input{
		OneNamespace: true, SecretsHidden: true, ConfigMapsHidden: true, Limits: cost.Limits{Unknown: true},
		Services: world.Services, EndpointSlices: world.EndpointSlices,
	}
	for _, claim := range world.Claims {
		view.LoadBalancers = append(view.LoadBalancers, x.ofTenantClaim(claim, visible))
	}
	for _, service := range world.Services {
		if isBerths(service.Status.Conditions) {
			view.LoadBalancers = append(view.LoadBalancers, x.ofService(service, nil))
		}
	}
	x.addTenantGateways(&view, ingress.NewResolver(visible))
	view.finish()
	return view
}

// isBerths goes by the status of a Service or a Gateway, for a reader who cannot see its class.
func isBerths(conditions []metav1.Condition) bool {
	return meta.FindStatusCondition(conditions, berthv1.ConditionServiceReady) != nil
}

func (x *index) ofTenantClaim(claim *berthv1.LoadBalancerClaim, in ingress.Input) LoadBalancer {
	in.Ingresses = slices.DeleteFunc(slices.Clone(x.world.Ingresses), func(i *networkingv1.Ingress) bool { return i.Namespace != claim.Namespace })
	in.Targets = []ingress.Target{x.targetOf(claim, in.Ingresses)}
	b, result := ofClaim(claim, claim.Status), ingress.Translate(in)
	x.addRoutes(&b, keyOf(claim), result, Live{Status: claim.Status})
	if len(claim.Spec.Listeners) == 0 {
		b.Listeners = []Listener{}
	}
	b.OtherIngresses = max(0, int(claim.Status.Ingresses)-len(result.Bindings))
	// The condition is left out if the operator found just the faults that are shown already.
	accepted := meta.FindStatusCondition(claim.Status.Conditions, berthv1.ConditionRoutesAccepted)
	if accepted != nil && accepted.Status == metav1.ConditionFalse && accepted.Message != status.DescribeFaults(result.Faults) {
		b.takeFalse(claim.Status.Conditions, berthv1.ConditionRoutesAccepted)
		doubtHidden(b.Ingresses, in)
	}
	return b
}

// doubtHidden marks as unknown each Ingress that a Secret or ConfigMap could close. It is for when the operator has found more faults than a tenant can.
func doubtHidden(shown []Ingress, in ingress.Input) {
	in.SecretsHidden, in.ConfigMapsHidden = false, false
	closed := map[objectref.Key]bool{}
	for _, fault := range ingress.Translate(in).Faults {
		if fault.Closes && fault.Object.Kind == objectref.Ingress {
			closed[fault.Object.Key()] = true
		}
	}
	for i := range shown {
		each := &shown[i]
		if each.Health == Healthy && closed[objectref.Key{Namespace: each.Namespace, Name: each.Name}] {
			each.Health = Unknown
		}
	}
}

// targetOf assumes that the class allows whatever it may.
func (x *index) targetOf(claim *berthv1.LoadBalancerClaim, ingresses []*networkingv1.Ingress) ingress.Target {
	target := ingress.Target{
		Claim: keyOf(claim), ClassNames: []string{claim.Status.IngressClassName},
		AllowExternalName: true, DefaultBackend: backendOf(claim.Spec.DefaultBackend), ListenerBackends: map[string]*networkingv1.IngressServiceBackend{},
	}
	// An admin's IngressClass cannot be read, but the virtual IP in an Ingress's status tells where it leads.
	for _, each := range ingresses {
		for _, point := range each.Status.LoadBalancer.Ingress {
			if slices.ContainsFunc(claim.Status.Holders, func(h berthv1.Holder) bool { return h.Address == point.IP }) {
				class := ingress.ClassOf(each)
				target.Classless = target.Classless || class == ""
				namesClaim := func(c *berthv1.LoadBalancerClaim) bool { return plan.IngressClassName(keyOf(c)) == class }
				if !slices.ContainsFunc(x.world.Claims, namesClaim) {
					target.ClassNames = append(target.ClassNames, class)
				}
			}
		}
	}
	listeners := claim.Spec.Listeners
	if len(listeners) == 0 {
		listeners = []berthv1.Listener{{Name: "https", Protocol: berthv1.ProtocolHTTPS, Port: 443}}
	}
	for _, l := range listeners {
		target.Frontend.Listeners = append(target.Frontend.Listeners, routing.Listener{Name: l.Name, Protocol: routing.Protocol(l.Protocol), Port: uint16(l.Port)})
		if l.Backend != nil {
			target.ListenerBackends[l.Name] = backendOf(l.Backend)
		}
	}
	return target
}

func backendOf(backend *berthv1.Backend) *networkingv1.IngressServiceBackend {
	if backend == nil {
		return nil
	}
	port := backend.Service.Port
	return &networkingv1.IngressServiceBackend{Name: backend.Service.Name, Port: networkingv1.ServiceBackendPort{Name: port.Name, Number: port.Number}}
}
