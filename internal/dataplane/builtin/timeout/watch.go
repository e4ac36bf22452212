// Package timeout ends work that has been silent for too long. Noting progress is one
// atomic store, where moving a deadline would be a timer operation on each read and write.
package timeout

import (
	"errors"
	"sync"
	"sync/atomic"
	"time"
)

// Why work was ended.
var (
	ErrIdleTimeout    = errors.New("nothing was sent or received within the timeout")
	ErrClientGone     = errors.New("the client went away")
	ErrEvicted        = errors.New("a slow peer was dropped to free memory")
	ErrListenerClosed = errors.New("the listener was closed")
)

// Phase is what watched work is doing.
type Phase uint8

// The phases.
const (
	// Opening awaits a handshake or a request's head.
	Opening Phase = iota
	// Idle is between requests. A listener that closes ends it at once.
	Idle
	// IdleGraceful is idle too, but its protocol has its own way to say goodbye.
	IdleGraceful
	// Busy is a request, which ends if the client goes away.
	Busy
	// Streaming lasts until its own reads and writes fail.
	Streaming
)

// Forever is a limit that is never reached.
const Forever = time.Duration(1 << 62)

// Client is the client's side of the work. It is called with the watch locked, and never after Stop.
type Client interface {
	// Interrupt makes reads fail now, and writes soon.
	Interrupt()
	// IsGone reports whether the client has left, though nobody is reading from it.
	IsGone() bool
}

// Backend is the backend's side of the work, under the same terms.
type Backend interface {
	// Abort makes reads and writes fail now.
	Abort()
	// CheckStalled is called now and then during silence.
	CheckStalled()
}

// Watch is one connection or request under a Dog's eye.
type Watch struct {
	monitor *Monitor
	group   *Group
	client  Client
	// index is the place in dog.watches, under dog.mu.
	index int32
	// chargedKiB counts against account, which is nil unless the work has a route.
	chargedKiB atomic.Int32
	account    atomic.Pointer[Account]

	lastProgress     atomic.Int64
	bulkWrites       atomic.Int32
	waitingForClient atomic.Bool
	writingToBackend atomic.Bool

	mu              sync.Mutex
	phase           Phase
	stopped         bool
	attemptTimedOut bool
	// timedOutBeforeAttach means that an attempt's deadline passed before it had a backend.
	timedOutBeforeAttach bool
	phaseLimit           time.Duration
	backend              Backend
	cause                error
	backendLimits        BackendLimits
}

// EnterPhase begins a phase, in which silence may last for the limit. It is false if the work has been ended.
func (w *Watch) EnterPhase(phase Phase, limit time.Duration) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.phase, w.phaseLimit = phase, limit
	w.Touch()
	return w.cause == nil
}

// Touch notes progress.
func (w *Watch) Touch() { w.lastProgress.Store(w.monitor.now.Load()) }

// Extend stops the clock until the next Touch, for a step that has a limit of its own.
func (w *Watch) Extend(limit time.Duration) {
	w.lastProgress.Store(w.monitor.now.Load() + int64(limit))
}

// SetWaitingForClient says whether it is the client that holds a request up. If so, the request gives way when memory is short.
func (w *Watch) SetWaitingForClient(awaiting bool) { w.waitingForClient.Store(awaiting) }

// BeginBulkWrite and EndSend go around a write of bulk data. While one is stuck, the kernel's buffers are full.
func (w *Watch) BeginBulkWrite() { w.bulkWrites.Add(1) }

// EndBulkWrite follows BeginSend.
func (w *Watch) EndBulkWrite() { w.bulkWrites.Add(-1) }

// AttachBackend has a backend cut if the work is ended, or has been.
func (w *Watch) AttachBackend(backend Backend) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.backend, w.attemptTimedOut = backend, w.timedOutBeforeAttach
	if w.cause != nil || w.timedOutBeforeAttach {
		backend.Abort()
	}
}

// DetachBackend lets the backend go, and reports whether it is uncut.
func (w *Watch) DetachBackend() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.backend = nil
	return w.cause == nil && !w.attemptTimedOut
}

// Cause is why the work was ended, or nil.
func (w *Watch) Cause() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.cause
}

// End interrupts both sides. The first cause stands.
func (w *Watch) End(cause error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.endLocked(cause)
}

func (w *Watch) endLocked(cause error) {
	if w.cause != nil || w.stopped {
		return
	}
	w.cause = cause
	w.client.Interrupt()
	if w.backend != nil {
		w.backend.Abort()
	}
}

// Stop is for when the work is over.
func (w *Watch) Stop() {
	w.mu.Lock()
	w.stopped = true
	w.mu.Unlock()
	w.monitor.remove(w)
}

func (w *Watch) idleTime() time.Duration {
	return time.Duration(w.monitor.now.Load() - w.lastProgress.Load())
}
