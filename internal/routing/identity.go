package routing

import (
	"reflect"
	"slices"
)

// This file lets the routes that have the same filter share one copy, and lets others do their work on that copy once.

// FilterID is equal for two filters that are the same copy. It keeps that copy in memory.
type FilterID struct {
	// settings is the pointer in the one field that the filter has set.
	settings any
}

// ID is the zero value for a filter of a later release.
func (f Filter) ID() FilterID {
	fields := reflect.ValueOf(&f).Elem()
	for i := range fields.NumField() {
		if field := fields.Field(i); !field.IsNil() {
			return FilterID{field.Interface()}
		}
	}
	return FilterID{}
}

// Patterns are the regular expressions that a proxy compiles for the filter.
func (f Filter) Patterns() []string {
	var patterns []string
	switch {
	case f.Rewrite != nil:
		patterns = []string{f.Rewrite.Pattern}
	case f.ClientCertificate != nil:
		patterns = []string{f.ClientCertificate.Subject}
	case f.Canary != nil:
		patterns = []string{f.Canary.HeaderPattern}
	case f.ResponseRewrite != nil:
		for _, each := range [...]*Replacement{f.ResponseRewrite.Location, f.ResponseRewrite.CookieDomain, f.ResponseRewrite.CookiePath} {
			if each != nil {
				patterns = append(patterns, each.Pattern)
			}
		}
	}
	return slices.DeleteFunc(patterns, func(pattern string) bool { return pattern == "" })
}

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
