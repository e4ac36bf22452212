package timeout

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/berth-lb/berth/internal/dataplane/builtin/budget"
)

// This file has the monitor, which checks the watch of every connection and request (the "work") once a tick. It also
// frees memory. A transfer is "stuck" while a large write is blocked because the receiver has stopped reading. To
// "evict" is to end work that has long been waiting for its peer.

const (
	// Tick is how often the monitor checks its watches, and so the precision of every idle timeout.
	Tick = 250 * time.Millisecond
	// evictAfter is how long work must have waited for its peer before it can be evicted to free memory.
	evictAfter = 10 * time.Second
	// stuckCost is the kernel's memory for a transfer whose receiver has stopped reading.
	stuckCost = 192 << 10
	// stuckGrace is how long a stuck transfer may go on while its stuckCost does not fit in the budget.
	stuckGrace = 2 * time.Second
	// openingGrace is how long a new connection on a closing listener has to send its request.
	openingGrace = 5 * time.Second
)

// Monitor checks every watch once a tick, and ends the work that has been idle for too long.
// Its clock counts ticks instead of real time, so nothing times out because the process was throttled or paused.
type Monitor struct {
	budget *budget.Budget
	// now is the monitor's clock, as a time.Duration.
	now atomic.Int64

	mu      sync.Mutex
	watches []*Watch
	// evictable lists the watches that could be evicted at the last tick.
	evictable []*Watch

	// usageMu protects usage. It must be locked before mu, and before the lock of any watch.
	usageMu sync.Mutex
	usage   *memoryUsage

	// Only Advance uses these two slices. They are fields so that their memory is reused.
	scanning, nextEvictable []*Watch
	// stuckCharge is what the last tick took from the budget for stuck transfers.
	stuckCharge int64
}

// Group is a set of watches that can be ended together, such as those of one listener.
type Group struct{ count atomic.Int64 }

// IsEmpty reports whether all of the group's watches have stopped.
func (g *Group) IsEmpty() bool { return g.count.Load() == 0 }

// NewMonitor returns a monitor that charges stuck transfers to the budget. Its owner must call Run.
func NewMonitor(memory *budget.Budget) *Monitor { return &Monitor{budget: memory} }

// Run calls Advance once a tick, until the context ends.
func (m *Monitor) Run(ctx context.Context) {
	ticker := time.NewTicker(Tick)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			m.budget.Return(m.stuckCharge)
			return
		case <-ticker.C:
			m.Advance()
		}
	}
}

// StartWatch begins to watch a connection or request. The limit is how long the work may be idle in its first phase.
// The caller must call Stop on the result.
func (m *Monitor) StartWatch(group *Group, client Client, phase Phase, limit time.Duration) *Watch {
	w := &Watch{monitor: m, group: group, client: client, phase: phase, phaseLimit: limit}
	w.Touch()
	group.count.Add(1)
	m.mu.Lock()
	defer m.mu.Unlock()
	w.index = int32(len(m.watches))
	m.watches = append(m.watches, w)
	return w
}

// remove takes a watch off the list in constant time, by moving the last watch into its place.
func (m *Monitor) remove(w *Watch) {
	m.mu.Lock()
	defer m.mu.Unlock()
	last := len(m.watches) - 1
	m.watches[w.index] = m.watches[last]
	m.watches[w.index].index = w.index
	m.watches[last] = nil
	m.watches = m.watches[:last]
	w.group.count.Add(-1)
}

// Advance moves the clock forward by one tick, and checks every watch that has been idle for longer than a tick.
func (m *Monitor) Advance() {
	m.now.Add(int64(Tick))
	m.forgetUsage()
	m.mu.Lock()
	m.scanning = append(m.scanning[:0], m.watches...)
	m.mu.Unlock()

	m.budget.Return(m.stuckCharge)
	m.stuckCharge = 0
	for _, w := range m.scanning {
		if w.idleTime() > Tick && m.checkWatch(w) {
			m.nextEvictable = append(m.nextEvictable, w)
		}
	}
	clear(m.scanning)

	m.mu.Lock()
	defer m.mu.Unlock()
	clear(m.evictable)
	m.evictable, m.nextEvictable = m.nextEvictable, m.evictable[:0]
}

// checkWatch handles one idle watch. It applies the timeouts, charges a stuck transfer to the budget,
// and looks for a client that has left. It reports whether the watch can be evicted.
func (m *Monitor) checkWatch(w *Watch) (evictable bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	idle := w.idleTime()
	limit, waitingForBackend := w.idleLimit()
	timedOut := idle >= limit+Tick // The extra tick is there because Touch records a time that is up to a tick old.
	switch {
	case w.stopped || w.cause != nil: // The work has ended already.
	// No response has begun, so abort only this attempt. The request can then be retried, or answered with an error.
	case timedOut && waitingForBackend && w.backendLimits.BeforeResponse && w.backend != nil:
		w.attemptTimedOut = true
		w.backend.Abort()
		w.Touch()
	case timedOut:
		w.endLocked(ErrIdleTimeout)
	// The transfer is stuck, and the budget has no room for its full kernel buffers.
	case w.bulkWrites.Load() > 0 && idle > stuckGrace && m.budget.Used()+stuckCost > m.budget.Size():
		w.endLocked(ErrEvicted)
	case w.bulkWrites.Load() > 0: // The transfer is stuck, so reserve its kernel buffers until the next tick.
		m.budget.Force(stuckCost)
		m.stuckCharge += stuckCost
	case w.phase == Busy && isCheckDue(idle):
		if w.client.IsGone() {
			w.endLocked(ErrClientGone)
		} else if w.backend != nil {
			w.backend.CheckStalled()
		}
	}
	return w.isEvictable()
}

// isCheckDue reports whether to check the sockets of a request that has been idle for this long.
// The checks are system calls, so they run once a second at first, and then every five seconds.
func isCheckDue(idle time.Duration) bool {
	return idle%(5*time.Second) == 0 || idle < 5*time.Second && idle%time.Second == 0
}

// isEvictable reports whether the work has waited for its peer for longer than evictAfter. The caller must have locked w.mu.
func (w *Watch) isEvictable() bool {
	hasNoRequest := w.phase == Opening || w.phase == Idle || w.phase == IdleGraceful
	waiting := hasNoRequest || w.bulkWrites.Load() > 0 || w.waitingForClient.Load()
	return waiting && !w.stopped && w.cause == nil && w.idleTime() > evictAfter
}

// Evict frees memory by ending one connection or request that has long been waiting for its peer. It reports whether it found one.
func (m *Monitor) Evict() bool {
	for {
		m.mu.Lock()
		last := len(m.evictable) - 1
		if last < 0 {
			m.mu.Unlock()
			return false
		}
		w := m.evictable[last]
		m.evictable = slices.Delete(m.evictable, last, last+1)
		m.mu.Unlock()
		if w.endIf(ErrEvicted, (*Watch).isEvictable) {
			return true
		}
	}
}

// EndIdle ends the group's connections that have no request under way. A new connection first gets openingGrace to send one.
func (m *Monitor) EndIdle(group *Group) {
	m.endWhere(group, func(w *Watch) bool {
		return w.phase == Idle || w.phase == Opening && w.idleTime() > openingGrace
	})
}

// EndAll ends all of a group's work.
func (m *Monitor) EndAll(group *Group) { m.endWhere(group, func(*Watch) bool { return true }) }

func (m *Monitor) endWhere(group *Group, condition func(*Watch) bool) {
	m.mu.Lock()
	watches := slices.Clone(m.watches)
	m.mu.Unlock()
	for _, w := range watches {
		if w.group == group {
			w.endIf(ErrListenerClosed, condition)
		}
	}
}

// endIf ends the work if the condition is true, and reports whether it was. The condition runs with w.mu locked.
func (w *Watch) endIf(cause error, condition func(*Watch) bool) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !condition(w) {
		return false
	}
	w.endLocked(cause)
	return true
}
