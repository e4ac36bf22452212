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

// Many routes can have the same large filter, such as a long list of source ranges. Such a filter is stored once, as an
// entry of its own, and the routes refer to it by its digest. This file calls it a shared filter.

const (
	// keyFilter is the prefix of a shared filter's key. The rest of the key is the filter's digest, so a route's entry
	// changes whenever its filter does.
	keyFilter = "filter/"
	// A filter is shared if its JSON has at least minSharedFilterBytes.
	minSharedFilterBytes = 200
)

// wireFilter is a filter as it is encoded in a route. If Shared is set, it is the digest of a shared filter.
type wireFilter struct {
	routing.Filter
	Shared string `json:"shared,omitempty"`
}

// wireBackend is a route's backend whose filters may be references.
type wireBackend struct {
	routing.WeightedBackend
	Filters []wireFilter `json:"filters,omitempty"`
}

// wireRoute is a route whose filters may be references. Its two fields hide those of routing.Route in the JSON.
type wireRoute struct {
	routing.Route
	Backends []wireBackend `json:"backends,omitempty"`
	Filters  []wireFilter  `json:"filters,omitempty"`
}

// filterReferences tracks which routes refer to each shared filter, so that an unused filter can be deleted. The zero
// value is ready for use.
type filterReferences struct {
	// counts has the number of references to each digest.
	counts map[string]int
	// byRoute lists the digests that each route refers to.
	byRoute map[string][]string
}

// routeEncoder encodes the routes that changed between two editions.
type routeEncoder struct {
	*filterReferences
	into *Edition
	// digests caches each filter's digest, so that a filter is marshalled only once. The digest is empty for a filter
	// that is not shared.
	digests map[routing.FilterID]string
	// released lists the digests that lost a reference, and so may be unused now.
	released []string
}

func (f *filterReferences) newRouteEncoder(into *Edition) *routeEncoder {
	if f.counts == nil {
		f.counts = map[string]int{}
		f.byRoute = map[string][]string{}
	}
	return &routeEncoder{filterReferences: f, into: into, digests: map[routing.FilterID]string{}}
}

// set encodes a route and updates its references to shared filters. If present is false, it deletes the route's entry,
// and the given route must be the zero value.
func (e *routeEncoder) set(name string, route routing.Route, present bool) error {
	for _, digest := range e.byRoute[name] {
		e.counts[digest]--
		e.released = append(e.released, digest)
	}
	delete(e.byRoute, name)

	wire := wireRoute{Route: route}
	var err error
	wire.Filters, err = e.toWireFilters(name, route.Filters)
	if err != nil {
		return err
	}
	for _, backend := range route.Backends {
		encoded := wireBackend{WeightedBackend: backend}
		encoded.Filters, err = e.toWireFilters(name, backend.Filters)
		if err != nil {
			return err
		}
		wire.Backends = append(wire.Backends, encoded)
	}
	// A route that refers to no shared filter is encoded in its plain form.
	if len(e.byRoute[name]) == 0 {
		return encode(e.into, keyRoute+name, route, present)
	}
	return encode(e.into, keyRoute+name, wire, present)
}

// toWireFilters replaces a route's large filters with references, and stores those filters as shared entries. A filter
// with a regular expression is always shared, because even a short expression can be large once it is compiled.
func (e *routeEncoder) toWireFilters(route string, filters []routing.Filter) ([]wireFilter, error) {
	wire := make([]wireFilter, len(filters))
	for i, filter := range filters {
		id := filter.ID()
		digest, known := e.digests[id]
		if !known {
			text, err := json.Marshal(filter)
			if err != nil {
				return nil, fmt.Errorf("encode a filter of route %s: %w", route, err)
			}
			if len(text) >= minSharedFilterBytes || len(filter.Patterns()) > 0 {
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
		e.counts[digest]++
		e.byRoute[route] = append(e.byRoute[route], digest)
	}
	return wire, nil
}

// deleteUnusedFilters deletes the shared filters that no route refers to any more.
func (e *routeEncoder) deleteUnusedFilters() {
	for _, digest := range e.released {
		if e.counts[digest] == 0 {
			delete(e.counts, digest)
			e.into.delete(keyFilter + digest)
		}
	}
}

// decodedFilters caches the shared filters by digest, so that all routes use one copy of each.
type decodedFilters map[string]routing.Filter

// decodeRoute decodes the route under key, and fills in its shared filters. It returns nil if the key does not exist.
func (d decodedFilters) decodeRoute(from *Edition, key string) (*routing.Route, error) {
	if !mayReferToFilter(from.entries.Get(key)) {
		return decode[routing.Route](from, key)
	}
	wire, err := decode[wireRoute](from, key)
	if wire == nil || err != nil {
		return nil, err
	}
	route := wire.Route
	route.Filters, err = d.resolveFilters(from, wire.Filters)
	if err != nil {
		return nil, err
	}
	for _, encoded := range wire.Backends {
		backend := encoded.WeightedBackend
		backend.Filters, err = d.resolveFilters(from, encoded.Filters)
		if err != nil {
			return nil, err
		}
		route.Backends = append(route.Backends, backend)
	}
	return &route, nil
}

// resolveFilters replaces each reference with the shared filter that it names. If that filter's entry is missing, the
// result has an empty filter in its place. A proxy closes a route that has an empty filter.
func (d decodedFilters) resolveFilters(from *Edition, wire []wireFilter) ([]routing.Filter, error) {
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

// mayReferToFilter reports whether an encoded route may refer to a shared filter. It never misses a reference, but may
// see one in other text. A route with no reference is decoded with less work.
func mayReferToFilter(route json.RawMessage) bool {
	return bytes.Contains(route, []byte(`{"shared":`))
}
