package election

import (
	"testing"
	"time"

	"github.com/berth-lb/berth/internal/feed/reachapi"
)

// setReach makes a node's proxy reach the given number of backends, out of four.
func (sim *simulation) setReach(n *node, backends int) {
	sim.note("%s reaches %d of 4 backends", n.name, backends)
	points := uint8((backends*reachapi.TeamPoints + 3) / 4)
	n.reach = reachapi.Score{Teams: 1, AtLeast: points, AtMost: points}
	sim.queueInput(n, (*process).observe)
}

func newSimulationWithBackends(t *testing.T, seed uint64, nodes int) (sim *simulation, holder *node) {
	sim = newSimulation(t, seed, nodes, 1)
	for _, n := range sim.nodes {
		sim.setReach(n, 4)
	}
	sim.run(time.Second)
	return sim, sim.holder[vip(0)]
}

func (sim *simulation) awaitMoveFrom(n *node, limit time.Duration) *node {
	sim.t.Helper()
	sim.runUntil("the address leaves "+n.name, limit, func() bool { return sim.holder[vip(0)] != n })
	return sim.holder[vip(0)]
}

func TestAddressMovesOnceToTheNodeThatReachesTheBackends(t *testing.T) {
	eachSeed(t, func(t *testing.T, seed uint64) {
		sim, first := newSimulationWithBackends(t, seed, 2+int(seed%4))
		best := sim.other(first)
		sim.setReach(first, 1)
		// The other standbys notice later that they are no better, or run a release that does not check.
		sim.run(2 * time.Second)
		for i, n := range sim.nodes {
			switch {
			case n == first || n == best:
			case i%2 == 0:
				sim.setReach(n, 1)
			default:
				n.reach = reachapi.Score{}
				sim.queueInput(n, (*process).observe)
			}
		}
		if got := sim.awaitMoveFrom(first, reachDelay-2*time.Second+HeartbeatInterval); got != best {
			sim.fail("%s took the address, want %s", got.name, best.name)
		}
		sim.requireNoMove(func() { sim.run(AnnounceInterval) })
		if got := sim.status(best, vip(0)).Cause.String(); got != first.name+" reached clearly fewer of the backends" {
			sim.fail("cause = %q", got)
		}
		if !sim.status(first, vip(0)).ReachesFewer {
			sim.fail("the old holder does not report its obstacle")
		}
		sim.requireNoMove(func() { sim.setReach(first, 4) })
		sim.requireOneHolderEach()
	})
}

func TestBackendsThatAreDownForEveryoneMoveNothing(t *testing.T) {
	eachSeed(t, func(t *testing.T, seed uint64) {
		sim, _ := newSimulationWithBackends(t, seed, 3)
		sim.requireNoMove(func() {
			for range 6 {
				backends := sim.random.IntN(5)
				for _, i := range sim.random.Perm(3) {
					sim.setReach(sim.nodes[i], backends)
					sim.run(sim.randomUpTo(reachDelay / 2))
				}
				sim.run(time.Second)
			}
		})
	})
}

func TestReachThatAlternatesMovesTheAddressOnceAMinute(t *testing.T) {
	sim, first := newSimulationWithBackends(t, 1, 2)
	for sim.moves = 0; sim.now < reachCooldown; sim.run(5 * time.Second) {
		holder := sim.holder[vip(0)]
		sim.setReach(holder, 2)
		sim.setReach(sim.other(holder), 4)
	}
	if sim.moves != 1 {
		sim.fail("%d moves", sim.moves)
	}
	second := sim.other(first)
	sim.awaitMoveFrom(second, 10*time.Second)
	// A holder that reaches nothing has no connections to protect.
	sim.setReach(first, 0)
	sim.setReach(second, 4)
	sim.awaitMoveFrom(first, reachDelay+HeartbeatInterval)
}

func TestHolderThatFailsMostClientsGivesWayEvenAfterAMove(t *testing.T) {
	sim, first := newSimulationWithBackends(t, 1, 2)
	sim.setReach(first, 1)
	second := sim.awaitMoveFrom(first, reachDelay+HeartbeatInterval)
	sim.setReach(first, 4)
	sim.setReach(second, 1)
	sim.awaitMoveFrom(second, reachDelay+HeartbeatInterval)
}

func TestStandbyThatReachesFewerBackendsStillReplacesADeadHolder(t *testing.T) {
	sim, holder := newSimulationWithBackends(t, 1, 2)
	sim.setReach(sim.other(holder), 1)
	sim.run(2 * reachDelay)
	sim.cutPower(holder)
	sim.awaitMoveFrom(holder, SilentAfter+20*time.Millisecond)
}
