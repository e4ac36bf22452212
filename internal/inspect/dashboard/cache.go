package dashboard

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"sync"
	"time"
)

// cachedJSON serves the result of a function as JSON. All open pages share the result, and only one fetch runs at a time.
type cachedJSON[T any] struct {
	// fetch returns a value, and the digest of the faults that the value was made with.
	fetch func() (value T, faults string, err error)
	// isDue reports whether the last attempt is too old to be served again.
	isDue func(attempt) bool
	// patience is how long a fetch may take before requests stop waiting for it. The fetch itself goes on.
	patience time.Duration
	// source names what fetch asks, as in "the cluster at https://192.0.2.1:6443".
	source  string
	now     func() time.Time
	fetches *fetchGroup

	mu          sync.Mutex
	last        fetchResult[T]
	lastAttempt attempt
	// fetching is nil unless a fetch is running. It is closed when that fetch ends.
	fetching chan struct{}
	// overdueAt is when the running fetch runs out of patience.
	overdueAt time.Time
}

// attempt describes a fetch that has ended.
type attempt struct {
	began, ended time.Time
	faults       string
}

// fetchResult is the JSON that the page gets. If the last fetch failed, it has that error together with the last good value.
type fetchResult[T any] struct {
	Value *T `json:"value"`
	// At is when the value was fetched.
	At    time.Time `json:"at,omitzero"`
	Error string    `json:"error"`
	// Faults is a digest. The page knows that a doctor's report is out of date if its digest differs from the state's.
	Faults string `json:"faults"`
}

// get returns the cached result, after a new fetch if one is due.
func (c *cachedJSON[T]) get(ctx context.Context) fetchResult[T] {
	if fetching, overdueAt := c.startIfDue(); fetching != nil {
		select {
		case <-fetching:
		case <-ctx.Done():
		case <-time.After(overdueAt.Sub(c.now())):
			result := c.current()
			result.Error = fmt.Sprintf("%s has not answered for %s; check its API server, and your network", c.source, c.patience)
			return result
		}
	}
	return c.current()
}

func (c *cachedJSON[T]) current() fetchResult[T] {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.last
}

// startIfDue returns the running fetch, or nil if none is running and none is due.
// A fetch does not belong to a request, because reloading the page cancels its requests.
func (c *cachedJSON[T]) startIfDue() (fetching <-chan struct{}, overdueAt time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.fetching == nil && c.isDue(c.lastAttempt) && c.fetches.start(c.refresh) {
		c.fetching = make(chan struct{})
		c.overdueAt = c.now().Add(c.patience)
	}
	return c.fetching, c.overdueAt
}

func (c *cachedJSON[T]) refresh() {
	began := c.now()
	value, faults, err := c.fetch()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.lastAttempt = attempt{began, c.now(), faults}
	if err != nil {
		c.last.Error = err.Error()
	} else {
		c.last = fetchResult[T]{Value: &value, At: c.lastAttempt.ended, Faults: faults}
	}
	close(c.fetching)
	c.fetching = nil
}

func (c *cachedJSON[T]) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(c.get(r.Context())) // Encode fails only if the browser has closed the connection.
}

// fetchGroup owns the goroutines of all fetches. A request may still be running when the server stops, so the group must
// be able to refuse a fetch.
type fetchGroup struct {
	mu       sync.Mutex
	isClosed bool
	running  sync.WaitGroup
}

func (g *fetchGroup) start(fetch func()) (started bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !g.isClosed {
		g.running.Go(fetch)
	}
	return !g.isClosed
}

// close waits for the running fetches.
func (g *fetchGroup) close() {
	g.mu.Lock()
	g.isClosed = true
	g.mu.Unlock()
	g.running.Wait()
}
