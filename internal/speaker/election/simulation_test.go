package election

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/berth-lb/berth/internal/feed/reachapi"
	"github.com/berth-lb/berth/internal/feed/speakerapi"
)

// simulation is a LAN of nodes that run the election on a simulated clock. The same seed always gives the same run.
type simulation struct {
	t      *testing.T
	random *rand.Rand
	now    time.Duration
	nodes  []*node
	config speakerapi.Config
	// events is sorted by time.
	events []event

	// loss is the chance that a frame is lost, and delay is the longest time that a frame takes.
	loss  float64
	delay time.Duration
	// drops, if set, reports whether the switch drops a frame.
	drops func(from, to *node, kind frameKind) bool
	// bystanders are machines with no speaker. They answer ARP, and most answer pings.
	bystanders []*node
	// foreign has the addresses that some other machine answers for.
	foreign map[netip.Addr]bool

	// announced is the last speaker to have told the LAN that it has each address.
	announced map[netip.Addr]*process
	// holder is the node that last took each address.
	holder map[netip.Addr]*node
	// moves counts the takeovers by a node other than the last to take the address.
	moves, recordsSent int
	// flips counts the announcements by a node other than the last to announce the address.
	flips int
	// recorded collects every heartbeat, if it is not nil.
	recorded []Message
	// history is printed when a test fails.
	history strings.Builder
}

type frameKind int

const (
	unicastIP frameKind = iota
	unicastARP
	broadcastARP
)

type event struct {
	at time.Duration
	do func()
}

type node struct {
	name         string
	ip           netip.Addr
	mac          MAC
	speakers     []*process
	off          bool
	reason       Reason
	reach        reachapi.Score
	peerCheck    PeerCheck
	isService    bool
	ignoresPings bool
	// side is the node's side of a partition.
	side int
	// blockedIn and blockedOut drop the node's incoming and outgoing heartbeats.
	blockedIn, blockedOut bool
}

// process is one running speaker.
type process struct {
	*Machine
	on    *node
	began time.Duration
	// next is when the speaker wants its next step. It takes none before paused.
	next, paused time.Duration
	steps        int
	// inbox has the inputs for the next step, and requests the probes to answer after it.
	inbox    []func(now time.Duration)
	requests []func()
}

// vip returns the load balancer address with the given number.
func vip(n int) netip.Addr { return netip.AddrFrom4([4]byte{198, 19, byte(n >> 8), byte(n)}) }

func foreignMAC() MAC { return MAC{2, 0xff} }

// newSimulation starts the nodes, each of which may hold every address, and lets them settle.
func newSimulation(t *testing.T, seed uint64, nodes, addresses int) *simulation {
	sim := &simulation{
		t: t, random: rand.New(rand.NewPCG(seed, 0)), delay: time.Millisecond,
		config:  speakerapi.Config{Nodes: map[string]speakerapi.Node{}, Addresses: map[netip.Addr]speakerapi.Address{}},
		foreign: map[netip.Addr]bool{}, announced: map[netip.Addr]*process{}, holder: map[netip.Addr]*node{},
	}
	for i := range byte(nodes) {
		n := &node{name: fmt.Sprint("node", i), ip: netip.AddrFrom4([4]byte{198, 18, 0, i + 1}), mac: MAC{2, 5: i + 1}}
		sim.nodes = append(sim.nodes, n)
		sim.config.Nodes[n.name] = speakerapi.Node{IPs: []netip.Addr{n.ip}}
	}
	for i := range addresses {
		sim.offer(vip(i), sim.nodes...)
	}
	for _, n := range sim.nodes {
		sim.start(n)
		sim.run(sim.randomUpTo(HeartbeatInterval / 2))
	}
	sim.run(3 * time.Second)
	return sim
}

func (sim *simulation) randomUpTo(d time.Duration) time.Duration {
	return time.Duration(sim.random.Int64N(int64(d)))
}

func (sim *simulation) note(format string, args ...any) {
	fmt.Fprintf(&sim.history, "%9.3f %s\n", sim.now.Seconds(), fmt.Sprintf(format, args...))
}

func (sim *simulation) fail(format string, args ...any) {
	sim.t.Helper()
	sim.t.Fatalf("%s\n%s", fmt.Sprintf(format, args...), &sim.history)
}

// offer lets the nodes hold an address. With no nodes, it removes the address. Speakers see the change only after
// configure.
func (sim *simulation) offer(address netip.Addr, nodes ...*node) {
	sim.config.Addresses = maps.Clone(sim.config.Addresses)
	delete(sim.config.Addresses, address)
	for _, n := range nodes {
		sim.config.Addresses[address] = speakerapi.Address{Nodes: append(sim.config.Addresses[address].Nodes, n.name)}
	}
}

// configure gives the current config to the speakers on the nodes.
func (sim *simulation) configure(nodes ...*node) {
	config := sim.config
	for _, n := range nodes {
		sim.queueInput(n, func(p *process, now time.Duration) {
			p.Configure(now, config, false)
			p.observe(now)
		})
	}
}

// observe gives the speaker its node's current evidence for every address.
func (p *process) observe(now time.Duration) {
	for address := range p.Addresses() {
		p.ObserveEvidence(now, address, Evidence{
			Reason:    p.on.reason,
			MAC:       p.on.mac,
			Reach:     p.on.reach,
			IsService: p.on.isService,
			PeerCheck: p.on.peerCheck,
		})
	}
}

func (sim *simulation) setReason(n *node, reason Reason) {
	sim.note("%s has reason %d", n.name, reason)
	n.reason = reason
	sim.queueInput(n, (*process).observe)
}

func (sim *simulation) start(n *node) *process {
	p := &process{Machine: New(n.name, sim.random.Uint64()|1), on: n, began: sim.now, next: sim.now}
	sim.note("%s/%x starts", n.name, p.incarnation>>56)
	n.off = false
	n.speakers = append(n.speakers, p)
	p.Configure(0, sim.config, false)
	p.observe(0)
	for _, b := range sim.bystanders {
		p.OfferWitness(0, Neighbour{IP: b.ip, MAC: b.mac, Via: n.mac})
	}
	return p
}

func (sim *simulation) stop(p *process) {
	sim.note("%s/%x is told to stop", p.node, p.incarnation>>56)
	p.inbox = append(p.inbox, p.Leave)
	p.next = sim.now
}

func (sim *simulation) pause(p *process, d time.Duration) {
	sim.note("%s/%x pauses for %v", p.node, p.incarnation>>56, d)
	p.paused = sim.now + d
}

func (sim *simulation) cutPower(n *node) {
	sim.note("%s loses power", n.name)
	n.off, n.speakers = true, nil
}

// replaceSpeaker upgrades a node: it starts a new speaker, waits until that has settled, and stops the old ones.
func (sim *simulation) replaceSpeaker(n *node) {
	old, fresh := slices.Clone(n.speakers), sim.start(n)
	sim.runUntil("the new speaker settles", 10*time.Second, fresh.Settled)
	sim.run(sim.randomUpTo(time.Second))
	for _, p := range old {
		sim.stop(p)
	}
}

// queueInput gives an input to every speaker on a node, at its next step.
func (sim *simulation) queueInput(n *node, input func(*process, time.Duration)) {
	for _, p := range n.speakers {
		p.inbox = append(p.inbox, func(now time.Duration) { input(p, now) })
		p.next = sim.now
	}
}

func (n *node) hasLink() bool { return !n.off && n.reason != LinkDown }

// transmit calls deliver after a random delay, unless the frame is lost. The delays can reorder frames.
func (sim *simulation) transmit(from, to *node, kind frameKind, deliver func()) {
	if from != to && sim.drops != nil && sim.drops(from, to, kind) {
		return
	}
	if from != to && (!from.hasLink() || !to.hasLink() || from.side != to.side || sim.random.Float64() < sim.loss) {
		return
	}
	at := sim.now + sim.randomUpTo(sim.delay)
	i, _ := slices.BinarySearchFunc(sim.events, at+1, func(e event, at time.Duration) int { return int(e.at - at) })
	sim.events = slices.Insert(sim.events, i, event{at, deliver})
}

// deliverARP sends an ARP frame which says that ip is at mac.
func (sim *simulation) deliverARP(from, to *node, kind frameKind, ip netip.Addr, mac MAC) {
	sim.transmit(from, to, kind, func() {
		sim.queueInput(to, func(p *process, now time.Duration) {
			p.ObserveAnswer(now, ip, mac)
			p.ObserveFrame(now, Neighbour{IP: ip, MAC: mac, Via: to.mac})
		})
	})
}

// addBystander adds a machine that every speaker finds in its kernel's table of neighbours.
func (sim *simulation) addBystander() *node {
	number := byte(100 + len(sim.bystanders))
	b := &node{name: fmt.Sprint("bystander", number), ip: netip.AddrFrom4([4]byte{198, 18, 0, number}), mac: MAC{2, 5: number}}
	sim.bystanders = append(sim.bystanders, b)
	for _, n := range sim.nodes {
		sim.queueInput(n, func(p *process, now time.Duration) { p.OfferWitness(now, Neighbour{IP: b.ip, MAC: b.mac, Via: n.mac}) })
	}
	return b
}

func (sim *simulation) pingWitness(n *node, witness Neighbour) {
	for _, b := range sim.bystanders {
		if b.ip != witness.IP {
			continue
		}
		sim.transmit(n, b, unicastARP, func() { sim.deliverARP(b, n, unicastARP, b.ip, b.mac) })
		if b.ignoresPings {
			continue
		}
		sim.transmit(n, b, unicastIP, func() {
			observe := func(p *process, now time.Duration) { p.ObservePingReply(now, n.mac, b.ip) }
			sim.transmit(b, n, unicastIP, func() { sim.queueInput(n, observe) })
		})
	}
}

func (sim *simulation) announce(p *process, address netip.Addr) {
	if last := sim.announced[address]; last != nil && last.on != p.on {
		sim.flips++
	}
	sim.announced[address] = p
	for _, to := range sim.nodes {
		if to != p.on {
			sim.deliverARP(p.on, to, broadcastARP, address, p.on.mac)
		}
	}
}

// step runs one step of a speaker, and sends what it asks for.
func (sim *simulation) step(p *process) {
	now, n := sim.now-p.began, p.on
	p.steps++
	if p.steps > 3000+50*len(p.states)+int(now/time.Millisecond) {
		sim.fail("%s takes steps in a busy loop", n.name)
	}
	for _, input := range p.inbox {
		input(now)
	}
	out := p.Step(now)
	for _, answer := range p.requests {
		answer()
	}
	p.inbox, p.requests = nil, nil
	p.next = max(p.began+out.Next, sim.now+time.Microsecond)
	for _, d := range out.Send {
		if sim.recorded != nil {
			sim.recorded = append(sim.recorded, d.Message)
		}
		sim.recordsSent += len(d.Message.Records)
		for _, to := range sim.nodes {
			toSibling := to == n && !d.To.IsValid()
			toPeer := to.ip == d.To && !n.blockedOut && !to.blockedIn
			if toSibling || toPeer {
				receive := func(p *process, now time.Duration) { p.Receive(now, n.ip, d.Message) }
				sim.transmit(n, to, unicastIP, func() { sim.queueInput(to, receive) })
			}
		}
	}
	for _, address := range out.Announce {
		sim.announce(p, address)
	}
	for _, witness := range out.PingWitnesses {
		sim.pingWitness(n, witness)
	}
	for _, to := range sim.nodes {
		if to != n {
			sim.deliverProbes(n, to, out)
		}
	}
	for _, address := range out.Probe {
		if sim.foreign[address] {
			sim.deliverARP(n, n, unicastARP, address, foreignMAC())
		}
	}
	if out.Changed {
		sim.noteTakeovers(p)
	}
	if p.Gone() {
		n.speakers = slices.DeleteFunc(slices.Clone(n.speakers), func(other *process) bool { return other == p })
	}
}

// deliverProbes broadcasts a step's probes to one node, and arranges that node's answers.
func (sim *simulation) deliverProbes(from, to *node, out Output) {
	if slices.Contains(out.ProbePeers, to.ip) {
		sim.transmit(from, to, broadcastARP, func() { sim.deliverARP(to, from, unicastARP, to.ip, to.mac) })
	}
	for _, address := range out.Probe {
		sim.transmit(from, to, broadcastARP, func() {
			for _, p := range to.speakers {
				p.next = sim.now
				p.requests = append(p.requests, func() {
					reply := p.ReplyFor(address, from.mac)
					if reply != NoReply {
						sim.deliverARP(to, from, unicastARP, address, to.mac)
					}
					if reply == ReplyToAll {
						sim.announce(p, address)
					}
				})
			}
		})
	}
}

// noteTakeovers updates holder and moves for the addresses that the speaker took in this step.
func (sim *simulation) noteTakeovers(p *process) {
	for _, s := range p.states {
		if s.holding && s.burstSent == 1 && s.lastAnnounce == p.now && sim.holder[s.address] != p.on {
			sim.note("%s/%x has %s in term %d: %s", p.node, p.incarnation>>56, s.address, s.term, s.cause)
			if sim.holder[s.address] != nil {
				sim.moves++
			}
			sim.holder[s.address] = p.on
		}
	}
}

// run advances the clock by d, and handles the frames and steps that are due in that time.
func (sim *simulation) run(d time.Duration) {
	for end := sim.now + d; ; {
		var due *process
		at := end
		for _, n := range sim.nodes {
			for _, p := range n.speakers {
				if next := max(p.next, p.paused); next < at {
					due, at = p, next
				}
			}
		}
		switch {
		case len(sim.events) > 0 && sim.events[0].at <= at:
			e := sim.events[0]
			sim.now = max(sim.now, e.at)
			sim.events = sim.events[1:]
			e.do()
		case due != nil:
			sim.now = max(sim.now, at)
			sim.step(due)
		default:
			sim.now = end
			return
		}
	}
}

func (sim *simulation) runUntil(what string, limit time.Duration, happened func() bool) {
	sim.t.Helper()
	began := sim.now
	for !happened() {
		sim.run(time.Millisecond)
		if sim.now-began > limit {
			sim.fail("it takes over %v until %s", limit, what)
		}
	}
}

func (sim *simulation) holders(address netip.Addr) (holders []*process) {
	for _, n := range sim.nodes {
		for _, p := range n.speakers {
			if p.Holds(address) {
				holders = append(holders, p)
			}
		}
	}
	return holders
}

// requireOneHolderEach checks that each address has one holder, which is eligible and announced last.
func (sim *simulation) requireOneHolderEach() {
	sim.t.Helper()
	for address, spec := range sim.config.Addresses {
		holders := sim.holders(address)
		if len(holders) != 1 {
			sim.fail("%s has %d holders", address, len(holders))
		}
		n := holders[0].on
		if n.reason != Eligible || !slices.Contains(spec.Nodes, n.name) {
			sim.fail("%s is held by %s, which is not eligible", address, n.name)
		}
		if sim.announced[address].on != n {
			sim.fail("%s is held by %s, but %s announced last", address, n.name, sim.announced[address].node)
		}
	}
}

// requireNoMove checks that no address changes node during do, or soon after.
func (sim *simulation) requireNoMove(do func()) {
	sim.t.Helper()
	before := sim.moves
	do()
	sim.run(4 * time.Second)
	if sim.moves != before {
		sim.fail("%d moves without a cause", sim.moves-before)
	}
}
