package election

import (
	"net/netip"
	"slices"
	"time"
)

// maxWitnesses bounds the machines that a speaker calls on one network.
const maxWitnesses = 6

// Neighbour is another machine on one of this node's networks.
type Neighbour struct {
	IP  netip.Addr
	MAC MAC
	// Via is this node's own MAC on that network.
	Via MAC
}

// witness is a neighbour whose answers show that this node can receive. To a node that receives nothing,
// a live holder looks just like a dead one. Peers are no witnesses, since their silence is what is in question.
type witness struct {
	Neighbour
	// heard is when its last ARP or NDP frame came, and echoed its last answer to a ping.
	heard, echoed time.Duration
	// answersPings says that it did so lately, while this node could receive.
	answersPings bool
}

// network is what this node knows of its own reception on one interface.
type network struct {
	via       MAC
	witnesses []*witness
	// heard is when the last ARP or NDP frame came from a machine that is no peer, and echoed the last answer to a ping.
	heard, echoed time.Duration
	// called is when the witnesses were last called. An urgent call does not wait for its usual time.
	called time.Duration
	urgent bool
	// reviewed is when witnesses were last judged by their answers.
	reviewed time.Duration
	// deaf says that the node has received nothing here for deafAfter, though it should have.
	deaf bool
	// deafChanged is when deaf last changed.
	deafChanged time.Duration
}

// network finds the network on which this node has a MAC. It is nil if no address is there.
func (m *Machine) network(via MAC) *network {
	i := slices.IndexFunc(m.networks, func(n *network) bool { return n.via == via })
	if i < 0 {
		return nil
	}
	return m.networks[i]
}

// join puts a slot on the network that its evidence names.
func (m *Machine) join(s *slot) {
	s.network = m.network(s.evidence.MAC)
	if s.network == nil {
		s.network = &network{via: s.evidence.MAC, echoed: m.now, reviewed: m.now}
		m.networks = append(m.networks, s.network)
	}
}

// Meet offers a neighbour as a witness.
func (m *Machine) Meet(now time.Duration, neighbour Neighbour) {
	m.advance(now)
	n := m.network(neighbour.Via)
	if n == nil || len(n.witnesses) >= maxWitnesses || n.witness(neighbour.MAC) != nil || !m.mayWitness(neighbour) {
		return
	}
	if len(n.witnesses) == 0 {
		// The first witness gets time to answer before its silence counts.
		n.echoed = max(n.echoed, m.now-deafAfter/2)
	}
	n.witnesses = append(n.witnesses, &witness{Neighbour: neighbour})
	n.urgent = true
}

func (m *Machine) mayWitness(neighbour Neighbour) bool {
	_, floats := m.config.Addresses[neighbour.IP]
	isItsIP := func(p *peer) bool { return slices.Contains(m.config.Nodes[p.name].IPs, neighbour.IP) }
	return len(m.peers) > 0 && neighbour.IP.IsValid() && !floats && m.peerAt(neighbour.MAC) == nil && !slices.ContainsFunc(m.peers, isItsIP)
}

func (n *network) witness(mac MAC) *witness {
	i := slices.IndexFunc(n.witnesses, func(w *witness) bool { return w.MAC == mac })
	if i < 0 {
		return nil
	}
	return n.witnesses[i]
}

// Overheard records an ARP or NDP frame. The sender's IP is zero if the frame gave none that can be called.
func (m *Machine) Overheard(now time.Duration, sender Neighbour) {
	m.Meet(now, sender)
	n := m.network(sender.Via)
	if n == nil || m.peerAt(sender.MAC) != nil {
		return
	}
	n.heard = m.now
	if w := n.witness(sender.MAC); w != nil {
		w.heard = m.now
	}
}

// Echoed records the answer to a ping.
func (m *Machine) Echoed(now time.Duration, via MAC, from netip.Addr) {
	m.advance(now)
	n := m.network(via)
	if n == nil {
		return
	}
	for _, w := range n.witnesses {
		if w.IP == from {
			w.echoed, w.answersPings, n.echoed = m.now, true, m.now
		}
	}
}

// receivedSince says whether this node has been able to receive on a network since some time.
// With no witness it cannot tell, and assumes so.
func (m *Machine) receivedSince(n *network, since time.Duration) bool {
	if max(m.peerHeard, n.echoed) >= since || len(n.witnesses) == 0 {
		return true
	}
	// A witness that still answers ARP, and has stopped answering pings, shows that this node receives no IP.
	return n.heard >= since && !slices.ContainsFunc(n.witnesses, func(w *witness) bool { return w.answersPings && w.heard >= since })
}

// confirmReception reports whether this node has received something since it saw that an address has no holder.
// Until then it calls the witnesses.
func (m *Machine) confirmReception(s *slot) bool {
	if m.receivedSince(s.network, s.vacantAt) {
		return true
	}
	s.network.urgent = true
	m.wake(s, m.now+knockGap)
	return false
}

// watchNetworks calls the witnesses that are due, and returns when it must look again.
func (m *Machine) watchNetworks() time.Duration {
	next := never
	for _, n := range m.networks {
		n.witnesses = slices.DeleteFunc(n.witnesses, func(w *witness) bool { return len(m.peers) == 0 || m.peerAt(w.MAC) != nil })
		if m.now >= n.reviewed+reviewGap {
			m.review(n)
		}
		deaf := !m.receivedSince(n, m.now-deafAfter)
		if deaf != n.deaf {
			n.deaf, n.deafChanged = deaf, m.now
			m.wakeAll()
		}
		if len(n.witnesses) == 0 {
			continue
		}
		if m.now >= n.called+m.callGap(n) {
			n.called, n.urgent = m.now, false
			for _, w := range n.witnesses {
				m.out.Call = append(m.out.Call, w.Neighbour)
			}
		}
		next = min(next, n.called+m.callGap(n))
	}
	return next
}

// callGap is short while the node is in doubt, so that a few lost packets do not make it deaf.
func (m *Machine) callGap(n *network) time.Duration {
	switch quiet := m.now - max(m.peerHeard, n.echoed); {
	case n.urgent:
		return probeGap
	case quiet >= deafAfter:
		return slowInterval
	case quiet >= deafAfter/2:
		return Interval
	}
	return witnessGap
}

// review drops the witnesses that have gone. In a full list, it also drops those that answer no ping, to make room for better ones.
// It blames none for a time in which this node may not have been able to receive.
func (m *Machine) review(n *network) {
	since := n.reviewed
	n.reviewed = m.now
	if !m.receivedSince(n, m.now-deafAfter/2) {
		return
	}
	full := len(n.witnesses) == maxWitnesses
	for _, w := range n.witnesses {
		w.answersPings = w.echoed >= since
	}
	n.witnesses = slices.DeleteFunc(n.witnesses, func(w *witness) bool { return !w.answersPings && (full || w.heard < since) })
}
