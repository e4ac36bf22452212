package timeout

import (
	"errors"
	"testing"
	"time"

	"github.com/berth-lb/berth/internal/dataplane/builtin/budget"
)

// sheddingFixture is a dog with a budget of 100 units, of which each request holds one.
type sheddingFixture struct {
	*Monitor
	watches map[*Account][]*Watch
}

const unit = 1 << 10

func newSheddingFixture() sheddingFixture {
	return sheddingFixture{NewMonitor(budget.New(100 * unit)), map[*Account][]*Watch{}}
}

func (l sheddingFixture) addRoute(team string, phase Phase, requests int) *Account {
	account := &Account{Team: team}
	for range requests {
		w := l.StartWatch(&Group{}, &fakePeer{}, phase, time.Hour)
		w.Charge(account, unit)
		l.budget.Force(unit)
		l.watches[account] = append(l.watches[account], w)
	}
	return account
}

func (l sheddingFixture) countShed(account *Account) (count int) {
	for _, w := range l.watches[account] {
		if errors.Is(w.Cause(), ErrShed) {
			count++
		}
	}
	return count
}

func TestTheLargestRouteOfTheLargestTeamIsShed(t *testing.T) {
	l := newSheddingFixture()
	hung, small, neighbour := l.addRoute("a", Busy, 60), l.addRoute("a", Busy, 5), l.addRoute("b", Busy, 25)
	if l.ShouldRefuse(hung, false) {
		t.Error("a request was refused while memory was left")
	}
	l.budget.Force(10 * unit)
	if !l.ShouldRefuse(hung, false) || l.ShouldRefuse(small, true) || l.ShouldRefuse(neighbour, true) {
		t.Error("the largest route, and only it, must be refused")
	}
	l.Advance()
	for _, w := range l.watches[hung][1:] {
		w.Touch()
	}
	if l.Shed() != unit || l.watches[hung][0].Cause() == nil {
		t.Error("the request that had been silent longest was not shed first")
	}
	for range 29 {
		l.Shed()
	}
	if l.countShed(hung) != 30 {
		t.Errorf("the routes lost %d, %d and %d", l.countShed(hung), l.countShed(small), l.countShed(neighbour))
	}
}

func TestATeamGainsNothingBySpreadingOverRoutes(t *testing.T) {
	l := newSheddingFixture()
	neighbour := l.addRoute("b", Busy, 20)
	for range 80 {
		l.addRoute("a", Busy, 1)
	}
	for range 50 {
		if l.Shed() == 0 {
			t.Fatal("nothing was shed")
		}
	}
	if l.countShed(neighbour) > 0 {
		t.Errorf("the neighbour, whose one route is the largest, lost %d requests", l.countShed(neighbour))
	}
}

func TestStreamsAreRefusedAndNeverCut(t *testing.T) {
	l := newSheddingFixture()
	sockets, pages, neighbour := l.addRoute("a", Streaming, 80), l.addRoute("a", Busy, 5), l.addRoute("b", Busy, 15)
	if !l.ShouldRefuse(sockets, true) || !l.ShouldRefuse(pages, true) || l.ShouldRefuse(sockets, false) || l.ShouldRefuse(pages, false) || l.ShouldRefuse(neighbour, true) {
		t.Error("the team's new streams, and only those, must be refused")
	}
	for range 100 {
		l.Shed()
	}
	if l.countShed(sockets) != 0 || l.countShed(pages) != 4 || l.countShed(neighbour) != 0 {
		t.Errorf("the routes lost %d, %d and %d, want 0, 4 and 0", l.countShed(sockets), l.countShed(pages), l.countShed(neighbour))
	}
}

func TestConnectionsThatNameNoRouteDisplaceNoRequest(t *testing.T) {
	l := newSheddingFixture()
	busy := l.addRoute("a", Busy, 30)
	l.budget.Force(70 * unit)
	if l.ShouldRefuse(busy, false) || l.Shed() != 0 {
		t.Error("a route that holds less than a third of the budget was shed")
	}
}
