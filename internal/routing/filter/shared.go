package filter

import (
	"runtime"
	"slices"
	"sync"
	"weak"

	"github.com/berth-lb/berth/internal/routing"
)

// This file lets routes that have the same large filter, such as a CA bundle, share one compiled copy of it.

// weakCache caches compiled values through weak pointers.
// An entry lasts for as long as some route still points to its value. The zero value is ready to use.
type weakCache[K comparable, V any] struct {
	mu      sync.Mutex
	results map[K]weak.Pointer[V]
}

// get returns the cached value for a key, or calls compile and caches the result.
// The caller must keep the returned pointer for as long as the value should stay cached.
func (u *weakCache[K, V]) get(key K, compile func() *V) *V {
	u.mu.Lock()
	result := u.results[key].Value()
	u.mu.Unlock()
	if result != nil {
		return result
	}
	result = compile()
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.results == nil {
		u.results = map[K]weak.Pointer[V]{}
	}
	u.results[key] = weak.Make(result)
	runtime.AddCleanup(result, u.forget, key)
	return result
}

// forget removes a key after its value was garbage collected, unless the key has a new value by then.
func (u *weakCache[K, V]) forget(key K) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.results[key].Value() == nil {
		delete(u.results, key)
	}
}

// isWorthSharing reports whether a filter's compiled form is large and does not depend on the route.
// A canary is excluded because package dispatch compiles its pattern.
func isWorthSharing(spec routing.Filter) bool {
	if spec.ClientCertificate != nil || spec.CORS != nil {
		return true
	}
	return spec.Canary == nil && len(spec.Patterns()) > 0
}

// add compiles a filter and appends its steps to the chain.
// A large filter is compiled once for all the routes that share it.
func (c *Chain) add(route routing.Route, spec routing.Filter, store *Store) error {
	var f *compiledFilter
	if store != nil && isWorthSharing(spec) {
		f = store.filters.get(spec.ID(), func() *compiledFilter { return compileFilter(routing.Route{}, spec, store) })
		c.shared = append(c.shared, f)
	} else {
		f = compileFilter(route, spec, store)
	}
	if f.request != nil {
		c.requests = append(c.requests, f.request)
	}
	if spec.ResponseRewrite != nil {
		// A response rewrite runs first, because it must change only the backend's headers and not those that filters add.
		c.responses = slices.Insert(c.responses, 0, f.response)
	} else if f.response != nil {
		c.responses = append(c.responses, f.response)
	}
	return f.err
}
