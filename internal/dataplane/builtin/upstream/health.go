package upstream

import (
	"sync"
	"sync/atomic"
	"time"
)

const (
	firstPause   = time.Second
	longestPause = 30 * time.Second
)

// health is whether an endpoint can be reached. It is told the time, and does no I/O.
type health struct {
	ejected atomic.Bool
	// suspect spares a sound endpoint's requests the lock.
	suspect atomic.Bool

	mu sync.Mutex
	// pause doubles with each ejection and failed probe, until a request succeeds.
	pause, probeAt time.Duration
	probing        bool
}

// succeeded reports whether it ended an ejection.
func (h *health) succeeded() (restored bool) {
	if !h.suspect.Load() {
		return false
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.pause = 0
	h.suspect.Store(false)
	return h.ejected.Swap(false)
}

// failed notes that the endpoint could not be reached. It reports whether that began an ejection.
func (h *health) failed(now time.Duration) (ejected bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.suspect.Store(true)
	if h.ejected.Swap(true) {
		return false
	}
	h.wait(now)
	return true
}

func (h *health) wait(now time.Duration) {
	h.pause = min(max(firstPause, 2*h.pause), longestPause)
	h.probeAt = now + h.pause
}

// beginProbe reports whether the caller is to probe now, and then call endProbe.
func (h *health) beginProbe(now time.Duration) bool {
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
func (h *health) cancelProbe() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.probing = false
}

// endProbe lets an endpoint that was reached back in.
func (h *health) endProbe(now time.Duration, reached bool) (restored bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.probing = false
	if !reached && h.ejected.Load() {
		h.wait(now)
	}
	return reached && h.ejected.Swap(false)
}

// readmit does the same for an endpoint that passed its health check, whenever its next probe is due.
func (h *health) readmit() (restored bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.ejected.Swap(false)
}
