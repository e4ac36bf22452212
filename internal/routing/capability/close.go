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

// This file has the changes that Restrict makes to one route. A route loses a filter if the missing feature is
// optional, and is closed otherwise. A route whose path the provider cannot match is replaced by a closed prefix. A
// pattern is a path that is a string prefix or a regular expression.

// dropOptionalFilters returns the route without the filters that need an optional feature which the provider lacks, and
// a fault for each. Where the provider supports a simpler form of such a filter, that form is kept.
func (p Provider) dropOptionalFilters(route routing.Route) (routing.Route, []fault.Fault) {
	var kept []routing.Filter
	var refusals []fault.Fault
	for _, filter := range route.Filters {
		needs := filter.Needs()
		i := slices.IndexFunc(needs, func(f features.Feature) bool { return f.IsOptional() && !p.Has(f) })
		if i < 0 {
			kept = append(kept, filter)
			continue
		}
		missing := needs[i]
		refusal := p.missingFeatureFault(route.Source, describeRoute(route)+" is served, but one of its settings is ignored", missing)
		switch {
		case filter.Canary != nil && !filter.Canary.Source.IsZero():
			refusal.Object = filter.Canary.Source // The canary Ingress asked for the filter, so it gets the fault.
		// The next two cases keep a simpler form of the filter.
		case missing == features.AffinityOptions:
			kept = append(kept, routing.Filter{Affinity: new(filter.Affinity.WithoutOptions())})
		case missing == features.RedirectOptions:
			kept = append(kept, routing.Filter{Redirect: routing.ToHTTPS(filter.Redirect.Port)})
		case slices.Contains(needs, features.RequestTemplates):
			// The response headers are optional, but the request headers in the same filter are not.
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

// closeRoute returns the route in a form that answers with an error. It removes the backends and most filters.
// A provider inside the cluster keeps source ranges, response headers and the HTTPS redirect, if it supports them.
func (p Provider) closeRoute(route routing.Route) routing.Route {
	route.Backends = nil
	route.Filters = slices.DeleteFunc(slices.Clone(route.Filters), func(f routing.Filter) bool {
		mayStay := f.SourceRanges != nil || f.ResponseHeaders != nil || f.Redirect != nil && f.Redirect.OnlyPlain
		return p.Remote || !mayStay || p.firstMissing(f.Needs()) != ""
	})
	if len(route.Filters) == 0 {
		route.Filters = nil
	}
	// A provider without passthrough terminates the host's TLS itself. A closed default backend then answers the requests.
	if route.Path.Type == routing.PathPassthrough && !p.Has(features.Passthrough) {
		route.Path = routing.PathMatch{Type: routing.PathFallback}
	}
	return route
}

// cannotMatch reports whether a route's path is a pattern that the provider cannot match.
func (p Provider) cannotMatch(route routing.Route) bool {
	if !IsPattern(route.Path) {
		return false
	}
	tooLong := len(route.Path.Value) > routing.LongPath && !p.Has(features.LongPaths)
	return tooLong || p.firstMissing(pathNeeds(route)) != ""
}

// replaceWithClosedPrefix keeps the requests of a removed route from being served by another route. The caller has
// removed the route from the map because the provider cannot match its path.
//
// The function adds a closed prefix route for the directory that contains all the removed route's paths. It also closes
// the host's routes that would win over that prefix for some of those paths. Routes of other namespaces stay open. They
// have their own backends, and a tenant must not be able to close them by writing a pattern.
func (p Provider) replaceWithClosedPrefix(routes map[string]routing.Route, removed routing.Route) []fault.Fault {
	literalStart, directory := enclosingDirectory(removed.Path)
	missing := p.firstMissing(append(pathNeeds(removed), features.LongPaths, features.UnusualCharacters))
	var refusals []fault.Fault
	directoryHasRoute := false
	for _, name := range slices.Sorted(maps.Keys(routes)) {
		route := routes[name]
		isPrefix := route.Path.Type == routing.PathPrefix
		if route.Host != removed.Host || !isPrefix && !IsPattern(route.Path) {
			continue
		}
		path := withFinalSlash(route.Path.Value)
		if isPrefix && path == withFinalSlash(directory) {
			directoryHasRoute = true
		} else {
			// The longest path wins. So a prefix wider than the directory loses to the closed route,
			// and a path longer than the removed one would have got its requests anyway.
			isWider := isPrefix && len(path) <= len(directory)
			isLonger := len(path)-1 > len(removed.Path.Value) // The final slash was added above, and does not count.
			// A pattern is assumed to overlap with the removed path. A prefix overlaps if either text starts with the
			// other.
			overlaps := !isPrefix || eitherIsPrefix(strings.ToLower(path), strings.ToLower(literalStart))
			if isWider || isLonger || !overlaps {
				continue
			}
		}
		if route.Owner != removed.Owner {
			if isPrefix {
				effect := fmt.Sprintf("requests for %s may go to %s of another namespace", describeRoute(removed), describeRoute(route))
				refusals = append(refusals, p.missingFeatureFault(removed.Source, effect, missing))
			}
			continue
		}
		if !route.IsClosed() {
			subject := describeRoute(route) + ", which would get the requests of " + describeRoute(removed) + ","
			refusals = append(refusals, p.closedFault(route.Source, subject, missing))
		}
		routes[name] = p.closeRoute(route)
	}
	if !directoryHasRoute {
		removed.Path = routing.PathMatch{Type: routing.PathPrefix, Value: directory}
		routes[removed.Key()] = p.closeRoute(removed)
	}
	return refusals
}

// enclosingDirectory returns the text that every match of a path starts with, and a directory that contains every
// match. Every provider can match the directory as a prefix.
func enclosingDirectory(path routing.PathMatch) (literalStart, directory string) {
	if path.Type == routing.PathRegex { // The expression ignores case and a prefix does not, so only / contains every match.
		return routing.LiteralPrefix(path.Value), "/"
	}
	end := strings.LastIndexByte(path.Value, '/')
	if end > 0 && end <= routing.LongPath && routing.IsPlainPath(path.Value[:end]) {
		return path.Value, path.Value[:end]
	}
	return path.Value, "/"
}

// withFinalSlash returns the path with exactly one slash at its end.
func withFinalSlash(path string) string { return strings.TrimRight(path, "/") + "/" }

// eitherIsPrefix reports whether one of two texts starts with the other.
func eitherIsPrefix(a, b string) bool { return strings.HasPrefix(a, b) || strings.HasPrefix(b, a) }

// copyUsedBackends adds to a table the backends that its routes and their filters name. It takes them from allBackends.
func copyUsedBackends(table *routing.Table, allBackends map[string]routing.Backend) {
	keep := func(name string) {
		if backend, found := allBackends[name]; found {
			table.Backends[name] = backend
		}
	}
	for _, route := range table.Routes {
		for _, backend := range route.Backends {
			keep(backend.Name)
		}
		for _, filter := range route.Filters {
			keep(filter.Backend())
		}
	}
}
