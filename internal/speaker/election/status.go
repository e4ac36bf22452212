package election

import (
	"iter"
	"net/netip"
	"slices"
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
		return "has no endpoint left"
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
