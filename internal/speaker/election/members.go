package election

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"time"
)

// peer is a node that shares an address with this one, by this node's config.
type peer struct {
	name string
	// heard is when it was last heard, or first expected.
	heard     time.Duration
	silent    bool
	nextHello time.Duration
	nextKnock time.Duration
}

type phase uint8

const (
	punctual phase = iota
	late
	silent
)

// member is another speaker process that has proved itself alive at some time.
type member struct {
	node        string
	incarnation uint64
	// ip is where its newest message came from, or zero for a sibling.
	ip       netip.Addr
	sequence uint64
	clock    time.Duration
	// echo is the newest time of ours that it has repeated.
	echo    time.Duration
	wantsUs bool
	gone    bool

	phase       phase
	heard       time.Duration
	kernelHeard time.Duration
	nextKnock   time.Duration
	nextBeat    time.Duration

	// Its journal: what we have of it, and how far it goes.
	stances              map[netip.Addr]heardStance
	have, version, floor uint64
	early                []Message
	// Our journal: what it has acknowledged, and what is on its way.
	acked, sent uint64
}

type heardStance struct {
	Stance
	through uint64
}

func (p *member) live() bool    { return p.phase != silent }
func (p *member) current() bool { return p.have >= p.version }

func (p *member) holdsAny() bool {
	for _, stance := range p.stances {
		if stance.Holding {
			return true
		}
	}
	return false
}

// deadline is when a missing holder loses its addresses.
func (p *member) deadline() time.Duration {
	return min(max(p.heard, p.kernelHeard)+SilentAfter, p.heard+Patience)
}

func (m *Machine) choosePeers() {
	names := map[string]bool{}
	for _, s := range m.slots {
		for _, name := range m.config.Addresses[s.address].Nodes {
			names[name] = true
		}
	}
	delete(names, m.node)
	peers := make([]*peer, 0, len(names))
	for _, name := range slices.Sorted(maps.Keys(names)) {
		peers = append(peers, cmp.Or(m.peer(name), &peer{name: name, heard: m.now}))
	}
	m.peers = peers
	maps.DeleteFunc(m.nodeAt, func(_ MAC, name string) bool {
		_, exists := m.config.Nodes[name]
		return !exists
	})
}

func (m *Machine) peer(name string) *peer {
	if i, ok := slices.BinarySearchFunc(m.peers, name, func(p *peer, name string) int { return cmp.Compare(p.name, name) }); ok {
		return m.peers[i]
	}
	return nil
}

func (m *Machine) hears(node string) bool {
	return slices.ContainsFunc(m.members, func(p *member) bool { return p.node == node && p.live() })
}

// peerAt finds the peer that has a MAC, or nil.
func (m *Machine) peerAt(mac MAC) *peer { return m.peer(m.nodeAt[mac]) }

// isHeardBy says whether a node has shown that it had one of this speaker's last few heartbeats.
// One that has not sends no stances, so its heartbeats do not say what it holds.
func (m *Machine) isHeardBy(node string) bool {
	return slices.ContainsFunc(m.members, func(p *member) bool { return p.node == node && p.live() && m.now-p.echo < SilentAfter })
}

// watchMembers notices missed heartbeats, and returns when it must look again.
func (m *Machine) watchMembers() time.Duration {
	next := never
	m.members = slices.DeleteFunc(m.members, func(p *member) bool { return m.now-p.heard > forgetAfter })
	for _, p := range m.members {
		switch quiet := m.now - p.heard; {
		case p.gone || quiet >= SilentAfter:
			m.setPhase(p, silent)
		case quiet >= lateAfter:
			m.setPhase(p, late)
			next = min(next, p.heard+SilentAfter)
		default:
			next = min(next, p.heard+lateAfter)
		}
		if p.phase != punctual && !p.gone && p.ip.IsValid() && m.now < p.heard+Patience && m.peer(p.node) != nil {
			if m.now >= p.nextKnock {
				m.out.Knock = append(m.out.Knock, p.ip)
				p.nextKnock = m.now + probeGap
				if m.now < p.deadline() && p.holdsAny() {
					p.nextKnock = m.now + knockGap
				}
			}
			next = min(next, p.nextKnock)
		}
	}
	for _, p := range m.peers {
		if missing := m.now-p.heard >= Patience; missing != p.silent {
			p.silent, m.out.Changed = missing, true
		}
		if m.now-p.heard >= SilentAfter && m.now >= p.nextKnock {
			m.out.Knock = append(m.out.Knock, m.config.Nodes[p.name].IPs...)
			p.nextKnock = m.now + time.Second
		}
	}
	return next
}

func (m *Machine) setPhase(p *member, to phase) {
	if p.phase == to {
		return
	}
	p.phase = to
	m.out.Changed = m.out.Changed || p.node == m.node
	for address := range p.stances {
		if s := m.byAddress[address]; s != nil {
			m.wake(s, m.now)
		}
	}
}

// heardKernel records that a peer's own IP answered on the LAN.
func (m *Machine) heardKernel(ip netip.Addr, mac MAC) {
	for _, p := range m.members {
		if p.ip == ip {
			p.kernelHeard, p.nextKnock = m.now, m.now+probeGap
		}
	}
	for _, p := range m.peers {
		if slices.Contains(m.config.Nodes[p.name].IPs, ip) {
			m.learnMAC(p.name, mac)
		}
	}
}

// unheardPeerAt names the node that has this MAC, if heartbeats do not pass both ways.
// A node that is heard, and says that it does not hold the address, answers for it
// through some other program: that counts as foreign.
func (m *Machine) unheardPeerAt(mac MAC) string {
	p := m.peerAt(mac)
	if p == nil || m.isHeardBy(p.name) {
		return ""
	}
	return p.name
}

// learnMAC records a MAC of another node. ARP is not authenticated, so the number of MACs is bounded.
func (m *Machine) learnMAC(node string, mac MAC) {
	const macsPerNode = 16
	if node == m.node || mac == (MAC{}) || m.nodeAt[mac] == node {
		return
	}
	if len(m.nodeAt) >= macsPerNode*len(m.config.Nodes) {
		maps.DeleteFunc(m.nodeAt, func(_ MAC, name string) bool { return name == node })
	}
	m.nodeAt[mac] = node
}
