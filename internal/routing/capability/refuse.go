package capability

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/berth-lb/berth/internal/routing"
)

// Refusal is a route or listener that is closed for want of a feature, or a route that is served without one.
type Refusal struct {
	// Source is the route's, or empty for a listener.
	Source  string
	Message string
	// Closes says that traffic is refused because of it.
	Closes bool
}

// Restrict closes the routes and listeners that need what the provider lacks. A closed one stays
// in the table with no backend, so that its requests do not fall to another route. What only tunes a route is dropped.
func (p Provider) Restrict(table *routing.Table) (*routing.Table, []Refusal) {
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
	var refusals []Refusal
	refuses := func(source, subject string, needs []Feature) bool {
		lacked := p.firstLacked(needs)
		if lacked != "" {
			refusals = append(refusals, Refusal{source, p.explain(subject, lacked), true})
		}
		return lacked != ""
	}
	guarded := p.unguardable(table)
	var unmatched []routing.Route
	for _, name := range slices.Sorted(maps.Keys(table.Routes)) {
		route, dropped := p.untuned(table.Routes[name])
		if !p.Has(AnyText) && !IsPattern(route.Path) && !IsPlain(route.Path.Value, inPaths) {
			refusals = append(refusals, Refusal{route.Source, describe(route) + " is left out: " + p.Explain(AnyText), true})
			delete(restricted.Routes, name)
			if slices.ContainsFunc(route.Filters, routing.Filter.Guards) {
				unmatched = append(unmatched, route)
			}
			continue
		}
		closed := refuses(route.Source, describe(route), routeNeeds(route, table))
		if refusal, found := p.wayAround(route, guarded); found && !closed {
			closed, refusals = true, append(refusals, refusal)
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
		switch subject := "listener " + listener.Name; {
		case listener.ProxyProtocol && refuses("", subject, []Feature{ProxyProtocolIn}):
			// Whatever it spoke, it now turns every client away.
			restricted.Listeners[i] = routing.Listener{Name: listener.Name, Protocol: routing.TCP, Port: listener.Port}
		case refuses("", subject, listenerNeeds(listener, backend)):
			restricted.Listeners[i].Backend = ""
		case found:
			restricted.Backends[listener.Backend] = backend
		}
	}
	return &restricted, refusals
}

// unguardable lists the routes with guards, if closing those alone would not keep clients
// out: a provider that compares paths as they are sent gives /%61dmin to the route of /.
func (p Provider) unguardable(table *routing.Table) []routing.Route {
	var guarded []routing.Route
	if p.Has(DecodedPaths) {
		return nil
	}
	for _, name := range slices.Sorted(maps.Keys(table.Routes)) {
		if slices.ContainsFunc(table.Routes[name].Filters, routing.Filter.Guards) {
			guarded = append(guarded, table.Routes[name])
		}
	}
	return guarded
}

func guardNeeds(route routing.Route) []Feature {
	var needs []Feature
	for _, filter := range route.Filters {
		if filter.Guards() {
			needs = append(needs, filterNeeds(filter)...)
		}
	}
	return append(needs, DecodedPaths)
}

// leadsTo says that a route can hand the backend of another a request that it reads as that other's.
func leadsTo(route, other routing.Route) bool {
	covers := func(wider, host string) bool {
		suffix, wild := strings.CutPrefix(wider, "*")
		return wider == host || wider == "" || wild && strings.HasSuffix(host, suffix)
	}
	// An Ingress whose annotations change a backend has a copy of it, with its own name after an "@".
	service := func(share routing.WeightedBackend) string {
		name, _, _ := strings.Cut(share.Name, "@")
		return name
	}
	return route.Path.Type != routing.PathExact && (covers(route.Host, other.Host) || covers(other.Host, route.Host)) &&
		slices.ContainsFunc(route.Backends, func(share routing.WeightedBackend) bool {
			return slices.ContainsFunc(other.Backends, func(theirs routing.WeightedBackend) bool { return service(theirs) == service(share) })
		})
}

func describe(route routing.Route) string {
	// A path is a tenant's text, and must not be able to forge a line.
	const shown = 80
	quoted := strconv.Quote(route.Path.Value[:min(len(route.Path.Value), shown)])
	path := quoted[1 : len(quoted)-1]
	if len(route.Path.Value) > shown { // An event is cut short, and the remedy comes last.
		path += "..."
	}
	switch {
	case route.Path.Type == routing.PathFallback && route.Host == "":
		return "the default backend"
	case route.Path.Type == routing.PathFallback:
		return "the default backend of " + route.Host
	case route.Host == "" && route.Path.Type == routing.PathStream:
		return "the route"
	case route.Host == "":
		return "path " + path
	}
	return "the route " + route.Host + path
}

func (p Provider) explain(subject string, feature Feature) string {
	return subject + " is closed: " + p.Explain(feature)
}

// Explain names a feature that the provider lacks, and the providers that have it.
func (p Provider) Explain(feature Feature) string {
	var able []string
	for _, other := range All() {
		if other.Has(feature) {
			able = append(able, other.Name)
		}
	}
	return fmt.Sprintf("provider %s has no %s; do without, or use a class with provider %s", p.Name, feature, strings.Join(able, " or "))
}
