package election

import (
	"slices"
	"time"
)

// decide is the election for one address.
func (m *Machine) decide(s *slot) {
	m.weighReach(s)
	v := m.survey(s)
	outreached := m.compareReach(s, v)
	if s.holding {
		m.keep(s, v)
	}
	if !s.holding {
		m.seek(s, v)
	}
	m.publish(s, v, outreached)
}

// keep holds on to an address unless there is cause to let go.
func (m *Machine) keep(s *slot, v survey) {
	reason := m.reason(s)
	outranked := v.holder != nil && outranks(v.held, v.holder.incarnation, s.published, m.incarnation)
	switch {
	case reason == Overruled:
		m.release(s)
		s.lastHolder, s.lastReason = s.ruling.Holder, Eligible
		return
	case reason.offLAN(),
		outranked && v.holder.current(),
		reason == Stopping && (v.eligible == 0 || m.reached(s, m.leaveBy)),
		v.holder == nil && m.losesDuel(s, reason):
		m.release(s)
		return
	case outranked:
		// The rest of its journal may say that it has let go.
		m.wake(s, m.now+probeGap)
	}
	if s.answer.exists() && (v.holder != nil || m.reached(s, s.answer.last+rivalExpiry)) {
		m.clearAnswer(s)
	}
	if s.tentativeUntil != 0 {
		if v.holder != nil || m.now-m.peerHeard > SilentAfter {
			s.tentativeUntil = m.now + Patience
		}
		if m.now >= s.tentativeUntil {
			s.tentativeUntil = 0
		}
		m.wake(s, m.now+slowInterval)
	}
	m.announce(s)
}

// losesDuel settles a conflict between holders that hear each other's
// announcements and not their heartbeats. One that cannot serve gives way first;
// otherwise the lower MAC stays.
func (m *Machine) losesDuel(s *slot, reason Reason) bool {
	if s.answer.lasted() < duelAfter || m.unheardPeerAt(s.answer.mac) == "" {
		return false
	}
	return reason != Eligible || s.answer.lasted() >= 3*duelAfter && slices.Compare(s.answer.mac[:], s.evidence.MAC[:]) < 0
}

// seek takes an address if it is on offer or has no holder, and it is this speaker's turn.
func (m *Machine) seek(s *slot, v survey) {
	reason := m.reason(s)
	if v.holder != nil {
		s.lastHolder, s.lastReason, s.lastReach, s.notBefore = v.holder.node, v.held.Reason, v.held.Reach, 0
		if v.holder.phase == punctual {
			m.stopSeeking(s)
			m.succeed(s, v, reason)
			return
		}
		v.missing = v.holder
	}
	s.offeredAt = 0
	if !canProbe(reason) || !m.ready || reason != Eligible && v.eligible == 0 {
		m.stopSeeking(s)
		return
	}
	m.fill(s, v, reason)
}

// succeed takes an address from a live holder, which answers for it until it hears of that.
func (m *Machine) succeed(s *slot, v survey, reason Reason) {
	inherits := v.holder.node == m.node && m.ready && !m.settled && s.term == 0 && !s.evidence.Pending &&
		(reason == Eligible || canProbe(reason) && v.held.Reason != Eligible)
	if !inherits && (reason != Eligible || v.held.Reason == Eligible) {
		s.offeredAt = 0
		return
	}
	if s.offeredAt == 0 {
		s.offeredAt = m.now
	}
	switch {
	case !v.holder.current():
		m.wake(s, m.now+pace)
	case inherits, m.reached(s, s.offeredAt+time.Duration(m.rank(s, reason))*stagger):
		m.take(s, m.causeOf(s, nil), v.held.Tentative)
	}
}

// fill takes an address that has no holder in sight, once the LAN confirms that.
func (m *Machine) fill(s *slot, v survey, reason Reason) {
	rank := m.rank(s, reason)
	if s.answer.exists() && (v.contested && rank > 1 || m.quietAfter(s, probesToClear)) {
		m.clearAnswer(s)
	}
	if s.answer.exists() || v.contested {
		s.vacantAt = 0
		return
	}
	if s.vacantAt == 0 {
		s.vacantAt, s.unanswered, s.witnessed, s.nextProbe = m.now, 0, 0, 0
	}
	if reason == Eligible && !m.confirmReception(s) {
		// Probes that go unanswered prove nothing to a node that cannot receive.
		s.unanswered = 0
		return
	}
	turn := max(s.vacantAt+probeSpan, s.notBefore)
	if v.missing != nil {
		turn = max(turn, v.missing.deadline())
	}
	turn += time.Duration(rank) * stagger

	if reason == Eligible && m.reached(s, turn-probeSpan) {
		if m.quietAfter(s, probesToTake) && m.reached(s, turn) {
			m.take(s, m.causeOf(s, v.missing), m.mayBeCutOff(s))
		}
		return
	}
	s.unanswered = 0
	// A node's probes do not reach the programs on that node, so the second in line
	// asks too: an older announcer may run beside the first.
	if rank == 1 && v.missing == nil && s.witnessed < probesToTake && m.probe(s) {
		s.witnessed++
	}
}

// mayBeCutOff reports whether the silence is more likely this node's fault than the holder's: it has yet
// to hear a peer, or it lost them all at once. A switch port can give carrier and not forward, and a
// node behind one must not later unseat holders that were serving all along.
func (m *Machine) mayBeCutOff(s *slot) bool {
	if len(m.peers) > 0 && m.peerHeard < s.onLANSince {
		return true
	}
	lostTogether := 0
	for _, p := range m.peers {
		if m.peerHeard-p.heard < SilentAfter {
			lostTogether++
		}
	}
	return m.now-m.peerHeard >= lateAfter && lostTogether > 1
}

// publish records the outcome for peers and for the report.
func (m *Machine) publish(s *slot, v survey, outreached bool) {
	status := Status{Holding: s.holding}
	stance := Stance{
		Address: s.address, Term: s.highest, MAC: s.evidence.MAC, Reason: m.reason(s), Reach: s.reach,
		Holding: s.holding, Takeovers: s.takeovers, Rating: m.rating(s.evidence.Found),
	}
	confirmed := recheckGap
	switch {
	case s.holding:
		stance.Term, stance.Tentative = s.term, s.tentativeUntil != 0
		status.Term, status.Cause = s.term, s.cause
		confirmed = duelAfter
	case v.holder != nil && v.holder.node == m.node:
		status = Status{Holding: true, Term: v.held.Term, Cause: Cause{Kind: Replaced, Node: m.node}}
	default:
		stance.Answerer = s.answer.mac
		if v.holder == nil {
			status.Foreign = v.foreign
		}
	}
	if s.answer.lasted() >= confirmed {
		status.Foreign = MAC{}
		if status.Unheard = m.unheardPeerAt(s.answer.mac); status.Unheard == "" {
			status.Foreign, stance.Foreign = s.answer.mac, !s.holding
		}
	}
	status.Deaf, status.Outreached = s.network.deaf, outreached
	status.Reach, status.Passage = s.reach, s.passage
	if stance.Reason == Overruled {
		status.YieldsTo = s.ruling.Holder
	}
	if s.ruling.Holder == m.node {
		status.RulingRound = s.ruling.Round
	}
	if status != s.status {
		s.status, m.out.Changed = status, true
	}
	if stance != s.published {
		m.out.Changed = m.out.Changed || stance.Holding != s.published.Holding
		s.published = stance
		m.journal.append(stance)
	}
}
