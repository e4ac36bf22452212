package explain

import (
	"slices"

	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/routing"
)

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
