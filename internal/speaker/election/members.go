package election

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"time"
)

// This file tracks the other nodes (peers) and the other speaker processes (members), and notices when their heartbeats
// stop. A sibling is a member on this same node. A member's journal is the numbered log of its records, and its
// incarnation is the random number that identifies its process.

// peer is another node that may hold one of this node's addresses, according to this node's config.
type peer struct {
	name string
	// lastHeartbeat is when the node's last heartbeat arrived. Before the first one, it is when the node became a peer.
	lastHeartbeat time.Duration
	// silent is true once no heartbeat has arrived for MaxSilence.
	silent bool
	// nextHello is when to look for the node's speaker again, and nextProbe is when to ask for the node's MAC again.
	nextHello time.Duration
	nextProbe time.Duration
}

// phase says how long ago a member's last heartbeat arrived.
type phase uint8

const (
	onTime phase = iota
	// late means that no heartbeat has arrived for lateAfter.
	late
	// silent means that no heartbeat has arrived for SilentAfter, or that the member has said that it is gone.
	silent
)

// member is another speaker process from which at least one fresh heartbeat has arrived.
type member struct {
	node        string
	incarnation uint64
	// ip is the source of the member's newest message. It is zero for a sibling.
	ip netip.Addr

	// These fields are copied from the member's newest message: Sequence, Clock, EchoClock, Wanted and Gone.
	sequence uint64
	clock    time.Duration
	echo     time.Duration
	wantsUs  bool
	gone     bool

	phase         phase
	lastHeartbeat time.Duration
	// lastKernelAnswer is when the member's node last answered a probe for its own IP.
	lastKernelAnswer time.Duration
	nextProbe        time.Duration
	// nextHeartbeat is the earliest time for the next regular heartbeat to the member. Zero means at once.
	nextHeartbeat time.Duration

	// records has the member's current record for each address.
	records map[netip.Addr]receivedRecord
	// received is the number up to which the member's journal has been read without a gap.
	received uint64
	// version and floor are the end and the start of the member's journal.
	version, floor uint64
	// outOfOrder keeps the messages that arrived before an earlier part of the journal.
	outOfOrder []Message

	// acked and sent are the numbers up to which this speaker's journal has been acknowledged by, and sent to, the member.
	acked, sent uint64
}

// receivedRecord is a member's record for one address.
type receivedRecord struct {
	Record
	// through is the last journal number of the message that carried the record.
	through uint64
}

func (other *member) isLive() bool { return other.phase != silent }

// isJournalComplete reports whether every entry that the member is known to have written has arrived.
func (other *member) isJournalComplete() bool { return other.received >= other.version }

func (other *member) holdsAny() bool {
	for _, record := range other.records {
		if record.Holding {
			return true
		}
	}
	return false
}

// takeoverTime returns when the member's addresses may be taken if it sends no more heartbeats. Each answer from its
// node's kernel postpones that time, up to MaxSilence after the last heartbeat.
func (other *member) takeoverTime() time.Duration {
	lastSignOfLife := max(other.lastHeartbeat, other.lastKernelAnswer)
	return min(lastSignOfLife+SilentAfter, other.lastHeartbeat+MaxSilence)
}

// choosePeers rebuilds the list of peers from the config. A node that stays a peer keeps its state.
func (m *Machine) choosePeers() {
	names := map[string]bool{}
	for _, s := range m.states {
		for _, name := range m.config.Addresses[s.address].Nodes {
			names[name] = true
		}
	}
	delete(names, m.node)
	peers := make([]*peer, 0, len(names))
	for _, name := range slices.Sorted(maps.Keys(names)) {
		peers = append(peers, cmp.Or(m.peer(name), &peer{name: name, lastHeartbeat: m.now}))
	}
	m.peers = peers
	maps.DeleteFunc(m.nodeByMAC, func(_ MAC, name string) bool {
		_, exists := m.config.Nodes[name]
		return !exists
	})
}

// peer returns the peer with the given name, or nil.
func (m *Machine) peer(name string) *peer {
	i, found := slices.BinarySearchFunc(m.peers, name, func(p *peer, name string) int { return cmp.Compare(p.name, name) })
	if !found {
		return nil
	}
	return m.peers[i]
}

func (m *Machine) hasLiveMember(node string) bool {
	return slices.ContainsFunc(m.members, func(other *member) bool { return other.node == node && other.isLive() })
}

// peerByMAC returns the peer that has the MAC, or nil.
func (m *Machine) peerByMAC(mac MAC) *peer { return m.peer(m.nodeByMAC[mac]) }

// receivesOurHeartbeats reports whether a live member on the node has echoed one of this speaker's last few heartbeats.
// A member that gets no heartbeats sends no records, so its own heartbeats do not say what it holds.
func (m *Machine) receivesOurHeartbeats(node string) bool {
	return slices.ContainsFunc(m.members, func(other *member) bool {
		return other.node == node && other.isLive() && m.now-other.echo < SilentAfter
	})
}

// checkMembers notices missing heartbeats, and probes the nodes from which they are missing. It returns when it must be
// called again.
func (m *Machine) checkMembers() time.Duration {
	next := never
	m.members = slices.DeleteFunc(m.members, func(other *member) bool { return m.now-other.lastHeartbeat > forgetAfter })
	for _, other := range m.members {
		switch silence := m.now - other.lastHeartbeat; {
		case other.gone || silence >= SilentAfter:
			m.setPhase(other, silent)
		case silence >= lateAfter:
			m.setPhase(other, late)
			next = min(next, other.lastHeartbeat+SilentAfter)
		default:
			next = min(next, other.lastHeartbeat+lateAfter)
		}
		next = min(next, m.probeKernelIfLate(other))
	}
	for _, p := range m.peers {
		silence := m.now - p.lastHeartbeat
		if isSilent := silence >= MaxSilence; isSilent != p.silent {
			p.silent = isSilent
			m.out.Changed = true
		}
		// The answer gives the peer's MAC, so that its announcements are not mistaken for those of a foreign machine.
		if silence >= SilentAfter && m.now >= p.nextProbe {
			m.out.ProbePeers = append(m.out.ProbePeers, m.config.Nodes[p.name].IPs...)
			p.nextProbe = m.now + time.Second
		}
	}
	return next
}

// probeKernelIfLate probes the node of a member whose heartbeats are missing. An answer shows that only the speaker hangs,
// and that its node still forwards traffic. It returns when the next probe is due.
func (m *Machine) probeKernelIfLate(other *member) time.Duration {
	isMissing := other.phase != onTime && !other.gone && m.now < other.lastHeartbeat+MaxSilence
	// A sibling has no IP to probe, and a member that is not a peer may hold none of this node's addresses.
	if !isMissing || !other.ip.IsValid() || m.peer(other.node) == nil {
		return never
	}
	if m.now >= other.nextProbe {
		m.out.ProbePeers = append(m.out.ProbePeers, other.ip)
		other.nextProbe = m.now + probeInterval
		if m.now < other.takeoverTime() && other.holdsAny() {
			other.nextProbe = m.now + fastProbeInterval
		}
	}
	return other.nextProbe
}

// setPhase changes a member's phase, and schedules every address for which the member has a record.
func (m *Machine) setPhase(other *member, to phase) {
	if other.phase == to {
		return
	}
	other.phase = to
	// This node's Status includes what a sibling holds, so a sibling's phase can change it.
	m.out.Changed = m.out.Changed || other.node == m.node
	for address := range other.records {
		if s := m.byAddress[address]; s != nil {
			m.wake(s, m.now)
		}
	}
}

// recordKernelAnswer handles an ARP or NDP frame in which a peer's kernel says that it has its own IP.
func (m *Machine) recordKernelAnswer(ip netip.Addr, mac MAC) {
	for _, other := range m.members {
		if other.ip == ip {
			other.lastKernelAnswer = m.now
			other.nextProbe = m.now + probeInterval
		}
	}
	for _, p := range m.peers {
		if slices.Contains(m.config.Nodes[p.name].IPs, ip) {
			m.learnMAC(p.name, mac)
		}
	}
}

// unreachablePeerByMAC returns the name of the peer that has the MAC, if heartbeats do not pass both ways between that
// peer and this node. Otherwise it returns "".
//
// A reachable peer's heartbeats would say so if it held the address. So an answer from its MAC comes from another
// program on that node, which callers treat as a foreign machine.
func (m *Machine) unreachablePeerByMAC(mac MAC) string {
	p := m.peerByMAC(mac)
	if p == nil || m.receivesOurHeartbeats(p.name) {
		return ""
	}
	return p.name
}

// learnMAC records a MAC of another node. Anyone can forge ARP, so the number of stored MACs is limited.
func (m *Machine) learnMAC(node string, mac MAC) {
	const macsPerNode = 16
	if node == m.node || mac == (MAC{}) || m.nodeByMAC[mac] == node {
		return
	}
	if len(m.nodeByMAC) >= macsPerNode*len(m.config.Nodes) {
		maps.DeleteFunc(m.nodeByMAC, func(_ MAC, name string) bool { return name == node })
	}
	m.nodeByMAC[mac] = node
}
