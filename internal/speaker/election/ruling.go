package election

import (
	"slices"

	"github.com/berth-lb/berth/internal/feed/speakerapi"
)

// takeRuling notes the operator's choice between holders that do not hear each other.
func (m *Machine) takeRuling(s *slot, ruling speakerapi.Ruling) {
	if ruling.Round != s.ruling.Round {
		s.ruledAt = m.now
	}
	if s.holding && ruling.Holder == m.node && !slices.Equal(ruling.Yield, s.ruling.Yield) {
		// Clients may have heard a rival last.
		s.startBurst(m.now)
	}
	s.ruling = ruling
}

// overruled says whether a ruling keeps this node from an address. A ruling that the operator stops renewing ends.
func (m *Machine) overruled(s *slot) bool {
	return slices.Contains(s.ruling.Yield, m.node) && !m.reached(s, s.ruledAt+speakerapi.RulingLife)
}
