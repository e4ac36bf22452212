package explain

import (
	"maps"
	"slices"
	"strings"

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

// Title words what Balancer.Claim or Record.Claim holds.
func Title(name string) string {
	if strings.Count(name, "/") == 2 {
		return "Gateway " + strings.TrimPrefix(name, "gateway/")
	}
	return "claim " + name
}

// spans is covers for Gateway API, where a wildcard stands for one label or more.
func spans(pattern, name string) bool { return pattern != "" && routing.HostCovers(pattern, name) }

// ofIngresses is the table without its Gateways' routes.
func ofIngresses(table *routing.Table) *routing.Table {
	next := *table
	next.Routes = maps.Clone(table.Routes)
	maps.DeleteFunc(next.Routes, func(_ string, route routing.Route) bool { return route.VirtualHost != "" })
	return &next
}

// hostedOn are the Gateways' routes on a TCP port whose host fits a name.
func hostedOn(table *routing.Table, port uint16, name string) []routing.Route {
	var routes []routing.Route
	for _, key := range routeNames(table) {
		route := table.Routes[key]
		if host, has := table.VirtualHosts[route.VirtualHost]; has && host.Port == port && host.Protocol != routing.UDP && routing.HostCovers(route.Host, name) {
			routes = append(routes, route)
		}
	}
	return routes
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
		bears := v.route != nil && v.route.Source == fault.Object ||
			v.route == nil && (v.door == nil && !fault.Object.IsGatewayRoute() && !fault.Parent.IsZero() || v.door != nil && v.door.Source == fault.Object)
		if here && bears && !slices.Contains(faults, each) {
			faults = append(faults, each)
		}
	}
	return faults
}
