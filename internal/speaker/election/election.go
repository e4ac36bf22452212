// Package election decides which node holds each address. It is a state machine
// with no I/O and no clock of its own: the caller feeds it config, local evidence,
// heartbeats and what it overhears on the LAN, and carries out each Step.
//
// The voters are speaker processes, not nodes. During an upgrade a node has two,
// called siblings, and the address passes between them like any other handover.
package election

import (
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/berth-lb/berth/internal/feed/reachapi"
	"github.com/berth-lb/berth/internal/feed/speakerapi"
)

// Machine is one speaker's part in the election. Times given to it are monotonic
// and count from its creation. It is not safe for concurrent use.
type Machine struct {
	node        string
	incarnation uint64
	clock

	config speakerapi.Config
	// alone means that no heartbeats are exchanged, even with a sibling.
	alone bool
	// readyAt ends the hold-down after start. It is zero before the first config.
	readyAt time.Duration
	leaveBy time.Duration
	ready   bool
	settled bool
	gone    bool

	// slots is sorted by address, so that equal inputs give equal outputs.
	slots     []*slot
	byAddress map[netip.Addr]*slot
	// slotsDue is the earliest time at which a slot needs attention.
	slotsDue time.Duration
	// cursor is where the last pass ran out of frames.
	cursor   int
	frames   int
	paceEnds time.Duration
	// contested counts the slots that wait for another machine to stop answering.
	contested int

	peers   []*peer
	members []*member
	// nodeAt names the other nodes by the MACs that they are known to have.
	nodeAt   map[MAC]string
	networks []*network
	// peerHeard is when any other node was last heard.
	peerHeard time.Duration
	journal   journal
	sequence  uint64
	nextBeat  time.Duration
	nextHello time.Duration

	out Output
}

// Output is what a step asks of the caller, in this order.
type Output struct {
	Send []Datagram
	// Announce lists held addresses to announce.
	Announce []netip.Addr
	// Probe lists addresses to ask the LAN about, and Knock peers' own IPs. Answers go to Heard.
	Probe, Knock []netip.Addr
	// Call lists witnesses to ping, and to ask for their MAC. Answers go to Echoed and Overheard.
	Call []Neighbour
	// Changed says that Addresses, Holds or Silent may answer differently.
	Changed bool
	// Next is when to step again, if no input comes first.
	Next time.Duration
}

// Evidence is what a node knows of its own fitness for an address.
type Evidence struct {
	Reason Reason
	// Pending says that Reason stands only because a check has yet to give its
	// first answer. That is no cause for a holder to give way.
	Pending bool
	MAC     MAC
	// Reach says how many of the address's backends the node reaches by its own checks.
	Reach reachapi.Figure
	// Forwards says that the backends are a Service's pods, so that Reach counts only as far as a peer confirms it.
	// Found is then what this node has found of the peer that it checks.
	Forwards bool
	Found    Finding
}

// New returns a machine for one process on a node. The incarnation must be random and not zero.
func New(node string, incarnation uint64) *Machine {
	return &Machine{
		node:        node,
		incarnation: incarnation,
		clock:       clock{now: epoch, due: never, offset: epoch},
		byAddress:   map[netip.Addr]*slot{},
		nodeAt:      map[MAC]string{},
		journal:     journal{latest: map[netip.Addr]uint64{}},
	}
}

// Configure replaces the config. A speaker that is alone sends no heartbeats and has no hold-down.
func (m *Machine) Configure(now time.Duration, config speakerapi.Config, alone bool) {
	m.advance(now)
	m.config, m.alone = config, alone
	if m.readyAt == 0 {
		m.readyAt = m.now + HoldDown
		if alone {
			m.readyAt = m.now
		}
	}
	for address, spec := range config.Addresses {
		listed := slices.Contains(spec.Nodes, m.node)
		if listed && m.byAddress[address] == nil {
			m.byAddress[address] = &slot{address: address, evidence: Evidence{Reason: Starting, Pending: true}, onLANSince: m.now}
			m.join(m.byAddress[address])
		}
		if s := m.byAddress[address]; s != nil {
			s.listed = listed
			m.takeRuling(s, spec.Ruling)
		}
	}
	m.prune()
	m.wakeAll()
}

// prune drops the slots that this node has no more part in, and works out whom it must talk to.
func (m *Machine) prune() {
	for _, s := range m.slots {
		if _, exists := m.config.Addresses[s.address]; !exists || !s.listed && !s.holding {
			m.clearAnswer(s)
			delete(m.byAddress, s.address)
			m.journal.append(Stance{Address: s.address, Takeovers: s.takeovers, Withdrawn: true})
		}
	}
	m.slots = slices.SortedFunc(maps.Values(m.byAddress), func(a, b *slot) int { return a.address.Compare(b.address) })
	m.networks = slices.DeleteFunc(m.networks, func(n *network) bool {
		return !slices.ContainsFunc(m.slots, func(s *slot) bool { return s.network == n })
	})
	m.choosePeers()
	m.out.Changed = true
}

// Observe records local evidence about one of Addresses.
func (m *Machine) Observe(now time.Duration, address netip.Addr, evidence Evidence) {
	m.advance(now)
	s := m.byAddress[address]
	if s == nil || s.evidence == evidence {
		return
	}
	if evidence.Pending && s.holding && s.evidence.Reason == Eligible {
		evidence.Reason = Eligible
	}
	if s.evidence.Reason.offLAN() && !evidence.Reason.offLAN() {
		s.onLANSince, s.heldDownUntil = m.now, m.now+HoldDown
	}
	if s.holding && s.evidence.MAC != evidence.MAC {
		s.startBurst(m.now)
	}
	s.evidence = evidence
	m.join(s)
	m.out.Changed = true
	m.wake(s, m.now)
}

// Leave starts handing every address over. The caller steps on until Gone.
func (m *Machine) Leave(now time.Duration) {
	m.advance(now)
	if m.leaveBy == 0 {
		m.leaveBy = m.now + leaveWithin
		m.wakeAll()
	}
}

// Step acts on the inputs so far. The caller reads the time first, then passes in
// all that waits in its sockets, then steps, so that nothing unread counts as silence.
func (m *Machine) Step(now time.Duration) Output {
	m.advance(now)
	next := m.now + time.Minute
	if m.readyAt != 0 && !m.gone {
		if !m.ready && m.now >= m.readyAt {
			m.ready, m.out.Changed = true, true
			m.wakeAll()
		}
		next = min(next, m.watchMembers())
		m.stepSlots()
		next = min(next, m.watchNetworks())
		m.settled = m.settled || m.canSettle()
		m.gone = m.leaveBy != 0 && !slices.ContainsFunc(m.slots, func(s *slot) bool { return s.holding })
		m.journal.compact(len(m.slots))
		next = min(next, m.slotsDue, m.sendHeartbeats())
		if !m.ready {
			next = min(next, m.readyAt)
		}
	}
	m.due = next
	out := m.out
	m.out = Output{}
	out.Next = next - m.offset
	return out
}

func (m *Machine) stepSlots() {
	if m.now < m.slotsDue {
		return
	}
	if m.now >= m.paceEnds {
		m.frames, m.paceEnds = framesPerPace, m.now+pace
	}
	m.slotsDue = never
	start, unlisted := m.cursor, false
	for i := range m.slots {
		index := (start + i) % len(m.slots)
		s := m.slots[index]
		if s.due <= m.now {
			if m.frames > 0 {
				m.cursor = index
			}
			s.due = never
			m.decide(s)
			unlisted = unlisted || !s.listed && !s.holding
		}
		m.slotsDue = min(m.slotsDue, s.due)
	}
	if unlisted {
		m.prune()
	}
}

// spendFrame reports whether s may put a frame on the LAN now, and if not brings it back when it may.
func (m *Machine) spendFrame(s *slot) bool {
	if m.frames == 0 {
		m.wake(s, m.paceEnds)
		return false
	}
	m.frames--
	return true
}

func (m *Machine) canSettle() bool {
	return m.ready &&
		!slices.ContainsFunc(m.slots, func(s *slot) bool { return s.evidence.Pending }) &&
		!slices.ContainsFunc(m.members, m.awaits)
}

// awaits reports whether there is more to hear from a member before settling. A
// sibling is stopped next, so it must first know that it has a successor.
func (m *Machine) awaits(p *member) bool {
	if p.node == m.node && !p.gone && m.now-p.heard < Patience {
		return p.phase != punctual || !p.current() || p.acked < m.journal.version()
	}
	return p.live() && !p.current()
}

func (m *Machine) wake(s *slot, at time.Duration) {
	s.due = min(s.due, at)
	m.slotsDue = min(m.slotsDue, at)
}

// reached reports whether it is time, and if not brings s back when it is.
func (m *Machine) reached(s *slot, at time.Duration) bool {
	if m.now < at {
		m.wake(s, at)
	}
	return m.now >= at
}

func (m *Machine) wakeAll() {
	for _, s := range m.slots {
		m.wake(s, m.now)
	}
}
