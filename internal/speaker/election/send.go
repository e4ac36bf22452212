package election

import (
	"net/netip"
	"time"
)

// messagesPerStep bounds what one member is sent at once.
const messagesPerStep = 16

// sendHeartbeats sends what is due, and changes at once. It returns when more is due.
func (m *Machine) sendHeartbeats() time.Duration {
	if m.alone {
		return never
	}
	beat := m.now >= m.nextBeat
	if beat {
		m.nextBeat = max(m.nextBeat+Interval, m.now+Interval-jitter)
		m.sayHello()
	}
	next := m.nextBeat
	for _, p := range m.members {
		wanted := p.node == m.node || m.peer(p.node) != nil || p.wantsUs && p.live()
		switch {
		case p.gone || !wanted:
		case m.gone || p.nextBeat == 0 || beat && m.now >= p.nextBeat:
			p.sent, p.nextBeat = p.acked, m.afterRest(p.heard)
			m.update(p)
		case p.live() && p.sent < m.journal.version():
			m.update(p)
		}
		if wanted && p.live() && !p.gone && p.sent < m.journal.version() {
			next = min(next, m.now+pace)
		}
	}
	return next
}

// afterRest is the earliest time for the next heartbeat to someone last heard at heard.
func (m *Machine) afterRest(heard time.Duration) time.Duration {
	if m.now-heard > Patience {
		return m.now + slowInterval
	}
	return m.now
}

// sayHello calls the peers that are not heard, and any sibling, at the IPs in the config.
func (m *Machine) sayHello() {
	if m.now >= m.nextHello {
		m.nextHello = m.afterRest(m.readyAt)
		m.send(netip.Addr{}, m.message(m.node, nil))
	}
	for _, p := range m.peers {
		if m.now >= p.nextHello && !m.hears(p.name) {
			p.nextHello = m.afterRest(p.heard)
			for _, ip := range m.config.Nodes[p.name].IPs {
				m.send(ip, m.message(p.name, nil))
			}
		}
	}
}

// update sends a member a heartbeat, with as much as it lacks of the journal.
func (m *Machine) update(p *member) {
	for range messagesPerStep {
		message := m.message(p.node, p)
		if p.live() {
			message.After = p.sent
			message.Stances, message.Through = m.journal.read(p.sent)
			p.sent = message.Through
		}
		m.send(p.ip, message)
		if !p.live() || p.sent >= m.journal.version() {
			return
		}
	}
}

func (m *Machine) message(node string, p *member) Message {
	message := Message{
		Node: m.node, Incarnation: m.incarnation, Clock: m.now,
		Version: m.journal.version(), Floor: m.journal.floor,
		Wanted: m.peer(node) != nil, Gone: m.gone,
	}
	if p != nil {
		message.EchoIncarnation, message.EchoClock, message.Ack = p.incarnation, p.clock, p.have
	}
	return message
}

func (m *Machine) send(to netip.Addr, message Message) {
	m.sequence++
	message.Sequence = m.sequence
	m.out.Send = append(m.out.Send, Datagram{To: to, Message: message})
}
