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

// deafen loses some kinds of frame on their way to a node.
func (w *world) deafen(n *node, kinds ...frameKind) {
	w.note("%s receives no frames of kinds %v", n.name, kinds)
	w.drops = func(_, to *node, kind frameKind) bool { return to == n && slices.Contains(kinds, kind) }
}

func (w *world) cutOneWay(sender, receiver *node, kinds ...frameKind) {
	w.note("%s gets no frames of kinds %v from %s", receiver.name, kinds, sender.name)
	w.drops = func(from, to *node, kind frameKind) bool {
		return from == sender && to == receiver && slices.Contains(kinds, kind)
	}
}

// separate loses some kinds of frame between the nodes, which still reach every bystander.
func (w *world) separate(kinds ...frameKind) {
	w.note("the nodes exchange no frames of kinds %v", kinds)
	w.drops = func(from, to *node, kind frameKind) bool {
		return slices.Contains(w.nodes, from) && slices.Contains(w.nodes, to) && slices.Contains(kinds, kind)
	}
}

// newWitnessedWorld has one address and one bystander, which speaks only when it is asked.
func newWitnessedWorld(t *testing.T, seed uint64, nodes int) (w *world, holder, standby *node) {
	w = newWorld(t, seed, nodes, 1)
	w.addBystander()
	w.run(time.Second + w.upTo(2*reviewGap))
	holder = w.holder[vip(0)]
	return w, holder, w.other(holder)
}

func (w *world) requireNoFlip(do func()) {
	w.t.Helper()
	before := w.flips
	w.requireNoMove(do)
	if w.flips != before {
		w.fail("clients were sent to another node %d times", w.flips-before)
	}
}

func TestStandbyThatCannotReceiveDisturbsNothing(t *testing.T) {
	eachSeed(t, func(t *testing.T, seed uint64) {
		w, holder, standby := newWitnessedWorld(t, seed, 2+int(seed%2))
		w.requireNoFlip(func() {
			w.deafen(standby, allFrames()[:1+seed%3]...)
			w.run(3 * Refresh)
			if !w.status(standby, vip(0)).Deaf {
				w.fail("the standby does not know that it is deaf")
			}
			// Now the holder answers no probe either, for less than the time that a starved speaker is given.
			w.pause(holder.speakers[0], 1500*time.Millisecond)
			w.run(2*time.Second + w.upTo(time.Second))
			w.drops = nil
		})
		w.requireOrder()
	})
}

func TestStandbyThatStartsDeafTakesNothing(t *testing.T) {
	w, _, standby := newWitnessedWorld(t, 1, 2)
	w.requireNoFlip(func() {
		w.deafen(standby, allFrames()...)
		standby.speakers = nil
		w.start(standby)
		w.run(2 * Refresh)
	})
}

func TestHolderDefendsItsAddressAgainstADeafStandbyThatHasNoWitness(t *testing.T) {
	eachSeed(t, func(t *testing.T, seed uint64) {
		w := newWorld(t, seed, 2, 1)
		holder := w.holder[vip(0)]
		w.deafen(w.other(holder), allFrames()...)
		var astray time.Duration
		for w.now < 3*Refresh {
			w.run(time.Millisecond)
			if !holder.speakers[0].Holds(vip(0)) {
				w.fail("the holder let go")
			}
			if w.status(holder, vip(0)).Foreign != (MAC{}) {
				w.fail("the holder takes its peer for a foreign machine")
			}
			if w.now > Refresh && w.announced[vip(0)].on != holder {
				astray += time.Millisecond
			}
		}
		if astray > 5*time.Millisecond {
			w.fail("two refreshes by the standby sent clients astray for %v", astray)
		}
	})
}

func TestHolderThatCannotReceiveLosesItsAddress(t *testing.T) {
	eachSeed(t, func(t *testing.T, seed uint64) {
		w, holder, _ := newWitnessedWorld(t, seed, 2+int(seed%2))
		w.deafen(holder, allFrames()[:1+seed%3]...)
		successor := w.awaitMoveFrom(holder, 5*time.Second)
		w.requireNoFlip(func() { w.run(2 * Refresh) })
		w.drops = nil
		w.requireNoFlip(func() { w.run(4 * time.Second) })
		w.requireOrder()
		if w.holders(vip(0))[0].on != successor {
			w.fail("the address went back")
		}
	})
}

func TestHolderStaysIfAFirewallMakesEveryNodeDeaf(t *testing.T) {
	w, holder, _ := newWitnessedWorld(t, 1, 3)
	w.requireNoFlip(func() {
		w.drops = func(_, _ *node, kind frameKind) bool { return kind == unicastIP }
		w.run(2 * Refresh)
	})
	if holder.speakers[0].Asked(vip(0), w.bystanders[0].mac) != ReplyToAsker {
		w.fail("the holder does not answer clients")
	}
}

func TestWitnessesDoNotSlowAFailover(t *testing.T) {
	lans := map[string]func(*world){
		"no other machine":            func(*world) {},
		"a quiet machine":             func(w *world) { w.addBystander() },
		"a machine that ignores ping": func(w *world) { w.addBystander().ignoresPings = true },
		"a machine that has left": func(w *world) {
			gone := w.addBystander()
			w.run(time.Second)
			gone.off = true
			w.run(2 * reviewGap)
		},
	}
	for name, prepare := range lans {
		t.Run(name, func(t *testing.T) {
			eachSeed(t, func(t *testing.T, seed uint64) {
				w := newWorld(t, seed, 2, 1)
				prepare(w)
				w.run(time.Second + w.upTo(reviewGap))
				holder := w.holder[vip(0)]
				w.cutPower(holder)
				w.awaitMoveFrom(holder, SilentAfter+20*time.Millisecond)
			})
		})
	}
}

func TestStandbyWhoseWitnessDiesWithTheHolderTakesOverAtTheFirstFrame(t *testing.T) {
	w, holder, standby := newWitnessedWorld(t, 1, 2)
	w.bystanders[0].off = true
	w.requireNoMove(func() { w.cutPower(holder) })
	client := &node{ip: vip(999), mac: MAC{2, 5: 200}, ignoresPings: true}
	w.bystanders = append(w.bystanders, client)
	w.overhear(client, standby, broadcastARP, client.ip, client.mac)
	w.awaitMoveFrom(holder, SilentAfter)
}

func TestASingleNodeNeedsNoWitness(t *testing.T) {
	w := newWorld(t, 1, 1, 0)
	w.addBystander().off = true
	w.offer(vip(0), w.nodes...)
	w.nodes[0].speakers = nil
	w.start(w.nodes[0])
	w.run(HoldDown + SilentAfter)
	w.requireOrder()
}

func TestThirtyPercentLossMovesNothing(t *testing.T) {
	eachSeed(t, func(t *testing.T, seed uint64) {
		w, _, _ := newWitnessedWorld(t, seed, 2+int(seed%2))
		w.requireNoFlip(func() {
			w.loss = 0.3
			w.run(2 * time.Minute)
			w.loss = 0
		})
	})
}

func TestNodesThatHearOnlyEachOthersBroadcastsKeepOneHolder(t *testing.T) {
	eachSeed(t, func(t *testing.T, seed uint64) {
		w, holder, _ := newWitnessedWorld(t, seed, 2)
		w.requireNoFlip(func() {
			w.separate(unicastIP, unicastARP)
			w.run(3 * Refresh)
		})

		// They lose even that for a while, so both hold.
		w.separate(allFrames()...)
		w.awaitMoveFrom(holder, 2*time.Second)
		w.run(Refresh)
		w.separate(unicastIP, unicastARP)
		w.run(Refresh + 5*time.Second)
		w.requireOrder()
		w.requireNoFlip(func() { w.run(3 * Refresh) })
	})
}

// operate runs the operator's arbiter on what the speakers that are on report. The others' last reports linger.
func (w *world) operate(arbiter *speakerapi.Arbiter, reports map[string]speakerapi.Report, d time.Duration) {
	for end := w.now + d; w.now < end; w.run(speakerapi.RulingRenewal / 4) {
		for _, n := range w.nodes {
			if n.off {
				continue
			}
			status := w.status(n, vip(0))
			state := speakerapi.AddressState{
				Holding: status.Holding, Term: status.Term, RulingRound: status.RulingRound, YieldsTo: status.YieldsTo, Reach: n.reach,
			}
			if n.reason == NoProxy {
				state.Obstacle = speakerapi.ObstacleNoProxy
			}
			reports[n.name] = speakerapi.Report{Silent: n.speakers[0].Silent(), Addresses: map[netip.Addr]speakerapi.AddressState{vip(0): state}}
		}
		w.config.Addresses = maps.Clone(w.config.Addresses)
		spec := w.config.Addresses[vip(0)]
		spec.Ruling = arbiter.Rule(reports, time.Unix(1000, 0).Add(w.now))[vip(0)]
		w.config.Addresses[vip(0)] = spec
		w.configure(w.nodes...)
	}
}

func TestOperatorSettlesWhichOfTwoHoldersStays(t *testing.T) {
	// Each sequel starts from a settled partition, and says whether the node that yielded must then hold the address.
	type operate func(time.Duration)
	sequels := map[string]func(w *world, winner, loser *node, operate operate) (moves bool){
		"the partition heals": func(w *world, _, _ *node, operate operate) bool {
			w.drops = nil
			w.requireNoFlip(func() { operate(Refresh) })
			return false
		},
		"the winner dies": func(w *world, winner, _ *node, operate operate) bool {
			w.cutPower(winner)
			operate(5 * time.Second)
			return true
		},
		"the winner and the operator die": func(w *world, winner, _ *node, _ operate) bool {
			w.cutPower(winner)
			w.run(speakerapi.RulingLife + SilentAfter)
			return true
		},
		"the winner loses its proxy": func(w *world, winner, _ *node, operate operate) bool {
			w.setReason(winner, NoProxy)
			operate(5 * time.Second)
			return true
		},
		"the winner loses its backends": func(w *world, winner, loser *node, operate operate) bool {
			w.setReach(winner, 0)
			w.setReach(loser, 4)
			operate(5 * time.Second)
			return true
		},
	}
	for name, sequel := range sequels {
		t.Run(name, func(t *testing.T) {
			eachSeed(t, func(t *testing.T, seed uint64) {
				w, holder, standby := newWitnessedWorld(t, seed, 2)
				var arbiter speakerapi.Arbiter
				reports := map[string]speakerapi.Report{}
				operate := func(d time.Duration) { w.operate(&arbiter, reports, d) }
				switch seed % 3 {
				case 0:
					w.separate(allFrames()...)
				case 1:
					w.cutOneWay(holder, standby, allFrames()...)
				default:
					w.cutOneWay(standby, holder, allFrames()...)
				}
				operate(8 * time.Second)
				w.requireOrder()
				flips := w.flips
				operate(2 * Refresh)
				if w.flips != flips {
					w.fail("clients were sent to another node %d times after the ruling", w.flips-flips)
				}
				want := w.holders(vip(0))[0].on
				if sequel(w, want, w.other(want), operate) {
					want = w.other(want)
				}
				w.requireOrder()
				if got := w.holders(vip(0))[0].on; got != want {
					w.fail("%s holds the address, want %s", got.name, want.name)
				}
			})
		})
	}
}

func TestOperatorNeverRulesForADeadHolder(t *testing.T) {
	w, holder, standby := newWitnessedWorld(t, 1, 2)
	var arbiter speakerapi.Arbiter
	reports := map[string]speakerapi.Report{}
	// The standby restarts while heartbeats are blocked, so its takeover will not have the higher term.
	holder.speakers[0].byAddress[vip(0)].term = 9
	w.separate(unicastIP)
	standby.speakers = nil
	w.start(standby)
	w.operate(&arbiter, reports, 5*time.Second)
	w.cutPower(holder)
	w.operate(&arbiter, reports, time.Second)
	for range 40 {
		w.requireOrder()
		w.operate(&arbiter, reports, speakerapi.RulingRenewal/4)
	}
}
