package timeout

import (
	"cmp"
	"time"
)

// Bounds take the place of a phase's limit while it is the backend that holds the work up. Zero leaves the limit.
type Bounds struct {
	// Read is for its silence, and Send for a write to it that is stuck.
	Read, Send time.Duration
	// Attempt means that no response has begun. A backend that is overdue is then cut alone, and the work may go on.
	Attempt bool
}

// Bound sets bounds, which outlast phases.
func (w *Watch) Bound(bounds Bounds) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.bounds = bounds
}

// Pushing says whether a request's body is waiting for the backend to take it.
func (w *Watch) Pushing(pushing bool) { w.pushing.Store(pushing) }

// Overdue reports whether the backend that was last held was cut alone.
func (w *Watch) Overdue() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.overdue
}

// patience is how long the present silence may last, and whether it is the backend's.
func (w *Watch) patience() (limit time.Duration, backends bool) {
	switch {
	case w.pushing.Load():
		return cmp.Or(w.bounds.Send, w.limit), true
	case w.sending.Load() > 0, w.bounds.Attempt && w.awaiting.Load():
		return w.limit, false
	}
	return cmp.Or(w.bounds.Read, w.limit), true
}
