package capability

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/features"
	"github.com/berth-lb/berth/internal/routing/match"
)

// Merge adds what Gateways ask for to the Ingresses' table, which has been restricted, as far as the provider can serve it.
// The part has virtual hosts, their routes, and the backends and certificates that those name. Neither table is changed.
//
// For any provider but the builtin one, what comes out can be spelled by match.Router.Outline: matches are by host
// and plain path, TCP and UDP listeners name their backends, and certificates name their hosts.
func (p Provider) Merge(base, part *routing.Table) (*routing.Table, []fault.Fault) {
	merged := *base
	merged.VirtualHosts = part.VirtualHosts
	merged.Routes, merged.Backends, merged.Certificates = union(base.Routes, part.Routes), union(base.Backends, part.Backends), union(base.Certificates, part.Certificates)
	if len(p.Lacks) == 0 {
		return &merged, nil
	}
	var refusals Refusals // A route has a copy on each listener, and each copy has the same faults.
	refusals.add(p.lowerRoutes(&merged, slices.Sorted(maps.Keys(part.Routes)))...)
	all := merged.Backends
	merged.Backends = union(base.Backends, nil)
	keepBackends(&merged, all)
	router := match.Compile(&merged)
	lowerStreams(&merged, router)
	refusals.add(p.lowerCertificates(&merged, router)...)
	for _, name := range slices.Sorted(maps.Keys(part.VirtualHosts)) {
		if host := part.VirtualHosts[name]; host.Clients != nil && !p.Has(features.ClientValidation) {
			refusals.add(*p.closed(host.Source, "the listener", features.ClientValidation).In(host.Section))
		} else if host.Protocol == routing.TLS && !host.Passthrough && !p.Has(features.TLSTermination) {
			refusals.add(*p.closed(host.Source, "the listener", features.TLSTermination).In(host.Section))
		}
	}
	return &merged, refusals.Faults
}

func union[T any](first, second map[string]T) map[string]T {
	both := make(map[string]T, len(first)+len(second))
	maps.Copy(both, first)
	maps.Copy(both, second)
	return both
}

// split undoes Merge, whichever provider it was for.
func split(table *routing.Table) (base, part *routing.Table) {
	base, part = new(*table), &routing.Table{VirtualHosts: table.VirtualHosts, Routes: maps.Clone(table.Routes), Backends: table.Backends}
	base.VirtualHosts, base.Routes = nil, table.PlainRoutes()
	maps.DeleteFunc(part.Routes, func(_ string, route routing.Route) bool { return route.VirtualHost == "" })
	return base, part
}

// unmatched is a route whose match the provider cannot make.
type unmatched struct {
	name   string
	route  routing.Route
	lacked features.Feature
}

func (p Provider) lowerRoutes(table *routing.Table, names []string) []fault.Fault {
	var refusals []fault.Fault
	var wide []unmatched
	neighbours, guarded := map[string][]string{}, p.unguardable(table)
	for _, name := range names {
		route, dropped := p.untuned(table.Routes[name])
		neighbours[route.VirtualHost] = append(neighbours[route.VirtualHost], name)
		host := table.VirtualHosts[route.VirtualHost]
		stream := host.Protocol == routing.TCP || host.Protocol == routing.UDP
		if stream || !p.Has(features.Weights) { // A weight of zero asks for nothing.
			route.Backends = slices.DeleteFunc(slices.Clone(route.Backends), func(share routing.WeightedBackend) bool { return share.Weight == 0 })
		}
		var needs []features.Feature
		var reachable []routing.Route // A stream has no path that could be misread.
		if !stream {
			needs, reachable = routeNeeds(route, table), guarded
		} else if len(route.Backends) > 0 {
			needs = append(listenerNeeds(routing.Listener{Protocol: host.Protocol}, table.Backends[route.Backends[0].Name]), slices.Concat(gatewayNeeds(route, table), filterNeeds(route))...)
		}
		if lacked := p.firstLacked(matchNeeds(route)); lacked != "" {
			wide, needs = append(wide, unmatched{name, route, lacked}), []features.Feature{lacked}
		}
		if refusal, closed := p.mustClose(route, needs, reachable, table); closed {
			dropped, route.Backends, route.Filters = []fault.Fault{refusal}, nil, nil
		}
		table.Routes[name], refusals = route, append(refusals, dropped...)
	}
	for _, each := range wide {
		refusals = append(refusals, p.widen(table.Routes, each, neighbours[each.route.VirtualHost])...)
	}
	return refusals
}

func matchNeeds(route routing.Route) []features.Feature {
	needs := gatewayNeeds(routing.Route{Path: route.Path, When: route.When}, &routing.Table{})
	needs.Add(features.LongPaths, len(route.Path.Value) > routing.LongPath)
	needs.Add(features.AnyText, !routing.IsPlainPath(route.Path.Value))
	return needs
}

// widen gives a closed route a match that the provider can make and that holds all its requests.
// The routes of the same listener and host that would take some of those from it are closed too.
func (p Provider) widen(routes map[string]routing.Route, refused unmatched, neighbours []string) []fault.Fault {
	closed, path := routes[refused.name], refused.route.Path
	closed.When = routing.Conditions{}
	start, regex := path.Value, path.Type == routing.PathWholeRegex
	if regex {
		start = routing.LiteralPrefix(path.Value)
	}
	if regex || p.firstLacked(matchNeeds(closed)) != "" {
		folder := start[:min(len(start), routing.LongPath)]
		if end := strings.IndexFunc(folder, func(c rune) bool { return !routing.IsPlainPath(string(c)) }); end >= 0 {
			folder = folder[:end]
		}
		closed.Path = routing.PathMatch{Type: routing.PathPrefix, Value: cmp.Or(folder[:max(strings.LastIndexByte(folder, '/'), 0)], "/")}
	}
	routes[refused.name] = closed
	folder := strings.TrimRight(closed.Path.Value, "/") + "/"
	var refusals []fault.Fault
	for _, name := range neighbours {
		other := routes[name]
		if other.Host != closed.Host || other.Path.Type != closed.Path.Type || len(other.Backends)+len(other.Filters) == 0 {
			continue
		}
		rival := other.Path.Value == closed.Path.Value
		if own := strings.TrimRight(other.Path.Value, "/") + "/"; other.Path.Type == routing.PathPrefix {
			// An expression outranks every prefix, however long.
			rival = own == folder || regex && strings.HasPrefix(own, folder) && (strings.HasPrefix(own, start) || strings.HasPrefix(start, own))
		}
		if rival {
			subject := describe(other) + ", which would get requests of " + refused.route.Source.String() + ","
			refusals = append(refusals, p.closed(other.Source, subject, refused.lacked))
			other.Backends, other.Filters = nil, nil
			routes[name] = other
		}
	}
	return refusals
}

// lowerStreams gives each TCP and UDP listener the backend of its route.
func lowerStreams(table *routing.Table, router *match.Router) {
	table.Listeners = slices.Clone(table.Listeners)
	for i, listener := range table.Listeners {
		if listener.Protocol != routing.TCP && listener.Protocol != routing.UDP {
			continue
		}
		if name, found := router.StreamOf(listener); found {
			table.Listeners[i].Backend = ""
			if shares := table.Routes[name].Backends; len(shares) > 0 {
				table.Listeners[i].Backend = shares[0].Name
			}
		}
	}
}
