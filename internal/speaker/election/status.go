package election

import (
	"iter"
	"net/netip"
	"slices"

	"github.com/berth-lb/berth/internal/feed/reachapi"
)

// Status is this node's standing with an address. Siblings give the same answer
// as to whether the node holds it.
type Status struct {
	Holding bool
	Term    uint64
	Cause   Cause
	// Foreign, unless zero, answers for the address and is no speaker of this cluster.
	Foreign MAC
	// Unheard, unless empty, is a peer that answers for the address while its heartbeats do not arrive.
	Unheard string
	// Deaf says that the node receives nothing on the address's network, or no IP.
	Deaf bool
	// Outreached says that another node has reached clearly more of the backends for some seconds.
	Outreached bool
	// Reach is what the peers are told of this node, and Passage what they have found of it.
	Reach   reachapi.Figure
	Passage Passage
	// YieldsTo, unless empty, is the holder that the operator has chosen over this node.
	YieldsTo string
	// RulingRound, unless zero, is that of the operator's ruling for this node.
	RulingRound int64
}

// CauseKind sorts the causes of a takeover.
type CauseKind uint8

// The kinds of cause.
const (
	// Vacant means that no holder was known.
	Vacant CauseKind = iota
	WentSilent
	GaveWay
	// Replaced means that another speaker on the same node held the address.
	Replaced
	// Resumed means that this speaker held the address last.
	Resumed
)

// Cause is why an address came to this node.
type Cause struct {
	Kind CauseKind
	// Node is the holder before, and Reason why it gave way.
	Node   string
	Reason Reason
}

func (m *Machine) causeOf(s *slot, missing *member) Cause {
	switch {
	case s.lastHolder == "":
		return Cause{Kind: Vacant}
	case s.lastHolder == m.node && s.term == s.highest:
		return Cause{Kind: Resumed, Node: m.node}
	case s.lastHolder == m.node:
		return Cause{Kind: Replaced, Node: m.node}
	case missing != nil || s.lastReason == Eligible:
		return Cause{Kind: WentSilent, Node: s.lastHolder}
	}
	return Cause{Kind: GaveWay, Node: s.lastHolder, Reason: s.lastReason}
}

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
	case Deaf:
		return "stopped receiving"
	default:
		return "handed it over"
	}
}

// Addresses yields, in order, the addresses that this speaker may hold or does hold.
func (m *Machine) Addresses() iter.Seq2[netip.Addr, Status] {
	return func(yield func(netip.Addr, Status) bool) {
		for _, s := range m.slots {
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

// Asked says how to answer a machine that asks who has an address.
//
// A peer asks before it takes the address, so it is answered by broadcast too, in case unicast does not reach it.
// A deaf holder lets peers take the address, and serves clients as well as it can until one does.
func (m *Machine) Asked(address netip.Addr, asker MAC) Reply {
	switch {
	case !m.Holds(address):
		return NoReply
	case m.peerAt(asker) == nil:
		return ReplyToAsker
	case m.byAddress[address].network.deaf:
		return NoReply
	}
	return ReplyToAll
}

// Peers counts the nodes that this speaker exchanges heartbeats with.
func (m *Machine) Peers() int { return len(m.peers) }

// Silent lists the peers whose heartbeats have been missing for a while, sorted.
func (m *Machine) Silent() []string {
	var names []string
	for _, p := range m.peers {
		if p.silent {
			names = append(names, p.name)
		}
	}
	return names
}

// Ready reports whether the hold-down after start is over.
func (m *Machine) Ready() bool { return m.ready }

// Settled reports whether the speaker has known its peers and its own eligibility,
// and so has taken over what it can from a sibling.
func (m *Machine) Settled() bool { return m.settled }

// Gone reports whether Leave has finished.
func (m *Machine) Gone() bool { return m.gone || m.leaveBy != 0 && m.readyAt == 0 }

// MayHaveSibling reports whether another speaker may be running on this node.
func (m *Machine) MayHaveSibling() bool {
	return !m.ready || slices.ContainsFunc(m.members, func(p *member) bool { return p.node == m.node && !p.gone })
}
