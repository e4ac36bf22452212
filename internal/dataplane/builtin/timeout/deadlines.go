package timeout

import (
	"errors"
	"time"
)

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
