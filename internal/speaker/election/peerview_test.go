package election

import (
	"slices"
	"testing"
	"time"
)

func TestPeerViewNamesTheHolderAndWhoLacksAnAddress(t *testing.T) {
	eachSeed(t, func(t *testing.T, seed uint64) {
		sim := newSimulation(t, seed, 3, 1)
		sim.offer(vip(1), sim.nodes...)
		sim.configure(sim.nodes[:2]...)
		sim.run(3 * time.Second)
		for _, address := range []int{0, 1} {
			holder := sim.holders(vip(address))[0]
			for _, n := range sim.nodes[:2] {
				want := PeerView{Holder: holder.node, NodesWithoutAddress: []string{"node2"}[:address]}
				if n == holder.on {
					want.Holder = ""
				}
				got := n.speakers[0].PeerView(vip(address))
				if got.Holder != want.Holder || !slices.Equal(got.NodesWithoutAddress, want.NodesWithoutAddress) {
					sim.fail("%s says %+v of %s, want %+v", n.name, got, vip(address), want)
				}
			}
		}
		sim.cutPower(sim.nodes[2])
		sim.run(time.Second)
		if got := sim.nodes[0].speakers[0].PeerView(vip(1)); len(got.NodesWithoutAddress) > 0 {
			sim.fail("a node that is off counts as one with another config: %+v", got)
		}
	})
}
