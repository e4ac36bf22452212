package election

// A node's reach is how many of an address's backends it can connect to. This file moves an address away from a node
// whose reach is clearly lower than another node's.

// compareReach sets s.reachesFewer if this node should leave the address to a node that reaches clearly more backends.
// It reports whether such a node has existed for reachDelay, which is long enough to tell the operator.
//
// A standby becomes ineligible at once, so that it does not take an address only to pass it on. A holder waits, because
// two nodes notice at different times that a backend has gone down for both.
func (m *Machine) compareReach(s *addressState, others summary) bool {
	if !others.otherReachesMore {
		s.betterPeerSince = 0
		s.reachesFewer = false
		return false
	}
	if s.betterPeerSince == 0 {
		s.betterPeerSince = m.now
	}
	delayIsOver := m.checkOrWakeAt(s, s.betterPeerSince+reachDelay)
	switch {
	case !s.holding:
		// A better node whose heartbeat is late may be dead, so it must not delay a failover. If this node was the last
		// holder, its restarted speaker may take the address again.
		s.reachesFewer = others.otherOnTimeReachesMore && s.lastHolder != m.node
	case s.cause.Reason == FewerBackends && !others.otherReachesFarMore:
		// This node got the address because the last holder reached fewer backends. The cooldown keeps the address from
		// moving back and forth.
		s.reachesFewer = delayIsOver && m.checkOrWakeAt(s, s.tookAt+reachCooldown)
	default:
		s.reachesFewer = delayIsOver
	}
	return delayIsOver
}
