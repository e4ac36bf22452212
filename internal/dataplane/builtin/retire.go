package builtin

import (
	"slices"
	"sync/atomic"
	"time"
)

// Retire ends each connection after its next response, and goes on accepting.
// Unlike closing an idle connection, that cannot cross with a request on the wire.
func (p *Proxy) Retire() { p.retiring.Store(true) }

// FollowRequests returns a function that says when the requests and streams that are under way began.
// A request is dated by the first call that sees it, so serving one reads no clock. A proxy has one follower at a time.
func (p *Proxy) FollowRequests() func(now time.Time) []time.Time {
	type batch struct {
		seen     time.Time
		underWay *atomic.Int64
	}
	var batches []batch
	return func(now time.Time) []time.Time {
		// The newest batch is kept for one more call, since a request may be just about to count itself in it.
		batches = slices.DeleteFunc(batches, func(b batch) bool { return b.underWay.Load() == 0 })
		batches = append(batches, batch{now, p.inFlight.Swap(new(atomic.Int64))})
		var begun []time.Time
		for _, b := range batches {
			if b.underWay.Load() > 0 {
				begun = append(begun, b.seen)
			}
		}
		return begun
	}
}

// countInFlight counts a request or a stream. Its caller takes one from the result at the end.
func (s *shared) countInFlight() *atomic.Int64 {
	count := s.inFlight.Load()
	count.Add(1)
	return count
}
