package election

import (
	"net/netip"
	"slices"
	"time"
)

// This file checks that the node can receive packets. A node that cannot would otherwise think that every holder is
// dead, and take all addresses. It pings witnesses, which are machines on the LAN other than its peers. A peer is
// another node that may hold one of its addresses.

// maxWitnesses limits the machines that a speaker pings on one network.
const maxWitnesses = 6

// Neighbour is another machine on one of this node's networks.
type Neighbour struct {
	IP  netip.Addr
	MAC MAC
	// Via is this node's own MAC on that network.
	Via MAC
}

// witness is a neighbour whose answers show that this node can receive. To a node that receives nothing, a live holder
// looks just like a dead one. A peer cannot be a witness, because the peers' silence is what needs explaining.
type witness struct {
	Neighbour
	// lastFrame is when the witness's last ARP or NDP frame arrived.
	lastFrame     time.Duration
	lastPingReply time.Duration
	// answersPings is true if the witness has answered a ping recently. It is cleared only while this node can receive.
	answersPings bool
}

// network tracks whether this node can receive on one interface.
type network struct {
	// via is the MAC of this node's interface.
	via       MAC
	witnesses []*witness
	// lastFrame is when the last ARP or NDP frame arrived from any machine that is not a peer.
	lastFrame time.Duration
	// lastPingReply is when any witness last answered a ping.
	lastPingReply time.Duration
	lastPing      time.Duration
	// urgent is true if the next ping should be sent soon, without waiting for its usual time.
	urgent     bool
	lastReview time.Duration
	// cannotReceive is true if the node has received nothing here for receiveTimeout, although it has witnesses.
	cannotReceive bool
	// cannotReceiveChanged is when cannotReceive last changed.
	cannotReceiveChanged time.Duration
}

// network returns the network of the interface with the given MAC. It returns nil if no address uses that interface.
func (m *Machine) network(via MAC) *network {
	i := slices.IndexFunc(m.networks, func(n *network) bool { return n.via == via })
	if i < 0 {
		return nil
	}
	return m.networks[i]
}

// assignNetwork sets s.network to the network of the address's interface, and creates that network if it is new.
func (m *Machine) assignNetwork(s *addressState) {
	s.network = m.network(s.evidence.MAC)
	if s.network == nil {
		s.network = &network{via: s.evidence.MAC, lastPingReply: m.now, lastReview: m.now}
		m.networks = append(m.networks, s.network)
	}
}

// OfferWitness adds a neighbour as a witness, if it is suitable and its network needs more witnesses.
func (m *Machine) OfferWitness(now time.Duration, neighbour Neighbour) {
	m.advance(now)
	n := m.network(neighbour.Via)
	if n == nil || len(n.witnesses) >= maxWitnesses {
		return
	}
	if n.witness(neighbour.MAC) != nil || !m.canBeWitness(neighbour) {
		return
	}
	if len(n.witnesses) == 0 {
		// The first witness gets time to answer before its silence counts.
		n.lastPingReply = max(n.lastPingReply, m.now-receiveTimeout/2)
	}
	n.witnesses = append(n.witnesses, &witness{Neighbour: neighbour})
	n.urgent = true
}

// canBeWitness reports whether a neighbour is a suitable witness. It must not be a peer, and its IP must not be a load
// balancer's address. A node without peers needs no witnesses.
func (m *Machine) canBeWitness(neighbour Neighbour) bool {
	_, isLoadBalancer := m.config.Addresses[neighbour.IP]
	if len(m.peers) == 0 || !neighbour.IP.IsValid() || isLoadBalancer {
		return false
	}
	hasThatIP := func(p *peer) bool { return slices.Contains(m.config.Nodes[p.name].IPs, neighbour.IP) }
	return m.peerByMAC(neighbour.MAC) == nil && !slices.ContainsFunc(m.peers, hasThatIP)
}

func (n *network) witness(mac MAC) *witness {
	i := slices.IndexFunc(n.witnesses, func(w *witness) bool { return w.MAC == mac })
	if i < 0 {
		return nil
	}
	return n.witnesses[i]
}

// ObserveFrame records that an ARP or NDP frame has arrived, and offers its sender as a witness. The sender's IP is
// zero if the frame had no IP that can be pinged.
func (m *Machine) ObserveFrame(now time.Duration, sender Neighbour) {
	m.OfferWitness(now, sender)
	n := m.network(sender.Via)
	if n == nil || m.peerByMAC(sender.MAC) != nil {
		return
	}
	n.lastFrame = m.now
	if w := n.witness(sender.MAC); w != nil {
		w.lastFrame = m.now
	}
}

// ObservePingReply records the answer to a ping. The parameter via is the MAC of the interface on which it arrived.
func (m *Machine) ObservePingReply(now time.Duration, via MAC, from netip.Addr) {
	m.advance(now)
	n := m.network(via)
	if n == nil {
		return
	}
	for _, w := range n.witnesses {
		if w.IP == from {
			w.lastPingReply = m.now
			w.answersPings = true
			n.lastPingReply = m.now
		}
	}
}

// receivedSince reports whether this node has been able to receive on a network at some point since the given time.
// Without a witness the node cannot tell, so the result is true.
func (m *Machine) receivedSince(n *network, since time.Duration) bool {
	if max(m.lastPeerHeartbeat, n.lastPingReply) >= since || len(n.witnesses) == 0 {
		return true
	}
	// No IP packet has arrived. An ARP or NDP frame is enough, unless it came from a witness that used to answer pings.
	// That witness is alive, so its missing replies show that this node receives no IP packets.
	lostOnlyPings := func(w *witness) bool { return w.answersPings && w.lastFrame >= since }
	return n.lastFrame >= since && !slices.ContainsFunc(n.witnesses, lostOnlyPings)
}

// confirmReception reports whether this node has received something since it saw that an address has no holder. If it
// has not, the witnesses are pinged soon, and the address is scheduled again.
func (m *Machine) confirmReception(s *addressState) bool {
	if m.receivedSince(s.network, s.vacantAt) {
		return true
	}
	s.network.urgent = true
	m.wake(s, m.now+fastProbeInterval)
	return false
}

// checkNetworks decides for each network whether this node can receive, and pings the witnesses that are due. It
// returns when it must be called again.
func (m *Machine) checkNetworks() time.Duration {
	next := never
	for _, n := range m.networks {
		// A node without peers needs no witnesses, and a witness may have turned out to be a peer.
		n.witnesses = slices.DeleteFunc(n.witnesses, func(w *witness) bool {
			return len(m.peers) == 0 || m.peerByMAC(w.MAC) != nil
		})
		if m.now >= n.lastReview+reviewInterval {
			m.reviewWitnesses(n)
		}
		cannotReceive := !m.receivedSince(n, m.now-receiveTimeout)
		if cannotReceive != n.cannotReceive {
			n.cannotReceive = cannotReceive
			n.cannotReceiveChanged = m.now
			m.wakeAll()
		}
		if len(n.witnesses) == 0 {
			continue
		}
		if m.now >= n.lastPing+m.pingInterval(n) {
			n.lastPing = m.now
			n.urgent = false
			for _, w := range n.witnesses {
				m.out.PingWitnesses = append(m.out.PingWitnesses, w.Neighbour)
			}
		}
		next = min(next, n.lastPing+m.pingInterval(n))
	}
	return next
}

// pingInterval returns the time between pings to a network's witnesses. It shortens just before receiveTimeout runs
// out, so that a few lost packets do not make the node conclude that it cannot receive.
func (m *Machine) pingInterval(n *network) time.Duration {
	switch quiet := m.now - max(m.lastPeerHeartbeat, n.lastPingReply); {
	case n.urgent:
		return probeInterval
	case quiet >= receiveTimeout:
		return slowInterval
	case quiet >= receiveTimeout/2:
		return HeartbeatInterval
	}
	return witnessInterval
}

// reviewWitnesses drops the witnesses that have sent nothing since the last review. If the list is full, it also drops
// those that answer no pings, so that better ones can be added. It drops none while this node may be unable to receive.
func (m *Machine) reviewWitnesses(n *network) {
	since := n.lastReview
	n.lastReview = m.now
	if !m.receivedSince(n, m.now-receiveTimeout/2) {
		return
	}
	full := len(n.witnesses) == maxWitnesses
	for _, w := range n.witnesses {
		w.answersPings = w.lastPingReply >= since
	}
	n.witnesses = slices.DeleteFunc(n.witnesses, func(w *witness) bool {
		return !w.answersPings && (full || w.lastFrame < since)
	})
}
