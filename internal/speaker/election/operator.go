package election

import (
	"slices"

	"github.com/berth-lb/berth/internal/feed/speakerapi"
)

// Two nodes that cannot exchange heartbeats may both hold an address. The operator then sends a decision, which names
// the holder and the nodes that must yield (release) the address. The operator renews the decision by changing its
// round.

// storeDecision records the operator's choice between holders that cannot exchange heartbeats.
func (m *Machine) storeDecision(s *addressState, decision speakerapi.Decision) {
	if decision.Round != s.decision.Round {
		s.decisionRenewedAt = m.now
	}
	if s.holding && decision.Holder == m.node && !slices.Equal(decision.Yield, s.decision.Yield) {
		// Clients may still have the MAC of a node that now yields, so announce the address again.
		s.startBurst(m.now)
	}
	s.decision = decision
}

// mustYield reports whether the operator has told this node to yield the address. A decision expires unless it is renewed.
func (m *Machine) mustYield(s *addressState) bool {
	if !slices.Contains(s.decision.Yield, m.node) {
		return false
	}
	expired := m.checkOrWakeAt(s, s.decisionRenewedAt+speakerapi.DecisionLifetime)
	return !expired
}
