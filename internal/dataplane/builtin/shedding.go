package builtin

import (
	"github.com/berth-lb/berth/internal/dataplane/builtin/budget"
	"github.com/berth-lb/berth/internal/dataplane/builtin/timeout"
	"github.com/berth-lb/berth/internal/dataplane/builtin/upstream"
)

// freeMemory ends other work until that amount of memory is on its way back, and reports whether the caller may take it now.
// Clients that have long been silent go first, and then the requests of the route that holds the most.
func (s *shared) freeMemory(amount int64) bool {
	// Ending as much as is let in keeps a stream of costly clients from replacing cheap ones.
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

// reserve takes memory for a request, if need be from other work.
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

// charge reserves the memory for a call to a backend, and counts it against the request's route. Its caller calls discharge.
func (x *exchange) charge(cost int64) error {
	account := &x.Route.stats.account
	if x.shared.monitor.ShouldRefuse(account, x.request.Upgrade != "") {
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

// Memory implements timeout.Connection.
func (c *client) Memory() int64 { return c.cost }

// Memory implements timeout.Connection.
func (f *http2Responder) Memory() int64 {
	return goroutineCost + f.conn.client.cost/int64(max(f.conn.streams.Load(), 1))
}
