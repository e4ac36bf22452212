package capability

import (
	"maps"
	"slices"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/features"
)

// This file has the package's entry point, and handles Ingress routes and the claim's listeners. merge.go handles
// Gateway routes. A refusal is a fault about something that the provider does not support. A path is plain if it has no
// character with a special meaning in some provider's configuration, and is unusual otherwise.

// Restrict returns the part of a table that the provider can serve, and a fault for each thing that it had to change.
// The table itself is not changed.
//
// A route or listener that needs a missing feature is closed.
// It stays in the table without a backend, so that its requests cannot fall through to another route.
// If the missing feature is optional, only the filter that needs it is dropped.
func (p Provider) Restrict(table *routing.Table) (*routing.Table, []fault.Fault) {
	if len(p.Lacks) == 0 { // This is the builtin provider.
		return table, nil
	}
	if len(table.VirtualHosts) > 0 {
		ingresses, gateways := splitTable(table)
		ingresses, refusals := p.Restrict(ingresses)
		merged, gatewayRefusals := p.Merge(ingresses, gateways)
		return merged, append(refusals, gatewayRefusals...)
	}
	restricted := *table
	restricted.Routes = maps.Clone(table.Routes)
	restricted.Listeners = slices.Clone(table.Listeners)
	restricted.Backends = map[string]routing.Backend{}

	refusals := p.restrictRoutes(&restricted, table)
	copyUsedBackends(&restricted, table.Backends)
	refusals = append(refusals, p.restrictListeners(&restricted, table)...)
	return &restricted, refusals
}

// restrictRoutes closes, simplifies or removes Ingress routes. It reads the second table, and changes the first table,
// which starts as a copy of the second.
func (p Provider) restrictRoutes(restricted, table *routing.Table) []fault.Fault {
	var refusals []fault.Fault
	// removed has the routes whose paths the provider cannot match, and whose requests must not go to another route.
	var removed []routing.Route
	bypassable := p.bypassableRoutes(table)
	for _, name := range slices.Sorted(maps.Keys(table.Routes)) {
		route, filterFaults := p.dropOptionalFilters(table.Routes[name])
		hasUnusualPath := !IsPattern(route.Path) && !routing.IsPlainPath(route.Path.Value)
		if hasUnusualPath && !p.Has(features.UnusualCharacters) {
			leftOut := p.missingFeatureFault(route.Source, describeRoute(route)+" is left out", features.UnusualCharacters)
			refusals = append(refusals, *leftOut.Closing())
			delete(restricted.Routes, name)
			// The requests may go to a wider route, unless that would skip an access rule.
			if slices.ContainsFunc(route.Filters, routing.Filter.IsAccessRule) {
				removed = append(removed, route)
			}
			continue
		}
		refusal, closed := p.mustClose(route, routeNeeds(route, table), bypassable, table)
		if closed {
			refusals = append(refusals, refusal)
		}
		switch {
		case p.cannotMatch(route):
			removed = append(removed, route)
			delete(restricted.Routes, name)
		case closed:
			restricted.Routes[name] = p.closeRoute(route)
		default:
			restricted.Routes[name] = route
			refusals = append(refusals, filterFaults...)
		}
	}
	for _, route := range removed {
		refusals = append(refusals, p.replaceWithClosedPrefix(restricted.Routes, route)...)
	}
	return refusals
}

// restrictListeners closes the listeners that need a missing feature, and copies the backends of the other listeners.
// It reads the second table, and changes the first.
func (p Provider) restrictListeners(restricted, table *routing.Table) []fault.Fault {
	var refusals []fault.Fault
	for i, listener := range table.Listeners {
		backend, found := table.Backends[listener.Backend]
		missing := p.firstMissing(listenerNeeds(listener, backend))
		switch {
		case listener.ProxyProtocol && !p.Has(features.ProxyProtocolIn):
			missing = features.ProxyProtocolIn
			// Whatever its protocol was, the listener becomes a TCP listener with no backend, which refuses every client.
			restricted.Listeners[i] = routing.Listener{Name: listener.Name, Protocol: routing.TCP, Port: listener.Port}
		case missing != "":
			restricted.Listeners[i].Backend = ""
		case found:
			restricted.Backends[listener.Backend] = backend
		}
		if missing != "" {
			refusals = append(refusals, p.closedFault(objectref.Ref{}, "listener "+listener.Name, missing))
		}
	}
	return refusals
}

// bypassableRoutes returns the routes with access rules, if the provider does not decode paths before it matches them.
// Such a provider sends /%61dmin to the route for /, and the backend then serves /admin.
// So closing the route for /admin is not enough to keep clients out. For any other provider the result is nil.
func (p Provider) bypassableRoutes(table *routing.Table) []routing.Route {
	if p.Has(features.DecodedPaths) {
		return nil
	}
	var protected []routing.Route
	for _, name := range slices.Sorted(maps.Keys(table.Routes)) {
		if slices.ContainsFunc(table.Routes[name].Filters, routing.Filter.IsAccessRule) {
			protected = append(protected, table.Routes[name])
		}
	}
	return protected
}

// mustClose reports whether a route must be closed, and returns the fault that says why. A route must be closed if the
// provider lacks one of the needed features. It must also be closed if a client could use it to get round the access
// rule of a route from bypassableRoutes.
func (p Provider) mustClose(route routing.Route, needs features.Set, bypassable []routing.Route, table *routing.Table) (fault.Fault, bool) {
	if missing := p.firstMissing(needs); missing != "" {
		return p.closedFault(route.Source, describeRoute(route), missing), true
	}
	for _, protected := range bypassable {
		if protected.VirtualHost == route.VirtualHost && canBypass(route, protected, table.Backends) {
			subject := describeRoute(route) + ", through which a client could bypass the access rule of " + describeRoute(protected) + ","
			return p.closedFault(route.Source, subject, p.firstMissing(accessRuleNeeds(protected))), true
		}
	}
	return fault.Fault{}, false
}

// accessRuleNeeds returns the features that a provider needs to enforce a route's access rules.
func accessRuleNeeds(route routing.Route) []features.Feature {
	var needs []features.Feature
	for _, filter := range route.Filters {
		if filter.IsAccessRule() {
			needs = append(needs, filter.Needs()...)
		}
	}
	// DecodedPaths comes last, so a fault names it only if the provider supports the rules themselves.
	return append(needs, features.DecodedPaths)
}

// canBypass reports whether the first route can deliver a request that the backend takes for a request to the second,
// protected route. That needs overlapping hosts and a common backend. An exact path is safe, because it matches only
// one spelling.
func canBypass(route, protected routing.Route, backends map[string]routing.Backend) bool {
	hostsOverlap := routing.HostCovers(route.Host, protected.Host) || routing.HostCovers(protected.Host, route.Host)
	if route.Path.Type == routing.PathExact || !hostsOverlap {
		return false
	}
	// Comparing names is not enough, because annotations and policies can give one Service port several backends.
	isSameServicePort := func(a, b string) bool {
		port := backends[a].Service
		return port != (routing.ServicePort{}) && port == backends[b].Service
	}
	for _, backend := range route.Backends {
		for _, protectedBackend := range protected.Backends {
			if backend.Name == protectedBackend.Name || isSameServicePort(backend.Name, protectedBackend.Name) {
				return true
			}
		}
	}
	return false
}
