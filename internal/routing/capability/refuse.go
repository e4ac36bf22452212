package capability

import (
	"maps"
	"slices"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/features"
)

// Restrict closes the routes and listeners that need what the provider lacks. A closed one stays
// in the table with no backend, so that its requests do not fall to another route. What only tunes a route is dropped.
func (p Provider) Restrict(table *routing.Table) (*routing.Table, []fault.Fault) {
	if len(p.Lacks) == 0 {
		return table, nil
	}
	if len(table.VirtualHosts) > 0 {
		base, part := split(table)
		base, refusals := p.Restrict(base)
		merged, more := p.Merge(base, part)
		return merged, append(refusals, more...)
	}
	restricted := *table
	restricted.Routes, restricted.Listeners, restricted.Backends = maps.Clone(table.Routes), slices.Clone(table.Listeners), map[string]routing.Backend{}
	var refusals []fault.Fault
	guarded := p.unguardable(table)
	var unmatched []routing.Route
	for _, name := range slices.Sorted(maps.Keys(table.Routes)) {
		route, dropped := p.untuned(table.Routes[name])
		if !p.Has(features.AnyText) && !IsPattern(route.Path) && !routing.IsPlainPath(route.Path.Value) {
			refusals = append(refusals, *p.lacking(route.Source, describe(route)+" is left out", features.AnyText).Closing())
			delete(restricted.Routes, name)
			if slices.ContainsFunc(route.Filters, routing.Filter.Guards) {
				unmatched = append(unmatched, route)
			}
			continue
		}
		refusal, closed := p.mustClose(route, routeNeeds(route, table), guarded, table)
		if closed {
			refusals = append(refusals, refusal)
		}
		switch {
		case p.cannotMatch(route):
			unmatched = append(unmatched, route)
			delete(restricted.Routes, name)
		case closed:
			restricted.Routes[name] = p.shut(route)
		default:
			restricted.Routes[name], refusals = route, append(refusals, dropped...)
		}
	}
	for _, pattern := range unmatched {
		refusals = append(refusals, p.cover(restricted.Routes, pattern)...)
	}
	keepBackends(&restricted, table.Backends)
	for i, listener := range table.Listeners {
		backend, found := table.Backends[listener.Backend]
		lacked := p.firstLacked(listenerNeeds(listener, backend))
		switch {
		case listener.ProxyProtocol && !p.Has(features.ProxyProtocolIn):
			lacked = features.ProxyProtocolIn
			// Whatever it spoke, it now turns every client away.
			restricted.Listeners[i] = routing.Listener{Name: listener.Name, Protocol: routing.TCP, Port: listener.Port}
		case lacked != "":
			restricted.Listeners[i].Backend = ""
		case found:
			restricted.Backends[listener.Backend] = backend
		}
		if lacked != "" {
			refusals = append(refusals, p.closed(objectref.Ref{}, "listener "+listener.Name, lacked))
		}
	}
	return &restricted, refusals
}

// unguardable lists the routes with guards, if closing those alone would not keep clients
// out: a provider that compares paths as they are sent gives /%61dmin to the route of /.
func (p Provider) unguardable(table *routing.Table) []routing.Route {
	var guarded []routing.Route
	if p.Has(features.DecodedPaths) {
		return nil
	}
	for _, name := range slices.Sorted(maps.Keys(table.Routes)) {
		if slices.ContainsFunc(table.Routes[name].Filters, routing.Filter.Guards) {
			guarded = append(guarded, table.Routes[name])
		}
	}
	return guarded
}

// mustClose refuses a route that needs what the provider lacks, or by which a client could reach one of the routes from unguardable.
func (p Provider) mustClose(route routing.Route, needs features.Set, guarded []routing.Route, table *routing.Table) (fault.Fault, bool) {
	if lacked := p.firstLacked(needs); lacked != "" {
		return p.closed(route.Source, describe(route), lacked), true
	}
	i := slices.IndexFunc(guarded, func(other routing.Route) bool {
		return other.VirtualHost == route.VirtualHost && leadsTo(route, other, table.Backends)
	})
	if i < 0 {
		return fault.Fault{}, false
	}
	subject := describe(route) + ", by which a client could reach " + describe(guarded[i]) + ","
	return p.closed(route.Source, subject, p.firstLacked(guardNeeds(guarded[i]))), true
}

func guardNeeds(route routing.Route) []features.Feature {
	var needs []features.Feature
	for _, filter := range route.Filters {
		if filter.Guards() {
			needs = append(needs, filter.Needs()...)
		}
	}
	return append(needs, features.DecodedPaths)
}

// leadsTo says that a route can hand the backend of another a request that it reads as that other's.
func leadsTo(route, other routing.Route, backends map[string]routing.Backend) bool {
	// Annotations and policies give one port of a Service several backends.
	samePort := func(a, b string) bool {
		return a == b || backends[a].Service != (routing.ServicePort{}) && backends[a].Service == backends[b].Service
	}
	return route.Path.Type != routing.PathExact && (routing.HostCovers(route.Host, other.Host) || routing.HostCovers(other.Host, route.Host)) &&
		slices.ContainsFunc(route.Backends, func(share routing.WeightedBackend) bool {
			return slices.ContainsFunc(other.Backends, func(theirs routing.WeightedBackend) bool { return samePort(theirs.Name, share.Name) })
		})
}
