package overview

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/control/translate/gateway"
	"github.com/berth-lb/berth/internal/control/translate/ingress"
	"github.com/berth-lb/berth/internal/feed/trafficapi"
	"github.com/berth-lb/berth/internal/operator/routehealth"
	"github.com/berth-lb/berth/internal/routing"
)

// This file is the part of a tenant's overview that shows Gateways. tenant.go has the rest.

// addTenantGateways adds the Gateways and their routes to a tenant's overview. It reads their status and does not translate them,
// because whether a route attaches depends on classes, namespace labels and grants that a tenant cannot read.
func (x *index) addTenantGateways(view *Overview, resolver *ingress.Resolver) {
	routesByGateway := gateway.StoredRoutes(x.objects.GatewayAPI)
	for _, stored := range x.objects.GatewayAPI.Gateways {
		if !isServedByBerth(stored.Status.Conditions) {
			continue
		}
		b := view.findOrAddLoadBalancer(stored)
		g := newGateway(stored)
		g.Faults = appendConditionFaults(g.Faults, "", stored.Status.Conditions)
		for _, listener := range stored.Status.Listeners {
			g.Faults = appendConditionFaults(g.Faults, "listener "+string(listener.Name)+": ", listener.Conditions)
		}
		for _, route := range routesByGateway[keyOf(stored)] {
			x.fillTenantRoute(b, g.findOrAddRoute(route.Object), route, resolver)
		}
		slices.SortFunc(b.Backends, func(x, y Backend) int { return cmp.Compare(x.Name, y.Name) })
		b.Gateways = append(b.Gateways, g)
	}
}

// findOrAddLoadBalancer returns the load balancer of the claim that a Gateway shares.
// If the overview has no such claim, it adds a load balancer for the Gateway, described from the Gateway's status.
func (o *Overview) findOrAddLoadBalancer(stored *gatewayv1.Gateway) *LoadBalancer {
	for i, b := range o.LoadBalancers {
		if b.Kind == berthv1.KindLoadBalancerClaim && b.Namespace == stored.Namespace && b.Name == SharedClaim(stored) {
			return &o.LoadBalancers[i]
		}
	}
	b := newLoadBalancer(berthv1.KindGateway, stored)
	b.setReady(meta.FindStatusCondition(stored.Status.Conditions, berthv1.ConditionServiceReady))
	b.Serving = b.isServing(stored.Status.Conditions, berthv1.ConditionServiceServing)
	b.addFaultIfFalse(stored.Status.Conditions, berthv1.AnnotationPrefix+berthv1.ConditionHighlyAvailable)
	b.addFaultIfPresent(stored.Status.Conditions, berthv1.ConditionServiceOutsidePools)
	for _, address := range stored.Status.Addresses {
		b.addAddress(address.Value, nil)
	}
	o.LoadBalancers = append(o.LoadBalancers, b)
	return &o.LoadBalancers[len(o.LoadBalancers)-1]
}

// appendConditionFaults appends a fault for each Gateway API condition that reports one. listenerPrefix begins each
// message. It names the listener for a listener's conditions, and is otherwise empty.
func appendConditionFaults(faults []Fault, listenerPrefix string, conditions []metav1.Condition) []Fault {
	faultyStatus := map[string]metav1.ConditionStatus{
		"Accepted":         metav1.ConditionFalse,
		"Programmed":       metav1.ConditionFalse,
		"ResolvedRefs":     metav1.ConditionFalse,
		"Conflicted":       metav1.ConditionTrue,
		"PartiallyInvalid": metav1.ConditionTrue,
	}
	for _, c := range conditions {
		// The condition of a pending listener only repeats the condition of its Gateway.
		isPendingListener := listenerPrefix != "" && c.Reason == string(gatewayv1.ListenerReasonPending)
		if c.Status == faultyStatus[c.Type] && !isPendingListener {
			faults = appendNewFault(faults, Fault{c.Reason, listenerPrefix + c.Message})
		}
	}
	return faults
}

// fillTenantRoute fills in a route's faults from its status. If the route is accepted, it also fills in the rules from the spec,
// and adds their backends to the load balancer.
func (x *index) fillTenantRoute(b *LoadBalancer, shown *GatewayRoute, route gateway.StoredRoute, resolver *ingress.Resolver) {
	shown.Faults = appendConditionFaults(shown.Faults, "", route.Conditions)
	if !meta.IsStatusConditionTrue(route.Conditions, string(gatewayv1.RouteConditionAccepted)) {
		return
	}
	var hosts []string
	for _, host := range route.Hostnames {
		hosts = append(hosts, string(host))
	}
	for i, spec := range route.Rules {
		rule := Rule{Match: fmt.Sprintf("%s, rule %d", cmp.Or(strings.Join(hosts, " "), "*"), i+1), Ports: []int32{}}
		if slices.ContainsFunc(spec.Filters, func(f gatewayv1.HTTPRouteFilter) bool { return f.RequestRedirect != nil }) {
			rule.Redirect = true
			rule.Health = Healthy
		}
		var weighted routing.Route
		for _, ref := range spec.BackendRefs {
			name := x.addTenantBackend(b, route, ref.BackendRef, resolver)
			weighted.Backends = append(weighted.Backends, routing.WeightedBackend{Name: name, Weight: uint32(ptr.Deref(ref.Weight, 1))})
		}
		rule.Backends = (&servedTable{Table: &routing.Table{}}).sharesOf(weighted)
		shown.addRule(rule)
	}
}

// addTenantBackend adds the backend that a backendRef names to the load balancer, and returns the backend's name.
// It returns "" if the backendRef is invalid.
func (x *index) addTenantBackend(b *LoadBalancer, route gateway.StoredRoute, ref gatewayv1.BackendRef, resolver *ingress.Resolver) string {
	if ref.Port == nil || ptr.Deref(ref.Kind, objectref.Service) != objectref.Service {
		return ""
	}
	service := referenceKey(ref.Namespace, ref.Name, route.Object.Namespace)
	backend := newBackend(fmt.Sprintf("%s:%d", service, *ref.Port), Unknown)
	if route.Protocol == routing.UDP {
		backend.Name += "/UDP"
	}
	// The tenant may be unable to read a Service of another namespace. That backend's health then stays Unknown.
	if x.services[service] != nil || service.Namespace == route.Object.Namespace {
		resolved, err := resolver.Backend(ingress.Target{AllowExternalName: true}, service, *ref.Port, route.Protocol)
		if err != nil {
			return ""
		}
		table := &routing.Table{Backends: map[string]routing.Backend{backend.Name: resolved.Backend}}
		backend = x.describeBackend(backend.Name, resolved.Backend, routehealth.NewJudge(table, trafficapi.Evidence{}, time.Time{}, nil))
	}
	if !slices.ContainsFunc(b.Backends, func(other Backend) bool { return other.Name == backend.Name }) {
		b.Backends = append(b.Backends, backend)
	}
	return backend.Name
}
