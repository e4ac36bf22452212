package timeout

import (
	"errors"
	"testing"
	"time"

	"github.com/berth-lb/berth/internal/dataplane/builtin/budget"
)

// ledger is a dog with a budget of 100 units, of which each request holds one.
type ledger struct {
	*Dog
	watches map[*Account][]*Watch
}

const unit = 1 << 10

func newLedger() ledger { return ledger{NewDog(budget.New(100 * unit)), map[*Account][]*Watch{}} }

func (l ledger) route(team string, phase Phase, requests int) *Account {
	account := &Account{Team: team}
	for range requests {
		w := l.Watch(&Group{}, &peer{}, phase, time.Hour)
		w.Charge(account, unit)
		l.budget.Force(unit)
		l.watches[account] = append(l.watches[account], w)
	}
	return account
}

func (l ledger) shed(account *Account) (count int) {
	for _, w := range l.watches[account] {
		if errors.Is(w.Cause(), ErrShed) {
			count++
		}
	}
	return count
}

func TestTheLargestRouteOfTheLargestTeamIsShed(t *testing.T) {
	l := newLedger()
	hung, small, neighbour := l.route("a", Busy, 60), l.route("a", Busy, 5), l.route("b", Busy, 25)
	if l.Crowds(hung, false) {
		t.Error("a request was refused while memory was left")
	}
	l.budget.Force(10 * unit)
	if !l.Crowds(hung, false) || l.Crowds(small, true) || l.Crowds(neighbour, true) {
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
	if l.shed(hung) != 30 {
		t.Errorf("the routes lost %d, %d and %d", l.shed(hung), l.shed(small), l.shed(neighbour))
	}
}

func TestATeamGainsNothingBySpreadingOverRoutes(t *testing.T) {
	l := newLedger()
	neighbour := l.route("b", Busy, 20)
	for range 80 {
		l.route("a", Busy, 1)
	}
	for range 50 {
		if l.Shed() == 0 {
			t.Fatal("nothing was shed")
		}
	}
	if l.shed(neighbour) > 0 {
		t.Errorf("the neighbour, whose one route is the largest, lost %d requests", l.shed(neighbour))
	}
}

func TestStreamsAreRefusedAndNeverCut(t *testing.T) {
	l := newLedger()
	sockets, pages, neighbour := l.route("a", Open, 80), l.route("a", Busy, 5), l.route("b", Busy, 15)
	if !l.Crowds(sockets, true) || !l.Crowds(pages, true) || l.Crowds(sockets, false) || l.Crowds(pages, false) || l.Crowds(neighbour, true) {
		t.Error("the team's new streams, and only those, must be refused")
	}
	for range 100 {
		l.Shed()
	}
	if l.shed(sockets) != 0 || l.shed(pages) != 4 || l.shed(neighbour) != 0 {
		t.Errorf("the routes lost %d, %d and %d, want 0, 4 and 0", l.shed(sockets), l.shed(pages), l.shed(neighbour))
	}
}

func TestConnectionsThatNameNoRouteDisplaceNoRequest(t *testing.T) {
	l := newLedger()
	busy := l.route("a", Busy, 30)
	l.budget.Force(70 * unit)
	if l.Crowds(busy, false) || l.Shed() != 0 {
		t.Error("a route that holds less than a third of the budget was shed")
	}
}
