// Package timeout ends connections and requests that have been idle for too long, or whose memory is needed.
// Packages builtin, upstream and stream call it.
//
// Each connection or request (the "work") has a Watch, and one Monitor checks all watches once a tick. Recording progress
// is then one atomic store, whereas moving a socket's deadline would be a timer operation on each read and write.
//
// Start in watch.go, then read monitor.go. deadlines.go has the timeouts that a route can set,
// and shedding.go chooses which requests to end when memory runs out.
//
// Terms:
//   - Work is idle while it makes no progress. Its phase says what it is doing, and how long it may be idle.
//   - Work is ended when its watch interrupts it, for a cause. A watch is stopped by its owner, once the work is over.
//   - An attempt is one try of a request at one endpoint. A deadline limits total time, with or without progress.
//   - The budget (package budget) is the memory that work may reserve.
//   - A bulk write is a write that can fill the kernel's socket buffers. A transfer is stuck while a bulk write is
//     blocked.
//   - To evict is to end work that has long been waiting for its peer, in order to free memory.
//   - To shed is to refuse or end work of the routes that use the most memory.
//   - A charge is the memory that one request or stream uses. It is counted under its route's account.
//   - A stream is work in the phase Streaming, such as a WebSocket or a TCP connection.
package timeout

import (
	"errors"
	"sync"
	"sync/atomic"
	"time"
)

// These errors say why work was ended. Watch.Cause returns them.
var (
	ErrIdleTimeout    = errors.New("nothing was sent or received within the timeout")
	ErrClientGone     = errors.New("the client went away")
	ErrEvicted        = errors.New("a slow peer was dropped to free memory")
	ErrListenerClosed = errors.New("the listener was closed")
)

// Phase is what a connection or request is doing. The phase decides whether the work can be evicted, shed or ended early.
type Phase uint8

// The phases.
const (
	// Opening work is waiting for a handshake, or for a request's line and header fields.
	Opening Phase = iota
	// Idle work is a connection between requests. When its listener closes, the connection is ended at once.
	Idle
	// IdleGraceful is like Idle, but EndIdle leaves the work alone. An HTTP/2 connection, for example, gets a GOAWAY instead.
	IdleGraceful
	// Busy work is a request. The monitor ends it if the client goes away.
	Busy
	// Streaming work, such as a tunnel, finds out from its own reads and writes that the client has gone. It is never shed.
	Streaming
)

// Forever is a limit that is never reached.
const Forever = time.Duration(1 << 62)

// Client is the client's side of the work. Its methods are called with the watch locked, and never after Stop.
type Client interface {
	// Interrupt makes reads fail at once, and writes a little later, so that an error response can still be sent.
	Interrupt()
	// IsGone reports whether the client has disconnected. It must work while no goroutine is reading from the client.
	IsGone() bool
}

// Backend is the backend's side of the work. Its methods are called with the watch locked, and never after Stop.
type Backend interface {
	// Abort makes reads and writes fail now.
	Abort()
	// CheckStalled is called while a request makes no progress, so that a dead or hung backend is noticed. The calls
	// come once a second at first, and then every five seconds.
	CheckStalled()
}

// Watch tracks the progress of one connection or request, and interrupts the work when it has to end.
type Watch struct {
	monitor *Monitor
	group   *Group
	client  Client
	// index is the watch's position in monitor.watches. monitor.mu protects it.
	index int32
	// chargedKiB is the memory that is charged to the work's account.
	chargedKiB atomic.Int32
	// account is nil unless the work has a route.
	account atomic.Pointer[Account]

	// lastProgress is a time on the monitor's clock.
	lastProgress atomic.Int64
	// bulkWrites counts the writes between BeginBulkWrite and EndBulkWrite.
	bulkWrites       atomic.Int32
	waitingForClient atomic.Bool
	writingToBackend atomic.Bool

	// mu protects the fields below.
	mu      sync.Mutex
	phase   Phase
	stopped bool
	// attemptTimedOut is true if a timeout aborted the backend but did not end the work.
	attemptTimedOut bool
	// timedOutBeforeAttach is true if an attempt's deadline passed while no backend was attached, as during a dial.
	timedOutBeforeAttach bool
	phaseLimit           time.Duration
	backend              Backend
	cause                error
	backendLimits        BackendLimits
}

// EnterPhase begins a phase, in which the work may be idle for at most the given limit. It returns false if the work
// has been ended.
func (w *Watch) EnterPhase(phase Phase, limit time.Duration) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.phase, w.phaseLimit = phase, limit
	w.Touch()
	return w.cause == nil
}

// Touch records that the work has made progress.
func (w *Watch) Touch() { w.lastProgress.Store(w.monitor.now.Load()) }

// Extend allows this much extra idle time, until the next Touch. It is for a step with its own timeout, such as a dial.
func (w *Watch) Extend(limit time.Duration) {
	w.lastProgress.Store(w.monitor.now.Load() + int64(limit))
}

// SetWaitingForClient records whether a request is waiting for its client. Such a request can be evicted when memory is short.
func (w *Watch) SetWaitingForClient(waiting bool) { w.waitingForClient.Store(waiting) }

// BeginBulkWrite marks the start of a write that can fill the kernel's buffers.
// While such a write is blocked, the monitor charges those buffers to the budget.
func (w *Watch) BeginBulkWrite() { w.bulkWrites.Add(1) }

// EndBulkWrite marks the end of the write.
func (w *Watch) EndBulkWrite() { w.bulkWrites.Add(-1) }

// AttachBackend registers a backend to abort when the work is ended.
// It aborts the backend at once if the work has ended already, or if the attempt has timed out.
func (w *Watch) AttachBackend(backend Backend) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.backend = backend
	w.attemptTimedOut = w.timedOutBeforeAttach
	if w.cause != nil || w.timedOutBeforeAttach {
		backend.Abort()
	}
}

// DetachBackend undoes AttachBackend. It reports whether the backend is still usable, which is false if the watch aborted it.
func (w *Watch) DetachBackend() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.backend = nil
	return w.cause == nil && !w.attemptTimedOut
}

// Cause returns why the work was ended, or nil if it has not been ended.
func (w *Watch) Cause() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.cause
}

// End interrupts the client and aborts the backend. Only the first call has an effect, so Cause returns the first cause.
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

// Stop removes the watch from its monitor. The owner calls it once, when the work is over.
func (w *Watch) Stop() {
	w.mu.Lock()
	w.stopped = true
	w.mu.Unlock()
	w.monitor.remove(w)
}

func (w *Watch) idleTime() time.Duration {
	return time.Duration(w.monitor.now.Load() - w.lastProgress.Load())
}
