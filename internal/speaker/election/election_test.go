package election

import (
	"fmt"
	"maps"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"testing"
	"time"
)

// eachSeed runs a test for a few seeds, or for as many as ELECTION_SEEDS says.
func eachSeed(t *testing.T, test func(t *testing.T, seed uint64)) {
	seeds, err := strconv.ParseUint(os.Getenv("ELECTION_SEEDS"), 10, 64)
	if err != nil {
		seeds = 40
	}
	for seed := range seeds {
		t.Run(fmt.Sprint(seed), func(t *testing.T) { test(t, seed) })
	}
}

func (sim *simulation) anyNode() *node { return sim.nodes[sim.random.IntN(len(sim.nodes))] }

func (sim *simulation) injectRandomFault() {
	n := sim.anyNode()
	switch sim.random.IntN(15) {
	case 0:
		sim.loss, sim.delay = sim.random.Float64()/2, time.Millisecond+sim.randomUpTo(400*time.Millisecond)
		sim.note("loss %.2f, delay up to %v", sim.loss, sim.delay)
	case 1:
		n.side = sim.random.IntN(3)
		sim.note("%s is on side %d", n.name, n.side)
	case 2:
		n.blockedIn, n.blockedOut = sim.random.IntN(2) == 0, sim.random.IntN(2) == 0
		sim.note("%s has heartbeats blocked: in %t, out %t", n.name, n.blockedIn, n.blockedOut)
	case 3:
		for _, p := range n.speakers {
			sim.pause(p, sim.randomUpTo(4*time.Second))
		}
	case 4:
		sim.cutPower(n)
	case 5:
		n.speakers = nil
		sim.start(n)
	case 6:
		sim.start(n)
	case 7:
		if len(n.speakers) > 0 {
			sim.stop(n.speakers[0])
		}
	case 8, 9:
		sim.setReason(n, []Reason{Eligible, NoProxy, NoRules, LinkDown}[sim.random.IntN(4)])
	case 10:
		address, other := vip(sim.random.IntN(4)), sim.anyNode()
		sim.note("%s is for node0, %s and %s, in %[2]s's config", address, n.name, other.name)
		sim.offer(address, sim.nodes[0], n, other)
		sim.configure(n)
	case 11:
		sim.configure(n)
	case 12:
		sim.dropInbound(n, allFrames()[:1+sim.random.IntN(3)]...)
	case 13:
		sim.cutOneWay(sim.anyNode(), n, allFrames()[:1+sim.random.IntN(3)]...)
	case 14:
		sim.setReach(n, sim.random.IntN(5))
	}
}

// heal repairs the network, and makes sure that at least node0 runs and is eligible.
func (sim *simulation) heal() {
	sim.note("healed")
	sim.loss, sim.delay, sim.drops = 0, time.Millisecond, nil
	for _, n := range sim.nodes {
		sim.setReach(n, 4)
		n.side, n.blockedIn, n.blockedOut = 0, false, false
	}
	sim.configure(sim.nodes...)
	sim.setReason(sim.nodes[0], Eligible)
	sim.run(6 * time.Second)
	if len(sim.nodes[0].speakers) == 0 {
		sim.start(sim.nodes[0])
	}
	sim.run(4 * time.Second)
	// No speaker can know of an announcement from a node that was cut off and never came back.
	// Wait for the holder's next regular announcement, which corrects it.
	for _, p := range sim.announced {
		if !p.on.hasLink() || !slices.Contains(p.on.speakers, p) {
			sim.run(AnnounceInterval)
			return
		}
	}
}

func TestEachAddressHasOneHolderAgainAfterAnyFaults(t *testing.T) {
	eachSeed(t, func(t *testing.T, seed uint64) {
		sim := newSimulation(t, seed, 2+int(seed%4), 4)
		sim.requireOneHolderEach()
		for range seed % 3 {
			sim.addBystander()
		}
		for range 15 {
			sim.injectRandomFault()
			sim.run(sim.randomUpTo(1500 * time.Millisecond))
		}
		sim.heal()
		sim.requireOneHolderEach()
		sim.requireNoMove(func() { sim.run(AnnounceInterval) })
		sim.requireOneHolderEach()
	})
}

func TestNothingMovesWithoutACause(t *testing.T) {
	eachSeed(t, func(t *testing.T, seed uint64) {
		sim := newSimulation(t, seed, 2+int(seed%4), 2)
		sim.requireNoMove(func() {
			sim.loss, sim.delay = 0.02, 20*time.Millisecond
			for range 8 {
				sim.injectHarmlessFault(sim.anyNode())
				sim.run(time.Second + sim.randomUpTo(time.Second))
			}
			sim.loss = 0
		})
		sim.requireOneHolderEach()
	})
}

// injectHarmlessFault does something at random that must not move an address.
func (sim *simulation) injectHarmlessFault(n *node) {
	idle := sim.holder[vip(0)] != n && sim.holder[vip(1)] != n
	switch choice := sim.random.IntN(6); {
	case choice == 0:
		sim.replaceSpeaker(n)
	case choice == 1:
		d := sim.randomUpTo(20 * time.Second)
		for _, each := range sim.nodes {
			sim.pause(each.speakers[0], d+sim.randomUpTo(500*time.Millisecond))
		}
		sim.run(d)
	case choice == 2:
		sim.note("%s has heartbeats blocked", n.name)
		n.blockedIn, n.blockedOut = sim.random.IntN(2) == 0, sim.random.IntN(2) == 0
		sim.run(sim.randomUpTo(15 * time.Second))
		n.blockedIn, n.blockedOut = false, false
	case choice == 3 && idle:
		sim.cutPower(n)
		sim.run(sim.randomUpTo(3 * time.Second))
		sim.start(n)
	case choice == 4 && idle:
		sim.pause(n.speakers[0], 5*time.Second)
		sim.run(5 * time.Second)
	default:
		sim.pause(n.speakers[0], sim.randomUpTo(1500*time.Millisecond))
		sim.run(time.Second)
	}
}

func TestPowerCutCostsThreeHeartbeats(t *testing.T) {
	for seed := range uint64(5) {
		sim := newSimulation(t, seed, 3, 300)
		sim.run(sim.randomUpTo(HeartbeatInterval))
		sim.cutPower(sim.nodes[0])
		sim.runUntil("all have moved", SilentAfter+20*time.Millisecond, func() bool {
			for _, n := range sim.holder {
				if n.off {
					return false
				}
			}
			return true
		})
		sim.run(time.Second)
		sim.requireOneHolderEach()
	}
}

func TestHandoversLeaveNoGap(t *testing.T) {
	causes := map[string]func(*simulation, *node){
		"lost its proxy":      func(sim *simulation, n *node) { sim.setReason(n, NoProxy) },
		"stopped its speaker": func(sim *simulation, n *node) { sim.stop(n.speakers[0]) },
		"may no longer hold it": func(sim *simulation, n *node) {
			sim.offer(vip(0), sim.other(n))
			sim.configure(n)
		},
		"had no current kube-proxy rule to a ready pod": func(sim *simulation, n *node) { sim.setReason(n, NoRules) },
	}
	for cause, do := range causes {
		t.Run(cause, func(t *testing.T) {
			sim := newSimulation(t, 1, 2, 1)
			first := sim.holder[vip(0)]
			do(sim, first)
			for range 1000 {
				sim.run(10 * time.Microsecond)
				if len(sim.holders(vip(0))) == 0 {
					sim.fail("nobody answers")
				}
			}
			sim.requireOneHolderEach()
			if got := sim.status(sim.other(first), vip(0)).Cause.String(); got != first.name+" "+cause {
				sim.fail("cause = %q", got)
			}
		})
	}
}

func (sim *simulation) other(n *node) *node {
	if sim.nodes[0] == n {
		return sim.nodes[1]
	}
	return sim.nodes[0]
}

func (sim *simulation) status(n *node, address netip.Addr) Status {
	return n.speakers[0].byAddress[address].status
}

func TestHolderStaysIfNoNodeIsEligible(t *testing.T) {
	sim := newSimulation(t, 1, 2, 1)
	holder := sim.holder[vip(0)]
	sim.setReason(sim.other(holder), NoProxy)
	sim.run(HeartbeatInterval)
	sim.requireNoMove(func() { sim.setReason(holder, NoProxy) })
	if !sim.status(holder, vip(0)).Holding {
		sim.fail("the holder let go")
	}
}

func TestQuickRestartKeepsTheAddress(t *testing.T) {
	sim := newSimulation(t, 1, 3, 6)
	sim.requireNoMove(func() {
		sim.nodes[0].speakers = nil
		sim.start(sim.nodes[0])
	})
	sim.requireOneHolderEach()
}

func TestOldSpeakerResumesIfTheNewOneDies(t *testing.T) {
	sim := newSimulation(t, 1, 3, 6)
	n := sim.holder[vip(0)]
	sim.requireNoMove(func() {
		fresh := sim.start(n)
		sim.runUntil("it settles", 2*HoldDown, fresh.Settled)
		sim.run(HeartbeatInterval)
		if !fresh.Holds(vip(0)) || !sim.status(n, vip(0)).Holding {
			sim.fail("the new speaker must hold the address, and the old one say that the node does")
		}
		n.speakers = n.speakers[:1]
	})
	sim.requireOneHolderEach()
}

func TestNodeThatStartsCutOffUnseatsNobody(t *testing.T) {
	eachSeed(t, func(t *testing.T, seed uint64) {
		sim := newSimulation(t, seed, 2, 1)
		holder := sim.holder[vip(0)]
		n := sim.other(holder)
		n.speakers, n.side = nil, 1
		sim.start(n)
		sim.run(5 * time.Second)
		n.side = 0
		sim.run(3 * time.Second)
		sim.requireOneHolderEach()
		if sim.holders(vip(0))[0].on != holder {
			sim.fail("the address moved")
		}
	})
}

func TestNodeThatIsCutOffFromSeveralPeersUnseatsNobody(t *testing.T) {
	eachSeed(t, func(t *testing.T, seed uint64) {
		sim := newSimulation(t, seed, 3+int(seed%3), 8)
		n, before := sim.anyNode(), maps.Clone(sim.holder)
		n.side = 1
		sim.run(time.Second + sim.randomUpTo(15*time.Second))
		n.side = 0
		sim.run(4 * time.Second)
		sim.requireOneHolderEach()
		for address, holder := range before {
			if now := sim.holders(address)[0].on; holder != n && now != holder {
				sim.fail("%s moved from %s to %s, though only %s was cut off", address, holder.name, now.name, n.name)
			}
		}
	})
}

func TestHoldersThatExchangeOnlyAnnouncementsAgree(t *testing.T) {
	sim := newSimulation(t, 1, 2, 1)
	sim.nodes[0].side, sim.nodes[0].blockedIn, sim.nodes[0].blockedOut = 1, true, true
	sim.runUntil("both hold", time.Second, func() bool { return len(sim.holders(vip(0))) == 2 })
	sim.run(time.Minute)
	sim.nodes[0].side = 0
	sim.run(2 * AnnounceInterval)
	sim.requireOneHolderEach()
	if got := sim.status(sim.nodes[1], vip(0)); got.UnreachablePeer != "node0" || got.Foreign != (MAC{}) {
		sim.fail("status = %+v", got)
	}
}

func TestForeignMachine(t *testing.T) {
	sim := newSimulation(t, 1, 4, 0)
	sim.foreign[vip(0)] = true
	sim.offer(vip(0), sim.nodes...)
	sim.configure(sim.nodes...)
	sim.run(time.Minute)
	for _, n := range sim.nodes {
		if got := sim.status(n, vip(0)); got.Foreign != foreignMAC() || len(sim.holder) > 0 {
			sim.fail("%s has status %+v", n.name, got)
		}
	}
	clear(sim.foreign)
	sim.runUntil("it is taken", 1200*time.Millisecond, func() bool { return len(sim.holder) > 0 })
}

func TestRemovedAddressIsNotRevivedByALaggingConfig(t *testing.T) {
	sim := newSimulation(t, 1, 2, 1)
	sim.offer(vip(0))
	sim.configure(sim.holder[vip(0)])
	sim.run(time.Second)
	if len(sim.holders(vip(0))) != 0 {
		sim.fail("it is still held")
	}
}

func TestAThousandAddressesSpreadAndThenCostNothing(t *testing.T) {
	sim := newSimulation(t, 1, 4, 1000)
	sim.requireOneHolderEach()
	held := map[string]int{}
	for _, n := range sim.holder {
		held[n.name]++
	}
	for _, n := range sim.nodes {
		if held[n.name] < 180 {
			t.Errorf("uneven: %v", held)
		}
	}
	before := sim.recordsSent
	sim.run(5 * time.Second)
	if sim.recordsSent != before {
		t.Errorf("%d records were sent while nothing changed", sim.recordsSent-before)
	}
}

func TestJournalStaysBoundedAndPeersFollow(t *testing.T) {
	sim := newSimulation(t, 1, 2, 1)
	a, b := sim.nodes[0], sim.nodes[1]
	for i := 1; i < 1500; i++ {
		b.blockedIn = i > 10
		sim.offer(vip(i), a)
		if i > 1 {
			sim.offer(vip(i - 1))
		}
		sim.configure(a)
		sim.run(2 * time.Millisecond)
	}
	b.blockedIn = false
	sim.run(2 * time.Second)
	if got := len(a.speakers[0].journal.entries); got > journalSlack+4 {
		t.Errorf("the journal has %d entries", got)
	}
	if got := b.speakers[0].members[0].records; len(got) != 2 || !got[vip(1499)].Holding {
		t.Errorf("the peer knows %v", got)
	}
}

func TestOnlyNodesThatShareAnAddressTalk(t *testing.T) {
	sim := newSimulation(t, 1, 3, 1)
	sim.offer(vip(0), sim.nodes[:2]...)
	sim.configure(sim.nodes...)
	sim.run(2 * forgetAfter)
	if p := sim.nodes[2].speakers[0]; len(p.members) != 0 || len(sim.nodes[0].speakers[0].SilentPeers()) != 0 {
		t.Errorf("node2 talks to %d speakers; node0 misses %v", len(p.members), sim.nodes[0].speakers[0].SilentPeers())
	}
}

func TestReplayedHeartbeatsKeepNobodyAlive(t *testing.T) {
	sim := newSimulation(t, 1, 2, 1)
	holder := sim.holder[vip(0)]
	standby := sim.other(holder)
	sim.recorded = []Message{}
	sim.run(time.Second)
	recording := sim.recorded
	sim.cutPower(holder)
	replay := func() bool {
		for _, message := range recording {
			sim.queueInput(standby, func(p *process, now time.Duration) { p.Receive(now, holder.ip, message) })
		}
		return standby.speakers[0].Holds(vip(0))
	}
	sim.runUntil("the standby takes over", SilentAfter+10*time.Millisecond, replay)
	for _, restart := range []bool{false, true} {
		sim.run(2 * forgetAfter)
		if restart {
			standby.speakers = nil
			sim.start(standby)
		}
		replay()
		sim.run(HeartbeatInterval)
		if len(standby.speakers[0].members) != 0 {
			sim.fail("a replay made a member")
		}
	}
}

func TestATakeoverIsAnnouncedInABurstAndThenRefreshed(t *testing.T) {
	sim := newSimulation(t, 1, 2, 1)
	sim.cutPower(sim.holder[vip(0)])
	var gaps []time.Duration
	for range 8 {
		last := sim.now
		clear(sim.announced)
		sim.runUntil("the next announcement", 2*AnnounceInterval, func() bool { return sim.announced[vip(0)] != nil })
		gaps = append(gaps, (sim.now - last).Round(10*time.Millisecond))
	}
	if got, want := fmt.Sprint(gaps[1:]), "[50ms 100ms 200ms 400ms 800ms 10s 10s]"; got != want {
		sim.fail("the gaps between announcements are %s, want %s", got, want)
	}
}
