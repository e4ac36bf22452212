package overview

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/types"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/control/translate/cost"
	"github.com/berth-lb/berth/internal/control/translate/ingress"
	"github.com/berth-lb/berth/internal/routing"
)

// ForTenant shows what can be told with no class, pool, node or Secret. What only the operator can judge comes from the claim's status.
func ForTenant(objects Objects) Overview {
	view, x := Overview{Pools: []Pool{}, LoadBalancers: []LoadBalancer{}, ClasslessGateways: []ClasslessGateway{}, NotShown: []string{
		"pools, the listeners and default backend that a class sets, and who holds a Service's address",
	}}, newIndex(objects)
	services := withoutCAs(objects.Services)
	for _, claim := range objects.Claims {
		b := ofClaim(claim, claim.Status)
		own := slices.DeleteFunc(slices.Clone(objects.Ingresses), func(i *networkingv1.Ingress) bool { return i.Namespace != claim.Namespace })
		result := ingress.Translate(ingress.Input{
			OneNamespace: true, Limits: cost.Limits{Unknown: true},
			Targets: []ingress.Target{targetOf(claim, own)}, Ingresses: own, Services: services, EndpointSlices: objects.EndpointSlices,
		})
		result.Faults = slices.DeleteFunc(result.Faults, func(f fault.Fault) bool {
			return f.Reason == ingress.ReasonSecretNotFound || f.Reason == ingress.ReasonCertificateConflict
		})
		x.addRoutes(&b, types.NamespacedName{Namespace: claim.Namespace, Name: claim.Name}, result, Live{Status: claim.Status})
		if len(claim.Spec.Listeners) == 0 {
			b.Listeners = []Listener{}
		}
		b.OtherIngresses = max(0, int(claim.Status.Ingresses)-len(result.Bindings))
		if !repeats(claim, result.Faults) {
			b.takeFalse(claim.Status.Conditions, berthv1.ConditionRoutesAccepted)
		}
		view.LoadBalancers = append(view.LoadBalancers, b)
	}
	for _, service := range objects.Services {
		if meta.FindStatusCondition(service.Status.Conditions, berthv1.ConditionServiceReady) != nil {
			view.LoadBalancers = append(view.LoadBalancers, x.ofService(service, nil))
		}
	}
	x.addTenantGateways(&view, objects.GatewayAPI)
	view.finish()
	return view
}

// repeats reports whether the claim's RoutesAccepted condition tells of nothing but these faults.
func repeats(claim *berthv1.LoadBalancerClaim, faults []fault.Fault) bool {
	condition := meta.FindStatusCondition(claim.Status.Conditions, berthv1.ConditionRoutesAccepted)
	if condition == nil {
		return true
	}
	rest := condition.Message
	for _, fault := range faults {
		rest = strings.Replace(rest, fault.String(), "", 1)
	}
	return strings.Trim(rest, ". ") == ""
}

// withoutCAs keeps the translator from closing a backend for want of a Secret that was not read.
func withoutCAs(services []*corev1.Service) []*corev1.Service {
	services = slices.Clone(services)
	for i, service := range services {
		if _, named := service.Annotations[berthv1.AnnotationTLSCASecret]; named {
			services[i] = service.DeepCopy()
			delete(services[i].Annotations, berthv1.AnnotationTLSCASecret)
		}
	}
	return services
}

// targetOf assumes that the class allows whatever it may.
func targetOf(claim *berthv1.LoadBalancerClaim, ingresses []*networkingv1.Ingress) ingress.Target {
	target := ingress.Target{
		Claim: types.NamespacedName{Namespace: claim.Namespace, Name: claim.Name}, ClassNames: []string{claim.Status.IngressClassName},
		AllowExternalName: true, DefaultBackend: backendOf(claim.Spec.DefaultBackend), ListenerBackends: map[string]*networkingv1.IngressServiceBackend{},
	}
	// An admin's IngressClass cannot be read, but the virtual IP in an Ingress's status tells where it leads.
	for _, each := range ingresses {
		for _, point := range each.Status.LoadBalancer.Ingress {
			if slices.ContainsFunc(claim.Status.Holders, func(h berthv1.Holder) bool { return h.Address == point.IP }) {
				class := ingress.ClassOf(each)
				target.Classless = target.Classless || class == ""
				if !strings.HasPrefix(class, claim.Namespace+".") {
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
