package election

import (
	"net/netip"
	"time"
)

// This file sends heartbeats. A member is another speaker from which a heartbeat has arrived, and a sibling is a member
// on this node. A hello is a heartbeat without records, which looks for speakers that are not members yet. The journal
// is the numbered log of this speaker's records.

// messagesPerStep limits the messages that one member is sent in one step.
const messagesPerStep = 16

// sendHeartbeats sends the regular heartbeats when they are due, and new journal entries at once. It returns when it
// must be called again.
func (m *Machine) sendHeartbeats() time.Duration {
	if m.alone {
		return never
	}
	heartbeatIsDue := m.now >= m.nextHeartbeat
	if heartbeatIsDue {
		m.nextHeartbeat = max(m.nextHeartbeat+HeartbeatInterval, m.now+HeartbeatInterval-jitter)
		m.sendHellos()
	}
	next := m.nextHeartbeat
	for _, other := range m.members {
		// Heartbeats go to siblings, to peers, and to live members whose own config lists this node as a peer.
		wanted := other.node == m.node || m.peer(other.node) != nil || (other.wantsUs && other.isLive())
		if other.gone || !wanted {
			continue
		}
		switch {
		// Send a heartbeat if this speaker has finished leaving, if the member is new or has returned, or if one is due.
		case m.gone, other.nextHeartbeat == 0, heartbeatIsDue && m.now >= other.nextHeartbeat:
			// A regular heartbeat repeats every entry that the member has not acknowledged.
			other.sent = other.acked
			other.nextHeartbeat = m.nextSendTime(other.lastHeartbeat)
			m.sendToMember(other)
		case m.hasUnsentEntries(other):
			m.sendToMember(other)
		}
		if m.hasUnsentEntries(other) {
			next = min(next, m.now+batchInterval)
		}
	}
	return next
}

// hasUnsentEntries reports whether a member is live and has not been sent the whole journal.
func (m *Machine) hasUnsentEntries(other *member) bool {
	return other.isLive() && other.sent < m.journal.version()
}

// nextSendTime returns the earliest time for the next message to a recipient. A recipient that has been silent for
// longer than MaxSilence gets messages less often.
func (m *Machine) nextSendTime(silentSince time.Duration) time.Duration {
	if m.now-silentSince > MaxSilence {
		return m.now + slowInterval
	}
	return m.now
}

// sendHellos looks for speakers that are not live members. It sends a message without records to any sibling, and to
// each peer without a live member, at that peer's IPs in the config. Hellos to siblings slow down once MaxSilence has passed
// since readyAt, the end of the first hold-down.
func (m *Machine) sendHellos() {
	if m.now >= m.nextHello {
		m.nextHello = m.nextSendTime(m.readyAt)
		// The zero address means the other speakers on this node.
		m.send(netip.Addr{}, m.newMessage(m.node, nil))
	}
	for _, p := range m.peers {
		if m.now >= p.nextHello && !m.hasLiveMember(p.name) {
			p.nextHello = m.nextSendTime(p.lastHeartbeat)
			for _, ip := range m.config.Nodes[p.name].IPs {
				m.send(ip, m.newMessage(p.name, nil))
			}
		}
	}
}

// sendToMember sends a member a heartbeat. A live member also gets the unsent journal entries, in several messages if needed.
func (m *Machine) sendToMember(other *member) {
	for range messagesPerStep {
		message := m.newMessage(other.node, other)
		if other.isLive() {
			message.After = other.sent
			message.Records, message.Through = m.journal.read(other.sent)
			other.sent = message.Through
		}
		m.send(other.ip, message)
		if !m.hasUnsentEntries(other) {
			return
		}
	}
}

// newMessage returns a message without records for a speaker on the given node. The recipient is nil if that speaker is
// not a member.
func (m *Machine) newMessage(node string, recipient *member) Message {
	message := Message{
		Node:        m.node,
		Incarnation: m.incarnation,
		Clock:       m.now,
		Version:     m.journal.version(),
		Floor:       m.journal.floor,
		Wanted:      m.peer(node) != nil,
		Gone:        m.gone,
	}
	if recipient != nil {
		message.EchoIncarnation = recipient.incarnation
		message.EchoClock = recipient.clock
		message.Ack = recipient.received
	}
	return message
}

// send numbers a message and adds it to the step's output.
func (m *Machine) send(to netip.Addr, message Message) {
	m.sequence++
	message.Sequence = m.sequence
	m.out.Send = append(m.out.Send, Datagram{To: to, Message: message})
}
