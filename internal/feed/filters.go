package feed

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/berth-lb/berth/internal/routing"
)

// A large filter, such as a list of source ranges, is an entry of its own, and the routes that have it refer to that entry.

const (
	// keyFilter is followed by a digest of the filter, so a route's text changes whenever its filter does.
	keyFilter = "filter/"
	// largeFilter is the length of text from which a reference is worth its own entry.
	largeFilter = 200
)

// wireFilter is a filter, or a reference to one.
type wireFilter struct {
	routing.Filter
	Shared string `json:"shared,omitempty"`
}

type wireShare struct {
	routing.WeightedBackend
	Filters []wireFilter `json:"filters,omitempty"`
}

type wireRoute struct {
	routing.Route
	Backends []wireShare  `json:"backends,omitempty"`
	Filters  []wireFilter `json:"filters,omitempty"`
}

// filterEntries keeps an encoder's entries of filters for as long as some route refers to them. The zero value is ready.
type filterEntries struct {
	// users counts the references to each digest, and byRoute lists those of each route that has any.
	users   map[string]int
	byRoute map[string][]string
}

// routeEncoder encodes the routes that change in one step, and reads each copy of a filter once.
type routeEncoder struct {
	*filterEntries
	into *Edition
	// digests is empty for a filter that stays within its routes.
	digests map[routing.FilterID]string
	// released are the digests that have lost a reference.
	released []string
}

func (f *filterEntries) begin(into *Edition) *routeEncoder {
	if f.users == nil {
		f.users, f.byRoute = map[string]int{}, map[string][]string{}
	}
	return &routeEncoder{filterEntries: f, into: into, digests: map[routing.FilterID]string{}}
}

// set writes a route's entry, or removes it if the route is not present.
func (e *routeEncoder) set(name string, route routing.Route, present bool) error {
	for _, digest := range e.byRoute[name] {
		e.users[digest]--
		e.released = append(e.released, digest)
	}
	delete(e.byRoute, name)

	wire := wireRoute{Route: route}
	var err error
	if wire.Filters, err = e.refer(name, route.Filters); err != nil {
		return err
	}
	for _, backend := range route.Backends {
		share := wireShare{WeightedBackend: backend}
		if share.Filters, err = e.refer(name, backend.Filters); err != nil {
			return err
		}
		wire.Backends = append(wire.Backends, share)
	}
	if len(e.byRoute[name]) == 0 {
		return encode(e.into, keyRoute+name, route, present)
	}
	return encode(e.into, keyRoute+name, wire, present)
}

// refer puts references in place of a route's large filters. A short expression can be large once it is compiled.
func (e *routeEncoder) refer(route string, filters []routing.Filter) ([]wireFilter, error) {
	wire := make([]wireFilter, len(filters))
	for i, filter := range filters {
		id := filter.ID()
		digest, known := e.digests[id]
		if !known {
			text, err := json.Marshal(filter)
			if err != nil {
				return nil, fmt.Errorf("encode a filter of route %s: %w", route, err)
			}
			if len(text) >= largeFilter || len(filter.Patterns()) > 0 {
				sum := sha256.Sum256(text)
				digest = hex.EncodeToString(sum[:])
				e.into.set(keyFilter+digest, text)
			}
			e.digests[id] = digest
		}
		if digest == "" {
			wire[i].Filter = filter
			continue
		}
		wire[i].Shared = digest
		e.users[digest]++
		e.byRoute[route] = append(e.byRoute[route], digest)
	}
	return wire, nil
}

// finish removes the filters that no route refers to any more.
func (e *routeEncoder) finish() {
	for _, digest := range e.released {
		if e.users[digest] == 0 {
			delete(e.users, digest)
			e.into.delete(keyFilter + digest)
		}
	}
}

// decodedFilters has the one copy of each filter that routes refer to, by its digest.
type decodedFilters map[string]routing.Filter

// route is nil for a key that is not there.
func (d decodedFilters) route(from *Edition, key string) (*routing.Route, error) {
	if !mayRefer(from.entries.Get(key)) {
		return decode[routing.Route](from, key)
	}
	wire, err := decode[wireRoute](from, key)
	if wire == nil || err != nil {
		return nil, err
	}
	route := wire.Route
	if route.Filters, err = d.follow(from, wire.Filters); err != nil {
		return nil, err
	}
	for _, share := range wire.Backends {
		backend := share.WeightedBackend
		if backend.Filters, err = d.follow(from, share.Filters); err != nil {
			return nil, err
		}
		route.Backends = append(route.Backends, backend)
	}
	return &route, nil
}

// follow leaves a filter empty if its entry is missing, which closes the route.
func (d decodedFilters) follow(from *Edition, wire []wireFilter) ([]routing.Filter, error) {
	filters := slices.Grow([]routing.Filter(nil), len(wire))
	for _, each := range wire {
		if each.Shared == "" {
			filters = append(filters, each.Filter)
			continue
		}
		if _, known := d[each.Shared]; !known {
			filter, err := decode[routing.Filter](from, keyFilter+each.Shared)
			if err != nil {
				return nil, err
			}
			if filter != nil {
				d[each.Shared] = *filter
			}
		}
		filters = append(filters, d[each.Shared])
	}
	return filters, nil
}

// mayRefer is false of most routes that have no reference, which are then decoded with less work.
func mayRefer(route json.RawMessage) bool { return bytes.Contains(route, []byte(`{"shared":`)) }
