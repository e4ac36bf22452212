package election

import (
	"slices"
	"time"
)

// This file has the rules for one address. A speaker takes an address in two cases: a live holder offers it, by
// publishing a reason why it is not eligible, or the address is vacant and probes (ARP or NDP requests) go unanswered.
// The speakers take turns by their rank in line, so that only one acts.
//
// A member is another speaker, and a sibling is a member on this node. A member's journal is the log of its records,
// which can arrive in parts. The term numbers an address's takeovers. A takeover is tentative if the node may have been
// cut off from the others, and a tentative holder loses to any other.

// decide runs the election for one address: it keeps, releases or takes the address, and publishes the outcome.
func (m *Machine) decide(s *addressState) {
	m.updateReach(s)
	others := m.summarize(s)
	reachesFewer := m.compareReach(s, others)
	if s.holding {
		m.decideAsHolder(s, others)
	}
	// A holder that has just released the address goes on as a standby.
	if !s.holding {
		m.decideAsStandby(s, others)
	}
	m.publish(s, others, reachesFewer)
}

// decideAsHolder releases an address if it must, and otherwise goes on announcing it.
//
// Most reasons for being ineligible do not release the address. The holder only publishes the reason, and answers until
// another speaker has taken the address with a higher term.
func (m *Machine) decideAsHolder(s *addressState, others summary) {
	reason := m.reason(s)
	outranked := others.holder != nil &&
		outranks(others.holderRecord, others.holder.incarnation, s.published, m.incarnation)
	switch {
	case reason == Yielding:
		m.release(s)
		s.lastHolder = s.decision.Holder
		s.lastHolderReason = Eligible
		return
	// The holder releases at once in four cases: its node is off the LAN, another holder outranks it, it is stopping,
	// or it loses to a peer that it sees only by ARP or NDP.
	case reason.isOffLAN(),
		outranked && others.holder.isJournalComplete(),
		// A speaker that is stopping waits for a successor only if there can be one, and only until its deadline.
		reason == Stopping && (others.eligible == 0 || m.checkOrWakeAt(s, m.leaveBy)),
		others.holder == nil && m.losesConflict(s, reason):
		m.release(s)
		return
	case outranked:
		// Wait for the rest of the other holder's journal, which may say that it has released the address.
		m.wake(s, m.now+probeInterval)
	}
	// Forget another machine's answer once a member's heartbeat explains it, or once that machine has stopped answering.
	if s.answer.exists() && (others.holder != nil || m.checkOrWakeAt(s, s.answer.last+answerExpiry)) {
		m.clearAnswer(s)
	}
	// A takeover stays tentative until heartbeats have arrived for MaxSilence and have shown no other holder.
	if s.tentativeUntil != 0 {
		if others.holder != nil || m.now-m.lastPeerHeartbeat > SilentAfter {
			s.tentativeUntil = m.now + MaxSilence
		}
		if m.now >= s.tentativeUntil {
			s.tentativeUntil = 0
		}
		m.wake(s, m.now+slowInterval)
	}
	m.announce(s)
}

// losesConflict reports whether this holder must release the address to a peer whose announcements arrive, but with
// which it cannot exchange heartbeats. A holder that is not eligible releases first. If both are eligible, the holder
// with the lower MAC keeps the address.
func (m *Machine) losesConflict(s *addressState, reason Reason) bool {
	if s.answer.duration() < conflictAfter || m.unreachablePeerByMAC(s.answer.mac) == "" {
		return false
	}
	if reason != Eligible {
		return true
	}
	peerHasLowerMAC := slices.Compare(s.answer.mac[:], s.evidence.MAC[:]) < 0
	// An eligible holder waits longer, so that a peer that is not eligible releases first.
	return peerHasLowerMAC && s.answer.duration() >= 3*conflictAfter
}

// decideAsStandby takes an address if its holder offers it or it has no holder, once it is this speaker's turn.
func (m *Machine) decideAsStandby(s *addressState, others summary) {
	reason := m.reason(s)
	if others.holder != nil {
		s.lastHolder = others.holder.node
		s.lastHolderReason = others.holderRecord.Reason
		s.lastHolderReach = others.holderRecord.Reach
		s.notBefore = 0
		if others.holder.phase == onTime {
			m.resetProbes(s)
			m.takeFromHolder(s, others, reason)
			return
		}
		// The holder is late. Start probing now, so that no time is lost if it turns out to be dead.
		others.missingHolder = others.holder
	}
	s.offeredAt = 0
	// A speaker that is not eligible probes only to help a member that is.
	nobodyIsEligible := reason != Eligible && others.eligible == 0
	if !canProbe(reason) || !m.ready || nobodyIsEligible {
		m.resetProbes(s)
		return
	}
	m.takeIfVacant(s, others, reason)
}

// takeFromHolder does a handover: it takes an address from a live holder that is no longer eligible, or from the
// sibling that this speaker replaces. The old holder answers until a heartbeat tells it of the takeover.
func (m *Machine) takeFromHolder(s *addressState, others summary, reason Reason) {
	holderIsEligible := others.holderRecord.Reason == Eligible
	// A newly started speaker takes its sibling's addresses between its hold-down and the moment that it settles. Term
	// zero means that it has never held this address.
	isNewSibling := others.holder.node == m.node && m.ready && !m.settled && s.term == 0
	// A speaker that lacks a proxy or kube-proxy's rules may still replace a sibling that is not eligible either.
	isNoWorse := reason == Eligible || (canProbe(reason) && !holderIsEligible)
	replacesSibling := isNewSibling && !s.evidence.Pending && isNoWorse
	acceptsOffer := reason == Eligible && !holderIsEligible
	if !replacesSibling && !acceptsOffer {
		s.offeredAt = 0
		return
	}
	if s.offeredAt == 0 {
		s.offeredAt = m.now
	}
	if !others.holder.isJournalComplete() {
		// The missing part of the holder's journal may withdraw the offer.
		m.wake(s, m.now+batchInterval)
		return
	}
	if replacesSibling || m.checkOrWakeAt(s, s.offeredAt+time.Duration(m.rank(s, reason))*stagger) {
		// A takeover from a tentative holder is tentative too.
		m.take(s, m.causeOf(s, nil), others.holderRecord.Tentative)
	}
}

// takeIfVacant takes an address whose holder is missing or unknown, once probes show that no machine answers for it.
func (m *Machine) takeIfVacant(s *addressState, others summary, reason Reason) {
	rank := m.rank(s, reason)
	// While another machine answers, the first two speakers in line go on probing it. The rest rely on their records.
	leavesProbesToOthers := others.contested && rank > 1
	if s.answer.exists() && (leavesProbesToOthers || m.probeUntilUnanswered(s, probesToClear)) {
		m.clearAnswer(s)
	}
	if s.answer.exists() || others.contested {
		s.vacantAt = 0
		return
	}
	if s.vacantAt == 0 {
		m.resetProbes(s)
		s.vacantAt = m.now
	}
	if reason == Eligible && !m.confirmReception(s) {
		// Probes that go unanswered prove nothing to a node that cannot receive.
		s.unanswered = 0
		return
	}

	// turn is the earliest time at which this speaker may take the address. Its probes are timed to end then.
	turn := max(s.vacantAt+probeSpan, s.notBefore)
	if others.missingHolder != nil {
		turn = max(turn, others.missingHolder.takeoverTime())
	}
	turn += time.Duration(rank) * stagger

	if reason == Eligible && m.checkOrWakeAt(s, turn-probeSpan) {
		if m.probeUntilUnanswered(s, probesToTake) && m.checkOrWakeAt(s, turn) {
			m.take(s, m.causeOf(s, others.missingHolder), m.mayBeCutOff(s))
		}
		return
	}
	s.unanswered = 0
	// A node's probes do not reach programs on that same node, and another announcer such as MetalLB may run on the
	// node that is first in line. So the second speaker in line probes too.
	isBackup := rank == 1 && others.missingHolder == nil
	if isBackup && s.backupProbes < probesToTake && m.probe(s) {
		s.backupProbes++
	}
}

// mayBeCutOff reports whether it is more likely that this node is cut off than that the holder has failed. That is so
// if no heartbeat has arrived since the node joined the LAN, or if two or more peers went silent together and no peer
// is left.
//
// A switch port can have carrier and still forward nothing. A node behind such a port takes addresses only tentatively,
// so that it does not later displace holders that served all along.
func (m *Machine) mayBeCutOff(s *addressState) bool {
	if len(m.peers) > 0 && m.lastPeerHeartbeat < s.onLANSince {
		return true
	}
	lostTogether := 0
	for _, p := range m.peers {
		if m.lastPeerHeartbeat-p.lastHeartbeat < SilentAfter {
			lostTogether++
		}
	}
	allPeersAreLate := m.now-m.lastPeerHeartbeat >= lateAfter
	return allPeersAreLate && lostTogether > 1
}

// publish updates the address's Record, which goes to the members, and its Status, which goes to the caller.
func (m *Machine) publish(s *addressState, others summary, reachesFewer bool) {
	status := Status{Holding: s.holding}
	record := Record{
		Address:   s.address,
		Term:      s.highestTerm,
		MAC:       s.evidence.MAC,
		Reason:    m.reason(s),
		Reach:     s.reach,
		Holding:   s.holding,
		Takeovers: s.takeovers,
		PeerCheck: m.encodePeerCheck(s.evidence.PeerCheck),
	}
	// Another machine is reported only once it has answered for the address for this long.
	reportAnswerAfter := recheckInterval
	switch {
	case s.holding:
		record.Term = s.term
		record.Tentative = s.tentativeUntil != 0
		status.Term = s.term
		status.Cause = s.cause
		reportAnswerAfter = conflictAfter
	case others.holder != nil && others.holder.node == m.node:
		// A sibling holds the address, so the node does.
		status = Status{Holding: true, Term: others.holderRecord.Term, Cause: Cause{Kind: Replaced, Node: m.node}}
	default:
		// This node is a standby. It tells the members of any machine that answers its probes.
		record.Answerer = s.answer.mac
		if others.holder == nil {
			status.Foreign = others.foreign
		}
	}
	if s.answer.duration() >= reportAnswerAfter {
		status.Foreign = MAC{}
		status.UnreachablePeer = m.unreachablePeerByMAC(s.answer.mac)
		if status.UnreachablePeer == "" {
			status.Foreign = s.answer.mac
			record.Foreign = !s.holding
		}
	}
	status.CannotReceive = s.network.cannotReceive
	status.ReachesFewer = reachesFewer
	status.Reach = s.reach
	status.Forwarding = s.forwarding
	if record.Reason == Yielding {
		status.YieldsTo = s.decision.Holder
	}
	if s.decision.Holder == m.node {
		status.DecisionRound = s.decision.Round
	}

	if status != s.status {
		s.status = status
		m.out.Changed = true
	}
	if record != s.published {
		m.out.Changed = m.out.Changed || record.Holding != s.published.Holding
		s.published = record
		m.journal.append(record)
	}
}
