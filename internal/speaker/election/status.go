package election

import (
	"iter"
	"net/netip"
	"slices"

	"github.com/berth-lb/berth/internal/feed/reachapi"
)

// This file answers the caller's questions about the election. A term numbers the takeovers of an address. A peer is
// another node, a member is another speaker process, and a sibling is a member on this same node.

// Status is the outcome of the election for one address on this node. Siblings agree on whether the node holds it.
type Status struct {
	Holding bool
	Term    uint64
	Cause   Cause
	// Foreign is a machine that answers for the address and is not a speaker of this cluster. Zero means none.
	Foreign MAC
	// UnreachablePeer names a peer that answers for the address, but with which heartbeats do not pass both ways.
	UnreachablePeer string
	// CannotReceive is true if the node receives no frames on the address's network, or no IP packets.
	CannotReceive bool
	// ReachesFewer is true once another node has reached clearly more of the backends for reachDelay.
	ReachesFewer bool
	// Reach says how many of the backends this node can connect to, as it tells its peers.
	Reach reachapi.Score
	// Forwarding is what the peers' checks say about this node.
	Forwarding Forwarding
	// YieldsTo names the holder that the operator has chosen instead of this node, if there is one.
	YieldsTo string
	// DecisionRound is set if the operator has chosen this node among conflicting holders. It repeats the number of the
	// operator's latest renewal of that choice, which shows the operator that this node is alive.
	DecisionRound int64
}

// CauseKind says what happened to an address's previous holder.
type CauseKind uint8

// The kinds of cause.
const (
	// Vacant means that no holder was known.
	Vacant CauseKind = iota
	// WentSilent means that the holder's heartbeats stopped.
	WentSilent
	// GaveWay means that the holder stopped being eligible, and handed the address over.
	GaveWay
	// Replaced means that another speaker on the same node held the address.
	Replaced
	// Resumed means that this speaker held the address last.
	Resumed
)

// Cause is why an address came to this node.
type Cause struct {
	Kind CauseKind
	// Node is the previous holder.
	Node string
	// Reason is why the previous holder was no longer eligible. It is set only with GaveWay.
	Reason Reason
}

// causeOf returns the cause of a takeover that is about to happen. missingHolder is the holder whose heartbeats
// stopped, or nil.
func (m *Machine) causeOf(s *addressState, missingHolder *member) Cause {
	switch {
	case s.lastHolder == "":
		return Cause{Kind: Vacant}
	// The latest takeover was this process's own, and not a sibling's.
	case s.lastHolder == m.node && s.term == s.highestTerm:
		return Cause{Kind: Resumed, Node: m.node}
	case s.lastHolder == m.node:
		return Cause{Kind: Replaced, Node: m.node}
	// A holder that was last seen eligible did not hand over, so it must have disappeared.
	case missingHolder != nil || s.lastHolderReason == Eligible:
		return Cause{Kind: WentSilent, Node: s.lastHolder}
	}
	return Cause{Kind: GaveWay, Node: s.lastHolder, Reason: s.lastHolderReason}
}

// String describes the cause for logs and for a LoadBalancer's status, where it follows the address.
func (c Cause) String() string {
	switch c.Kind {
	case WentSilent:
		return c.Node + " went silent"
	case Replaced:
		return "the speaker on " + c.Node + " was replaced"
	case Resumed:
		return c.Node + " took it up again"
	case GaveWay:
		return c.Node + " " + c.Reason.phrase()
	default:
		return "it had no holder"
	}
}

// phrase describes why a holder handed an address over. It follows the name of that holder's node.
func (r Reason) phrase() string {
	switch r {
	case Stopping:
		return "stopped its speaker"
	case Unlisted:
		return "may no longer hold it"
	case OffNetwork:
		return "left its network"
	case LinkDown:
		return "lost its link"
	case NoProxy:
		return "lost its proxy"
	case NoRules:
		// Heartbeats do not say whether the node lost its last endpoint or its kube-proxy is behind.
		return "had no current kube-proxy rule to a ready pod"
	case FewerBackends:
		return "reached clearly fewer of the backends"
	case CannotReceive:
		return "stopped receiving"
	default:
		return "handed it over"
	}
}

// Addresses yields, in order, the addresses that this speaker may hold or does hold.
func (m *Machine) Addresses() iter.Seq2[netip.Addr, Status] {
	return func(yield func(netip.Addr, Status) bool) {
		for _, s := range m.states {
			if !yield(s.address, s.status) {
				return
			}
		}
	}
}

// Holds reports whether this speaker must answer for an address.
func (m *Machine) Holds(address netip.Addr) bool {
	s := m.byAddress[address]
	return s != nil && s.holding
}

// Reply is how a speaker answers a machine that asks who has an address.
type Reply uint8

// The replies.
const (
	NoReply Reply = iota
	ReplyToAsker
	// ReplyToAll adds an announcement to the answer.
	ReplyToAll
)

// ReplyFor returns how to answer a machine that asks who has an address.
//
// A peer asks just before it takes the address. It gets a broadcast too, in case unicast frames do not reach it. A
// holder that cannot receive ignores its peers, so that one of them takes over. It goes on answering clients.
func (m *Machine) ReplyFor(address netip.Addr, asker MAC) Reply {
	switch {
	case !m.Holds(address):
		return NoReply
	case m.peerByMAC(asker) == nil:
		return ReplyToAsker
	case m.byAddress[address].network.cannotReceive:
		return NoReply
	}
	return ReplyToAll
}

// PeerCount returns the number of peers, including the silent ones.
func (m *Machine) PeerCount() int { return len(m.peers) }

// SilentPeers returns, sorted, the peers that have sent no heartbeat for MaxSilence.
func (m *Machine) SilentPeers() []string {
	var names []string
	for _, p := range m.peers {
		if p.silent {
			names = append(names, p.name)
		}
	}
	return names
}

// Ready reports whether the hold-down is over, which is the time after the start in which the speaker takes no address.
func (m *Machine) Ready() bool { return m.ready }

// Settled reports whether the speaker has finished starting. By then it has its members' records and the results of its
// own checks, and has taken what it can from a sibling. Once true, the result stays true.
func (m *Machine) Settled() bool { return m.settled }

// Gone reports whether Leave has finished. A speaker that never had a config is gone as soon as it leaves.
func (m *Machine) Gone() bool { return m.gone || (m.leaveBy != 0 && m.readyAt == 0) }

// MayHaveSibling reports whether another speaker may be running on this node. During the hold-down it returns true,
// because a sibling's first heartbeat may not have arrived yet.
func (m *Machine) MayHaveSibling() bool {
	isSibling := func(other *member) bool { return other.node == m.node && !other.gone }
	return !m.ready || slices.ContainsFunc(m.members, isSibling)
}
