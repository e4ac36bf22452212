package election

import (
	"net/netip"
	"time"

	"github.com/berth-lb/berth/internal/feed/reachapi"
	"github.com/berth-lb/berth/internal/feed/speakerapi"
)

// This file has this speaker's state for one address, and the actions on it: take, release, announce and probe.
// decide.go chooses among them.
//
// A probe asks the LAN who has the address. A term numbers the address's takeovers, and a takeover is tentative if the
// node may have been cut off from the others. The hold-down is the time after a start, or after a link returns, in
// which the node takes no address.

// addressState is this speaker's state for one address that it holds or may hold.
type addressState struct {
	address netip.Addr
	// due is when the address must be decided again.
	due time.Duration

	// listed is true if the config lets this node hold the address.
	listed bool
	// evidence is the result of the node's own checks.
	evidence Evidence
	network  *network
	// onLANSince is when the address was added, or when its link last returned.
	onLANSince time.Duration
	// heldDownUntil is the end of the hold-down after the link returned.
	heldDownUntil time.Duration
	// published and status are the last results of publish.
	published Record
	status    Status

	// term is the term of this speaker's last takeover. It is zero if there has been none.
	term uint64
	// highestTerm is the highest term of any speaker that this speaker knows of.
	highestTerm uint64
	holding     bool
	// takeovers counts this speaker's takeovers. See Record.Takeovers.
	takeovers uint8
	// tentativeUntil is when a tentative takeover becomes final. It is zero unless the takeover is tentative.
	tentativeUntil time.Duration
	// cause and tookAt say why and when this speaker last took the address.
	cause  Cause
	tookAt time.Duration
	// lastHolder is the node that held the address last, and so the node whose MAC clients have.
	lastHolder string
	// lastHolderReason is why the last holder stopped being eligible, or Eligible. lastHolderReach is its last reach
	// score.
	lastHolderReason Reason
	lastHolderReach  reachapi.Score

	// reach says how many of the backends this node can connect to. It is set by updateReach.
	reach reachapi.Score
	// forwarding is what the peers' checks say about this node. It is set by updateReach.
	forwarding Forwarding
	// betterPeerSince is when another node began to reach clearly more backends. It is zero if no node does.
	betterPeerSince time.Duration
	// reachesFewer is true if this node is not eligible because another node reaches clearly more backends.
	reachesFewer bool

	// decision is the operator's choice between conflicting holders.
	decision          speakerapi.Decision
	decisionRenewedAt time.Duration

	// burstSent counts the announcements of the current burst.
	burstSent    int
	lastAnnounce time.Duration
	nextAnnounce time.Duration

	// offeredAt is when this speaker saw that it could take the address from a live holder, or zero.
	offeredAt time.Duration
	// vacantAt is when this speaker saw that the address has no holder, or zero.
	vacantAt time.Duration
	// notBefore is the earliest time to take an address that has left its holder's config.
	notBefore time.Duration
	// unanswered counts the probes in a row that no machine has answered.
	unanswered int
	// backupProbes counts the probes that this speaker has sent as the second in line.
	backupProbes int
	nextProbe    time.Duration
	answer       answer
}

// answer records that another machine has answered for an address, or announced it. The zero value means that none has.
type answer struct {
	mac MAC
	// first and last are the times of the first and the latest such frame, from any machine.
	first, last time.Duration
	// macLastSeen is the time of the latest such frame from mac.
	macLastSeen time.Duration
}

func (a answer) exists() bool            { return a.mac != MAC{} }
func (a answer) duration() time.Duration { return a.last - a.first }

func (m *Machine) clearAnswer(s *addressState) {
	if s.answer.exists() {
		m.contestedCount--
	}
	s.answer = answer{}
}

// startBurst schedules a quick series of announcements, so that clients learn this node's MAC even if frames are lost.
func (s *addressState) startBurst(now time.Duration) {
	s.burstSent = 0
	s.nextAnnounce = now
}

// reason returns why this speaker is not eligible for an address, or Eligible. It combines the node's own checks with
// the state of the election. If the reason will expire, it schedules s for that time.
func (m *Machine) reason(s *addressState) Reason {
	switch evidence := s.evidence.Reason; {
	case evidence.isOffLAN():
		return evidence
	case m.mustYield(s):
		return Yielding
	case m.leaveBy != 0:
		return Stopping
	case !s.listed:
		return Unlisted
	case evidence == OnInterface && s.holding:
		// The kernel and the speaker both answer with this node's MAC. After a move, two MACs would compete.
		return Eligible
	case evidence != Eligible:
		return evidence
	// The speaker is in the hold-down after its start, or a standby is in the hold-down after its link returned.
	case !m.ready, !s.holding && !m.checkOrWakeAt(s, s.heldDownUntil):
		return Starting
	case s.network.cannotReceive:
		return CannotReceive
	case s.reachesFewer:
		return FewerBackends
	}
	return Eligible
}

// take makes this speaker the holder in a new term, and starts to announce the address.
func (m *Machine) take(s *addressState, cause Cause, tentative bool) {
	s.highestTerm++
	s.term = s.highestTerm
	s.takeovers++
	s.holding = true
	s.cause = cause
	s.lastHolder = m.node
	s.tookAt = m.now
	s.tentativeUntil = 0
	if tentative {
		s.tentativeUntil = m.now + MaxSilence
	}
	m.resetProbes(s)
	s.offeredAt = 0
	s.startBurst(m.now)
	m.announce(s)
}

// release makes this speaker stop answering for the address.
func (m *Machine) release(s *addressState) {
	s.lastHolderReason = m.reason(s) // This must come first, because the reason depends on s.holding.
	s.holding = false
	s.tentativeUntil = 0
	m.wake(s, m.now)
}

// resetProbes forgets what probes have shown about the address.
func (m *Machine) resetProbes(s *addressState) {
	s.vacantAt = 0
	s.unanswered = 0
	s.backupProbes = 0
	s.nextProbe = 0
	m.clearAnswer(s)
}

// announce announces a held address if an announcement is due, and schedules the next one.
func (m *Machine) announce(s *addressState) {
	if m.mayHaveUnknownSuccessor(s) || !m.checkOrWakeAt(s, s.nextAnnounce) || !m.reserveFrame(s) {
		return
	}
	m.out.Announce = append(m.out.Announce, s.address)
	s.lastAnnounce = m.now
	s.nextAnnounce = m.now + AnnounceInterval
	if s.burstSent < burstLength-1 {
		s.nextAnnounce = m.now + firstBurstInterval<<s.burstSent
		s.burstSent++
	}
	m.wake(s, s.nextAnnounce)
}

// mayHaveUnknownSuccessor reports whether another node may have taken the address without this holder knowing. An
// announcement would then pull clients away from that node. That is possible while this node cannot receive, and for
// one HoldDown afterwards, in which a successor's heartbeats arrive.
func (m *Machine) mayHaveUnknownSuccessor(s *addressState) bool {
	if s.network.cannotReceive {
		return true
	}
	recoveredAt := s.network.cannotReceiveChanged
	return s.tookAt < recoveredAt && !m.checkOrWakeAt(s, recoveredAt+HoldDown)
}

// probe asks the LAN who has the address, if a probe is due. It reports whether it sent one.
func (m *Machine) probe(s *addressState) bool {
	if !m.checkOrWakeAt(s, s.nextProbe) || !m.reserveFrame(s) {
		return false
	}
	m.out.Probe = append(m.out.Probe, s.address)
	s.nextProbe = m.now + probeInterval
	m.wake(s, s.nextProbe)
	return true
}

// probeUntilUnanswered sends the next probe when it is due. It reports whether n probes in a row have gone unanswered,
// each for a whole probeInterval.
func (m *Machine) probeUntilUnanswered(s *addressState, n int) bool {
	if s.unanswered >= n {
		return m.checkOrWakeAt(s, s.nextProbe)
	}
	if m.probe(s) {
		s.unanswered++
	}
	return false
}
