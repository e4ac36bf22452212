package timeout

import (
	"cmp"
	"errors"
	"time"
)

// BackendLimits take the place of a phase's limit while it is the backend that holds the work up. Zero leaves the limit.
type BackendLimits struct {
	// Read is for its silence, and Send for a write to it that is stuck.
	Read, Send time.Duration
	// BeforeResponse means that no response has begun. A backend that is overdue is then cut alone, and the work may go on.
	BeforeResponse bool
}

// SetBackendLimits sets bounds, which outlast phases.
func (w *Watch) SetBackendLimits(bounds BackendLimits) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.backendLimits = bounds
}

// SetWritingToBackend says whether a request's body is waiting for the backend to take it.
func (w *Watch) SetWritingToBackend(pushing bool) { w.writingToBackend.Store(pushing) }

// HasAttemptTimedOut reports whether the backend that was last held was cut alone.
func (w *Watch) HasAttemptTimedOut() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.attemptTimedOut
}

// idleLimit is how long the present silence may last, and whether it is the backend's.
func (w *Watch) idleLimit() (limit time.Duration, backends bool) {
	switch {
	case w.writingToBackend.Load():
		return cmp.Or(w.backendLimits.Send, w.phaseLimit), true
	case w.bulkWrites.Load() > 0, w.backendLimits.BeforeResponse && w.waitingForClient.Load():
		return w.phaseLimit, false
	}
	return cmp.Or(w.backendLimits.Read, w.phaseLimit), true
}

// ErrDeadlineExceeded means that work took longer than its route allows, though it may not have been silent.
var ErrDeadlineExceeded = errors.New("it took longer than the route's timeout")

// Deadline is a timer of its own, since a route's timeout may be shorter than a tick. Its zero value is none.
type Deadline struct {
	watch *Watch
	timer *time.Timer
	fired chan struct{}
}

// StartDeadline ends the work after a time, unless that is zero.
func (w *Watch) StartDeadline(after time.Duration) Deadline {
	if after <= 0 {
		return Deadline{}
	}
	return w.startTimer(after, func() { w.endLocked(ErrDeadlineExceeded) })
}

// StartAttemptDeadline is Limit for one try of a backend. Until a response has begun it cuts the backend alone.
func (w *Watch) StartAttemptDeadline(after time.Duration) Deadline {
	if after <= 0 {
		return Deadline{}
	}
	return w.startTimer(after, func() {
		switch {
		case !w.backendLimits.BeforeResponse:
			w.endLocked(ErrDeadlineExceeded)
		case w.backend != nil:
			w.attemptTimedOut = true
			w.backend.Abort()
		default:
			w.timedOutBeforeAttach = true
		}
	})
}

func (w *Watch) startTimer(after time.Duration, act func()) Deadline {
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
		d.watch.timedOutBeforeAttach = false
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
