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
	ErrSilent  = errors.New("nothing was sent or received within the timeout")
	ErrGone    = errors.New("the client went away")
	ErrEvicted = errors.New("a slow peer was dropped to free memory")
	ErrClosing = errors.New("the listener was closed")
)

// Phase is what watched work is doing.
type Phase uint8

// The phases.
const (
	// Opening awaits a handshake or a request's head.
	Opening Phase = iota
	// Idle is between requests. A listener that closes ends it at once.
	Idle
	// Resting is idle too, but its protocol has its own way to say goodbye.
	Resting
	// Busy is a request, which ends if the client goes away.
	Busy
	// Open lasts until its own reads and writes fail.
	Open
)

// Forever is a limit that is never reached.
const Forever = time.Duration(1 << 62)

// Client is the client's side of the work. It is called with the watch locked, and never after Stop.
type Client interface {
	// Interrupt makes reads fail now, and writes soon.
	Interrupt()
	// Gone reports whether the client has left, though nobody is reading from it.
	Gone() bool
}

// Backend is the backend's side of the work, under the same terms.
type Backend interface {
	// Cut makes reads and writes fail now.
	Cut()
	// Check is called now and then during silence.
	Check()
}

// Watch is one connection or request under a Dog's eye.
type Watch struct {
	dog    *Dog
	group  *Group
	client Client
	// index is the place in dog.watches, under dog.mu.
	index int32
	// chargedKiB counts against account, which is nil unless the work has a route.
	chargedKiB atomic.Int32
	account    atomic.Pointer[Account]

	progress atomic.Int64
	sending  atomic.Int32
	awaiting atomic.Bool
	pushing  atomic.Bool

	mu      sync.Mutex
	phase   Phase
	stopped bool
	overdue bool
	// lapsed means that an attempt's deadline passed before it had a backend.
	lapsed  bool
	limit   time.Duration
	backend Backend
	cause   error
	bounds  Bounds
}

// Enter begins a phase, in which silence may last for the limit. It is false if the work has been ended.
func (w *Watch) Enter(phase Phase, limit time.Duration) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.phase, w.limit = phase, limit
	w.Touch()
	return w.cause == nil
}

// Touch notes progress.
func (w *Watch) Touch() { w.progress.Store(w.dog.now.Load()) }

// Excuse stops the clock until the next Touch, for a step that has a limit of its own.
func (w *Watch) Excuse(limit time.Duration) { w.progress.Store(w.dog.now.Load() + int64(limit)) }

// AwaitClient says whether it is the client that holds a request up. If so, the request gives way when memory is short.
func (w *Watch) AwaitClient(awaiting bool) { w.awaiting.Store(awaiting) }

// BeginSend and EndSend go around a write of bulk data. While one is stuck, the kernel's buffers are full.
func (w *Watch) BeginSend() { w.sending.Add(1) }

// EndSend follows BeginSend.
func (w *Watch) EndSend() { w.sending.Add(-1) }

// Hold has a backend cut if the work is ended, or has been.
func (w *Watch) Hold(backend Backend) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.backend, w.overdue = backend, w.lapsed
	if w.cause != nil || w.lapsed {
		backend.Cut()
	}
}

// Release lets the backend go, and reports whether it is uncut.
func (w *Watch) Release() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.backend = nil
	return w.cause == nil && !w.overdue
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
	w.end(cause)
}

func (w *Watch) end(cause error) {
	if w.cause != nil || w.stopped {
		return
	}
	w.cause = cause
	w.client.Interrupt()
	if w.backend != nil {
		w.backend.Cut()
	}
}

// Stop is for when the work is over.
func (w *Watch) Stop() {
	w.mu.Lock()
	w.stopped = true
	w.mu.Unlock()
	w.dog.remove(w)
}

func (w *Watch) silence() time.Duration { return time.Duration(w.dog.now.Load() - w.progress.Load()) }
