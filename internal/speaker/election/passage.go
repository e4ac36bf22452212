package election

import (
	"hash/crc32"
	"slices"

	"github.com/berth-lb/berth/internal/feed/reachapi"
)

// Passage is what a node found when it sent connections through another node to a Service's pods.
// A node cannot find that out for itself, because its firewall treats its own packets differently from those that it forwards.
type Passage uint8

const (
	// Unchecked means that there is no evidence either way.
	Unchecked Passage = iota
	// Open means that a recent connection through the node reached a pod.
	Open
	// Closed means that connections through the node keep failing, while the Service answers by another path.
	Closed
)

// Finding is the passage through one node.
type Finding struct {
	Node    string
	Passage Passage
}

// Rating is a finding as it travels in a heartbeat, where a checksum stands for the node's name.
type Rating struct {
	Node    uint32
	Passage Passage
}

func checksumOf(node string) uint32 { return crc32.ChecksumIEEE([]byte(node)) }

// rating is what to tell the peers of this node's finding. Checks go to the IPs in the config, so they say nothing of a node that has a new IP.
func (m *Machine) rating(found Finding) Rating {
	if found.Passage == Unchecked {
		return Rating{}
	}
	for _, p := range m.members {
		if p.node == found.Node && p.live() && slices.Contains(m.config.Nodes[p.node].IPs, p.ip) {
			return Rating{Node: checksumOf(p.node), Passage: found.Passage}
		}
	}
	return Rating{}
}

// passage is what the peers have found of this node.
//
// A firewall between the nodes makes every node look closed. So this node counts as closed only while it gets through another.
func (m *Machine) passage(s *slot) Passage {
	own, name := Unchecked, checksumOf(m.node)
	for _, p := range m.members {
		rating := p.stances[s.address].Rating
		switch {
		case !p.live() || rating.Node != name:
		case rating.Passage == Open:
			return Open
		case rating.Passage == Closed && s.evidence.Found.Passage == Open:
			own = Closed
		}
	}
	return own
}

// weighReach combines what this node finds of a Service's pods with what its peers find of the node.
//
// A node whose firewall drops forwarded packets still reaches the pods itself. So no address is drawn to a node until a peer has got through it.
func (m *Machine) weighReach(s *slot) {
	s.reach, s.passage = s.evidence.Reach, Unchecked
	if !s.evidence.Forwards {
		return
	}
	s.passage = m.passage(s)
	switch s.passage {
	case Closed:
		s.reach = reachapi.Figure{Teams: 1}
	case Unchecked:
		s.reach.AtLeast = 0
	case Open:
	}
}
