package upstream

import (
	"sync"
	"sync/atomic"
	"time"
)

const (
	firstProbeBackoff = time.Second
	maxProbeBackoff   = 30 * time.Second
)

// reachability is whether an endpoint can be reached. It is told the time, and does no I/O.
type reachability struct {
	ejected atomic.Bool
	// hasFailed spares a sound endpoint's requests the lock.
	hasFailed atomic.Bool

	mu sync.Mutex
	// backoff doubles with each ejection and failed probe, until a request succeeds.
	backoff, probeAt time.Duration
	probing          bool
}

// recordSuccess reports whether it ended an ejection.
func (h *reachability) recordSuccess() (restored bool) {
	if !h.hasFailed.Load() {
		return false
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.backoff = 0
	h.hasFailed.Store(false)
	return h.ejected.Swap(false)
}

// recordFailure notes that the endpoint could not be reached. It reports whether that began an ejection.
func (h *reachability) recordFailure(now time.Duration) (ejected bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.hasFailed.Store(true)
	if h.ejected.Swap(true) {
		return false
	}
	h.scheduleProbe(now)
	return true
}

func (h *reachability) scheduleProbe(now time.Duration) {
	h.backoff = min(max(firstProbeBackoff, 2*h.backoff), maxProbeBackoff)
	h.probeAt = now + h.backoff
}

// beginProbe reports whether the caller is to probe now, and then call endProbe.
func (h *reachability) beginProbe(now time.Duration) bool {
	if !h.ejected.Load() {
		return false
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.probing || now < h.probeAt {
		return false
	}
	h.probing = true
	return true
}

// cancelProbe ends a probe that showed nothing. The next is due at once.
func (h *reachability) cancelProbe() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.probing = false
}

// endProbe lets an endpoint that was reached back in.
func (h *reachability) endProbe(now time.Duration, reached bool) (restored bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.probing = false
	if !reached && h.ejected.Load() {
		h.scheduleProbe(now)
	}
	return reached && h.ejected.Swap(false)
}

// readmit does the same for an endpoint that passed its health check, whenever its next probe is due.
func (h *reachability) readmit() (restored bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.ejected.Swap(false)
}
