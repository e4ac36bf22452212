package filter

import (
	"runtime"
	"slices"
	"sync"
	"weak"

	"github.com/berth-lb/berth/internal/routing"
)

// inUse finds what has been compiled from a key, for as long as some route holds the result. The zero value is ready.
type inUse[K comparable, V any] struct {
	mu      sync.Mutex
	results map[K]weak.Pointer[V]
}

// get calls compile unless the result is in use. The caller must keep the result to have it found again.
func (u *inUse[K, V]) get(key K, compile func() *V) *V {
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

func (u *inUse[K, V]) forget(key K) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.results[key].Value() == nil {
		delete(u.results, key)
	}
}

// isWorthSharing is true of the filters whose steps are large and do not depend on the route.
func isWorthSharing(spec routing.Filter) bool {
	return spec.ClientCertificate != nil || spec.CORS != nil || spec.Canary == nil && len(spec.Patterns()) > 0
}

// add appends a filter's steps. It compiles a large filter once for all the routes that share it.
func (c *Chain) add(route routing.Route, spec routing.Filter, memory *Memory) error {
	var f *compiledFilter
	if memory != nil && isWorthSharing(spec) {
		f = memory.filters.get(spec.ID(), func() *compiledFilter { return compileFilter(routing.Route{}, spec, memory) })
		c.shared = append(c.shared, f)
	} else {
		f = compileFilter(route, spec, memory)
	}
	if f.request != nil {
		c.requests = append(c.requests, f.request)
	}
	if spec.ResponseRewrite != nil {
		// It goes first, since it is for what the backend said and not for what other filters add.
		c.responses = slices.Insert(c.responses, 0, f.response)
	} else if f.response != nil {
		c.responses = append(c.responses, f.response)
	}
	return f.err
}
