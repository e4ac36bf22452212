package builtin

import (
	"github.com/berth-lb/berth/internal/dataplane/builtin/budget"
	"github.com/berth-lb/berth/internal/dataplane/builtin/timeout"
	"github.com/berth-lb/berth/internal/dataplane/builtin/upstream"
)

// freeMemory ends other work until that work will have freed the given amount, and reports whether the caller may take it now.
// It first evicts clients that have long been idle, and then sheds requests of the route that uses the most memory.
func (s *shared) freeMemory(amount int64) bool {
	// The work that is ended must cost as much as the new work. Otherwise costly clients could replace cheap ones one for one,
	// and usage would grow.
	for amount > 0 {
		freed := int64(connectionCost)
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
func (f *http2Responder) Memory() int64 {
	return goroutineCost + f.conn.client.cost/int64(max(f.conn.streams.Load(), 1))
}
