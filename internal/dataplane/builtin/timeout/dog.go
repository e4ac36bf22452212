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

// Dog looks at every watch once a tick. Its clock counts ticks, so time in which the process could not run is held against nobody.
type Dog struct {
	budget *budget.Budget
	now    atomic.Int64

	mu      sync.Mutex
	watches []*Watch
	// evictable is from the last round.
	evictable []*Watch

	// counting is taken before mu, and before the lock of any watch.
	counting sync.Mutex
	census   *census

	// These belong to Advance.
	round, found []*Watch
	stuckCharge  int64
}

// Group is the work of one listener.
type Group struct{ count atomic.Int64 }

// Empty reports whether all of the group's watches have stopped.
func (g *Group) Empty() bool { return g.count.Load() == 0 }

// NewDog returns a dog that charges stuck transfers to a budget.
func NewDog(memory *budget.Budget) *Dog { return &Dog{budget: memory} }

// Run advances the clock until the context ends.
func (d *Dog) Run(ctx context.Context) {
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

// Watch begins to watch work.
func (d *Dog) Watch(group *Group, client Client, phase Phase, limit time.Duration) *Watch {
	w := &Watch{dog: d, group: group, client: client, phase: phase, limit: limit}
	w.Touch()
	group.count.Add(1)
	d.mu.Lock()
	defer d.mu.Unlock()
	w.index = int32(len(d.watches))
	d.watches = append(d.watches, w)
	return w
}

func (d *Dog) remove(w *Watch) {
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
func (d *Dog) Advance() {
	d.now.Add(int64(Tick))
	d.dropCensus()
	d.mu.Lock()
	d.round = append(d.round[:0], d.watches...)
	d.mu.Unlock()

	d.budget.Return(d.stuckCharge)
	d.stuckCharge = 0
	for _, w := range d.round {
		if w.silence() > Tick && d.inspect(w) {
			d.found = append(d.found, w)
		}
	}
	clear(d.round)

	d.mu.Lock()
	defer d.mu.Unlock()
	clear(d.evictable)
	d.evictable, d.found = d.found, d.evictable[:0]
}

func (d *Dog) inspect(w *Watch) (evictable bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	silence := w.silence()
	limit, backends := w.patience()
	switch {
	case w.stopped || w.cause != nil:
	case silence >= limit+Tick && backends && w.bounds.Attempt && w.backend != nil:
		w.overdue = true
		w.backend.Cut()
		w.Touch()
	case silence >= limit+Tick: // Progress may be noted up to a tick early.
		w.end(ErrSilent)
	case w.sending.Load() > 0 && silence > stuckGrace && d.budget.Used()+stuckCost > d.budget.Size():
		w.end(ErrEvicted)
	case w.sending.Load() > 0:
		d.budget.Force(stuckCost)
		d.stuckCharge += stuckCost
	case w.phase == Busy && checkDue(silence):
		if w.client.Gone() {
			w.end(ErrGone)
		} else if w.backend != nil {
			w.backend.Check()
		}
	}
	return w.evictable()
}

// checkDue spaces out checks, which are system calls, as a silence grows long.
func checkDue(silence time.Duration) bool {
	return silence%(5*time.Second) == 0 || silence < 5*time.Second && silence%time.Second == 0
}

func (w *Watch) evictable() bool {
	waiting := w.phase == Opening || w.phase == Idle || w.phase == Resting || w.sending.Load() > 0 || w.awaiting.Load()
	return waiting && !w.stopped && w.cause == nil && w.silence() > evictAfter
}

// Evict ends one piece of work that has long been waiting for its peer, if there is any.
func (d *Dog) Evict() bool {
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
		if w.endIf(ErrEvicted, (*Watch).evictable) {
			return true
		}
	}
}

// EndIdle ends those of a group's connections that have no request under way.
func (d *Dog) EndIdle(group *Group) {
	d.endWhere(group, func(w *Watch) bool { return w.phase == Idle || w.phase == Opening && w.silence() > openingGrace })
}

// EndAll ends all of a group's work.
func (d *Dog) EndAll(group *Group) { d.endWhere(group, func(*Watch) bool { return true }) }

func (d *Dog) endWhere(group *Group, holds func(*Watch) bool) {
	d.mu.Lock()
	watches := slices.Clone(d.watches)
	d.mu.Unlock()
	for _, w := range watches {
		if w.group == group {
			w.endIf(ErrClosing, holds)
		}
	}
}

func (w *Watch) endIf(cause error, holds func(*Watch) bool) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !holds(w) {
		return false
	}
	w.end(cause)
	return true
}
