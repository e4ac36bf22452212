package election

import (
	"maps"
	"net/netip"
	"testing"
	"time"

	"github.com/berth-lb/berth/internal/feed/speakerapi"
)

// newServiceSimulation starts a simulation with one Service. Both nodes reach its pods, and each can connect through
// the other.
func newServiceSimulation(t *testing.T) (sim *simulation, holder, standby *node) {
	sim, holder = newSimulationWithBackends(t, 1, 2)
	standby = sim.other(holder)
	sim.setPeerCheck(holder, standby, ForwardingWorks)
	sim.setPeerCheck(standby, holder, ForwardingWorks)
	sim.run(time.Second)
	return sim, holder, standby
}

func (sim *simulation) setPeerCheck(checker, checked *node, forwarding Forwarding) {
	sim.note("%s finds the forwarding state %d for %s", checker.name, forwarding, checked.name)
	checker.isService, checker.peerCheck = true, PeerCheck{Node: checked.name, Forwarding: forwarding}
	sim.queueInput(checker, (*process).observe)
}

func TestAddressLeavesANodeThatForwardsNothing(t *testing.T) {
	sim, holder, standby := newServiceSimulation(t)
	// The standby cannot reach the pods on the holder, so by the nodes' own checks the holder is the better one.
	sim.setReach(standby, 2)
	sim.setPeerCheck(standby, holder, ForwardingBroken)
	sim.awaitMoveFrom(holder, reachDelay+time.Second)
	sim.run(2 * reachCooldown)
	if sim.holder[vip(0)] != standby || sim.status(holder, vip(0)).Forwarding != ForwardingBroken {
		sim.fail("%s holds the address, and the first holder has %+v", sim.holder[vip(0)].name, sim.status(holder, vip(0)))
	}
}

func TestInconclusiveChecksDoNotMoveAServicesAddress(t *testing.T) {
	for name, fault := range map[string]func(sim *simulation, holder, standby *node){
		"the node ports are closed between the nodes": func(sim *simulation, holder, standby *node) {
			sim.setPeerCheck(holder, standby, ForwardingBroken)
			sim.setPeerCheck(standby, holder, ForwardingBroken)
		},
		"nothing has passed through the standby": func(sim *simulation, holder, standby *node) {
			sim.setPeerCheck(holder, standby, ForwardingUnknown)
			sim.setReach(holder, 1)
		},
		"nothing has passed through the holder": func(sim *simulation, holder, standby *node) {
			sim.setPeerCheck(standby, holder, ForwardingUnknown)
		},
		"the holder tries pods that have gone": func(sim *simulation, holder, standby *node) {
			sim.setReach(holder, 0)
			holder.reach.Sample, standby.reach.Sample = 1, 2
			sim.configure(holder, standby)
		},
		"the standby tries an IP that the holder no longer has": func(sim *simulation, holder, standby *node) {
			sim.config.Nodes = maps.Clone(sim.config.Nodes)
			sim.config.Nodes[holder.name] = speakerapi.Node{IPs: []netip.Addr{netip.MustParseAddr("198.18.0.99")}}
			sim.configure(standby)
			sim.setPeerCheck(standby, holder, ForwardingBroken)
		},
	} {
		t.Run(name, func(t *testing.T) {
			sim, holder, standby := newServiceSimulation(t)
			fault(sim, holder, standby)
			sim.run(3 * reachDelay)
			status := sim.status(holder, vip(0))
			if !status.Holding || status.Forwarding == ForwardingBroken {
				sim.fail("the holder has %+v", status)
			}
		})
	}
}
