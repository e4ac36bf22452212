package routing

import (
	"reflect"
	"slices"
)

// Many routes often have the same filter, such as one large password file. This file lets those routes share one copy
// of its settings, so that other code can compare, encode or compile the settings once.

// FilterID identifies a filter's settings by their address in memory.
// Two filters have the same ID only if they share one copy of the settings. Keeping an ID keeps that copy in memory.
type FilterID struct {
	settings settings
}

// ID returns the filter's identity. It returns the zero value for a filter of an unknown kind.
func (f Filter) ID() FilterID { return FilterID{f.kind().settings} }

// FilterPool makes the routes of one object share equal filters. The zero value is ready to use.
type FilterPool struct {
	// latest has the most recent filter of each kind.
	latest map[reflect.Type]Filter
	// latestList is the list that Share returned most recently.
	latestList []Filter
}

// Share returns a list that equals the given list, but reuses earlier copies of the filters.
// A filter that equals the most recent filter of its kind is replaced by that filter.
// Share may change and keep the slice, so the caller must use only the result.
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
	if !slices.Equal(filters, p.latestList) {
		p.latestList = slices.Clip(filters)
	}
	return p.latestList
}

// filterComparisons caches whether two copies of a filter are equal.
// So a filter that a thousand routes share is compared only once.
type filterComparisons map[[2]FilterID]bool

// sameRoute reports whether two routes are deeply equal. It uses the cache for their filters.
func (c filterComparisons) sameRoute(x, y Route) bool {
	sameBackend := func(a, b WeightedBackend) bool {
		return a.Name == b.Name && a.Weight == b.Weight && slices.EqualFunc(a.Filters, b.Filters, c.sameFilter)
	}
	if !slices.EqualFunc(x.Backends, y.Backends, sameBackend) || !slices.EqualFunc(x.Filters, y.Filters, c.sameFilter) {
		return false
	}
	x.Backends, y.Backends = nil, nil
	x.Filters, y.Filters = nil, nil
	return reflect.DeepEqual(x, y)
}

func (c filterComparisons) sameFilter(x, y Filter) bool {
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

// sameEntry reports whether two routes, backends or certificates are deeply equal.
func sameEntry[T any](comparisons filterComparisons, x, y T) bool {
	if route, isRoute := any(&x).(*Route); isRoute {
		return comparisons.sameRoute(*route, *any(&y).(*Route))
	}
	return reflect.DeepEqual(x, y)
}
