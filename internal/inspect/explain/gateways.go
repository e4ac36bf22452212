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

// unattached are the routes that name the host, and that a fault keeps from some Gateway or whose Gateway serves nothing.
func (in Input) unattached(request Request) []Miss {
	var misses []Miss
	add := func(route objectref.Ref, hosts []gatewayv1.Hostname, parents []gatewayv1.ParentReference) {
		at := slices.IndexFunc(hosts, func(host gatewayv1.Hostname) bool { return spans(string(host), request.host()) })
		if at >= 0 {
			misses = append(misses, in.whyUnattached(route, Rule{string(hosts[at]), route.String()}, parents)...)
		}
	}
	for _, each := range in.GatewayAPI.HTTPRoutes {
		add(objectref.Of(objectref.HTTPRoute, each), each.Spec.Hostnames, each.Spec.ParentRefs)
	}
	for _, each := range in.GatewayAPI.GRPCRoutes {
		add(objectref.Of(objectref.GRPCRoute, each), each.Spec.Hostnames, each.Spec.ParentRefs)
	}
	for _, each := range in.GatewayAPI.TLSRoutes {
		add(objectref.Of(objectref.TLSRoute, each), each.Spec.Hostnames, each.Spec.ParentRefs)
	}
	slices.SortStableFunc(misses, bySource)
	return misses
}

func (in Input) whyUnattached(route objectref.Ref, rule Rule, parents []gatewayv1.ParentReference) (misses []Miss) {
	for _, fault := range in.Gateways.Faults {
		if fault.Object == route && !slices.Contains(in.Gateways.Attached[fault.Parent.Key()], route) {
			misses = append(misses, Miss{rule, fault.Reason, "it is not attached: " + fault.Message()})
		}
	}
	for _, parent := range parents {
		if ptr.Deref(parent.Group, gatewayv1.GroupName) != gatewayv1.GroupName || ptr.Deref(parent.Kind, berthv1.KindGateway) != berthv1.KindGateway {
			continue
		}
		key := types.NamespacedName{Namespace: string(ptr.Deref(parent.Namespace, gatewayv1.Namespace(route.Namespace))), Name: string(parent.Name)}
		if reason, why := in.whyIdle(key); reason != "" && !slices.Contains(misses, Miss{rule, reason, why}) {
			misses = append(misses, Miss{rule, reason, why})
		}
	}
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

// nameOf is NAMESPACE/NAME for a claim, and gateway/NAMESPACE/NAME for a Gateway's own load balancer.
func nameOf(claim *plan.Claim) string {
	if claim.Gateway != nil {
		return "gateway/" + claim.Gateway.Namespace + "/" + claim.Gateway.Name
	}
	return claim.Key().String()
}

// titleOf names a Gateway's listener.
func titleOf(host routing.VirtualHost) string {
	return "listener " + host.Section + " of " + host.Source.String()
}

// spans is covers for Gateway API, where a wildcard stands for one label or more.
func spans(pattern, name string) bool { return pattern != "" && routing.HostCovers(pattern, name) }

// isRoutedOn reports whether a Gateway has a route on a TCP port whose host fits a name.
func isRoutedOn(table *routing.Table, port uint16, name string) bool {
	for _, route := range table.Routes {
		host, has := table.VirtualHosts[route.VirtualHost]
		if has && host.Port == port && host.Protocol != routing.UDP && routing.HostCovers(route.Host, name) {
			return true
		}
	}
	return false
}

func hostsName(table *routing.Table, name string) bool {
	for _, route := range table.Routes {
		if route.VirtualHost != "" && spans(route.Host, name) {
			return true
		}
	}
	return false
}

// gatewayFaults are the winning route's and, for a request that fails before any route, those of the listener's object.
func (in Input) gatewayFaults(claim *plan.Claim, v verdict) []Fault {
	var faults []Fault
	for _, fault := range in.Gateways.Faults {
		each := Fault{fault.Object.String(), fault.Reason, fault.Message()}
		here := fault.Parent.IsZero() || slices.ContainsFunc(claim.Gateways, func(g *plan.Gateway) bool { return g.Key() == fault.Parent.Key() })
		var bears bool
		switch {
		case v.route != nil:
			bears = fault.Object == v.route.Source
		case v.gateway != nil:
			bears = fault.Object == v.gateway.Source
		default:
			bears = !fault.Object.IsGatewayRoute() && !fault.Parent.IsZero()
		}
		if here && bears && !slices.Contains(faults, each) {
			faults = append(faults, each)
		}
	}
	return faults
}
