package capability

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/features"
)

// untuned takes from a route the filters that only tune it and that the provider lacks.
func (p Provider) untuned(route routing.Route) (routing.Route, []fault.Fault) {
	var kept []routing.Filter
	var refusals []fault.Fault
	for _, filter := range route.Filters {
		needs := filter.Needs()
		i := slices.IndexFunc(needs, func(f features.Feature) bool { return f.Tunes() && !p.Has(f) })
		if i < 0 {
			kept = append(kept, filter)
			continue
		}
		refusal := p.lacking(route.Source, describe(route)+" is served without a setting", needs[i])
		switch {
		case filter.Canary != nil && !filter.Canary.Source.IsZero():
			refusal.Object = filter.Canary.Source
		case needs[i] == features.AffinityOptions:
			kept = append(kept, routing.Filter{Affinity: new(filter.Affinity.Plain())})
		case needs[i] == features.RedirectOptions:
			kept = append(kept, routing.Filter{Redirect: routing.ToHTTPS(filter.Redirect.Port)})
		case slices.Contains(needs, features.RequestTemplates):
			kept = append(kept, routing.Filter{TemplatedHeaders: &routing.TemplatedHeaders{Request: filter.TemplatedHeaders.Request}})
		}
		if !slices.Contains(refusals, refusal) {
			refusals = append(refusals, refusal)
		}
	}
	if len(refusals) > 0 {
		route.Filters = kept
	}
	return route, refusals
}

// shut leaves a route nothing that could serve a request, and nothing that the provider cannot be sent.
func (p Provider) shut(route routing.Route) routing.Route {
	route.Backends = nil
	route.Filters = slices.DeleteFunc(slices.Clone(route.Filters), func(f routing.Filter) bool {
		harmless := f.SourceRanges != nil || f.ResponseHeaders != nil || f.Redirect != nil && f.Redirect.OnlyPlain
		return p.Remote || !harmless || p.firstLacked(f.Needs()) != ""
	})
	if len(route.Filters) == 0 {
		route.Filters = nil
	}
	// The engine cannot take its connections aside, so its requests get an error in their place.
	if route.Path.Type == routing.PathPassthrough && !p.Has(features.Passthrough) {
		route.Path = routing.PathMatch{Type: routing.PathFallback}
	}
	return route
}

// cannotMatch says that a route's path is a pattern that the provider cannot be given.
func (p Provider) cannotMatch(route routing.Route) bool {
	return IsPattern(route.Path) && (len(route.Path.Value) > routing.LongPath && !p.Has(features.LongPaths) || p.firstLacked(pathNeeds(route)) != "")
}

// cover puts a closed prefix in place of a pattern, and closes the host's prefixes that would get the pattern's requests.
// Those of other namespaces stay open: they have other backends, and a pattern must not be a way to close them.
func (p Provider) cover(routes map[string]routing.Route, pattern routing.Route) []fault.Fault {
	start, folder := pattern.Path.Value, "/"
	if pattern.Path.Type == routing.PathRegex { // It matches in any case, so no folder holds all its paths.
		start = routing.LiteralPrefix(pattern.Path.Value)
	} else if end := strings.LastIndexByte(start, '/'); end > 0 && end <= routing.LongPath && routing.IsPlainPath(start[:end]) {
		folder = start[:end]
	}
	lacked := p.firstLacked(append(pathNeeds(pattern), features.LongPaths, features.AnyText))
	var refusals []fault.Fault
	covered := false
	for _, name := range slices.Sorted(maps.Keys(routes)) {
		route := routes[name]
		own := strings.TrimRight(route.Path.Value, "/") + "/"
		if route.Host != pattern.Host || route.Path.Type != routing.PathPrefix && !IsPattern(route.Path) {
			continue
		}
		mine, theirs := strings.ToLower(own), strings.ToLower(start)
		overlaps := IsPattern(route.Path) || strings.HasPrefix(mine, theirs) || strings.HasPrefix(theirs, mine)
		same := !IsPattern(route.Path) && own == strings.TrimRight(folder, "/")+"/"
		wider := !IsPattern(route.Path) && len(own) <= len(folder) // The closed folder stands before it.
		if covered = covered || same; !same && (wider || !overlaps || len(own)-1 > len(pattern.Path.Value)) {
			continue
		}
		if route.Owner != pattern.Owner {
			if !IsPattern(route.Path) {
				effect := fmt.Sprintf("requests for %s may go to %s of another namespace", describe(pattern), describe(route))
				refusals = append(refusals, p.lacking(pattern.Source, effect, lacked))
			}
			continue
		}
		if !route.Shut() {
			refusals = append(refusals, p.closed(route.Source, describe(route)+", which would get the requests of "+describe(pattern)+",", lacked))
		}
		routes[name] = p.shut(route)
	}
	if pattern.Path = (routing.PathMatch{Type: routing.PathPrefix, Value: folder}); !covered {
		routes[pattern.Key()] = p.shut(pattern)
	}
	return refusals
}

// keepBackends gives a table the backends that its routes and their filters name.
func keepBackends(table *routing.Table, all map[string]routing.Backend) {
	keep := func(name string) {
		if backend, found := all[name]; found {
			table.Backends[name] = backend
		}
	}
	for _, route := range table.Routes {
		for _, share := range route.Backends {
			keep(share.Name)
		}
		for _, filter := range route.Filters {
			keep(filter.Backend())
		}
	}
}
