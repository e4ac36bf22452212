package timeout

import (
	"errors"
	"testing"
	"time"

	"github.com/berth-lb/berth/internal/dataplane/builtin/budget"
)

type peer struct{ interrupted, gone, cut bool }

func (p *peer) Interrupt() { p.interrupted = true }
func (p *peer) Gone() bool { return p.gone }
func (p *peer) Cut()       { p.cut = true }
func (*peer) Check()       {}

func pass(d *Dog, span time.Duration) {
	for range span / Tick {
		d.Advance()
	}
}

func TestOnlySilenceEndsWork(t *testing.T) {
	d, client, backend := NewDog(budget.New(1<<30)), &peer{}, &peer{}
	w := d.Watch(&Group{}, client, Busy, time.Minute)
	w.Hold(backend)
	for range 3 {
		w.Touch()
		pass(d, time.Minute)
	}
	if w.Cause() != nil {
		t.Fatal("it ended early")
	}
	d.Advance()
	if !errors.Is(w.Cause(), ErrSilent) || !client.interrupted || !backend.cut || w.Release() || w.Enter(Idle, time.Minute) {
		t.Errorf("cause %v, client %+v, backend %+v", w.Cause(), client, backend)
	}
}

func TestALongWaitGivesWayOnlyOnDemand(t *testing.T) {
	d, group := NewDog(budget.New(1<<30)), &Group{}
	idle, woken, busy, tunnel := d.Watch(group, &peer{}, Idle, time.Hour), d.Watch(group, &peer{}, Idle, time.Hour),
		d.Watch(group, &peer{}, Busy, time.Hour), d.Watch(group, &peer{}, Open, time.Hour)
	if pass(d, evictAfter); d.Evict() {
		t.Error("a short wait was evicted")
	}
	pass(d, time.Minute)
	woken.Enter(Opening, time.Hour)
	if idle.Cause() != nil || !d.Evict() || d.Evict() || !errors.Is(idle.Cause(), ErrEvicted) {
		t.Errorf("the idle one ended with %v", idle.Cause())
	}
	if err := errors.Join(woken.Cause(), busy.Cause(), tunnel.Cause()); err != nil {
		t.Error(err)
	}
}

func TestStuckTransfersStayWithinTheBudget(t *testing.T) {
	memory := budget.New(3 * stuckCost)
	d, group := NewDog(memory), &Group{}
	var watches []*Watch
	for range 5 {
		w := d.Watch(group, &peer{}, Busy, time.Hour)
		w.BeginSend()
		watches = append(watches, w)
	}
	if pass(d, time.Second); memory.Take(1) {
		t.Error("they were not charged")
	}
	pass(d, stuckGrace)
	ended := 0
	for _, w := range watches {
		if w.Cause() != nil {
			ended++
		}
		w.Stop()
	}
	if d.Advance(); ended != 2 || memory.Used() != 0 || !group.Empty() {
		t.Errorf("%d were ended, and %d bytes stay reserved", ended, memory.Used())
	}
}
