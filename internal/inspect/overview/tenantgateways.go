package overview

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/control/translate/gateway"
	"github.com/berth-lb/berth/internal/control/translate/ingress"
	"github.com/berth-lb/berth/internal/routing"
)

// addTenantGateways goes by status, since attachment depends on classes, labels and grants that a tenant cannot read.
func (x *index) addTenantGateways(view *Overview, resolver *ingress.Resolver) {
	routes := gateway.WrittenRoutes(x.world.GatewayAPI)
	for _, stored := range x.world.GatewayAPI.Gateways {
		if !isBerths(stored.Status.Conditions) {
			continue
		}
		at := slices.IndexFunc(view.LoadBalancers, func(b LoadBalancer) bool {
			return b.Kind == berthv1.KindLoadBalancerClaim && b.Namespace == stored.Namespace && b.Name == SharedClaim(stored)
		})
		if at < 0 {
			own := newBalancer(berthv1.KindGateway, stored)
			own.takeReady(meta.FindStatusCondition(stored.Status.Conditions, berthv1.ConditionServiceReady))
			own.takeFalse(stored.Status.Conditions, berthv1.AnnotationPrefix+berthv1.ConditionHighlyAvailable)
			own.takeWarning(stored.Status.Conditions, berthv1.ConditionServiceOutsidePools)
			for _, address := range stored.Status.Addresses {
				own.addAddress(address.Value, nil)
			}
			at, view.LoadBalancers = len(view.LoadBalancers), append(view.LoadBalancers, own)
		}
		b, g := &view.LoadBalancers[at], newGateway(stored)
		g.Faults = withConditions(g.Faults, "", stored.Status.Conditions)
		for _, listener := range stored.Status.Listeners {
			g.Faults = withConditions(g.Faults, "listener "+string(listener.Name)+": ", listener.Conditions)
		}
		for _, route := range routes[keyOf(stored)] {
			x.addWritten(b, g.route(route.Object), route, resolver)
		}
		slices.SortFunc(b.Backends, func(x, y Backend) int { return cmp.Compare(x.Name, y.Name) })
		b.Gateways = append(b.Gateways, g)
	}
}

// withConditions adds those of Gateway API's conditions that tell of a fault.
func withConditions(faults []Fault, lead string, conditions []metav1.Condition) []Fault {
	for _, c := range conditions {
		bad := metav1.ConditionFalse
		if !slices.Contains([]string{"Accepted", "Programmed", "ResolvedRefs"}, c.Type) {
			if bad = metav1.ConditionTrue; c.Type != "Conflicted" && c.Type != "PartiallyInvalid" {
				continue
			}
		}
		// A listener that is pending only repeats what its Gateway says.
		if c.Status == bad && (lead == "" || c.Reason != string(gatewayv1.ListenerReasonPending)) {
			faults = withFault(faults, Fault{c.Reason, lead + c.Message})
		}
	}
	return faults
}

func (x *index) addWritten(b *LoadBalancer, shown *GatewayRoute, route gateway.Written, resolver *ingress.Resolver) {
	shown.Faults = withConditions(shown.Faults, "", route.Conditions)
	if !meta.IsStatusConditionTrue(route.Conditions, string(gatewayv1.RouteConditionAccepted)) {
		return
	}
	var hosts []string
	for _, host := range route.Hostnames {
		hosts = append(hosts, string(host))
	}
	for i, written := range route.Rules {
		rule := Rule{Match: fmt.Sprintf("%s, rule %d", cmp.Or(strings.Join(hosts, " "), "*"), i+1), Backends: []Share{}}
		if slices.ContainsFunc(written.Filters, func(f gatewayv1.HTTPRouteFilter) bool { return f.RequestRedirect != nil }) {
			rule.Redirect, rule.Health = true, Healthy
		}
		for _, to := range written.BackendRefs {
			rule.Backends = append(rule.Backends, Share{x.addReferred(b, route, to.BackendRef, resolver), uint32(ptr.Deref(to.Weight, 1))})
		}
		shown.add(rule)
	}
}

// addReferred lists a reference's backend, and returns the name that it is shown under. That is empty if the reference is invalid.
func (x *index) addReferred(b *LoadBalancer, route gateway.Written, to gatewayv1.BackendRef, resolver *ingress.Resolver) string {
	if to.Port == nil || ptr.Deref(to.Kind, objectref.Service) != objectref.Service {
		return ""
	}
	service := referredTo(to.Namespace, to.Name, route.Object.Namespace)
	backend := newBackend(fmt.Sprintf("%s:%d", service, *to.Port), Unknown)
	if route.Protocol == routing.UDP {
		backend.Name += "/UDP"
	}
	// A Service of another namespace may be out of sight. Its health is then unknown.
	if x.services[service] != nil || service.Namespace == route.Object.Namespace {
		found, err := resolver.Backend(ingress.Target{AllowExternalName: true}, service, *to.Port, route.Protocol)
		if err != nil {
			return ""
		}
		backend = x.backend(backend.Name, found.Backend, nil)
	}
	if !slices.ContainsFunc(b.Backends, func(other Backend) bool { return other.Name == backend.Name }) {
		b.Backends = append(b.Backends, backend)
	}
	return backend.Name
}
