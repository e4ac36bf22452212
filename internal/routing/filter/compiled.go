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

// compiledFilter is one filter's steps, which every route that has that copy of the filter runs.
type compiledFilter struct {
	Chain
	err error
}

// isWorthSharing is true of the filters whose steps are large and do not depend on the route.
func isWorthSharing(spec routing.Filter) bool {
	return spec.ClientCertificate != nil || spec.CORS != nil || spec.Canary == nil && len(spec.Patterns()) > 0
}

// addOnce is add, but that it compiles a large filter once for all the routes that share it.
func (c *Chain) addOnce(route routing.Route, spec routing.Filter, memory *Memory) error {
	if memory == nil || !isWorthSharing(spec) {
		return c.add(route, spec, memory)
	}
	shared := memory.filters.get(spec.ID(), func() *compiledFilter {
		var alone compiledFilter
		alone.err = alone.add(routing.Route{}, spec, memory)
		return &alone
	})
	c.shared = append(c.shared, shared)
	c.requests = append(c.requests, shared.requests...)
	if spec.ResponseRewrite != nil {
		c.responses = slices.Concat(shared.responses, c.responses)
	} else {
		c.responses = append(c.responses, shared.responses...)
	}
	return shared.err
}
