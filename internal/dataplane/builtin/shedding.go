package builtin

import (
	"github.com/berth-lb/berth/internal/dataplane/builtin/budget"
	"github.com/berth-lb/berth/internal/dataplane/builtin/timeout"
	"github.com/berth-lb/berth/internal/dataplane/builtin/upstream"
)

// makeRoom ends other work until that amount of memory is on its way back, and reports whether the caller may take it now.
// Clients that have long been silent go first, and then the requests of the route that holds the most.
func (s *shared) makeRoom(amount int64) bool {
	// Ending as much as is let in keeps a stream of costly clients from replacing cheap ones.
	for amount > 0 {
		freed := int64(connectionCost)
		if !s.dog.Evict() {
			freed = s.dog.Shed()
		}
		if freed == 0 {
			return false
		}
		amount -= freed
	}
	return !s.budget.Overdrawn()
}

// reserve takes memory for a request, if need be from other work.
func (s *shared) reserve(amount int64) bool {
	if s.budget.Take(amount) {
		return true
	}
	if !s.makeRoom(amount) {
		return false
	}
	s.budget.Force(amount)
	return true
}

// charge reserves the memory for a call to a backend, and counts it against the request's route. Its caller calls discharge.
func (x *exchange) charge(cost int64) error {
	account := &x.Route.tally.account
	if x.shared.dog.Crowds(account, x.request.Upgrade != "") {
		return timeout.ErrShed
	}
	if !x.shared.reserve(cost) {
		return budget.ErrExhausted
	}
	x.watch.Charge(account, cost+upstream.LinkCost)
	return nil
}

func (x *exchange) discharge(cost int64) {
	x.watch.Discharge()
	x.shared.budget.Return(cost)
}

// Memory implements timeout.Connection.
func (c *client) Memory() int64 { return c.cost }

// Memory implements timeout.Connection.
func (f *http2Front) Memory() int64 {
	return goroutineCost + f.conn.client.cost/int64(max(f.conn.streams.Load(), 1))
}
