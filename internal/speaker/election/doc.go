// Package election decides which node holds each address. It is a state machine with no I/O and no clock of its own.
// The loop in package speaker gives it the config, the results of local checks, heartbeats and ARP or NDP frames. The
// loop then calls Step, and sends the packets that Step returns.
//
// Each speaker publishes one Record for each address in its heartbeats, and decides for itself from the records of the
// others. There is no leader and no quorum.
//
// The package uses these words:
//   - A peer is another node that may hold one of this node's addresses.
//   - A member is another speaker process from which a heartbeat has arrived.
//   - A sibling is a member on this same node. A node has two speakers during an upgrade, and addresses pass between
//     them as in any other handover.
//   - A witness is a machine that is not a peer. A speaker pings witnesses to check that its node can receive.
//   - A probe is an ARP request or NDP solicitation that asks who has an IP.
//   - An incarnation is the random number that identifies one speaker process.
//   - A takeover is a speaker becoming the holder of an address. The address's term grows by one with each takeover.
//   - A takeover is tentative if the node may have been cut off from the others. A tentative holder loses to any other.
//   - A reason says why a node is not eligible for an address. The value Eligible means that there is no such reason.
//   - A holder offers an address by publishing a reason. It goes on answering until another speaker takes the address.
//   - The speakers that could take an address stand in line, in an order that all of them compute. Rank 0 is first.
//   - A member is on time, late or silent, by the age of its last heartbeat. It is live unless it is silent.
//   - The hold-down is the time after a start, or after a link returns, in which a node takes no address.
//   - A reach score says how many of the address's backends a node can connect to.
//   - A foreign machine answers for an address, and is not a speaker of this cluster.
//   - A journal is a speaker's numbered log of changes to its records. Heartbeats carry the entries that are new.
//   - A burst is a quick series of announcements.
//   - The config is the list of addresses and of the nodes that may hold each.
//
// Start with election.go, which has Machine and Step. Then read decide.go, which has the rules for one address. The
// other files cover these parts:
//   - address.go and summary.go have this speaker's state for an address, and what the members say about it.
//   - message.go, journal.go, send.go, receive.go and members.go exchange heartbeats and notice when they stop.
//   - witnesses.go checks that this node can receive.
//   - reach.go and forwarding.go move an address to a node that reaches more backends.
//   - operator.go obeys the operator's choice between two holders.
//   - status.go and peerview.go answer the caller's questions. timing.go has the intervals and the clock.
package election
