package capability

import (
	"maps"
	"slices"
	"strings"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/features"
	"github.com/berth-lb/berth/internal/routing/match"
)

// This file does for Gateway routes what restrict.go does for Ingress routes. A virtual host is one listener of a
// Gateway, with its own routes. A route's needs are the features that a provider must have to serve the route. A path
// is plain if it has no character with a special meaning in some provider's configuration.

// Merge adds the routes of Gateways to the table of Ingresses, and closes what the provider cannot serve of them.
// The first table must have been through Restrict. The second table has the virtual hosts, their routes, and the
// backends and certificates that they use. Neither table is changed.
//
// Only the builtin proxy knows virtual hosts. For every other provider, the result is simple enough for
// match.Router.Flatten. Gateway routes match only by host and plain path, TCP and UDP listeners name their backends,
// and certificates name their hosts.
func (p Provider) Merge(ingresses, gateways *routing.Table) (*routing.Table, []fault.Fault) {
	merged := *ingresses
	merged.VirtualHosts = gateways.VirtualHosts
	merged.Routes = union(ingresses.Routes, gateways.Routes)
	merged.Backends = union(ingresses.Backends, gateways.Backends)
	merged.Certificates = union(ingresses.Certificates, gateways.Certificates)
	if len(p.Lacks) == 0 { // This is the builtin provider.
		return &merged, nil
	}
	// The table has one copy of a Gateway route for each virtual host that serves it.
	// The copies have the same faults, and Refusals drops the duplicates.
	var refusals Refusals
	refusals.add(p.restrictGatewayRoutes(&merged, slices.Sorted(maps.Keys(gateways.Routes)))...)

	// Keep only the Gateways' backends that are still in use, since the others may have settings that the provider lacks.
	allBackends := merged.Backends
	merged.Backends = union(ingresses.Backends, nil)
	copyUsedBackends(&merged, allBackends)

	router := match.Compile(&merged)
	setStreamBackends(&merged, router)
	refusals.add(p.assignCertificateHosts(&merged, router)...)
	for _, name := range slices.Sorted(maps.Keys(gateways.VirtualHosts)) {
		virtualHost := gateways.VirtualHosts[name]
		var needs features.Set
		needs.Add(features.ClientValidation, virtualHost.Clients != nil)
		needs.Add(features.TLSTermination, virtualHost.Protocol == routing.TLS && !virtualHost.Passthrough)
		if missing := p.firstMissing(needs); missing != "" {
			refusals.add(*p.closedFault(virtualHost.Source, "the listener", missing).InPart(virtualHost.Section))
		}
	}
	return &merged, refusals.Faults
}

// union returns a new map with the entries of both maps. If both have a key, the second map's entry wins.
func union[T any](first, second map[string]T) map[string]T {
	both := make(map[string]T, len(first)+len(second))
	maps.Copy(both, first)
	maps.Copy(both, second)
	return both
}

// splitTable separates a merged table into the two arguments of Merge. The table may have been merged for any provider.
func splitTable(table *routing.Table) (ingresses, gateways *routing.Table) {
	ingresses = new(*table)
	ingresses.VirtualHosts = nil
	ingresses.Routes = table.IngressRoutes()

	gateways = &routing.Table{VirtualHosts: table.VirtualHosts, Routes: maps.Clone(table.Routes), Backends: table.Backends}
	maps.DeleteFunc(gateways.Routes, func(_ string, route routing.Route) bool { return route.VirtualHost == "" })
	return ingresses, gateways
}

// unmatchableRoute is a Gateway route whose path or conditions the provider cannot match, and the feature that is missing.
type unmatchableRoute struct {
	name    string
	route   routing.Route
	missing features.Feature
}

// restrictGatewayRoutes closes or simplifies the named routes of a table, in place, and returns the faults.
func (p Provider) restrictGatewayRoutes(table *routing.Table, names []string) []fault.Fault {
	var refusals []fault.Fault
	var unmatchable []unmatchableRoute
	byVirtualHost := map[string][]string{}
	// These are the routes whose access rules a client could get round through another route; see bypassableRoutes.
	allBypassable := p.bypassableRoutes(table)
	for _, name := range names {
		route, faults := p.dropOptionalFilters(table.Routes[name])
		byVirtualHost[route.VirtualHost] = append(byVirtualHost[route.VirtualHost], name)
		virtualHost := table.VirtualHosts[route.VirtualHost]
		isStream := virtualHost.Protocol == routing.TCP || virtualHost.Protocol == routing.UDP
		if isStream || !p.Has(features.Weights) {
			// A backend with weight zero gets no traffic, so it must not make the route need weighted backends.
			hasNoWeight := func(backend routing.WeightedBackend) bool { return backend.Weight == 0 }
			route.Backends = slices.DeleteFunc(slices.Clone(route.Backends), hasNoWeight)
		}

		var needs []features.Feature
		var bypassable []routing.Route // This stays nil for a stream, which has no path that a backend could misread.
		if !isStream {
			needs = routeNeeds(route, table)
			bypassable = allBypassable
		} else if len(route.Backends) > 0 {
			listener := routing.Listener{Protocol: virtualHost.Protocol}
			needs = listenerNeeds(listener, table.Backends[route.Backends[0].Name])
			needs = append(needs, gatewayNeeds(route, table)...)
			needs = append(needs, filterNeeds(route)...)
		}
		if missing := p.firstMissing(matchNeeds(route)); missing != "" {
			unmatchable = append(unmatchable, unmatchableRoute{name, route, missing})
			needs = []features.Feature{missing}
		}
		if refusal, closed := p.mustClose(route, needs, bypassable, table); closed {
			faults = []fault.Fault{refusal}
			route.Backends, route.Filters = nil, nil
		}
		table.Routes[name] = route
		refusals = append(refusals, faults...)
	}
	for _, each := range unmatchable {
		refusals = append(refusals, p.widenClosedRoute(table.Routes, each, byVirtualHost[each.route.VirtualHost])...)
	}
	return refusals
}

// matchNeeds returns the features that a provider needs just to match a Gateway route's path and conditions.
func matchNeeds(route routing.Route) []features.Feature {
	needs := gatewayNeeds(routing.Route{Path: route.Path, When: route.When}, &routing.Table{})
	needs.Add(features.LongPaths, len(route.Path.Value) > routing.LongPath)
	needs.Add(features.UnusualCharacters, !routing.IsPlainPath(route.Path.Value))
	return needs
}

// widenClosedRoute gives an unmatchable route, which is closed already, a wider match that the provider supports.
// The wider match includes every request of the original, so those requests still get an error.
//
// A sibling is a route of the same virtual host, and siblings has the names of all of them.
// A sibling that could win over the widened route for some of the original's requests is closed too.
func (p Provider) widenClosedRoute(routes map[string]routing.Route, refused unmatchableRoute, siblings []string) []fault.Fault {
	isRegex := refused.route.Path.Type == routing.PathWholeRegex
	literalStart := refused.route.Path.Value
	if isRegex {
		literalStart = routing.LiteralPrefix(literalStart)
	}
	widened := routes[refused.name]
	widened.When = routing.Conditions{}
	if isRegex || p.firstMissing(matchNeeds(widened)) != "" {
		widened.Path = routing.PathMatch{Type: routing.PathPrefix, Value: plainDirectory(literalStart)}
	}
	routes[refused.name] = widened

	directory := withFinalSlash(widened.Path.Value)
	var refusals []fault.Fault
	for _, name := range siblings {
		sibling := routes[name]
		alreadyClosed := len(sibling.Backends) == 0 && len(sibling.Filters) == 0
		if sibling.Host != widened.Host || sibling.Path.Type != widened.Path.Type || alreadyClosed {
			continue
		}
		competes := sibling.Path.Value == widened.Path.Value
		if sibling.Path.Type == routing.PathPrefix {
			prefix := withFinalSlash(sibling.Path.Value)
			// An expression wins over every prefix, however long. The widened route would lose to a longer prefix.
			takesRegexRequests := isRegex && strings.HasPrefix(prefix, directory) && eitherIsPrefix(prefix, literalStart)
			competes = prefix == directory || takesRegexRequests
		}
		if competes {
			subject := describeRoute(sibling) + ", which would get requests of " + refused.route.Source.String() + ","
			refusals = append(refusals, p.closedFault(sibling.Source, subject, refused.missing))
			sibling.Backends, sibling.Filters = nil, nil
			routes[name] = sibling
		}
	}
	return refusals
}

// plainDirectory returns the deepest directory above a path that is short and plain enough for every provider.
func plainDirectory(path string) string {
	path = path[:min(len(path), routing.LongPath)]
	if end := strings.IndexFunc(path, func(c rune) bool { return !routing.IsPlainPath(string(c)) }); end >= 0 {
		path = path[:end]
	}
	if slash := strings.LastIndexByte(path, '/'); slash > 0 {
		return path[:slash]
	}
	return "/"
}

// setStreamBackends sets the Backend of each TCP or UDP listener that has a Gateway route to that route's backend.
func setStreamBackends(table *routing.Table, router *match.Router) {
	table.Listeners = slices.Clone(table.Listeners)
	for i, listener := range table.Listeners {
		if listener.Protocol != routing.TCP && listener.Protocol != routing.UDP {
			continue
		}
		if name, found := router.StreamOf(listener); found {
			table.Listeners[i].Backend = ""
			if backends := table.Routes[name].Backends; len(backends) > 0 {
				table.Listeners[i].Backend = backends[0].Name
			}
		}
	}
}
