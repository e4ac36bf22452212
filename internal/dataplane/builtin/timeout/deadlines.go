package timeout

import (
	"cmp"
	"errors"
	"time"
)

// This file has the time limits that a route can set on a watch. BackendLimits limit each wait for the backend. A
// Deadline limits the total time of a request, or of one attempt, which is one try at one endpoint.

// BackendLimits replace the idle limit of the watch's phase while the work is waiting for the backend. If a limit is
// zero, the phase's limit applies.
type BackendLimits struct {
	// Read is how long the backend may send nothing. Send is how long a write to the backend may be blocked.
	Read, Send time.Duration
	// BeforeResponse is true until a response begins. While it is true, a timeout aborts only the backend,
	// so that the request can still be retried or answered.
	BeforeResponse bool
}

// SetBackendLimits sets limits that stay in force through changes of phase, until they are set again.
func (w *Watch) SetBackendLimits(limits BackendLimits) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.backendLimits = limits
}

// SetWritingToBackend records whether part of a request's body is waiting for the backend to accept it.
func (w *Watch) SetWritingToBackend(writing bool) { w.writingToBackend.Store(writing) }

// HasAttemptTimedOut reports whether a timeout aborted the most recently attached backend without ending the work.
func (w *Watch) HasAttemptTimedOut() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.attemptTimedOut
}

// idleLimit returns how long the work may now go without progress, and whether it is waiting for the backend.
// The caller must have locked w.mu.
func (w *Watch) idleLimit() (limit time.Duration, waitingForBackend bool) {
	switch {
	case w.writingToBackend.Load():
		return cmp.Or(w.backendLimits.Send, w.phaseLimit), true
	// The work is waiting for the client, either to read a large body or to send the request's body.
	case w.bulkWrites.Load() > 0, w.backendLimits.BeforeResponse && w.waitingForClient.Load():
		return w.phaseLimit, false
	}
	return cmp.Or(w.backendLimits.Read, w.phaseLimit), true
}

// ErrDeadlineExceeded means that work took longer in total than its route allows, whether or not it was making progress.
var ErrDeadlineExceeded = errors.New("the request took longer than the route's timeout")

// Deadline is a running limit on the total time of a request or an attempt. The zero value is no deadline.
// Each deadline has its own timer, because a route's timeout can be shorter than a Tick.
type Deadline struct {
	watch *Watch
	timer *time.Timer
	fired chan struct{}
}

// StartDeadline ends the work after the given time. A time of zero sets no deadline.
func (w *Watch) StartDeadline(after time.Duration) Deadline {
	if after <= 0 {
		return Deadline{}
	}
	return w.startTimer(after, func() { w.endLocked(ErrDeadlineExceeded) })
}

// StartAttemptDeadline is like StartDeadline, for one attempt at a backend.
// If the deadline passes before a response has begun, only the backend is aborted.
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
			// There is no backend to abort yet, as during a dial. AttachBackend will abort it.
			w.timedOutBeforeAttach = true
		}
	})
}

// startTimer calls the action, with w.mu locked, after the given time.
func (w *Watch) startTimer(after time.Duration, action func()) Deadline {
	fired := make(chan struct{})
	timer := time.AfterFunc(after, func() {
		defer close(fired)
		w.mu.Lock()
		defer w.mu.Unlock()
		action()
	})
	return Deadline{watch: w, timer: timer, fired: fired}
}

// Cancel stops the deadline. If the timer has already fired, Cancel waits for its action to finish,
// so that the action cannot affect the next attempt or request.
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

// Pause sleeps for the duration, which does not count as idle time. It returns early if the work is ended.
func (w *Watch) Pause(duration time.Duration) {
	const step = 20 * time.Millisecond
	until := time.Now().Add(duration)
	for time.Until(until) > 0 && w.Cause() == nil {
		time.Sleep(min(time.Until(until), step))
		w.Touch()
	}
}
