package timeout

import (
	"errors"
	"testing"
	"time"

	"github.com/berth-lb/berth/internal/dataplane/builtin/budget"
)

type fakePeer struct{ interrupted, gone, aborted bool }

func (p *fakePeer) Interrupt()   { p.interrupted = true }
func (p *fakePeer) IsGone() bool { return p.gone }
func (p *fakePeer) Abort()       { p.aborted = true }
func (*fakePeer) CheckStalled()  {}

func advanceBy(m *Monitor, span time.Duration) {
	for range span / Tick {
		m.Advance()
	}
}

func TestOnlyIdleTimeEndsWork(t *testing.T) {
	m, client, backend := NewMonitor(budget.New(1<<30)), &fakePeer{}, &fakePeer{}
	w := m.StartWatch(&Group{}, client, Busy, time.Minute)
	w.AttachBackend(backend)
	for range 3 {
		w.Touch()
		advanceBy(m, time.Minute)
	}
	if w.Cause() != nil {
		t.Fatal("it ended early")
	}
	m.Advance()
	if !errors.Is(w.Cause(), ErrIdleTimeout) || !client.interrupted || !backend.aborted || w.DetachBackend() ||
		w.EnterPhase(Idle, time.Minute) {
		t.Errorf("cause %v, client %+v, backend %+v", w.Cause(), client, backend)
	}
}

func TestALongWaitIsEvictedOnlyOnDemand(t *testing.T) {
	m, group := NewMonitor(budget.New(1<<30)), &Group{}
	idle, woken, busy, tunnel := m.StartWatch(group, &fakePeer{}, Idle, time.Hour), m.StartWatch(group, &fakePeer{}, Idle, time.Hour),
		m.StartWatch(group, &fakePeer{}, Busy, time.Hour), m.StartWatch(group, &fakePeer{}, Streaming, time.Hour)
	advanceBy(m, evictAfter)
	if m.Evict() {
		t.Error("a short wait was evicted")
	}
	advanceBy(m, time.Minute)
	woken.EnterPhase(Opening, time.Hour)
	if idle.Cause() != nil || !m.Evict() || m.Evict() || !errors.Is(idle.Cause(), ErrEvicted) {
		t.Errorf("the idle one ended with %v", idle.Cause())
	}
	if err := errors.Join(woken.Cause(), busy.Cause(), tunnel.Cause()); err != nil {
		t.Error(err)
	}
}

func TestStuckTransfersStayWithinTheBudget(t *testing.T) {
	memory := budget.New(3 * stuckCost)
	m, group := NewMonitor(memory), &Group{}
	var watches []*Watch
	for range 5 {
		w := m.StartWatch(group, &fakePeer{}, Busy, time.Hour)
		w.BeginBulkWrite()
		watches = append(watches, w)
	}
	advanceBy(m, time.Second)
	if memory.Take(1) {
		t.Error("the stuck transfers were not charged")
	}
	advanceBy(m, stuckGrace)
	ended := 0
	for _, w := range watches {
		if w.Cause() != nil {
			ended++
		}
		w.Stop()
	}
	m.Advance()
	if ended != 2 || memory.Used() != 0 || !group.IsEmpty() {
		t.Errorf("%d were ended, and %d bytes stay reserved", ended, memory.Used())
	}
}
