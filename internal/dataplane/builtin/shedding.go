package builtin

import (
	"github.com/berth-lb/berth/internal/dataplane/builtin/budget"
	"github.com/berth-lb/berth/internal/dataplane/builtin/timeout"
	"github.com/berth-lb/berth/internal/dataplane/builtin/upstream"
)

// This file frees memory when the budget is used up. To evict is to end a connection or request that has long been
// waiting for its peer. To shed is to refuse or end a request of the routes that use the most memory. Package timeout
// chooses the victims, from what each request has charged to its route's account.

// freeMemory ends enough other connections or requests to free the given amount, and reports whether the caller may now
// take that amount by force. The ended work returns its memory only a moment later, so the budget is overdrawn until
// then. freeMemory evicts first, and sheds only if nothing can be evicted.
func (s *shared) freeMemory(amount int64) bool {
	// The work that is ended must cost as much as the new work. Otherwise costly clients could replace cheap ones one for one,
	// and usage would grow.
	for amount > 0 {
		freed := int64(connectionCost) // An eviction is counted as freeing one plain connection.
		if !s.monitor.Evict() {
			freed = s.monitor.Shed()
		}
		if freed == 0 {
			return false
		}
		amount -= freed
	}
	return !s.budget.IsOverdrawn()
}

// reserve takes memory for a request or a handshake, and ends other work to free it if necessary. It reports whether it succeeded.
func (s *shared) reserve(amount int64) bool {
	if s.budget.Take(amount) {
		return true
	}
	if !s.freeMemory(amount) {
		return false
	}
	s.budget.Force(amount)
	return true
}

// charge reserves the memory for a call to a backend, and counts it against the request's route.
// If it succeeds, the caller must call releaseCharge.
func (x *exchange) charge(cost int64) error {
	account := &x.Route.stats.account
	isStream := x.request.Upgrade != ""
	if x.shared.monitor.ShouldRefuse(account, isStream) {
		return timeout.ErrShed
	}
	if !x.shared.reserve(cost) {
		return budget.ErrExhausted
	}
	x.watch.Charge(account, cost+upstream.ConnCost)
	return nil
}

func (x *exchange) releaseCharge(cost int64) {
	x.watch.ClearCharge()
	x.shared.budget.Return(cost)
}

// Memory implements timeout.MemoryUser.
func (c *client) Memory() int64 { return c.cost }

// Memory implements timeout.MemoryUser. The streams of a connection share its cost equally.
func (r *http2Responder) Memory() int64 {
	return goroutineCost + r.conn.client.cost/int64(max(r.conn.streams.Load(), 1))
}
