package election

import (
	"hash/crc32"
	"slices"

	"github.com/berth-lb/berth/internal/feed/reachapi"
)

// Each node connects to a Service through one other node, its peer, and sends the result in its heartbeats. This file
// encodes that result, and uses the results about this node to correct its reach score, which says how many of the
// Service's pods it can connect to.

// Forwarding says whether a node forwards clients' connections to a Service's pods. A peer checks that by connecting
// through the node's node ports. The node cannot check it alone, because its firewall treats its own packets
// differently from forwarded ones.
type Forwarding uint8

const (
	// ForwardingUnknown means that the checks show nothing either way.
	ForwardingUnknown Forwarding = iota
	// ForwardingWorks means that a recent connection through the node reached a pod.
	ForwardingWorks
	// ForwardingBroken means that connections through the node keep failing, while the Service answers by another path.
	ForwardingBroken
)

// PeerCheck is the result of connecting to a Service through another node.
type PeerCheck struct {
	Node       string
	Forwarding Forwarding
}

// EncodedPeerCheck is a PeerCheck as it is sent in a heartbeat. A checksum replaces the node's name, to save space.
type EncodedPeerCheck struct {
	NodeChecksum uint32
	Forwarding   Forwarding
}

func checksumOf(node string) uint32 { return crc32.ChecksumIEEE([]byte(node)) }

// encodePeerCheck returns the result to send to the members. Checks connect to the IPs in the config. So the result is
// sent only if the checked node's heartbeats still come from one of those IPs.
func (m *Machine) encodePeerCheck(check PeerCheck) EncodedPeerCheck {
	if check.Forwarding == ForwardingUnknown {
		return EncodedPeerCheck{}
	}
	for _, other := range m.members {
		if other.node == check.Node && other.isLive() && slices.Contains(m.config.Nodes[other.node].IPs, other.ip) {
			return EncodedPeerCheck{NodeChecksum: checksumOf(other.node), Forwarding: check.Forwarding}
		}
	}
	return EncodedPeerCheck{}
}

// forwardingSeenByPeers returns what the peers' checks say about this node. One working check outweighs any failures.
//
// A firewall between the nodes would make every node look broken. So this node counts as broken only while its own
// check through another node works.
func (m *Machine) forwardingSeenByPeers(s *addressState) Forwarding {
	result := ForwardingUnknown
	ownChecksum := checksumOf(m.node)
	for _, other := range m.members {
		check := other.records[s.address].PeerCheck
		if !other.isLive() || check.NodeChecksum != ownChecksum {
			continue
		}
		if check.Forwarding == ForwardingWorks {
			return ForwardingWorks
		}
		if check.Forwarding == ForwardingBroken && s.evidence.PeerCheck.Forwarding == ForwardingWorks {
			result = ForwardingBroken
		}
	}
	return result
}

// updateReach sets s.reach to this node's own score, corrected for a Service by what the peers' checks say about this
// node.
//
// A node whose firewall drops forwarded packets can still reach the pods itself. So the score's lower bound stays at
// zero until a peer has connected through this node, and no address moves here because of the score.
func (m *Machine) updateReach(s *addressState) {
	s.reach = s.evidence.Reach
	s.forwarding = ForwardingUnknown
	if !s.evidence.IsService {
		return
	}
	s.forwarding = m.forwardingSeenByPeers(s)
	switch s.forwarding {
	case ForwardingBroken:
		s.reach = reachapi.Score{Teams: 1} // This is a known score of zero.
	case ForwardingUnknown:
		s.reach.AtLeast = 0
	case ForwardingWorks:
	}
}
