package timeout

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/berth-lb/berth/internal/dataplane/builtin/budget"
)

const (
	// Tick is the grain of every timeout.
	Tick = 250 * time.Millisecond
	// evictAfter is the silence after which a waiting client gives way to a new one, when memory is short.
	evictAfter = 10 * time.Second
	// stuckCost is what the kernel holds for a transfer whose receiver is not reading.
	stuckCost = 192 << 10
	// stuckGrace is how long such a transfer may overdraw the budget.
	stuckGrace = 2 * time.Second
	// openingGrace lets a client that has just connected to a closing listener send its request.
	openingGrace = 5 * time.Second
)

// Monitor looks at every watch once a tick. Its clock counts ticks, so time in which the process could not run is held against nobody.
type Monitor struct {
	budget *budget.Budget
	now    atomic.Int64

	mu      sync.Mutex
	watches []*Watch
	// evictable is from the last round.
	evictable []*Watch

	// usageMu is taken before mu, and before the lock of any watch.
	usageMu sync.Mutex
	usage   *memoryUsage

	// These belong to Advance.
	scanning, nextEvictable []*Watch
	stuckCharge             int64
}

// Group is the work of one listener.
type Group struct{ count atomic.Int64 }

// IsEmpty reports whether all of the group's watches have stopped.
func (g *Group) IsEmpty() bool { return g.count.Load() == 0 }

// NewMonitor returns a dog that charges stuck transfers to a budget.
func NewMonitor(memory *budget.Budget) *Monitor { return &Monitor{budget: memory} }

// Run advances the clock until the context ends.
func (d *Monitor) Run(ctx context.Context) {
	ticker := time.NewTicker(Tick)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			d.budget.Return(d.stuckCharge)
			return
		case <-ticker.C:
			d.Advance()
		}
	}
}

// StartWatch begins to watch work.
func (d *Monitor) StartWatch(group *Group, client Client, phase Phase, limit time.Duration) *Watch {
	w := &Watch{monitor: d, group: group, client: client, phase: phase, phaseLimit: limit}
	w.Touch()
	group.count.Add(1)
	d.mu.Lock()
	defer d.mu.Unlock()
	w.index = int32(len(d.watches))
	d.watches = append(d.watches, w)
	return w
}

func (d *Monitor) remove(w *Watch) {
	d.mu.Lock()
	defer d.mu.Unlock()
	last := len(d.watches) - 1
	d.watches[w.index] = d.watches[last]
	d.watches[w.index].index = w.index
	d.watches[last] = nil
	d.watches = d.watches[:last]
	w.group.count.Add(-1)
}

// Advance moves the clock by a tick, and ends what is overdue.
func (d *Monitor) Advance() {
	d.now.Add(int64(Tick))
	d.forgetUsage()
	d.mu.Lock()
	d.scanning = append(d.scanning[:0], d.watches...)
	d.mu.Unlock()

	d.budget.Return(d.stuckCharge)
	d.stuckCharge = 0
	for _, w := range d.scanning {
		if w.idleTime() > Tick && d.checkWatch(w) {
			d.nextEvictable = append(d.nextEvictable, w)
		}
	}
	clear(d.scanning)

	d.mu.Lock()
	defer d.mu.Unlock()
	clear(d.evictable)
	d.evictable, d.nextEvictable = d.nextEvictable, d.evictable[:0]
}

func (d *Monitor) checkWatch(w *Watch) (evictable bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	silence := w.idleTime()
	limit, backends := w.idleLimit()
	switch {
	case w.stopped || w.cause != nil:
	case silence >= limit+Tick && backends && w.backendLimits.BeforeResponse && w.backend != nil:
		w.attemptTimedOut = true
		w.backend.Abort()
		w.Touch()
	case silence >= limit+Tick: // Progress may be noted up to a tick early.
		w.endLocked(ErrIdleTimeout)
	case w.bulkWrites.Load() > 0 && silence > stuckGrace && d.budget.Used()+stuckCost > d.budget.Size():
		w.endLocked(ErrEvicted)
	case w.bulkWrites.Load() > 0:
		d.budget.Force(stuckCost)
		d.stuckCharge += stuckCost
	case w.phase == Busy && isCheckDue(silence):
		if w.client.IsGone() {
			w.endLocked(ErrClientGone)
		} else if w.backend != nil {
			w.backend.CheckStalled()
		}
	}
	return w.isEvictable()
}

// isCheckDue spaces out checks, which are system calls, as a silence grows long.
func isCheckDue(silence time.Duration) bool {
	return silence%(5*time.Second) == 0 || silence < 5*time.Second && silence%time.Second == 0
}

func (w *Watch) isEvictable() bool {
	waiting := w.phase == Opening || w.phase == Idle || w.phase == IdleGraceful || w.bulkWrites.Load() > 0 || w.waitingForClient.Load()
	return waiting && !w.stopped && w.cause == nil && w.idleTime() > evictAfter
}

// Evict ends one piece of work that has long been waiting for its peer, if there is any.
func (d *Monitor) Evict() bool {
	for {
		d.mu.Lock()
		last := len(d.evictable) - 1
		if last < 0 {
			d.mu.Unlock()
			return false
		}
		w := d.evictable[last]
		d.evictable = slices.Delete(d.evictable, last, last+1)
		d.mu.Unlock()
		if w.endIf(ErrEvicted, (*Watch).isEvictable) {
			return true
		}
	}
}

// EndIdle ends those of a group's connections that have no request under way.
func (d *Monitor) EndIdle(group *Group) {
	d.endWhere(group, func(w *Watch) bool { return w.phase == Idle || w.phase == Opening && w.idleTime() > openingGrace })
}

// EndAll ends all of a group's work.
func (d *Monitor) EndAll(group *Group) { d.endWhere(group, func(*Watch) bool { return true }) }

func (d *Monitor) endWhere(group *Group, holds func(*Watch) bool) {
	d.mu.Lock()
	watches := slices.Clone(d.watches)
	d.mu.Unlock()
	for _, w := range watches {
		if w.group == group {
			w.endIf(ErrListenerClosed, holds)
		}
	}
}

func (w *Watch) endIf(cause error, holds func(*Watch) bool) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !holds(w) {
		return false
	}
	w.endLocked(cause)
	return true
}
