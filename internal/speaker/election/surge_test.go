package election

import (
	"testing"
	"time"
)

// The DaemonSet replaces the speakers of all nodes at once.
func TestNothingMovesWhenEverySpeakerIsReplacedAtOnce(t *testing.T) {
	eachSeed(t, func(t *testing.T, seed uint64) {
		sim := newSimulation(t, seed, 2+int(seed%4), 4)
		sim.requireNoMove(func() {
			sim.loss, sim.delay = 0.02, 20*time.Millisecond
			old := map[*process]*process{}
			var starting []*process
			for _, n := range sim.nodes {
				running := n.speakers[0]
				fresh := sim.start(n)
				old[fresh], starting = running, append(starting, fresh)
				sim.run(sim.randomUpTo(HeartbeatInterval))
			}
			for _, fresh := range starting {
				sim.runUntil("the new speaker settles", 10*time.Second, fresh.Settled)
				sim.stop(old[fresh])
				sim.run(sim.randomUpTo(HeartbeatInterval))
			}
			sim.loss = 0
			sim.run(3 * time.Second)
		})
		sim.requireOneHolderEach()
	})
}
