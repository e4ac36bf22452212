package election

import (
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/berth-lb/berth/internal/feed/reachapi"
	"github.com/berth-lb/berth/internal/feed/speakerapi"
)

// This file has the Machine and its main methods. The caller passes in the config and what it has observed, and then
// calls Step, which decides each address that is due. A peer is another node, a member is another speaker process, and
// a sibling is a member on this node. The hold-down is the time after a start in which the speaker takes no address.

// Machine is one speaker's part in the election. Every time that is passed to it must be monotonic, and count from the
// machine's creation. It is not safe for concurrent use.
type Machine struct {
	node string
	// incarnation is a random number that distinguishes this process from other speakers on the same node.
	incarnation uint64
	clock

	config speakerapi.Config
	// alone is true if no heartbeats are exchanged, not even with a sibling.
	alone bool
	// readyAt is when the hold-down after the start ends. It is zero before the first config.
	readyAt time.Duration
	// leaveBy is the deadline for handing over all addresses. It is zero until Leave is called.
	leaveBy time.Duration
	// The methods Ready, Settled and Gone explain these three fields.
	ready   bool
	settled bool
	gone    bool

	// states is sorted by address, so that equal inputs give equal outputs.
	states    []*addressState
	byAddress map[netip.Addr]*addressState
	// statesDue is the earliest time at which any address must be decided again.
	statesDue time.Duration
	// cursor is the index in states at which the next step starts. It is where the last step ran out of frames.
	cursor int
	// framesLeft is how many more probes and announcements may be sent before batchEnds.
	framesLeft int
	batchEnds  time.Duration
	// contestedCount counts the addresses for which another machine answers.
	contestedCount int

	// peers is sorted by name.
	peers   []*peer
	members []*member
	// nodeByMAC has the name of the other node that each known MAC belongs to.
	nodeByMAC map[MAC]string
	networks  []*network
	// lastPeerHeartbeat is when a heartbeat last arrived from any other node.
	lastPeerHeartbeat time.Duration
	journal           journal
	// sequence is the number of the last message that was sent.
	sequence      uint64
	nextHeartbeat time.Duration
	// nextHello is when to look for a sibling again.
	nextHello time.Duration

	// out collects the result of the next Step.
	out Output
}

// Output is what the caller must do after a step. Send the heartbeats first, then the announcements, then the probes.
type Output struct {
	Send []Datagram
	// Announce lists held addresses to announce.
	Announce []netip.Addr
	// Probe lists addresses to probe. Pass the answers to ObserveAnswer.
	Probe []netip.Addr
	// ProbePeers lists peers' own IPs to probe, to see whether their kernels still run. Pass the answers to ObserveAnswer.
	ProbePeers []netip.Addr
	// PingWitnesses lists witnesses to ping and to probe. Pass the answers to ObservePingReply and ObserveFrame.
	PingWitnesses []Neighbour
	// Changed is true if the result of Addresses, Holds or SilentPeers may have changed.
	Changed bool
	// Next is when to call Step again, if no input comes first.
	Next time.Duration
}

// Evidence is what a node's own checks say about its eligibility for one address.
type Evidence struct {
	// Reason is Eligible, or the first check that failed.
	Reason Reason
	// Pending is true if that check has no definite result yet. A holder does not hand over for a pending check.
	Pending bool
	// MAC belongs to the interface on which the address is announced.
	MAC MAC
	// Reach says how many of the address's backends the node reaches in its own checks.
	Reach reachapi.Score
	// IsService is true if the backends are a Service's pods. Reach then needs a peer's confirmation. See updateReach.
	IsService bool
	// PeerCheck is the result of this node's connections to the Service through a peer.
	PeerCheck PeerCheck
}

// New returns a machine for one process on a node. The incarnation must be random and not zero.
func New(node string, incarnation uint64) *Machine {
	return &Machine{
		node:        node,
		incarnation: incarnation,
		clock:       clock{now: epoch, due: never, offset: epoch},
		byAddress:   map[netip.Addr]*addressState{},
		nodeByMAC:   map[MAC]string{},
		journal:     journal{latest: map[netip.Addr]uint64{}},
	}
}

// Configure replaces the config. With alone set to true, the speaker sends no heartbeats and skips the
// hold-down after its start.
func (m *Machine) Configure(now time.Duration, config speakerapi.Config, alone bool) {
	m.advance(now)
	m.config = config
	m.alone = alone
	if m.readyAt == 0 {
		m.readyAt = m.now + HoldDown
		if alone {
			m.readyAt = m.now
		}
	}
	for address, spec := range config.Addresses {
		listed := slices.Contains(spec.Nodes, m.node)
		if listed && m.byAddress[address] == nil {
			m.byAddress[address] = &addressState{
				address:    address,
				evidence:   Evidence{Reason: Starting, Pending: true},
				onLANSince: m.now,
			}
			m.assignNetwork(m.byAddress[address])
		}
		if s := m.byAddress[address]; s != nil {
			s.listed = listed
			m.storeDecision(s, spec.Decision)
		}
	}
	m.pruneAddresses()
	m.wakeAll()
}

// pruneAddresses forgets each address that has left the config, or that this node neither holds nor may hold. It then
// rebuilds the lists of addresses, networks and peers.
func (m *Machine) pruneAddresses() {
	for _, s := range m.states {
		_, exists := m.config.Addresses[s.address]
		if !exists || (!s.listed && !s.holding) {
			m.clearAnswer(s)
			delete(m.byAddress, s.address)
			m.journal.append(Record{Address: s.address, Takeovers: s.takeovers, Withdrawn: true})
		}
	}
	m.states = slices.SortedFunc(maps.Values(m.byAddress), func(a, b *addressState) int {
		return a.address.Compare(b.address)
	})
	m.networks = slices.DeleteFunc(m.networks, func(n *network) bool {
		return !slices.ContainsFunc(m.states, func(s *addressState) bool { return s.network == n })
	})
	m.choosePeers()
	m.out.Changed = true
}

// ObserveEvidence records the results of this node's checks for one of the addresses that Addresses yields.
func (m *Machine) ObserveEvidence(now time.Duration, address netip.Addr, evidence Evidence) {
	m.advance(now)
	s := m.byAddress[address]
	if s == nil || s.evidence == evidence {
		return
	}
	// A check with no definite result does not make a holder hand over.
	if evidence.Pending && s.holding && s.evidence.Reason == Eligible {
		evidence.Reason = Eligible
	}
	if s.evidence.Reason.isOffLAN() && !evidence.Reason.isOffLAN() {
		s.onLANSince = m.now
		s.heldDownUntil = m.now + HoldDown
	}
	// The address has moved to another MAC of this node, which clients must learn.
	if s.holding && s.evidence.MAC != evidence.MAC {
		s.startBurst(m.now)
	}
	s.evidence = evidence
	m.assignNetwork(s)
	m.out.Changed = true
	m.wake(s, m.now)
}

// Leave starts to hand over every address. The caller must go on calling Step until Gone returns true.
func (m *Machine) Leave(now time.Duration) {
	m.advance(now)
	if m.leaveBy == 0 {
		m.leaveBy = m.now + leaveWithin
		m.wakeAll()
	}
}

// Step acts on all inputs so far, and returns what to send.
//
// The caller must first read the time, then pass in every packet that waits in its sockets, and then call Step with
// that time. Otherwise a heartbeat that has arrived but is unread could count as missing.
func (m *Machine) Step(now time.Duration) Output {
	m.advance(now)
	next := m.now + time.Minute
	if m.readyAt != 0 && !m.gone {
		if !m.ready && m.now >= m.readyAt {
			m.ready = true
			m.out.Changed = true
			m.wakeAll()
		}
		next = min(next, m.checkMembers())
		m.stepAddresses()
		next = min(next, m.checkNetworks())
		m.settled = m.settled || m.canSettle()
		m.gone = m.leaveBy != 0 && !m.holdsAny()
		m.journal.compact(len(m.states))
		next = min(next, m.statesDue, m.sendHeartbeats())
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

// stepAddresses calls decide for each address that is due.
func (m *Machine) stepAddresses() {
	if m.now < m.statesDue {
		return
	}
	if m.now >= m.batchEnds {
		m.framesLeft = framesPerBatch
		m.batchEnds = m.now + batchInterval
	}
	m.statesDue = never
	start := m.cursor
	mustPrune := false
	for i := range m.states {
		index := (start + i) % len(m.states)
		s := m.states[index]
		if s.due <= m.now {
			if m.framesLeft > 0 {
				m.cursor = index
			}
			s.due = never
			m.decide(s)
			if !s.listed && !s.holding {
				mustPrune = true
			}
		}
		m.statesDue = min(m.statesDue, s.due)
	}
	if mustPrune {
		m.pruneAddresses()
	}
}

// reserveFrame reports whether a probe or announcement for s may be sent now, and counts it against the batch. If the
// batch is used up, it schedules s for the next batch.
func (m *Machine) reserveFrame(s *addressState) bool {
	if m.framesLeft == 0 {
		m.wake(s, m.batchEnds)
		return false
	}
	m.framesLeft--
	return true
}

func (m *Machine) holdsAny() bool {
	return slices.ContainsFunc(m.states, func(s *addressState) bool { return s.holding })
}

// canSettle reports whether the hold-down is over, every check has a result, and no member must be waited for.
func (m *Machine) canSettle() bool {
	return m.ready &&
		!slices.ContainsFunc(m.states, func(s *addressState) bool { return s.evidence.Pending }) &&
		!slices.ContainsFunc(m.members, m.mustWaitFor)
}

// mustWaitFor reports whether this speaker must exchange more with a member before it settles. It needs every live
// member's whole journal. A sibling must also have this speaker's whole journal, because Kubernetes stops the sibling
// next, and it must know by then that it has a successor.
func (m *Machine) mustWaitFor(other *member) bool {
	isRunningSibling := other.node == m.node && !other.gone && m.now-other.lastHeartbeat < MaxSilence
	if isRunningSibling {
		return other.phase != onTime || !other.isJournalComplete() || other.acked < m.journal.version()
	}
	return other.isLive() && !other.isJournalComplete()
}

// wake schedules s to be decided again at the given time, or earlier.
func (m *Machine) wake(s *addressState, at time.Duration) {
	s.due = min(s.due, at)
	m.statesDue = min(m.statesDue, at)
}

// checkOrWakeAt reports whether the given time has come. If it has not, s is scheduled to be decided again at that
// time.
func (m *Machine) checkOrWakeAt(s *addressState, at time.Duration) bool {
	if m.now < at {
		m.wake(s, at)
	}
	return m.now >= at
}

func (m *Machine) wakeAll() {
	for _, s := range m.states {
		m.wake(s, m.now)
	}
}
