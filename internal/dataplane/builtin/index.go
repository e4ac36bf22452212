package builtin

import (
	"slices"

	"github.com/berth-lb/berth/internal/routing"
)

// index finds what else a change touches. No request reads it, so it changes in place, under the proxy's lock.
type index struct {
	routesOf members[routing.Group]
	// routesTo is by a backend's name, and pairsFor by a host.
	routesTo, pairsFor members[string]
}

func newIndex() index {
	return index{routesOf: members[routing.Group]{}, routesTo: members[string]{}, pairsFor: members[string]{}}
}

func (x index) addRoute(name string, spec *routing.Route) {
	x.routesOf.add(spec.Group(), name)
	for _, backend := range backendsOf(spec) {
		x.routesTo.add(backend, name)
	}
}

func (x index) removeRoute(name string, spec *routing.Route) {
	x.routesOf.remove(spec.Group(), name)
	for _, backend := range backendsOf(spec) {
		x.routesTo.remove(backend, name)
	}
}

func backendsOf(spec *routing.Route) (names []string) {
	ofFilters := func(filters []routing.Filter) {
		for _, f := range filters {
			if name := f.Backend(); name != "" {
				names = append(names, name)
			}
		}
	}
	ofFilters(spec.Filters)
	for _, weighted := range spec.Backends {
		names = append(names, weighted.Name)
		ofFilters(weighted.Filters)
	}
	return names
}

// members has a sorted set of names for each key.
type members[K comparable] map[K][]string

func (m members[K]) add(key K, name string) {
	if i, found := slices.BinarySearch(m[key], name); !found {
		m[key] = slices.Insert(m[key], i, name)
	}
}

func (m members[K]) remove(key K, name string) {
	if i, found := slices.BinarySearch(m[key], name); found {
		if m[key] = slices.Delete(m[key], i, i+1); len(m[key]) == 0 {
			delete(m, key)
		}
	}
}
