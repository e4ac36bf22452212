package election

import (
	"testing"
	"time"
)

// The DaemonSet replaces the speakers of all nodes at once.
func TestNothingMovesWhenEverySpeakerIsReplacedAtOnce(t *testing.T) {
	eachSeed(t, func(t *testing.T, seed uint64) {
		w := newWorld(t, seed, 2+int(seed%4), 4)
		w.requireNoMove(func() {
			w.loss, w.delay = 0.02, 20*time.Millisecond
			old := map[*process]*process{}
			var starting []*process
			for _, n := range w.nodes {
				running := n.speakers[0]
				fresh := w.start(n)
				old[fresh], starting = running, append(starting, fresh)
				w.run(w.upTo(Interval))
			}
			for _, fresh := range starting {
				w.runUntil("the new speaker settles", 10*time.Second, fresh.Settled)
				w.stop(old[fresh])
				w.run(w.upTo(Interval))
			}
			w.loss = 0
			w.run(3 * time.Second)
		})
		w.requireOrder()
	})
}
