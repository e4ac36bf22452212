package election

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"net/netip"
)

// survey is what the other speakers say of one address.
type survey struct {
	// holder is the best of the live members that hold it, and held its stance.
	holder *member
	held   Stance
	// missing is its last holder, if that has stopped sending heartbeats.
	missing *member
	// eligible counts the live members that could take it.
	eligible int
	// contested says that a live member hears someone answer for it.
	contested bool
	foreign   MAC
	// outreached says that an eligible member on another node reaches clearly more backends.
	outreached, outreachedByPunctual bool
	// farOutreached says that such a member reaches more than twice as many.
	farOutreached bool
}

func (m *Machine) survey(s *slot) survey {
	var v survey
	for _, p := range m.members {
		stance, ok := p.stances[s.address]
		if !ok {
			continue
		}
		s.highest = max(s.highest, stance.Term)
		if stance.Holding && p.phase != punctual && p.node == s.lastHolder && (v.missing == nil || p.heard > v.missing.heard) {
			v.missing = p
		}
		if !p.live() {
			continue
		}
		if stance.Holding && (v.holder == nil || outranks(stance.Stance, p.incarnation, v.held, v.holder.incarnation)) {
			v.holder, v.held = p, stance.Stance
		}
		if p.node == s.lastHolder && stance.Reason != Eligible && stance.Reason != Starting {
			s.lastReason = stance.Reason
		}
		if stance.Reason == Eligible {
			v.eligible++
			if p.node != m.node && stance.Reach.ClearlyBetterThan(s.reach) {
				v.outreached = true
				v.farOutreached = v.farOutreached || stance.Reach.MoreThanTwice(s.reach)
				v.outreachedByPunctual = v.outreachedByPunctual || p.phase == punctual
			}
		}
		v.contested = v.contested || stance.Answerer != MAC{}
		if stance.Foreign {
			v.foreign = stance.Answerer
		}
	}
	return v
}

// outranks settles a conflict between two holders, the same way for both.
func outranks(a Stance, aIncarnation uint64, b Stance, bIncarnation uint64) bool {
	if a.Tentative != b.Tentative {
		return b.Tentative
	}
	return cmp.Or(cmp.Compare(a.Term, b.Term), cmp.Compare(aIncarnation, bIncarnation)) > 0
}

// candidate is a speaker's place in the line of succession.
type candidate struct {
	eligible, known bool
	// reachesMore says that the holder gives way for its backends, and that this candidate reaches clearly more.
	reachesMore        bool
	score, incarnation uint64
}

func (c candidate) precedes(other candidate) bool {
	if c.eligible != other.eligible {
		return c.eligible
	}
	if c.reachesMore != other.reachesMore {
		return c.reachesMore
	}
	if c.known != other.known {
		return c.known
	}
	return cmp.Or(cmp.Compare(c.score, other.score), cmp.Compare(c.incarnation, other.incarnation)) > 0
}

// rank counts the speakers ahead of this one for an address. Eligible ones come
// first; then those that reach what the holder could not; then the node that clients already know; then a hash spreads the addresses.
func (m *Machine) rank(s *slot, reason Reason) int {
	place := func(node string, incarnation uint64, stance Stance) candidate {
		return candidate{
			eligible: stance.Reason == Eligible, known: node == s.lastHolder,
			reachesMore: s.lastReason == FewerBackends && stance.Reach.ClearlyBetterThan(s.lastReach),
			score:       score(s.address, node), incarnation: incarnation,
		}
	}
	self, ahead := place(m.node, m.incarnation, Stance{Reason: reason, Reach: s.reach}), 0
	for _, p := range m.members {
		stance, ok := p.stances[s.address]
		if ok && p.live() && !stance.Holding && canProbe(stance.Reason) && place(p.node, p.incarnation, stance.Stance).precedes(self) {
			ahead++
		}
	}
	return ahead
}

func canProbe(r Reason) bool { return r == Eligible || r == NoProxy || r == NoRules }

// score must be the same in every build, or they would disagree on the successor.
func score(address netip.Addr, node string) uint64 {
	ip := address.As16()
	sum := sha256.Sum256(append(ip[:], node...))
	return binary.BigEndian.Uint64(sum[:])
}
