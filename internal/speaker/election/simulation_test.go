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

func (w *world) anyNode() *node { return w.nodes[w.random.IntN(len(w.nodes))] }

func (w *world) harm() {
	n := w.anyNode()
	switch w.random.IntN(15) {
	case 0:
		w.loss, w.delay = w.random.Float64()/2, time.Millisecond+w.upTo(400*time.Millisecond)
		w.note("loss %.2f, delay up to %v", w.loss, w.delay)
	case 1:
		n.side = w.random.IntN(3)
		w.note("%s is on side %d", n.name, n.side)
	case 2:
		n.blockedIn, n.blockedOut = w.random.IntN(2) == 0, w.random.IntN(2) == 0
		w.note("%s has heartbeats blocked: in %t, out %t", n.name, n.blockedIn, n.blockedOut)
	case 3:
		for _, p := range n.speakers {
			w.pause(p, w.upTo(4*time.Second))
		}
	case 4:
		w.cutPower(n)
	case 5:
		n.speakers = nil
		w.start(n)
	case 6:
		w.start(n)
	case 7:
		if len(n.speakers) > 0 {
			w.stop(n.speakers[0])
		}
	case 8, 9:
		w.setReason(n, []Reason{Eligible, NoProxy, NoRules, LinkDown}[w.random.IntN(4)])
	case 10:
		address, other := vip(w.random.IntN(4)), w.anyNode()
		w.note("%s is for node0, %s and %s, as %[2]s hears", address, n.name, other.name)
		w.offer(address, w.nodes[0], n, other)
		w.configure(n)
	case 11:
		w.configure(n)
	case 12:
		w.deafen(n, allFrames()[:1+w.random.IntN(3)]...)
	case 13:
		w.cutOneWay(w.anyNode(), n, allFrames()[:1+w.random.IntN(3)]...)
	case 14:
		w.setReach(n, w.random.IntN(5))
	}
}

// heal mends the network, and leaves node0 at least running and eligible.
func (w *world) heal() {
	w.note("healed")
	w.loss, w.delay, w.drops = 0, time.Millisecond, nil
	for _, n := range w.nodes {
		w.setReach(n, 4)
		n.side, n.blockedIn, n.blockedOut = 0, false, false
	}
	w.configure(w.nodes...)
	w.setReason(w.nodes[0], Eligible)
	w.run(6 * time.Second)
	if len(w.nodes[0].speakers) == 0 {
		w.start(w.nodes[0])
	}
	w.run(4 * time.Second)
	// Nobody can learn of an announcement whose maker was cut off and never came back. A refresh undoes it.
	for _, p := range w.announced {
		if !p.on.wired() || !slices.Contains(p.on.speakers, p) {
			w.run(Refresh)
			return
		}
	}
}

func TestOrderReturnsAfterAnyFaults(t *testing.T) {
	eachSeed(t, func(t *testing.T, seed uint64) {
		w := newWorld(t, seed, 2+int(seed%4), 4)
		w.requireOrder()
		for range seed % 3 {
			w.addBystander()
		}
		for range 15 {
			w.harm()
			w.run(w.upTo(1500 * time.Millisecond))
		}
		w.heal()
		w.requireOrder()
		w.requireNoMove(func() { w.run(Refresh) })
		w.requireOrder()
	})
}

func TestNothingMovesWithoutACause(t *testing.T) {
	eachSeed(t, func(t *testing.T, seed uint64) {
		w := newWorld(t, seed, 2+int(seed%4), 2)
		w.requireNoMove(func() {
			w.loss, w.delay = 0.02, 20*time.Millisecond
			for range 8 {
				w.disturb(w.anyNode())
				w.run(time.Second + w.upTo(time.Second))
			}
			w.loss = 0
		})
		w.requireOrder()
	})
}

// disturb does something that is no cause for a move.
func (w *world) disturb(n *node) {
	idle := w.holder[vip(0)] != n && w.holder[vip(1)] != n
	switch choice := w.random.IntN(6); {
	case choice == 0:
		w.surge(n)
	case choice == 1:
		d := w.upTo(20 * time.Second)
		for _, each := range w.nodes {
			w.pause(each.speakers[0], d+w.upTo(500*time.Millisecond))
		}
		w.run(d)
	case choice == 2:
		w.note("%s has heartbeats blocked", n.name)
		n.blockedIn, n.blockedOut = w.random.IntN(2) == 0, w.random.IntN(2) == 0
		w.run(w.upTo(15 * time.Second))
		n.blockedIn, n.blockedOut = false, false
	case choice == 3 && idle:
		w.cutPower(n)
		w.run(w.upTo(3 * time.Second))
		w.start(n)
	case choice == 4 && idle:
		w.pause(n.speakers[0], 5*time.Second)
		w.run(5 * time.Second)
	default:
		w.pause(n.speakers[0], w.upTo(1500*time.Millisecond))
		w.run(time.Second)
	}
}

func TestPowerCutCostsThreeHeartbeats(t *testing.T) {
	for seed := range uint64(5) {
		w := newWorld(t, seed, 3, 300)
		w.run(w.upTo(Interval))
		w.cutPower(w.nodes[0])
		w.runUntil("all have moved", SilentAfter+20*time.Millisecond, func() bool {
			for _, n := range w.holder {
				if n.off {
					return false
				}
			}
			return true
		})
		w.run(time.Second)
		w.requireOrder()
	}
}

func TestHandoversLeaveNoGap(t *testing.T) {
	causes := map[string]func(*world, *node){
		"lost its proxy":      func(w *world, n *node) { w.setReason(n, NoProxy) },
		"stopped its speaker": func(w *world, n *node) { w.stop(n.speakers[0]) },
		"may no longer hold it": func(w *world, n *node) {
			w.offer(vip(0), w.other(n))
			w.configure(n)
		},
		"had no current kube-proxy rule to a ready pod": func(w *world, n *node) { w.setReason(n, NoRules) },
	}
	for cause, do := range causes {
		t.Run(cause, func(t *testing.T) {
			w := newWorld(t, 1, 2, 1)
			first := w.holder[vip(0)]
			do(w, first)
			for range 1000 {
				if w.run(10 * time.Microsecond); len(w.holders(vip(0))) == 0 {
					w.fail("nobody answers")
				}
			}
			w.requireOrder()
			if got := w.status(w.other(first), vip(0)).Cause.String(); got != first.name+" "+cause {
				w.fail("cause = %q", got)
			}
		})
	}
}

func (w *world) other(n *node) *node {
	if w.nodes[0] == n {
		return w.nodes[1]
	}
	return w.nodes[0]
}

func (w *world) status(n *node, address netip.Addr) Status {
	return n.speakers[0].byAddress[address].status
}

func TestHolderStaysIfNoNodeIsEligible(t *testing.T) {
	w := newWorld(t, 1, 2, 1)
	holder := w.holder[vip(0)]
	w.setReason(w.other(holder), NoProxy)
	w.run(Interval)
	w.requireNoMove(func() { w.setReason(holder, NoProxy) })
	if !w.status(holder, vip(0)).Holding {
		w.fail("the holder let go")
	}
}

func TestQuickRestartKeepsTheAddress(t *testing.T) {
	w := newWorld(t, 1, 3, 6)
	w.requireNoMove(func() {
		w.nodes[0].speakers = nil
		w.start(w.nodes[0])
	})
	w.requireOrder()
}

func TestOldSpeakerResumesIfTheNewOneDies(t *testing.T) {
	w := newWorld(t, 1, 3, 6)
	n := w.holder[vip(0)]
	w.requireNoMove(func() {
		fresh := w.start(n)
		w.runUntil("it settles", 2*HoldDown, fresh.Settled)
		if w.run(Interval); !fresh.Holds(vip(0)) || !w.status(n, vip(0)).Holding {
			w.fail("the new speaker must hold the address, and the old one say that the node does")
		}
		n.speakers = n.speakers[:1]
	})
	w.requireOrder()
}

func TestNodeThatStartsCutOffUnseatsNobody(t *testing.T) {
	eachSeed(t, func(t *testing.T, seed uint64) {
		w := newWorld(t, seed, 2, 1)
		holder := w.holder[vip(0)]
		n := w.other(holder)
		n.speakers, n.side = nil, 1
		w.start(n)
		w.run(5 * time.Second)
		n.side = 0
		w.run(3 * time.Second)
		if w.requireOrder(); w.holders(vip(0))[0].on != holder {
			w.fail("the address moved")
		}
	})
}

func TestNodeThatIsCutOffFromSeveralPeersUnseatsNobody(t *testing.T) {
	eachSeed(t, func(t *testing.T, seed uint64) {
		w := newWorld(t, seed, 3+int(seed%3), 8)
		n, before := w.anyNode(), maps.Clone(w.holder)
		n.side = 1
		w.run(time.Second + w.upTo(15*time.Second))
		n.side = 0
		w.run(4 * time.Second)
		w.requireOrder()
		for address, holder := range before {
			if now := w.holders(address)[0].on; holder != n && now != holder {
				w.fail("%s moved from %s to %s, though only %s was cut off", address, holder.name, now.name, n.name)
			}
		}
	})
}

func TestHoldersThatHearOnlyAnnouncementsAgree(t *testing.T) {
	w := newWorld(t, 1, 2, 1)
	w.nodes[0].side, w.nodes[0].blockedIn, w.nodes[0].blockedOut = 1, true, true
	w.runUntil("both hold", time.Second, func() bool { return len(w.holders(vip(0))) == 2 })
	w.run(time.Minute)
	w.nodes[0].side = 0
	w.run(2 * Refresh)
	w.requireOrder()
	if got := w.status(w.nodes[1], vip(0)); got.Unheard != "node0" || got.Foreign != (MAC{}) {
		w.fail("status = %+v", got)
	}
}

func TestForeignMachine(t *testing.T) {
	w := newWorld(t, 1, 4, 0)
	w.foreign[vip(0)] = true
	w.offer(vip(0), w.nodes...)
	w.configure(w.nodes...)
	w.run(time.Minute)
	for _, n := range w.nodes {
		if got := w.status(n, vip(0)); got.Foreign != foreignMAC() || len(w.holder) > 0 {
			w.fail("%s has status %+v", n.name, got)
		}
	}
	clear(w.foreign)
	w.runUntil("it is taken", 1200*time.Millisecond, func() bool { return len(w.holder) > 0 })
}

func TestRemovedAddressIsNotRevivedByALaggingConfig(t *testing.T) {
	w := newWorld(t, 1, 2, 1)
	w.offer(vip(0))
	w.configure(w.holder[vip(0)])
	w.run(time.Second)
	if len(w.holders(vip(0))) != 0 {
		w.fail("it is still held")
	}
}

func TestAThousandAddressesSpreadAndThenCostNothing(t *testing.T) {
	w := newWorld(t, 1, 4, 1000)
	w.requireOrder()
	held := map[string]int{}
	for _, n := range w.holder {
		held[n.name]++
	}
	for _, n := range w.nodes {
		if held[n.name] < 180 {
			t.Errorf("uneven: %v", held)
		}
	}
	before := w.stancesSent
	if w.run(5 * time.Second); w.stancesSent != before {
		t.Errorf("%d stances were sent while nothing changed", w.stancesSent-before)
	}
}

func TestJournalStaysBoundedAndPeersFollow(t *testing.T) {
	w := newWorld(t, 1, 2, 1)
	a, b := w.nodes[0], w.nodes[1]
	for i := 1; i < 1500; i++ {
		b.blockedIn = i > 10
		w.offer(vip(i), a)
		if i > 1 {
			w.offer(vip(i - 1))
		}
		w.configure(a)
		w.run(2 * time.Millisecond)
	}
	b.blockedIn = false
	w.run(2 * time.Second)
	if got := len(a.speakers[0].journal.entries); got > journalSlack+4 {
		t.Errorf("the journal has %d entries", got)
	}
	if got := b.speakers[0].members[0].stances; len(got) != 2 || !got[vip(1499)].Holding {
		t.Errorf("the peer knows %v", got)
	}
}

func TestOnlyNodesThatShareAnAddressTalk(t *testing.T) {
	w := newWorld(t, 1, 3, 1)
	w.offer(vip(0), w.nodes[:2]...)
	w.configure(w.nodes...)
	w.run(2 * forgetAfter)
	if p := w.nodes[2].speakers[0]; len(p.members) != 0 || len(w.nodes[0].speakers[0].Silent()) != 0 {
		t.Errorf("node2 talks to %d speakers; node0 misses %v", len(p.members), w.nodes[0].speakers[0].Silent())
	}
}

func TestReplayedHeartbeatsKeepNobodyAlive(t *testing.T) {
	w := newWorld(t, 1, 2, 1)
	holder := w.holder[vip(0)]
	standby := w.other(holder)
	w.overheard = []Message{}
	w.run(time.Second)
	recording := w.overheard
	w.cutPower(holder)
	replay := func() bool {
		for _, message := range recording {
			w.tell(standby, func(p *process, now time.Duration) { p.Receive(now, holder.ip, message) })
		}
		return standby.speakers[0].Holds(vip(0))
	}
	w.runUntil("the standby takes over", SilentAfter+10*time.Millisecond, replay)
	for _, restart := range []bool{false, true} {
		if w.run(2 * forgetAfter); restart {
			standby.speakers = nil
			w.start(standby)
		}
		replay()
		if w.run(Interval); len(standby.speakers[0].members) != 0 {
			w.fail("a replay made a member")
		}
	}
}

func TestATakeoverIsAnnouncedInABurstAndThenRefreshed(t *testing.T) {
	w := newWorld(t, 1, 2, 1)
	w.cutPower(w.holder[vip(0)])
	var gaps []time.Duration
	for range 8 {
		last := w.now
		clear(w.announced)
		w.runUntil("the next announcement", 2*Refresh, func() bool { return w.announced[vip(0)] != nil })
		gaps = append(gaps, (w.now - last).Round(10*time.Millisecond))
	}
	if got, want := fmt.Sprint(gaps[1:]), "[50ms 100ms 200ms 400ms 800ms 10s 10s]"; got != want {
		w.fail("the gaps between announcements are %s, want %s", got, want)
	}
}
