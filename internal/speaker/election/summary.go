package election

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"net/netip"
)

// This file works out two things from the records of the members, which are the other speakers: who holds an address,
// and in which order the speakers stand in line to take it.
//
// A record's Reason says why its speaker is not eligible, or is Eligible. Its Term grows by one with each takeover of
// the address. A takeover is tentative if the node may have been cut off from the others at the time. An incarnation is
// the random number that identifies a speaker process. A member is live unless its heartbeats have stopped.

// summary is what the members' records say about one address.
type summary struct {
	// holder is the live member that holds the address, or nil. If several do, it is the winner by the function
	// outranks.
	holder       *member
	holderRecord Record
	// missingHolder is the last holder if its heartbeats are late or have stopped, and otherwise nil.
	missingHolder *member
	// eligible counts the live members that could take the address.
	eligible int
	// contested is true if a live member reports that some other machine answers for the address.
	contested bool
	// foreign is the MAC of a machine that answers for the address and, by a member's report, is not a speaker of this
	// cluster. Zero means none.
	foreign MAC
	// otherReachesMore is true if an eligible member on another node reaches clearly more backends than this node.
	otherReachesMore bool
	// otherOnTimeReachesMore is like otherReachesMore, but counts only members whose heartbeats are on time.
	otherOnTimeReachesMore bool
	// otherReachesFarMore is like otherReachesMore, but the member must reach more than twice as many backends.
	otherReachesFarMore bool
}

// summarize reads every member's record for an address. It also updates s.highestTerm and s.lastHolderReason from them.
func (m *Machine) summarize(s *addressState) summary {
	var sum summary
	for _, other := range m.members {
		received, ok := other.records[s.address]
		if !ok {
			continue
		}
		record := received.Record
		s.highestTerm = max(s.highestTerm, record.Term)
		isMissingHolder := record.Holding && other.phase != onTime && other.node == s.lastHolder
		if isMissingHolder && (sum.missingHolder == nil || other.lastHeartbeat > sum.missingHolder.lastHeartbeat) {
			sum.missingHolder = other
		}
		if !other.isLive() {
			continue
		}
		if record.Holding {
			if sum.holder == nil || outranks(record, other.incarnation, sum.holderRecord, sum.holder.incarnation) {
				sum.holder = other
				sum.holderRecord = record
			}
		}
		// Remember why the last holder stopped being eligible, because that becomes the cause of the next takeover.
		// Starting does not count: it says only that a speaker or link has just come up.
		if other.node == s.lastHolder && record.Reason != Eligible && record.Reason != Starting {
			s.lastHolderReason = record.Reason
		}
		if record.Reason == Eligible {
			sum.eligible++
			if other.node != m.node && record.Reach.ClearlyBetterThan(s.reach) {
				sum.otherReachesMore = true
				sum.otherReachesFarMore = sum.otherReachesFarMore || record.Reach.MoreThanTwice(s.reach)
				sum.otherOnTimeReachesMore = sum.otherOnTimeReachesMore || other.phase == onTime
			}
		}
		if record.Answerer != (MAC{}) {
			sum.contested = true
		}
		if record.Foreign {
			sum.foreign = record.Answerer
		}
	}
	return sum
}

// outranks reports whether holder a keeps an address that holder b also holds. A tentative holder loses to a holder
// that is not tentative. Otherwise the higher term wins, and then the higher incarnation. Both holders get the same
// result.
func outranks(a Record, aIncarnation uint64, b Record, bIncarnation uint64) bool {
	if a.Tentative != b.Tentative {
		return b.Tentative
	}
	return cmp.Or(cmp.Compare(a.Term, b.Term), cmp.Compare(aIncarnation, bIncarnation)) > 0
}

// candidate has the facts that decide a speaker's place in line for an address, the most important first.
type candidate struct {
	eligible bool
	// reachesMore is true if the holder is handing over because it reaches too few backends, and this speaker reaches
	// clearly more.
	reachesMore bool
	// wasHolder is true if this speaker's node held the address last, so that clients already have its MAC.
	wasHolder bool
	// hash is the result of spreadHash. The incarnation then separates two speakers on one node.
	hash        uint64
	incarnation uint64
}

// precedes reports whether c is ahead of the other candidate in line.
func (c candidate) precedes(other candidate) bool {
	if c.eligible != other.eligible {
		return c.eligible
	}
	if c.reachesMore != other.reachesMore {
		return c.reachesMore
	}
	if c.wasHolder != other.wasHolder {
		return c.wasHolder
	}
	return cmp.Or(cmp.Compare(c.hash, other.hash), cmp.Compare(c.incarnation, other.incarnation)) > 0
}

// rank returns how many speakers are ahead of this one in line for an address. The first in line has rank 0.
func (m *Machine) rank(s *addressState, reason Reason) int {
	newCandidate := func(node string, incarnation uint64, record Record) candidate {
		return candidate{
			eligible:    record.Reason == Eligible,
			reachesMore: s.lastHolderReason == FewerBackends && record.Reach.ClearlyBetterThan(s.lastHolderReach),
			wasHolder:   node == s.lastHolder,
			hash:        spreadHash(s.address, node),
			incarnation: incarnation,
		}
	}
	self := newCandidate(m.node, m.incarnation, Record{Reason: reason, Reach: s.reach})
	ahead := 0
	for _, other := range m.members {
		record, ok := other.records[s.address]
		// A member that lacks only a proxy or kube-proxy's rules stands in line too, behind every eligible speaker. It
		// cannot take the address, but as the second in line it sends backup probes. See takeIfVacant.
		isInLine := ok && other.isLive() && !record.Holding && canProbe(record.Reason)
		if isInLine && newCandidate(other.node, other.incarnation, record.Record).precedes(self) {
			ahead++
		}
	}
	return ahead
}

// canProbe reports whether a speaker with this reason may probe for the address. A node that lacks only a proxy or
// kube-proxy's rules still has a working link.
func canProbe(r Reason) bool { return r == Eligible || r == NoProxy || r == NoRules }

// spreadHash orders otherwise equal nodes differently for each address, which spreads the addresses over the nodes. It
// must never change, or speakers of two releases would disagree on who is next.
func spreadHash(address netip.Addr, node string) uint64 {
	ip := address.As16()
	sum := sha256.Sum256(append(ip[:], node...))
	return binary.BigEndian.Uint64(sum[:])
}
