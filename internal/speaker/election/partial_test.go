package election

import (
	"maps"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/berth-lb/berth/internal/feed/speakerapi"
)

func allFrames() []frameKind { return []frameKind{unicastIP, unicastARP, broadcastARP} }

// dropInbound drops the given kinds of frame on their way to a node.
func (sim *simulation) dropInbound(n *node, kinds ...frameKind) {
	sim.note("%s receives no frames of kinds %v", n.name, kinds)
	sim.drops = func(_, to *node, kind frameKind) bool { return to == n && slices.Contains(kinds, kind) }
}

func (sim *simulation) cutOneWay(sender, receiver *node, kinds ...frameKind) {
	sim.note("%s gets no frames of kinds %v from %s", receiver.name, kinds, sender.name)
	sim.drops = func(from, to *node, kind frameKind) bool {
		return from == sender && to == receiver && slices.Contains(kinds, kind)
	}
}

// separate drops the given kinds of frame between the nodes. Every node can still reach the bystanders.
func (sim *simulation) separate(kinds ...frameKind) {
	sim.note("the nodes exchange no frames of kinds %v", kinds)
	sim.drops = func(from, to *node, kind frameKind) bool {
		return slices.Contains(sim.nodes, from) && slices.Contains(sim.nodes, to) && slices.Contains(kinds, kind)
	}
}

// newSimulationWithWitness starts a simulation with one address and one bystander, which sends frames only when it is
// asked.
func newSimulationWithWitness(t *testing.T, seed uint64, nodes int) (sim *simulation, holder, standby *node) {
	sim = newSimulation(t, seed, nodes, 1)
	sim.addBystander()
	sim.run(time.Second + sim.randomUpTo(2*reviewInterval))
	holder = sim.holder[vip(0)]
	return sim, holder, sim.other(holder)
}

// requireNoFlip is like requireNoMove, but also fails if a different node announces an address.
func (sim *simulation) requireNoFlip(do func()) {
	sim.t.Helper()
	before := sim.flips
	sim.requireNoMove(do)
	if sim.flips != before {
		sim.fail("clients were sent to another node %d times", sim.flips-before)
	}
}

func TestStandbyThatCannotReceiveDisturbsNothing(t *testing.T) {
	eachSeed(t, func(t *testing.T, seed uint64) {
		sim, holder, standby := newSimulationWithWitness(t, seed, 2+int(seed%2))
		sim.requireNoFlip(func() {
			sim.dropInbound(standby, allFrames()[:1+seed%3]...)
			sim.run(3 * AnnounceInterval)
			if !sim.status(standby, vip(0)).CannotReceive {
				sim.fail("the standby does not know that it cannot receive")
			}
			// Now the holder also stops answering probes, but for less than MaxSilence.
			sim.pause(holder.speakers[0], 1500*time.Millisecond)
			sim.run(2*time.Second + sim.randomUpTo(time.Second))
			sim.drops = nil
		})
		sim.requireOneHolderEach()
	})
}

func TestStandbyThatStartsUnableToReceiveTakesNothing(t *testing.T) {
	sim, _, standby := newSimulationWithWitness(t, 1, 2)
	sim.requireNoFlip(func() {
		sim.dropInbound(standby, allFrames()...)
		standby.speakers = nil
		sim.start(standby)
		sim.run(2 * AnnounceInterval)
	})
}

func TestHolderDefendsItsAddressIfAStandbyWithNoWitnessCannotReceive(t *testing.T) {
	eachSeed(t, func(t *testing.T, seed uint64) {
		sim := newSimulation(t, seed, 2, 1)
		holder := sim.holder[vip(0)]
		sim.dropInbound(sim.other(holder), allFrames()...)
		var astray time.Duration
		for sim.now < 3*AnnounceInterval {
			sim.run(time.Millisecond)
			if !holder.speakers[0].Holds(vip(0)) {
				sim.fail("the holder let go")
			}
			if sim.status(holder, vip(0)).Foreign != (MAC{}) {
				sim.fail("the holder takes its peer for a foreign machine")
			}
			if sim.now > AnnounceInterval && sim.announced[vip(0)].on != holder {
				astray += time.Millisecond
			}
		}
		if astray > 5*time.Millisecond {
			sim.fail("two refreshes by the standby sent clients astray for %v", astray)
		}
	})
}

func TestHolderThatCannotReceiveLosesItsAddress(t *testing.T) {
	eachSeed(t, func(t *testing.T, seed uint64) {
		sim, holder, _ := newSimulationWithWitness(t, seed, 2+int(seed%2))
		sim.dropInbound(holder, allFrames()[:1+seed%3]...)
		successor := sim.awaitMoveFrom(holder, 5*time.Second)
		sim.requireNoFlip(func() { sim.run(2 * AnnounceInterval) })
		sim.drops = nil
		sim.requireNoFlip(func() { sim.run(4 * time.Second) })
		sim.requireOneHolderEach()
		if sim.holders(vip(0))[0].on != successor {
			sim.fail("the address went back")
		}
	})
}

func TestHolderStaysIfAFirewallDropsIPForEveryNode(t *testing.T) {
	sim, holder, _ := newSimulationWithWitness(t, 1, 3)
	sim.requireNoFlip(func() {
		sim.drops = func(_, _ *node, kind frameKind) bool { return kind == unicastIP }
		sim.run(2 * AnnounceInterval)
	})
	if holder.speakers[0].ReplyFor(vip(0), sim.bystanders[0].mac) != ReplyToAsker {
		sim.fail("the holder does not answer clients")
	}
}

func TestWitnessesDoNotSlowAFailover(t *testing.T) {
	lans := map[string]func(*simulation){
		"no other machine":            func(*simulation) {},
		"a quiet machine":             func(sim *simulation) { sim.addBystander() },
		"a machine that ignores ping": func(sim *simulation) { sim.addBystander().ignoresPings = true },
		"a machine that has left": func(sim *simulation) {
			gone := sim.addBystander()
			sim.run(time.Second)
			gone.off = true
			sim.run(2 * reviewInterval)
		},
	}
	for name, prepare := range lans {
		t.Run(name, func(t *testing.T) {
			eachSeed(t, func(t *testing.T, seed uint64) {
				sim := newSimulation(t, seed, 2, 1)
				prepare(sim)
				sim.run(time.Second + sim.randomUpTo(reviewInterval))
				holder := sim.holder[vip(0)]
				sim.cutPower(holder)
				sim.awaitMoveFrom(holder, SilentAfter+20*time.Millisecond)
			})
		})
	}
}

func TestStandbyWhoseWitnessDiesWithTheHolderTakesOverAtTheFirstFrame(t *testing.T) {
	sim, holder, standby := newSimulationWithWitness(t, 1, 2)
	sim.bystanders[0].off = true
	sim.requireNoMove(func() { sim.cutPower(holder) })
	client := &node{ip: vip(999), mac: MAC{2, 5: 200}, ignoresPings: true}
	sim.bystanders = append(sim.bystanders, client)
	sim.deliverARP(client, standby, broadcastARP, client.ip, client.mac)
	sim.awaitMoveFrom(holder, SilentAfter)
}

func TestASingleNodeNeedsNoWitness(t *testing.T) {
	sim := newSimulation(t, 1, 1, 0)
	sim.addBystander().off = true
	sim.offer(vip(0), sim.nodes...)
	sim.nodes[0].speakers = nil
	sim.start(sim.nodes[0])
	sim.run(HoldDown + SilentAfter)
	sim.requireOneHolderEach()
}

func TestThirtyPercentLossMovesNothing(t *testing.T) {
	eachSeed(t, func(t *testing.T, seed uint64) {
		sim, _, _ := newSimulationWithWitness(t, seed, 2+int(seed%2))
		sim.requireNoFlip(func() {
			sim.loss = 0.3
			sim.run(2 * time.Minute)
			sim.loss = 0
		})
	})
}

func TestNodesThatExchangeOnlyBroadcastsKeepOneHolder(t *testing.T) {
	eachSeed(t, func(t *testing.T, seed uint64) {
		sim, holder, _ := newSimulationWithWitness(t, seed, 2)
		sim.requireNoFlip(func() {
			sim.separate(unicastIP, unicastARP)
			sim.run(3 * AnnounceInterval)
		})

		// The nodes lose their broadcasts too for a while, so both hold the address.
		sim.separate(allFrames()...)
		sim.awaitMoveFrom(holder, 2*time.Second)
		sim.run(AnnounceInterval)
		sim.separate(unicastIP, unicastARP)
		sim.run(AnnounceInterval + 5*time.Second)
		sim.requireOneHolderEach()
		sim.requireNoFlip(func() { sim.run(3 * AnnounceInterval) })
	})
}

// runArbiter plays the operator for the time d: it collects reports, and sends its decisions to the speakers. A node
// that is off keeps its last report.
func (sim *simulation) runArbiter(arbiter *speakerapi.Arbiter, reports map[string]speakerapi.Report, d time.Duration) {
	for end := sim.now + d; sim.now < end; sim.run(speakerapi.DecisionRenewal / 4) {
		for _, n := range sim.nodes {
			if n.off {
				continue
			}
			status := sim.status(n, vip(0))
			state := speakerapi.AddressState{
				Holding: status.Holding, Term: status.Term, DecisionRound: status.DecisionRound, YieldsTo: status.YieldsTo, Reach: n.reach,
			}
			if n.reason == NoProxy {
				state.Obstacle = speakerapi.ObstacleNoProxy
			}
			reports[n.name] = speakerapi.Report{
				Silent:    n.speakers[0].SilentPeers(),
				Addresses: map[netip.Addr]speakerapi.AddressState{vip(0): state},
			}
		}
		sim.config.Addresses = maps.Clone(sim.config.Addresses)
		spec := sim.config.Addresses[vip(0)]
		spec.Decision = arbiter.Decide(reports, time.Unix(1000, 0).Add(sim.now))[vip(0)]
		sim.config.Addresses[vip(0)] = spec
		sim.configure(sim.nodes...)
	}
}

func TestOperatorSettlesWhichOfTwoHoldersStays(t *testing.T) {
	// Each scenario starts after the operator has chosen a winner. It returns whether the loser must then hold the address.
	type operate func(time.Duration)
	scenarios := map[string]func(sim *simulation, winner, loser *node, operate operate) (moves bool){
		"the partition heals": func(sim *simulation, _, _ *node, operate operate) bool {
			sim.drops = nil
			sim.requireNoFlip(func() { operate(AnnounceInterval) })
			return false
		},
		"the winner dies": func(sim *simulation, winner, _ *node, operate operate) bool {
			sim.cutPower(winner)
			operate(5 * time.Second)
			return true
		},
		"the winner and the operator die": func(sim *simulation, winner, _ *node, _ operate) bool {
			sim.cutPower(winner)
			sim.run(speakerapi.DecisionLifetime + SilentAfter)
			return true
		},
		"the winner loses its proxy": func(sim *simulation, winner, _ *node, operate operate) bool {
			sim.setReason(winner, NoProxy)
			operate(5 * time.Second)
			return true
		},
		"the winner loses its backends": func(sim *simulation, winner, loser *node, operate operate) bool {
			sim.setReach(winner, 0)
			sim.setReach(loser, 4)
			operate(5 * time.Second)
			return true
		},
	}
	for name, scenario := range scenarios {
		t.Run(name, func(t *testing.T) {
			eachSeed(t, func(t *testing.T, seed uint64) {
				sim, holder, standby := newSimulationWithWitness(t, seed, 2)
				var arbiter speakerapi.Arbiter
				reports := map[string]speakerapi.Report{}
				operate := func(d time.Duration) { sim.runArbiter(&arbiter, reports, d) }
				switch seed % 3 {
				case 0:
					sim.separate(allFrames()...)
				case 1:
					sim.cutOneWay(holder, standby, allFrames()...)
				default:
					sim.cutOneWay(standby, holder, allFrames()...)
				}
				operate(8 * time.Second)
				sim.requireOneHolderEach()
				flips := sim.flips
				operate(2 * AnnounceInterval)
				if sim.flips != flips {
					sim.fail("clients were sent to another node %d times after the decision", sim.flips-flips)
				}
				want := sim.holders(vip(0))[0].on
				if scenario(sim, want, sim.other(want), operate) {
					want = sim.other(want)
				}
				sim.requireOneHolderEach()
				if got := sim.holders(vip(0))[0].on; got != want {
					sim.fail("%s holds the address, want %s", got.name, want.name)
				}
			})
		})
	}
}

func TestOperatorNeverChoosesADeadHolder(t *testing.T) {
	sim, holder, standby := newSimulationWithWitness(t, 1, 2)
	var arbiter speakerapi.Arbiter
	reports := map[string]speakerapi.Report{}
	// The standby restarts while heartbeats are blocked, so its takeover will not have the higher term.
	holder.speakers[0].byAddress[vip(0)].term = 9
	sim.separate(unicastIP)
	standby.speakers = nil
	sim.start(standby)
	sim.runArbiter(&arbiter, reports, 5*time.Second)
	sim.cutPower(holder)
	sim.runArbiter(&arbiter, reports, time.Second)
	for range 40 {
		sim.requireOneHolderEach()
		sim.runArbiter(&arbiter, reports, speakerapi.DecisionRenewal/4)
	}
}
