// Package budget counts the memory that work has been promised, so that the proxy
// refuses work before the kernel kills it. The amounts are estimates, in bytes.
package budget

import (
	"errors"
	"sync/atomic"
)

// ErrExhausted means that work was refused for want of memory.
var ErrExhausted = errors.New("the proxy's memory is in use; raise the claim's memory limit or add replicas")

// Connections may not take it all, or none of them could make a request. Nor may mere speed-ups.
const (
	connectionsPercent = 70
	sparePercent       = 85
)

const (
	// nearlyFullPercent leaves the last of the memory to the routes that hold little.
	nearlyFullPercent = 95
	// overdrawnPercent bounds what is let in while the work that it replaces is still ending.
	overdrawnPercent = 112
)

// Budget is safe for concurrent use.
type Budget struct {
	size        atomic.Int64
	used        atomic.Int64
	connections atomic.Int64
}

// New returns a budget of which nothing is used.
func New(size int64) *Budget {
	b := &Budget{}
	b.Resize(size)
	return b
}

// Resize takes nothing back from work that is under way.
func (b *Budget) Resize(size int64) { b.size.Store(size) }

// Size is the whole budget.
func (b *Budget) Size() int64 { return b.size.Load() }

// Used may exceed Size, after Force or Resize.
func (b *Budget) Used() int64 { return b.used.Load() }

// IsUnderPressure reports whether what is only kept for speed should be let go.
func (b *Budget) IsUnderPressure() bool { return b.used.Load() > b.Size()*sparePercent/100 }

// IsNearlyFull reports whether the budget, or the connections' part of it, is nearly used up.
func (b *Budget) IsNearlyFull() bool {
	limit := b.Size() * nearlyFullPercent / 100
	return b.used.Load() > limit || b.connections.Load() > limit*connectionsPercent/100
}

// IsOverdrawn reports whether too much has been forced for any more to be.
func (b *Budget) IsOverdrawn() bool { return b.used.Load() > b.Size()*overdrawnPercent/100 }

// Take reserves memory if there is enough.
func (b *Budget) Take(amount int64) bool { return addWithinLimit(&b.used, amount, b.Size()) }

// TakeSpare reserves memory that work could do without.
func (b *Budget) TakeSpare(amount int64) bool {
	return addWithinLimit(&b.used, amount, b.Size()*sparePercent/100)
}

// Force counts memory that cannot be refused.
func (b *Budget) Force(amount int64) { b.used.Add(amount) }

// Return undoes Take, TakeSpare or Force.
func (b *Budget) Return(amount int64) { b.used.Add(-amount) }

// TakeForConnection reserves memory that a client's connection keeps while it is idle.
func (b *Budget) TakeForConnection(amount int64) bool {
	if !addWithinLimit(&b.connections, amount, b.Size()*connectionsPercent/100) {
		return false
	}
	if !b.Take(amount) {
		b.connections.Add(-amount)
		return false
	}
	return true
}

// ForceForConnection admits a connection in place of one that is on its way out.
func (b *Budget) ForceForConnection(amount int64) {
	b.connections.Add(amount)
	b.Force(amount)
}

// ReturnForConnection undoes Admit or ForceAdmit.
func (b *Budget) ReturnForConnection(amount int64) { b.ForceForConnection(-amount) }

func addWithinLimit(counter *atomic.Int64, amount, limit int64) bool {
	if counter.Add(amount) > limit {
		counter.Add(-amount)
		return false
	}
	return true
}
