// Package budget counts the memory that connections, requests and buffers have reserved, so that the proxy
// refuses new work before the kernel kills it. All amounts are estimates, in bytes.
//
// Package builtin creates the budget, and its subpackages take memory from it.
//
// When the budget is used up, the proxy makes room for a new connection or request by ending an old one. The old work
// returns its memory only a moment later. So the new work takes its memory by force, and for that moment the budget is
// overdrawn.
package budget

import (
	"errors"
	"sync/atomic"
)

// ErrExhausted means that work was refused because the budget had too little left.
var ErrExhausted = errors.New("the proxy has no free memory; raise the claim's memory limit or add replicas")

// These limits are percentages of the budget's size.
const (
	// connectionsPercent is the most that client connections may reserve. The rest is left for their requests.
	connectionsPercent = 70
	// sparePercent is the usage above which optional memory, such as a larger buffer, is refused.
	sparePercent = 85
	// nearlyFullPercent is the usage above which the routes that use the most memory get no more.
	nearlyFullPercent = 95
	// overdrawnPercent is the usage above which new work is refused even if old work was ended to make room for it.
	overdrawnPercent = 112
)

// Budget is an amount of memory, and how much of it is reserved. It is safe for concurrent use.
type Budget struct {
	size atomic.Int64
	used atomic.Int64
	// connections is the part of used that client connections have reserved.
	connections atomic.Int64
}

// New returns a budget of which nothing is used.
func New(size int64) *Budget {
	b := &Budget{}
	b.Resize(size)
	return b
}

// Resize sets the budget's size. Existing reservations stay, even if they no longer fit.
func (b *Budget) Resize(size int64) { b.size.Store(size) }

// Size returns the whole budget, including what is reserved.
func (b *Budget) Size() int64 { return b.size.Load() }

// Used returns the reserved amount. The amount can exceed Size after Force or Resize.
func (b *Budget) Used() int64 { return b.used.Load() }

// IsUnderPressure reports whether memory that is kept only for speed, such as idle connections, should be freed.
func (b *Budget) IsUnderPressure() bool { return b.used.Load() > b.Size()*sparePercent/100 }

// IsNearlyFull reports whether the budget, or the connections' part of it, is nearly used up.
func (b *Budget) IsNearlyFull() bool {
	limit := b.Size() * nearlyFullPercent / 100
	return b.used.Load() > limit || b.connections.Load() > limit*connectionsPercent/100
}

// IsOverdrawn reports whether usage is above overdrawnPercent. Force does not check this, so a caller must do so before
// it admits new work by force.
func (b *Budget) IsOverdrawn() bool { return b.used.Load() > b.Size()*overdrawnPercent/100 }

// Take reserves memory, and reports whether there was enough.
func (b *Budget) Take(amount int64) bool { return addWithinLimit(&b.used, amount, b.Size()) }

// TakeSpare is like Take, for memory that the caller can do without. It fails above sparePercent of the budget.
func (b *Budget) TakeSpare(amount int64) bool {
	return addWithinLimit(&b.used, amount, b.Size()*sparePercent/100)
}

// Force reserves memory that cannot be refused, even if that exceeds the budget.
func (b *Budget) Force(amount int64) { b.used.Add(amount) }

// Return undoes Take, TakeSpare or Force.
func (b *Budget) Return(amount int64) { b.used.Add(-amount) }

// TakeForConnection reserves memory that a client's connection keeps even while it is idle.
// It fails if either the whole budget or the connections' part of it has too little left.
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

// ForceForConnection is like TakeForConnection, but cannot fail. It is for a caller that has ended other work to make
// room for the connection, and has checked IsOverdrawn.
func (b *Budget) ForceForConnection(amount int64) {
	b.connections.Add(amount)
	b.Force(amount)
}

// ReturnForConnection undoes TakeForConnection or ForceForConnection.
func (b *Budget) ReturnForConnection(amount int64) { b.ForceForConnection(-amount) }

func addWithinLimit(counter *atomic.Int64, amount, limit int64) bool {
	if counter.Add(amount) > limit {
		counter.Add(-amount)
		return false
	}
	return true
}
