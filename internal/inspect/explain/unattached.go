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
)

// hostRoute is a route of any kind that names the request's host.
type hostRoute struct {
	key     objectref.Ref
	rule    Rule
	parents []gatewayv1.ParentReference
}

func (in Input) routesNaming(name string) []hostRoute {
	var routes []hostRoute
	add := func(key objectref.Ref, hosts []gatewayv1.Hostname, parents []gatewayv1.ParentReference) {
		if at := slices.IndexFunc(hosts, func(host gatewayv1.Hostname) bool { return spans(string(host), name) }); at >= 0 {
			routes = append(routes, hostRoute{key, Rule{string(hosts[at]), key.String()}, parents})
		}
	}
	for _, each := range in.GatewayAPI.HTTPRoutes {
		add(objectref.Ref{Kind: "HTTPRoute", Namespace: each.Namespace, Name: each.Name}, each.Spec.Hostnames, each.Spec.ParentRefs)
	}
	for _, each := range in.GatewayAPI.GRPCRoutes {
		add(objectref.Ref{Kind: "GRPCRoute", Namespace: each.Namespace, Name: each.Name}, each.Spec.Hostnames, each.Spec.ParentRefs)
	}
	for _, each := range in.GatewayAPI.TLSRoutes {
		add(objectref.Ref{Kind: "TLSRoute", Namespace: each.Namespace, Name: each.Name}, each.Spec.Hostnames, each.Spec.ParentRefs)
	}
	return routes
}

// unattached are the routes that name the host, and that a fault keeps from some Gateway or whose Gateway serves nothing.
func (in Input) unattached(request Request) []Miss {
	var misses []Miss
	for _, route := range in.routesNaming(request.host()) {
		for _, fault := range in.Gateways.Faults {
			if fault.Object == route.key && !slices.Contains(in.Gateways.Attached[fault.Parent.Key()], fault.Object) {
				misses = append(misses, Miss{route.rule, fault.Reason, "it is not attached: " + fault.Message()})
			}
		}
		for _, parent := range route.parents {
			if ptr.Deref(parent.Group, gatewayv1.GroupName) != gatewayv1.GroupName || ptr.Deref(parent.Kind, berthv1.KindGateway) != berthv1.KindGateway {
				continue
			}
			key := types.NamespacedName{Namespace: string(ptr.Deref(parent.Namespace, gatewayv1.Namespace(route.key.Namespace))), Name: string(parent.Name)}
			if reason, why := in.whyIdle(key); reason != "" && !slices.Contains(misses, Miss{route.rule, reason, why}) {
				misses = append(misses, Miss{route.rule, reason, why})
			}
		}
	}
	slices.SortStableFunc(misses, bySource)
	return misses
}

// whyIdle gives no reason for a Gateway that Berth serves.
func (in Input) whyIdle(key types.NamespacedName) (reason, why string) {
	if at := slices.IndexFunc(in.Plan.Gateways, func(each *plan.Gateway) bool { return each.Key() == key }); at >= 0 {
		each, cause := in.Plan.Gateways[at], "see `berth doctor`"
		switch {
		case each.On != nil && isServing(each.On):
			return "", ""
		case each.Refusal != nil:
			cause = each.Refusal.Message()
		case each.On != nil && each.On.Problem != nil:
			cause = each.On.Problem.Message()
		}
		return "GatewayNotServing", fmt.Sprintf("Gateway %s does not serve it: %s", key, cause)
	}
	for _, each := range in.GatewayAPI.Gateways {
		if each.Namespace != key.Namespace || each.Name != key.Name {
			continue
		}
		if each.DeletionTimestamp != nil {
			return "GatewayNotServing", fmt.Sprintf("Gateway %s is being deleted", key)
		}
		return "WrongClass", fmt.Sprintf("Gateway %s names GatewayClass %q, which does not exist or is not Berth's; correct its spec.gatewayClassName", key, each.Spec.GatewayClassName)
	}
	return "NoGateway", fmt.Sprintf("Gateway %s does not exist; create it, or correct the route's spec.parentRefs", key)
}
