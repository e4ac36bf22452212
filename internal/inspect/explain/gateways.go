package explain

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/routing"
)

// This file finds the Gateway API routes that name the request's host but are in no route table, and says why. Each is a
// near miss: a rule that its author might have expected to get the request. The file also has the helpers that name and
// match Gateways.

// unattachedRouteMisses lists the Gateway API routes that name the request's host, but that one of their Gateways does not serve.
func (in Input) unattachedRouteMisses(request Request) []NearMiss {
	var misses []NearMiss
	check := func(route objectref.Ref, hosts []gatewayv1.Hostname, parents []gatewayv1.ParentReference) {
		i := slices.IndexFunc(hosts, func(host gatewayv1.Hostname) bool { return gatewayHostCovers(string(host), request.host()) })
		if i >= 0 {
			misses = append(misses, in.explainUnattached(route, Rule{Match: string(hosts[i]), Source: route.String()}, parents)...)
		}
	}
	for _, each := range in.GatewayAPI.HTTPRoutes {
		check(objectref.Of(objectref.HTTPRoute, each), each.Spec.Hostnames, each.Spec.ParentRefs)
	}
	for _, each := range in.GatewayAPI.GRPCRoutes {
		check(objectref.Of(objectref.GRPCRoute, each), each.Spec.Hostnames, each.Spec.ParentRefs)
	}
	for _, each := range in.GatewayAPI.TLSRoutes {
		check(objectref.Of(objectref.TLSRoute, each), each.Spec.Hostnames, each.Spec.ParentRefs)
	}
	slices.SortStableFunc(misses, compareBySource)
	return misses
}

// explainUnattached returns a miss for each fault that keeps a route from attaching, and for each parent Gateway that serves nothing.
func (in Input) explainUnattached(route objectref.Ref, rule Rule, parents []gatewayv1.ParentReference) (misses []NearMiss) {
	for _, fault := range in.Gateways.Faults {
		if fault.Object == route && !slices.Contains(in.Gateways.Attached[fault.Parent.Key()], route) {
			misses = append(misses, NearMiss{rule, fault.Reason, "it is not attached: " + fault.Message()})
		}
	}
	for _, parent := range parents {
		isGateway := ptr.Deref(parent.Group, gatewayv1.GroupName) == gatewayv1.GroupName &&
			ptr.Deref(parent.Kind, berthv1.KindGateway) == berthv1.KindGateway
		if !isGateway {
			continue
		}
		namespace := ptr.Deref(parent.Namespace, gatewayv1.Namespace(route.Namespace))
		reason, why := in.explainUnservedGateway(types.NamespacedName{Namespace: string(namespace), Name: string(parent.Name)})
		miss := NearMiss{rule, reason, why}
		if reason != "" && !slices.Contains(misses, miss) {
			misses = append(misses, miss)
		}
	}
	return misses
}

// explainUnservedGateway says why Berth does not serve a Gateway. The reason is "" if Berth does serve it.
func (in Input) explainUnservedGateway(key types.NamespacedName) (reason, why string) {
	for _, planned := range in.Plan.Gateways {
		if planned.Key() != key {
			continue
		}
		cause := "see `berth doctor`"
		switch {
		case planned.ServedBy != nil && isServing(planned.ServedBy):
			return "", ""
		case planned.Refusal != nil:
			cause = planned.Refusal.Message()
		case planned.ServedBy != nil && planned.ServedBy.Problem != nil:
			cause = planned.ServedBy.Problem.Message()
		}
		return "GatewayNotServing", fmt.Sprintf("Gateway %s does not serve it: %s", key, cause)
	}
	if in.Team != nil && key.Namespace != in.Team.Namespace {
		return "GatewayNotServing", fmt.Sprintf("Gateway %s does not serve it; check the route's spec.parentRefs, "+
			"and ask the owners of namespace %s whether the Gateway is ready and allows your routes", key, key.Namespace)
	}
	for _, stored := range in.GatewayAPI.Gateways {
		if stored.Namespace != key.Namespace || stored.Name != key.Name {
			continue
		}
		if stored.DeletionTimestamp != nil {
			return "GatewayNotServing", fmt.Sprintf("Gateway %s is being deleted", key)
		}
		const format = "Gateway %s names GatewayClass %q, which does not exist or is not Berth's; correct its spec.gatewayClassName"
		return "WrongClass", fmt.Sprintf(format, key, stored.Spec.GatewayClassName)
	}
	return "NoGateway", fmt.Sprintf("Gateway %s does not exist; create it, or correct the route's spec.parentRefs", key)
}

// claimName returns NAMESPACE/NAME for a claim, and gateway/NAMESPACE/NAME for a Gateway's own load balancer.
func claimName(claim *plan.Claim) string {
	if claim.Gateway != nil {
		return "gateway/" + claim.Gateway.Namespace + "/" + claim.Gateway.Name
	}
	return claim.Key().String()
}

// listenerTitle names a Gateway's listener in a message, as in "listener https of Gateway shop/web".
func listenerTitle(host routing.VirtualHost) string {
	return "listener " + host.Section + " of " + host.Source.String()
}

// gatewayHostCovers reports whether a Gateway API hostname matches a name. A wildcard stands for one or more labels.
// The empty hostname matches nothing here.
func gatewayHostCovers(pattern, name string) bool {
	return pattern != "" && routing.HostCovers(pattern, name)
}

// hasGatewayRouteOnPort reports whether a Gateway's route on a TCP port matches a name. A route with no host matches every name.
func hasGatewayRouteOnPort(table *routing.Table, port uint16, name string) bool {
	for _, route := range table.Routes {
		listener, isGatewayRoute := table.VirtualHosts[route.VirtualHost]
		isOnPort := isGatewayRoute && listener.Port == port && listener.Protocol != routing.UDP
		if isOnPort && routing.HostCovers(route.Host, name) {
			return true
		}
	}
	return false
}

// hasGatewayRouteForName reports whether a Gateway's route on any port has a host that matches a name.
func hasGatewayRouteForName(table *routing.Table, name string) bool {
	for _, route := range table.Routes {
		if route.VirtualHost != "" && gatewayHostCovers(route.Host, name) {
			return true
		}
	}
	return false
}

// gatewayFaults lists the faults that may affect a request to a Gateway. They are the faults of the winning route.
// If no route won, they are the faults of the Gateway or ListenerSet that has the listener.
// If no listener matched either, they are the faults of all the load balancer's Gateways and ListenerSets.
func (in Input) gatewayFaults(claim *plan.Claim, predicted prediction) []Fault {
	var faults []Fault
	for _, fault := range in.Gateways.Faults {
		isParent := func(g *plan.Gateway) bool { return g.Key() == fault.Parent.Key() }
		isOnBalancer := fault.Parent.IsZero() || slices.ContainsFunc(claim.Gateways, isParent)
		var isRelevant bool
		switch {
		case predicted.route != nil:
			isRelevant = fault.Object == predicted.route.Source
		case predicted.gatewayListener != nil:
			isRelevant = fault.Object == predicted.gatewayListener.Source
		default:
			isRelevant = !fault.Object.IsGatewayRoute() && !fault.Parent.IsZero()
		}
		shown := Fault{fault.Object.String(), fault.Reason, fault.Message()}
		if isOnBalancer && isRelevant && !slices.Contains(faults, shown) {
			faults = append(faults, shown)
		}
	}
	return faults
}
