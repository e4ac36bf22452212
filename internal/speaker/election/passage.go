package election

import (
	"slices"
)

// Passage is what a node found when it sent connections through another node to the pods of Services.
// A node cannot find that out for itself, because its firewall treats its own packets differently from those that it forwards.
type Passage uint8

const (
	// Unchecked means that there is no evidence either way.
	Unchecked Passage = iota
	// Open means that a recent connection through the node reached a pod.
	Open
	// Closed means that connections through the node keep failing, while the same Services answer by another path.
	Closed
)

// SetPassages records what this node has found of its peers. Its heartbeats tell each of them.
func (m *Machine) SetPassages(found map[string]Passage) { m.passages = found }

// Passage is what the peers have found of this node.
//
// A firewall between the nodes makes every node look closed. So this node counts as closed only while it gets through another.
func (m *Machine) Passage() Passage {
	own := Unchecked
	for _, p := range m.members {
		switch {
		case !p.live():
		case p.passage == Open:
			return Open
		case p.passage == Closed && m.getsThroughAPeer():
			own = Closed
		}
	}
	return own
}

func (m *Machine) getsThroughAPeer() bool {
	for _, found := range m.passages {
		if found == Open {
			return true
		}
	}
	return false
}

// passageOf is the finding to send to a member. Checks go to the IPs in the config, so they say nothing of a node that has a new IP.
func (m *Machine) passageOf(p *member) Passage {
	if !slices.Contains(m.config.Nodes[p.node].IPs, p.ip) {
		return Unchecked
	}
	return m.passages[p.node]
}
