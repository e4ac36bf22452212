package upstream

import (
	"sync"
	"sync/atomic"
	"time"
)

// The probes in this file are connection probes, which only connect to the endpoint. endpoint.probeConnection makes
// them. They are not the GET requests of probe.go.

const (
	firstProbeBackoff = time.Second
	maxProbeBackoff   = 30 * time.Second
)

// reachability tracks whether an endpoint can be reached. One failure to connect ejects the endpoint.
// Probes then try to connect, with exponential backoff. Its methods read no clock and do no I/O.
type reachability struct {
	ejected atomic.Bool
	// hasFailed is true from a failure until the next successful request. While it is false, requests skip the lock.
	hasFailed atomic.Bool

	mu sync.Mutex
	// backoff is the wait before the next probe. It doubles with each ejection and failed probe, until a request succeeds.
	backoff time.Duration
	probeAt time.Duration
	probing bool
}

// recordSuccess resets the backoff after a successful request. It reports whether that ended an ejection.
func (r *reachability) recordSuccess() (restored bool) {
	if !r.hasFailed.Load() {
		return false
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.backoff = 0
	r.hasFailed.Store(false)
	return r.ejected.Swap(false)
}

// recordFailure ejects an endpoint that could not be reached. It returns false if the endpoint was ejected already.
func (r *reachability) recordFailure(now time.Duration) (ejected bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.hasFailed.Store(true)
	if r.ejected.Swap(true) {
		return false
	}
	r.scheduleProbe(now)
	return true
}

// scheduleProbe doubles the backoff and sets the time of the next probe. The caller must have locked r.mu.
func (r *reachability) scheduleProbe(now time.Duration) {
	r.backoff = min(max(firstProbeBackoff, 2*r.backoff), maxProbeBackoff)
	r.probeAt = now + r.backoff
}

// beginProbe reports whether a probe is due. If so, the caller must probe, and then call endProbe or cancelProbe.
func (r *reachability) beginProbe(now time.Duration) bool {
	if !r.ejected.Load() {
		return false
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.probing || now < r.probeAt {
		return false
	}
	r.probing = true
	return true
}

// cancelProbe ends a probe that gave no result. The next probe is due at once.
func (r *reachability) cancelProbe() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.probing = false
}

// endProbe records a probe's result, and reports whether that ended an ejection.
func (r *reachability) endProbe(now time.Duration, reached bool) (restored bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.probing = false
	if !reached && r.ejected.Load() {
		r.scheduleProbe(now)
	}
	return reached && r.ejected.Swap(false)
}

// readmit ends an ejection without waiting for a probe, because the endpoint passed its health check.
// It reports whether the endpoint was ejected.
func (r *reachability) readmit() (restored bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.ejected.Swap(false)
}
