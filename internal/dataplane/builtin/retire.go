package builtin

import (
	"slices"
	"sync/atomic"
	"time"
)

// Retire makes the proxy close each connection after its next response. The proxy still accepts new connections.
// This is safer than closing idle connections, which can lose a request that the client is just sending.
func (p *Proxy) Retire() { p.retiring.Store(true) }

// FollowRequests returns a function that lists the start times of the requests and streams that are now under way. A
// draining proxy polls that function.
//
// The times are approximate, so that a request does not have to record its own. All requests that began between two
// polls form a batch, which gets the time of the later poll and appears once in the list. Each poll replaces the
// proxy's one counter, so only one returned function may be in use at a time.
func (p *Proxy) FollowRequests() func(now time.Time) []time.Time {
	type batch struct {
		seen     time.Time
		inFlight *atomic.Int64
	}
	var batches []batch
	return func(now time.Time) []time.Time {
		// Empty batches are dropped before the newest is added, because a request may be just about to count itself in the newest.
		batches = slices.DeleteFunc(batches, func(b batch) bool { return b.inFlight.Load() == 0 })
		batches = append(batches, batch{now, p.inFlight.Swap(new(atomic.Int64))})
		var begun []time.Time
		for _, b := range batches {
			if b.inFlight.Load() > 0 {
				begun = append(begun, b.seen)
			}
		}
		return begun
	}
}

// countInFlight counts a new request or stream for FollowRequests. The caller must subtract one from the result when the work ends.
func (s *shared) countInFlight() *atomic.Int64 {
	count := s.inFlight.Load()
	count.Add(1)
	return count
}
