package election

import (
	"net/netip"
	"slices"
	"time"
)

// This file handles heartbeats, and other machines' ARP and NDP answers. A member is another speaker, and a sibling is
// a member on this node. A member's journal is the numbered log of its records.
//
// A message is fresh if it echoes this process's incarnation (its random ID) and a recent time from its clock. Only a
// fresh message is believed, because any other could be a replay.

// maxOutOfOrder limits the messages that are kept for a member while an earlier part of its journal is missing.
const maxOutOfOrder = 64

// Receive handles a heartbeat that came from the given IP. The caller must have checked its signature.
func (m *Machine) Receive(now time.Duration, from netip.Addr, message Message) {
	m.advance(now)
	// Ignore this speaker's own loopback broadcasts, and all messages before the first config or after it has left.
	if message.Incarnation == m.incarnation || m.readyAt == 0 || m.gone {
		return
	}
	if message.Node == m.node {
		from = netip.Addr{} // A sibling is answered by the loopback broadcast.
	}
	var sender *member
	i := slices.IndexFunc(m.members, func(each *member) bool { return each.incarnation == message.Incarnation })
	if i >= 0 {
		sender = m.members[i]
	}
	isFresh := message.EchoIncarnation == m.incarnation && message.EchoClock >= m.now-maxEchoAge
	if !isFresh {
		m.challenge(sender, from, message)
		return
	}
	if sender == nil {
		sender = &member{
			node:        message.Node,
			incarnation: message.Incarnation,
			phase:       silent,
			records:     map[netip.Addr]receivedRecord{},
		}
		m.members = append(m.members, sender)
	}
	if sender.gone {
		return
	}
	m.readJournal(sender, message)
	if message.Sequence > sender.sequence {
		m.recordHeartbeat(sender, from, message)
	}
}

// readJournal stores a message's records. Messages can arrive out of order, so a message that leaves a gap in the
// member's journal is kept until the gap is filled.
func (m *Machine) readJournal(sender *member, message Message) {
	if message.Through <= sender.received {
		return
	}
	if message.After > sender.received && len(sender.outOfOrder) >= maxOutOfOrder {
		sender.outOfOrder = sender.outOfOrder[1:]
	}
	sender.outOfOrder = append(sender.outOfOrder, message)
	for {
		i := slices.IndexFunc(sender.outOfOrder, func(part Message) bool { return part.After <= sender.received })
		if i < 0 {
			return
		}
		part := sender.outOfOrder[i]
		sender.outOfOrder = slices.Delete(sender.outOfOrder, i, i+1)
		if part.Through > sender.received {
			sender.received = part.Through
			for _, record := range part.Records {
				m.storeRecord(sender, record)
			}
		}
	}
}

// challenge answers a message that is not fresh, and so may be a replay. A live sender echoes the answer, which makes
// its next message fresh. Nothing is stored, so replays use no memory and make no speaker look alive. The parameter
// sender is nil if the message is not from a member.
func (m *Machine) challenge(sender *member, from netip.Addr, stale Message) {
	// Siblings share a port. A message from an on-time member that echoes another process was meant for the sibling.
	forSibling := stale.EchoIncarnation != m.incarnation && sender != nil && sender.phase == onTime
	// A reply gets no reply, or two speakers could answer each other for ever. A speaker that is gone needs none.
	if stale.Reply || stale.Gone || forSibling {
		return
	}
	reply := m.newMessage(stale.Node, sender)
	reply.EchoIncarnation = stale.Incarnation
	reply.EchoClock = stale.Clock
	reply.Reply = true
	m.send(from, reply)
}

// recordHeartbeat updates a member from its newest message.
func (m *Machine) recordHeartbeat(sender *member, from netip.Addr, message Message) {
	if !sender.isLive() {
		sender.nextHeartbeat = 0 // Answer a new or returning member at once.
	}
	sender.ip = from
	sender.lastHeartbeat = m.now
	sender.sequence = message.Sequence
	sender.clock = message.Clock
	sender.echo = message.EchoClock
	sender.version = message.Version
	sender.acked = message.Ack
	sender.wantsUs = message.Wanted
	sender.gone = message.Gone
	m.setPhase(sender, onTime)
	if sender.node != m.node {
		m.lastPeerHeartbeat = m.now
	}
	if node := m.peer(sender.node); node != nil {
		node.lastHeartbeat = m.now
	}
	// After a compaction the member sends every current record again. A record that was not sent again is withdrawn.
	hasCompacted := sender.isJournalComplete() && sender.floor < message.Floor
	if sender.gone || hasCompacted {
		sender.floor = message.Floor
		for address, record := range sender.records {
			if sender.gone || record.through <= sender.floor {
				m.storeRecord(sender, Record{Address: address, Withdrawn: true})
			}
		}
	}
}

// storeRecord replaces a member's record for an address. If the record has changed, it schedules the address to be
// decided again.
func (m *Machine) storeRecord(sender *member, record Record) {
	before := sender.records[record.Address]
	if record.Withdrawn {
		delete(sender.records, record.Address)
	} else {
		sender.records[record.Address] = receivedRecord{record, sender.received}
		m.learnMAC(sender.node, record.MAC)
	}
	s := m.byAddress[record.Address]
	if s == nil || before.Record == record {
		return
	}
	m.wake(s, m.now)
	m.out.Changed = m.out.Changed || sender.node == m.node
	switch {
	case s.holding && !record.Holding && (before.Holding || record.Takeovers != before.Takeovers):
		// The member held the address for a while, so clients may still have its MAC. Announce the address again.
		s.startBurst(m.now)
		m.clearAnswer(s)
	case before.Holding && record.Withdrawn && !sender.gone:
		// The address has left the holder's config, and will probably leave this node's config soon.
		s.notBefore = m.now + removalLag
	}
}

// ObserveAnswer handles an ARP or NDP frame in which another machine says that it has ip. The IP may be one of this
// speaker's addresses, or a peer's own IP.
func (m *Machine) ObserveAnswer(now time.Duration, ip netip.Addr, mac MAC) {
	m.advance(now)
	s := m.byAddress[ip]
	if s == nil {
		m.recordKernelAnswer(ip, mac)
		return
	}
	if mac == s.evidence.MAC || mac == (MAC{}) {
		return
	}
	if !s.answer.exists() {
		m.contestedCount++
		s.answer.first = m.now
	}
	// If several machines answer, keep the lowest MAC, so that the report does not flap between them.
	isLowest := slices.Compare(mac[:], s.answer.mac[:]) <= 0
	storedHasExpired := m.now-s.answer.macLastSeen > answerExpiry
	if !s.answer.exists() || isLowest || storedHasExpired {
		s.answer.mac = mac
		s.answer.macLastSeen = m.now
	}
	s.answer.last = m.now
	s.unanswered = 0
	s.nextProbe = m.now + recheckInterval + time.Duration(m.contestedCount)*recheckPerAddress
	if s.holding {
		// Defend the address: announce it again soon, and repeat that at least once.
		defendAt := max(m.now+m.defenceDelay(mac), s.lastAnnounce+defendInterval)
		s.nextAnnounce = min(s.nextAnnounce, defendAt)
		s.burstSent = min(s.burstSent, burstLength-2)
	}
	m.wake(s, m.now)
}

// defenceDelay returns how long a holder waits before it answers another machine's announcement with its own. That
// machine may be a successor whose heartbeat is about to arrive. An unreachable peer cannot be a successor, so it is
// answered at once.
func (m *Machine) defenceDelay(announcer MAC) time.Duration {
	if m.unreachablePeerByMAC(announcer) != "" {
		return 0
	}
	return HeartbeatInterval
}
