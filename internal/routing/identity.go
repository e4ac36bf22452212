package routing

import (
	"reflect"
	"slices"
)

// This file lets the routes that have the same filter share one copy, and lets others do their work on that copy once.

// FilterID is equal for two filters that are the same copy. It keeps that copy in memory.
type FilterID struct {
	settings settings
}

// ID is the zero value for a filter of an unknown kind.
func (f Filter) ID() FilterID { return FilterID{f.kind().settings} }

// FilterPool hands the routes of one object the same copy of a filter. The zero value is ready.
type FilterPool struct {
	// latest has the last filter of each kind, and list the last list.
	latest map[reflect.Type]Filter
	list   []Filter
}

// Share replaces each filter that equals the last of its kind with that one. It takes over the list.
func (p *FilterPool) Share(filters []Filter) []Filter {
	if len(filters) == 0 {
		return filters
	}
	if p.latest == nil {
		p.latest = map[reflect.Type]Filter{}
	}
	for i, filter := range filters {
		settings := filter.ID().settings
		kind := reflect.TypeOf(settings)
		if latest, found := p.latest[kind]; found && reflect.DeepEqual(latest.ID().settings, settings) {
			filters[i] = latest
		} else {
			p.latest[kind] = filter
		}
	}
	if !slices.Equal(filters, p.list) {
		p.list = slices.Clip(filters)
	}
	return p.list
}

// comparisons remembers which copies of filters are equal, so that a filter of a thousand routes is read once.
type comparisons map[[2]FilterID]bool

func (c comparisons) sameRoute(x, y Route) bool {
	sameShare := func(a, b WeightedBackend) bool {
		return a.Name == b.Name && a.Weight == b.Weight && slices.EqualFunc(a.Filters, b.Filters, c.sameFilter)
	}
	if !slices.EqualFunc(x.Backends, y.Backends, sameShare) || !slices.EqualFunc(x.Filters, y.Filters, c.sameFilter) {
		return false
	}
	x.Backends, x.Filters, y.Backends, y.Filters = nil, nil, nil, nil
	return reflect.DeepEqual(x, y)
}

func (c comparisons) sameFilter(x, y Filter) bool {
	if x == y {
		return true
	}
	pair := [2]FilterID{x.ID(), y.ID()}
	same, known := c[pair]
	if !known {
		same = reflect.DeepEqual(pair[0].settings, pair[1].settings)
		c[pair] = same
	}
	return same
}

// sameEntry compares two entries of one of a table's maps.
func sameEntry[T any](known comparisons, x, y T) bool {
	if route, isRoute := any(&x).(*Route); isRoute {
		return known.sameRoute(*route, *any(&y).(*Route))
	}
	return reflect.DeepEqual(x, y)
}
