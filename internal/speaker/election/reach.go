package election

// compareReach decides whether this node should leave an address to one that reaches clearly more backends.
// It returns whether that has been so for long enough to report.
//
// A standby steps back at once, so that it does not take an address that it would have to pass on. A holder waits,
// because two nodes notice at different times that a backend has gone down for both.
func (m *Machine) compareReach(s *slot, v survey) bool {
	if !v.outreached {
		s.outreachedAt, s.reachesFewer = 0, false
		return false
	}
	if s.outreachedAt == 0 {
		s.outreachedAt = m.now
	}
	lasting := m.reached(s, s.outreachedAt+reachHold)
	switch {
	case !s.holding:
		// A better node that is late may be dead, and must not delay a failover. A restarted speaker may resume.
		s.reachesFewer = v.outreachedByPunctual && s.lastHolder != m.node
	case s.cause.Reason == FewerBackends && !v.farOutreached:
		s.reachesFewer = lasting && m.reached(s, s.tookAt+reachRest)
	default:
		s.reachesFewer = lasting
	}
	return lasting
}
