package election

import (
	"testing"
	"time"

	"github.com/berth-lb/berth/internal/feed/reachapi"
)

// setReach makes a node's proxy reach some of four backends.
func (w *world) setReach(n *node, backends int) {
	w.note("%s reaches %d of 4 backends", n.name, backends)
	points := uint8((backends*reachapi.TeamPoints + 3) / 4)
	n.reach = reachapi.Figure{Teams: 1, AtLeast: points, AtMost: points}
	w.tell(n, (*process).observe)
}

func newReachingWorld(t *testing.T, seed uint64, nodes int) (w *world, holder *node) {
	w = newWorld(t, seed, nodes, 1)
	for _, n := range w.nodes {
		w.setReach(n, 4)
	}
	w.run(time.Second)
	return w, w.holder[vip(0)]
}

func (w *world) awaitMoveFrom(n *node, limit time.Duration) *node {
	w.t.Helper()
	w.runUntil("the address leaves "+n.name, limit, func() bool { return w.holder[vip(0)] != n })
	return w.holder[vip(0)]
}

func TestAddressMovesOnceToTheNodeThatReachesTheBackends(t *testing.T) {
	eachSeed(t, func(t *testing.T, seed uint64) {
		w, first := newReachingWorld(t, seed, 2+int(seed%4))
		best := w.other(first)
		w.setReach(first, 1)
		// The other standbys notice later that they are no better, or run a release that does not check.
		w.run(2 * time.Second)
		for i, n := range w.nodes {
			switch {
			case n == first || n == best:
			case i%2 == 0:
				w.setReach(n, 1)
			default:
				n.reach = reachapi.Figure{}
				w.tell(n, (*process).observe)
			}
		}
		if got := w.awaitMoveFrom(first, reachHold-2*time.Second+Interval); got != best {
			w.fail("%s took the address, want %s", got.name, best.name)
		}
		w.requireNoMove(func() { w.run(Refresh) })
		if got := w.status(best, vip(0)).Cause.String(); got != first.name+" reached clearly fewer of the backends" {
			w.fail("cause = %q", got)
		}
		if !w.status(first, vip(0)).Outreached {
			w.fail("the old holder does not report its obstacle")
		}
		w.requireNoMove(func() { w.setReach(first, 4) })
		w.requireOrder()
	})
}

func TestBackendsThatAreDownForEveryoneMoveNothing(t *testing.T) {
	eachSeed(t, func(t *testing.T, seed uint64) {
		w, _ := newReachingWorld(t, seed, 3)
		w.requireNoMove(func() {
			for range 6 {
				backends := w.random.IntN(5)
				for _, i := range w.random.Perm(3) {
					w.setReach(w.nodes[i], backends)
					w.run(w.upTo(reachHold / 2))
				}
				w.run(time.Second)
			}
		})
	})
}

func TestReachThatAlternatesMovesTheAddressOnceAMinute(t *testing.T) {
	w, first := newReachingWorld(t, 1, 2)
	for w.moves = 0; w.now < reachRest; w.run(5 * time.Second) {
		holder := w.holder[vip(0)]
		w.setReach(holder, 2)
		w.setReach(w.other(holder), 4)
	}
	if w.moves != 1 {
		w.fail("%d moves", w.moves)
	}
	second := w.other(first)
	w.awaitMoveFrom(second, 10*time.Second)
	// A holder that reaches nothing has no connections to protect.
	w.setReach(first, 0)
	w.setReach(second, 4)
	w.awaitMoveFrom(first, reachHold+Interval)
}

func TestHolderThatFailsMostClientsGivesWayEvenAfterAMove(t *testing.T) {
	w, first := newReachingWorld(t, 1, 2)
	w.setReach(first, 1)
	second := w.awaitMoveFrom(first, reachHold+Interval)
	w.setReach(first, 4)
	w.setReach(second, 1)
	w.awaitMoveFrom(second, reachHold+Interval)
}

func TestStandbyThatReachesFewerBackendsStillReplacesADeadHolder(t *testing.T) {
	w, holder := newReachingWorld(t, 1, 2)
	w.setReach(w.other(holder), 1)
	w.run(2 * reachHold)
	w.cutPower(holder)
	w.awaitMoveFrom(holder, SilentAfter+20*time.Millisecond)
}
