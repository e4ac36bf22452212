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

// world is a simulated LAN. Everything in it follows from its seed.
type world struct {
	t      *testing.T
	random *rand.Rand
	now    time.Duration
	nodes  []*node
	config speakerapi.Config
	// events is sorted by time.
	events []event

	loss  float64
	delay time.Duration
	// drops, unless nil, picks frames that the switch loses.
	drops func(from, to *node, kind frameKind) bool
	// bystanders are machines with no speaker. They answer ARP, and most answer pings.
	bystanders []*node
	// foreign has the addresses that some other machine answers for.
	foreign map[netip.Addr]bool

	// announced is the last speaker to have told the LAN that it has each address.
	announced map[netip.Addr]*process
	holder    map[netip.Addr]*node
	// moves counts the takeovers by a node other than the last to take the address.
	moves, stancesSent int
	// flips counts the announcements by a node other than the last to announce the address.
	flips int
	// overheard, unless nil, collects every heartbeat.
	overheard []Message
	history   strings.Builder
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
	reach        reachapi.Figure
	found        Finding
	forwards     bool
	ignoresPings bool
	// side is its side of a partition; blocked stops heartbeats in or out.
	side                  int
	blockedIn, blockedOut bool
}

type process struct {
	*Machine
	on           *node
	began        time.Duration
	next, paused time.Duration
	steps        int
	inbox        []func(now time.Duration)
	questions    []func()
}

func vip(n int) netip.Addr { return netip.AddrFrom4([4]byte{198, 19, byte(n >> 8), byte(n)}) }

func foreignMAC() MAC { return MAC{2, 0xff} }

// newWorld starts the nodes, each of which may hold every address, and lets them settle.
func newWorld(t *testing.T, seed uint64, nodes, addresses int) *world {
	w := &world{
		t: t, random: rand.New(rand.NewPCG(seed, 0)), delay: time.Millisecond,
		config:  speakerapi.Config{Nodes: map[string]speakerapi.Node{}, Addresses: map[netip.Addr]speakerapi.Address{}},
		foreign: map[netip.Addr]bool{}, announced: map[netip.Addr]*process{}, holder: map[netip.Addr]*node{},
	}
	for i := range byte(nodes) {
		n := &node{name: fmt.Sprint("node", i), ip: netip.AddrFrom4([4]byte{198, 18, 0, i + 1}), mac: MAC{2, 5: i + 1}}
		w.nodes = append(w.nodes, n)
		w.config.Nodes[n.name] = speakerapi.Node{IPs: []netip.Addr{n.ip}}
	}
	for i := range addresses {
		w.offer(vip(i), w.nodes...)
	}
	for _, n := range w.nodes {
		w.start(n)
		w.run(w.upTo(Interval / 2))
	}
	w.run(3 * time.Second)
	return w
}

func (w *world) upTo(d time.Duration) time.Duration { return time.Duration(w.random.Int64N(int64(d))) }

func (w *world) note(format string, args ...any) {
	fmt.Fprintf(&w.history, "%9.3f %s\n", w.now.Seconds(), fmt.Sprintf(format, args...))
}

func (w *world) fail(format string, args ...any) {
	w.t.Helper()
	w.t.Fatalf("%s\n%s", fmt.Sprintf(format, args...), &w.history)
}

// offer changes the config; with no nodes it removes the address. Speakers learn of it by configure.
func (w *world) offer(address netip.Addr, nodes ...*node) {
	w.config.Addresses = maps.Clone(w.config.Addresses)
	delete(w.config.Addresses, address)
	for _, n := range nodes {
		w.config.Addresses[address] = speakerapi.Address{Nodes: append(w.config.Addresses[address].Nodes, n.name)}
	}
}

func (w *world) configure(nodes ...*node) {
	config := w.config
	for _, n := range nodes {
		w.tell(n, func(p *process, now time.Duration) {
			p.Configure(now, config, false)
			p.observe(now)
		})
	}
}

func (p *process) observe(now time.Duration) {
	for address := range p.Addresses() {
		p.Observe(now, address, Evidence{Reason: p.on.reason, MAC: p.on.mac, Reach: p.on.reach, Forwards: p.on.forwards, Found: p.on.found})
	}
}

func (w *world) setReason(n *node, reason Reason) {
	w.note("%s has reason %d", n.name, reason)
	n.reason = reason
	w.tell(n, (*process).observe)
}

func (w *world) start(n *node) *process {
	p := &process{Machine: New(n.name, w.random.Uint64()|1), on: n, began: w.now, next: w.now}
	w.note("%s/%x starts", n.name, p.incarnation>>56)
	n.off, n.speakers = false, append(n.speakers, p)
	p.Configure(0, w.config, false)
	p.observe(0)
	for _, b := range w.bystanders {
		p.Meet(0, Neighbour{IP: b.ip, MAC: b.mac, Via: n.mac})
	}
	return p
}

func (w *world) stop(p *process) {
	w.note("%s/%x is told to stop", p.node, p.incarnation>>56)
	p.inbox, p.next = append(p.inbox, p.Leave), w.now
}

func (w *world) pause(p *process, d time.Duration) {
	w.note("%s/%x pauses for %v", p.node, p.incarnation>>56, d)
	p.paused = w.now + d
}

func (w *world) cutPower(n *node) {
	w.note("%s loses power", n.name)
	n.off, n.speakers = true, nil
}

func (w *world) surge(n *node) {
	old, fresh := slices.Clone(n.speakers), w.start(n)
	w.runUntil("the new speaker settles", 10*time.Second, fresh.Settled)
	w.run(w.upTo(time.Second))
	for _, p := range old {
		w.stop(p)
	}
}

func (w *world) tell(n *node, input func(*process, time.Duration)) {
	for _, p := range n.speakers {
		p.inbox, p.next = append(p.inbox, func(now time.Duration) { input(p, now) }), w.now
	}
}

func (n *node) wired() bool { return !n.off && n.reason != LinkDown }

// carry delivers something from one node to another, unless the network prevents it. Delays reorder.
func (w *world) carry(from, to *node, kind frameKind, deliver func()) {
	if from != to && w.drops != nil && w.drops(from, to, kind) {
		return
	}
	if from != to && (!from.wired() || !to.wired() || from.side != to.side || w.random.Float64() < w.loss) {
		return
	}
	at := w.now + w.upTo(w.delay)
	i, _ := slices.BinarySearchFunc(w.events, at+1, func(e event, at time.Duration) int { return int(e.at - at) })
	w.events = slices.Insert(w.events, i, event{at, deliver})
}

func (w *world) overhear(from, to *node, kind frameKind, ip netip.Addr, mac MAC) {
	w.carry(from, to, kind, func() {
		w.tell(to, func(p *process, now time.Duration) {
			p.Heard(now, ip, mac)
			p.Overheard(now, Neighbour{IP: ip, MAC: mac, Via: to.mac})
		})
	})
}

// addBystander adds a machine that every speaker finds in its kernel's table of neighbours.
func (w *world) addBystander() *node {
	number := byte(100 + len(w.bystanders))
	b := &node{name: fmt.Sprint("bystander", number), ip: netip.AddrFrom4([4]byte{198, 18, 0, number}), mac: MAC{2, 5: number}}
	w.bystanders = append(w.bystanders, b)
	for _, n := range w.nodes {
		w.tell(n, func(p *process, now time.Duration) { p.Meet(now, Neighbour{IP: b.ip, MAC: b.mac, Via: n.mac}) })
	}
	return b
}

func (w *world) call(n *node, witness Neighbour) {
	for _, b := range w.bystanders {
		if b.ip != witness.IP {
			continue
		}
		w.carry(n, b, unicastARP, func() { w.overhear(b, n, unicastARP, b.ip, b.mac) })
		if b.ignoresPings {
			continue
		}
		w.carry(n, b, unicastIP, func() {
			w.carry(b, n, unicastIP, func() { w.tell(n, func(p *process, now time.Duration) { p.Echoed(now, n.mac, b.ip) }) })
		})
	}
}

func (w *world) announce(p *process, address netip.Addr) {
	if last := w.announced[address]; last != nil && last.on != p.on {
		w.flips++
	}
	w.announced[address] = p
	for _, to := range w.nodes {
		if to != p.on {
			w.overhear(p.on, to, broadcastARP, address, p.on.mac)
		}
	}
}

func (w *world) step(p *process) {
	now, n := w.now-p.began, p.on
	if p.steps++; p.steps > 3000+50*len(p.slots)+int(now/time.Millisecond) {
		w.fail("%s spins", n.name)
	}
	for _, input := range p.inbox {
		input(now)
	}
	out := p.Step(now)
	for _, answer := range p.questions {
		answer()
	}
	p.inbox, p.questions, p.next = nil, nil, max(p.began+out.Next, w.now+time.Microsecond)
	for _, d := range out.Send {
		if w.overheard != nil {
			w.overheard = append(w.overheard, d.Message)
		}
		w.stancesSent += len(d.Message.Stances)
		for _, to := range w.nodes {
			if from := n.ip; to == n && !d.To.IsValid() || to.ip == d.To && !n.blockedOut && !to.blockedIn {
				w.carry(n, to, unicastIP, func() { w.tell(to, func(p *process, now time.Duration) { p.Receive(now, from, d.Message) }) })
			}
		}
	}
	for _, address := range out.Announce {
		w.announce(p, address)
	}
	for _, witness := range out.Call {
		w.call(n, witness)
	}
	for _, to := range w.nodes {
		if to != n {
			w.broadcast(n, to, out)
		}
	}
	for _, address := range out.Probe {
		if w.foreign[address] {
			w.overhear(n, n, unicastARP, address, foreignMAC())
		}
	}
	if out.Changed {
		w.noteTakeovers(p)
	}
	if p.Gone() {
		n.speakers = slices.DeleteFunc(slices.Clone(n.speakers), func(other *process) bool { return other == p })
	}
}

func (w *world) broadcast(from, to *node, out Output) {
	if slices.Contains(out.Knock, to.ip) {
		w.carry(from, to, broadcastARP, func() { w.overhear(to, from, unicastARP, to.ip, to.mac) })
	}
	for _, address := range out.Probe {
		w.carry(from, to, broadcastARP, func() {
			for _, p := range to.speakers {
				p.next, p.questions = w.now, append(p.questions, func() {
					reply := p.Asked(address, from.mac)
					if reply != NoReply {
						w.overhear(to, from, unicastARP, address, to.mac)
					}
					if reply == ReplyToAll {
						w.announce(p, address)
					}
				})
			}
		})
	}
}

func (w *world) noteTakeovers(p *process) {
	for _, s := range p.slots {
		if s.holding && s.burst == 1 && s.announced == p.now && w.holder[s.address] != p.on {
			w.note("%s/%x has %s in term %d: %s", p.node, p.incarnation>>56, s.address, s.term, s.cause)
			if w.holder[s.address] != nil {
				w.moves++
			}
			w.holder[s.address] = p.on
		}
	}
}

func (w *world) run(d time.Duration) {
	for end := w.now + d; ; {
		var due *process
		at := end
		for _, n := range w.nodes {
			for _, p := range n.speakers {
				if next := max(p.next, p.paused); next < at {
					due, at = p, next
				}
			}
		}
		switch {
		case len(w.events) > 0 && w.events[0].at <= at:
			e := w.events[0]
			w.now, w.events = max(w.now, e.at), w.events[1:]
			e.do()
		case due != nil:
			w.now = max(w.now, at)
			w.step(due)
		default:
			w.now = end
			return
		}
	}
}

func (w *world) runUntil(what string, limit time.Duration, happened func() bool) {
	w.t.Helper()
	began := w.now
	for !happened() {
		if w.run(time.Millisecond); w.now-began > limit {
			w.fail("it takes over %v until %s", limit, what)
		}
	}
}

func (w *world) holders(address netip.Addr) (holders []*process) {
	for _, n := range w.nodes {
		for _, p := range n.speakers {
			if p.Holds(address) {
				holders = append(holders, p)
			}
		}
	}
	return holders
}

// requireOrder checks that each address has one holder, which is eligible and announced last.
func (w *world) requireOrder() {
	w.t.Helper()
	for address, spec := range w.config.Addresses {
		holders := w.holders(address)
		if len(holders) != 1 {
			w.fail("%s has %d holders", address, len(holders))
		}
		n := holders[0].on
		if n.reason != Eligible || !slices.Contains(spec.Nodes, n.name) {
			w.fail("%s is held by %s, which is not eligible", address, n.name)
		}
		if w.announced[address].on != n {
			w.fail("%s is held by %s, but %s announced last", address, n.name, w.announced[address].node)
		}
	}
}

// requireNoMove checks that no address changes node during do, or soon after.
func (w *world) requireNoMove(do func()) {
	w.t.Helper()
	before := w.moves
	do()
	if w.run(4 * time.Second); w.moves != before {
		w.fail("%d moves without a cause", w.moves-before)
	}
}
