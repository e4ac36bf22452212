package timeout

import (
	"cmp"
	"errors"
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

// ErrOverran means that work took longer than its route allows, though it may not have been silent.
var ErrOverran = errors.New("it took longer than the route's timeout")

// Deadline is a timer of its own, since a route's timeout may be shorter than a tick. Its zero value is none.
type Deadline struct {
	watch *Watch
	timer *time.Timer
	fired chan struct{}
}

// Limit ends the work after a time, unless that is zero.
func (w *Watch) Limit(after time.Duration) Deadline {
	if after <= 0 {
		return Deadline{}
	}
	return w.deadline(after, func() { w.end(ErrOverran) })
}

// LimitAttempt is Limit for one try of a backend. Until a response has begun it cuts the backend alone.
func (w *Watch) LimitAttempt(after time.Duration) Deadline {
	if after <= 0 {
		return Deadline{}
	}
	return w.deadline(after, func() {
		switch {
		case !w.bounds.Attempt:
			w.end(ErrOverran)
		case w.backend != nil:
			w.overdue = true
			w.backend.Cut()
		default:
			w.lapsed = true
		}
	})
}

func (w *Watch) deadline(after time.Duration, act func()) Deadline {
	fired := make(chan struct{})
	return Deadline{w, time.AfterFunc(after, func() {
		defer close(fired)
		w.mu.Lock()
		defer w.mu.Unlock()
		act()
	}), fired}
}

// Cancel returns once the deadline can no longer act, so that it cannot hit the next try or request.
func (d *Deadline) Cancel() {
	if d.timer == nil {
		return
	}
	if !d.timer.Stop() {
		<-d.fired
		d.watch.mu.Lock()
		d.watch.lapsed = false
		d.watch.mu.Unlock()
	}
	*d = Deadline{}
}

// Pause waits, or returns early if the work is ended.
func (w *Watch) Pause(duration time.Duration) {
	const step = 20 * time.Millisecond
	for until := time.Now().Add(duration); time.Until(until) > 0 && w.Cause() == nil; w.Touch() {
		time.Sleep(min(time.Until(until), step))
	}
}
