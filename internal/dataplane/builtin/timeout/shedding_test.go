package timeout

import (
	"errors"
	"testing"
	"time"

	"github.com/berth-lb/berth/internal/dataplane/builtin/budget"
)

// sheddingFixture is a monitor with a budget of 100 units. Each request uses one unit.
type sheddingFixture struct {
	*Monitor
	watches map[*Account][]*Watch
}

const unit = 1 << 10

func newSheddingFixture() sheddingFixture {
	return sheddingFixture{NewMonitor(budget.New(100 * unit)), map[*Account][]*Watch{}}
}

func (f sheddingFixture) addRoute(team string, phase Phase, requests int) *Account {
	account := &Account{Team: team}
	for range requests {
		w := f.StartWatch(&Group{}, &fakePeer{}, phase, time.Hour)
		w.Charge(account, unit)
		f.budget.Force(unit)
		f.watches[account] = append(f.watches[account], w)
	}
	return account
}

func (f sheddingFixture) countShed(account *Account) (count int) {
	for _, w := range f.watches[account] {
		if errors.Is(w.Cause(), ErrShed) {
			count++
		}
	}
	return count
}

func TestTheLargestRouteOfTheLargestTeamIsShed(t *testing.T) {
	f := newSheddingFixture()
	hung, small, neighbour := f.addRoute("a", Busy, 60), f.addRoute("a", Busy, 5), f.addRoute("b", Busy, 25)
	if f.ShouldRefuse(hung, false) {
		t.Error("a request was refused while memory was left")
	}
	f.budget.Force(10 * unit)
	if !f.ShouldRefuse(hung, false) || f.ShouldRefuse(small, true) || f.ShouldRefuse(neighbour, true) {
		t.Error("the largest route, and only it, must be refused")
	}
	f.Advance()
	for _, w := range f.watches[hung][1:] {
		w.Touch()
	}
	if f.Shed() != unit || f.watches[hung][0].Cause() == nil {
		t.Error("the request that had been silent longest was not shed first")
	}
	for range 29 {
		f.Shed()
	}
	if f.countShed(hung) != 30 {
		t.Errorf("the routes lost %d, %d and %d", f.countShed(hung), f.countShed(small), f.countShed(neighbour))
	}
}

func TestATeamGainsNothingBySpreadingOverRoutes(t *testing.T) {
	f := newSheddingFixture()
	neighbour := f.addRoute("b", Busy, 20)
	for range 80 {
		f.addRoute("a", Busy, 1)
	}
	for range 50 {
		if f.Shed() == 0 {
			t.Fatal("nothing was shed")
		}
	}
	if f.countShed(neighbour) > 0 {
		t.Errorf("the neighbour, whose one route is the largest, lost %d requests", f.countShed(neighbour))
	}
}

func TestStreamsAreRefusedAndNeverCut(t *testing.T) {
	f := newSheddingFixture()
	sockets, pages, neighbour := f.addRoute("a", Streaming, 80), f.addRoute("a", Busy, 5), f.addRoute("b", Busy, 15)
	if !f.ShouldRefuse(sockets, true) || !f.ShouldRefuse(pages, true) || f.ShouldRefuse(sockets, false) ||
		f.ShouldRefuse(pages, false) || f.ShouldRefuse(neighbour, true) {
		t.Error("the team's new streams, and only those, must be refused")
	}
	for range 100 {
		f.Shed()
	}
	if f.countShed(sockets) != 0 || f.countShed(pages) != 4 || f.countShed(neighbour) != 0 {
		t.Errorf("the routes lost %d, %d and %d, want 0, 4 and 0", f.countShed(sockets), f.countShed(pages), f.countShed(neighbour))
	}
}

func TestConnectionsThatNameNoRouteDisplaceNoRequest(t *testing.T) {
	f := newSheddingFixture()
	busy := f.addRoute("a", Busy, 30)
	f.budget.Force(70 * unit)
	if f.ShouldRefuse(busy, false) || f.Shed() != 0 {
		t.Error("a route that holds less than a third of the budget was shed")
	}
}
