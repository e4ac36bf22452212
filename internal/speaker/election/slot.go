package election

import (
	"net/netip"
	"time"

	"github.com/berth-lb/berth/internal/feed/reachapi"
	"github.com/berth-lb/berth/internal/feed/speakerapi"
)

// slot is this speaker's state for an address that it may hold or does hold.
type slot struct {
	address netip.Addr
	// due is when it next needs attention.
	due time.Duration

	listed        bool
	evidence      Evidence
	network       *network
	onLANSince    time.Duration
	heldDownUntil time.Duration
	published     Stance
	status        Status

	// term is that of our takeover while holding, and highest the highest known.
	term, highest uint64
	holding       bool
	takeovers     uint8
	// tentativeUntil is zero unless the address was taken while this node may have been cut off.
	tentativeUntil time.Duration
	cause          Cause
	tookAt         time.Duration
	// lastHolder is the node that clients know. lastReason and lastReach are its last word on its fitness.
	lastHolder string
	lastReason Reason
	lastReach  reachapi.Figure

	// reach is that of the evidence, corrected by the passage that peers find through this node.
	reach   reachapi.Figure
	passage Passage
	// outreachedAt is since when another node has reached clearly more backends. reachesFewer says that this one gives way for that.
	outreachedAt time.Duration
	reachesFewer bool
	// ruledAt is when the operator last renewed the ruling.
	ruling  speakerapi.Ruling
	ruledAt time.Duration

	burst        int
	announced    time.Duration
	nextAnnounce time.Duration

	// offeredAt is when the holder was seen to offer the address, and vacantAt when it was seen to have none.
	offeredAt, vacantAt time.Duration
	notBefore           time.Duration
	unanswered          int
	witnessed           int
	nextProbe           time.Duration
	answer              answer
}

// answer is another machine's use of an address, overheard on the LAN.
type answer struct {
	mac                   MAC
	first, last, macHeard time.Duration
}

func (a answer) exists() bool          { return a.mac != MAC{} }
func (a answer) lasted() time.Duration { return a.last - a.first }

func (m *Machine) clearAnswer(s *slot) {
	if s.answer.exists() {
		m.contested--
	}
	s.answer = answer{}
}

func (s *slot) startBurst(now time.Duration) { s.burst, s.nextAnnounce = 0, now }

// reason is why this speaker is not eligible for s, all things considered.
func (m *Machine) reason(s *slot) Reason {
	switch evidence := s.evidence.Reason; {
	case evidence.offLAN():
		return evidence
	case m.overruled(s):
		return Overruled
	case m.leaveBy != 0:
		return Stopping
	case !s.listed:
		return Unlisted
	case evidence == OnInterface && s.holding:
		// Both answer with this node's MAC; a move would turn that into a fight.
		return Eligible
	case evidence != Eligible:
		return evidence
	case !m.ready || !s.holding && !m.reached(s, s.heldDownUntil):
		return Starting
	case s.network.deaf:
		return Deaf
	case s.reachesFewer:
		return FewerBackends
	}
	return Eligible
}

func (m *Machine) take(s *slot, cause Cause, tentative bool) {
	s.highest++
	s.takeovers++
	s.term, s.holding, s.cause, s.lastHolder = s.highest, true, cause, m.node
	s.tookAt, s.tentativeUntil = m.now, 0
	if tentative {
		s.tentativeUntil = m.now + Patience
	}
	m.stopSeeking(s)
	s.offeredAt = 0
	s.startBurst(m.now)
	m.announce(s)
}

func (m *Machine) release(s *slot) {
	s.holding, s.tentativeUntil, s.lastReason = false, 0, m.reason(s)
	m.wake(s, m.now)
}

func (m *Machine) stopSeeking(s *slot) {
	s.vacantAt, s.unanswered, s.witnessed, s.nextProbe = 0, 0, 0, 0
	m.clearAnswer(s)
}

// announce tells the LAN of a held address, if it is time. A deaf holder must not draw clients from a successor that it cannot hear.
// Once it receives again it stays quiet for the hold-down, in which it learns of any successor.
func (m *Machine) announce(s *slot) {
	mayHaveSuccessor := s.network.deaf || s.tookAt < s.network.deafChanged && !m.reached(s, s.network.deafChanged+HoldDown)
	if mayHaveSuccessor || !m.reached(s, s.nextAnnounce) || !m.spendFrame(s) {
		return
	}
	m.out.Announce = append(m.out.Announce, s.address)
	s.announced, s.nextAnnounce = m.now, m.now+Refresh
	if s.burst < burstLength-1 {
		s.nextAnnounce = m.now + firstBurstGap<<s.burst
		s.burst++
	}
	m.wake(s, s.nextAnnounce)
}

// probe asks the LAN who has the address, if it is time, and reports whether it did.
func (m *Machine) probe(s *slot) bool {
	if !m.reached(s, s.nextProbe) || !m.spendFrame(s) {
		return false
	}
	m.out.Probe = append(m.out.Probe, s.address)
	s.nextProbe = m.now + probeGap
	m.wake(s, s.nextProbe)
	return true
}

// quietAfter probes, and reports whether n in a row have had their time and no answer.
func (m *Machine) quietAfter(s *slot, n int) bool {
	if s.unanswered >= n {
		return m.reached(s, s.nextProbe)
	}
	if m.probe(s) {
		s.unanswered++
	}
	return false
}
