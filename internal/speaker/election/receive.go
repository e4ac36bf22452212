package election

import (
	"net/netip"
	"slices"
	"time"
)

// maxEarly bounds the parts of a journal that are kept while an earlier one is missing.
const maxEarly = 64

// Receive takes an authenticated message and the IP that it came from.
func (m *Machine) Receive(now time.Duration, from netip.Addr, message Message) {
	m.advance(now)
	if message.Incarnation == m.incarnation || m.readyAt == 0 || m.gone {
		return
	}
	if message.Node == m.node {
		from = netip.Addr{}
	}
	var p *member
	if i := slices.IndexFunc(m.members, func(p *member) bool { return p.incarnation == message.Incarnation }); i >= 0 {
		p = m.members[i]
	}
	if message.EchoIncarnation != m.incarnation || message.EchoClock < m.now-freshFor {
		m.challenge(p, from, message)
		return
	}
	if p == nil {
		p = &member{node: message.Node, incarnation: message.Incarnation, phase: silent, stances: map[netip.Addr]heardStance{}}
		m.members = append(m.members, p)
	}
	if p.gone {
		return
	}
	m.readJournal(p, message)
	if message.Sequence > p.sequence {
		m.refresh(p, from, message)
	}
}

// readJournal takes the parts of a member's journal in order, whatever order they arrive in.
func (m *Machine) readJournal(p *member, message Message) {
	if message.Through <= p.have {
		return
	}
	if message.After > p.have && len(p.early) >= maxEarly {
		p.early = p.early[1:]
	}
	p.early = append(p.early, message)
	for {
		i := slices.IndexFunc(p.early, func(part Message) bool { return part.After <= p.have })
		if i < 0 {
			return
		}
		part := p.early[i]
		p.early = slices.Delete(p.early, i, i+1)
		if part.Through > p.have {
			p.have = part.Through
			for _, stance := range part.Stances {
				m.learn(p, stance)
			}
		}
	}
}

// challenge answers a message that may be a replay with one that a live sender can
// echo. Nothing is stored, so replays cost no memory and prove nobody alive.
func (m *Machine) challenge(p *member, from netip.Addr, stale Message) {
	forSibling := stale.EchoIncarnation != m.incarnation && p != nil && p.phase == punctual
	if stale.Reply || stale.Gone || forSibling {
		return
	}
	reply := m.message(stale.Node, p)
	reply.EchoIncarnation, reply.EchoClock, reply.Reply = stale.Incarnation, stale.Clock, true
	m.send(from, reply)
}

// refresh takes in the newest message of a member.
func (m *Machine) refresh(p *member, from netip.Addr, message Message) {
	if !p.live() {
		p.nextBeat = 0
	}
	p.ip, p.sequence, p.clock, p.heard = from, message.Sequence, message.Clock, m.now
	p.echo = message.EchoClock
	p.version, p.acked, p.wantsUs, p.gone = message.Version, message.Ack, message.Wanted, message.Gone
	m.setPhase(p, punctual)
	if p.node != m.node {
		m.peerHeard = m.now
	}
	if node := m.peer(p.node); node != nil {
		node.heard = m.now
	}
	if p.gone || p.current() && p.floor < message.Floor {
		p.floor = message.Floor
		for address, stance := range p.stances {
			if p.gone || stance.through <= p.floor {
				m.learn(p, Stance{Address: address, Withdrawn: true})
			}
		}
	}
}

func (m *Machine) learn(p *member, stance Stance) {
	before := p.stances[stance.Address]
	if stance.Withdrawn {
		delete(p.stances, stance.Address)
	} else {
		p.stances[stance.Address] = heardStance{stance, p.have}
		m.learnMAC(p.node, stance.MAC)
	}
	s := m.byAddress[stance.Address]
	if s == nil || before.Stance == stance {
		return
	}
	m.wake(s, m.now)
	m.out.Changed = m.out.Changed || p.node == m.node
	switch {
	case s.holding && !stance.Holding && (before.Holding || stance.Takeovers != before.Takeovers):
		// Another holder has come and gone, and clients may have heard it last.
		s.startBurst(m.now)
		m.clearAnswer(s)
	case before.Holding && stance.Withdrawn && !p.gone:
		s.notBefore = m.now + removalLag
	}
}

// Heard records that another machine on the LAN says that it has ip.
func (m *Machine) Heard(now time.Duration, ip netip.Addr, mac MAC) {
	m.advance(now)
	s := m.byAddress[ip]
	if s == nil {
		m.heardKernel(ip, mac)
		return
	}
	if mac == s.evidence.MAC || mac == (MAC{}) {
		return
	}
	if !s.answer.exists() {
		m.contested++
		s.answer.first = m.now
	}
	// Of several answerers the lowest is kept, so that the report does not flap between them.
	if !s.answer.exists() || slices.Compare(mac[:], s.answer.mac[:]) <= 0 || m.now-s.answer.macHeard > rivalExpiry {
		s.answer.mac, s.answer.macHeard = mac, m.now
	}
	s.answer.last = m.now
	s.unanswered, s.nextProbe = 0, m.now+recheckGap+time.Duration(m.contested)*recheckPerAddress
	if s.holding {
		s.nextAnnounce = min(s.nextAnnounce, max(m.now+m.defenceDelay(mac), s.announced+defendGap))
		s.burst = min(s.burst, burstLength-2)
	}
	m.wake(s, m.now)
}

// defenceDelay lets a successor's heartbeat arrive, and explain its announcement. A peer that does not hear this node is no successor.
func (m *Machine) defenceDelay(rival MAC) time.Duration {
	if m.unheardPeerAt(rival) != "" {
		return 0
	}
	return Interval
}
