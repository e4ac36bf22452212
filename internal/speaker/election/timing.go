package election

import "time"

const (
	// Interval is the time between heartbeats.
	Interval = 100 * time.Millisecond
	// lateAfter is when a peer has missed one heartbeat, and the LAN is asked about it.
	lateAfter = 150 * time.Millisecond
	// SilentAfter is three missed heartbeats, with room for jitter.
	SilentAfter = 320 * time.Millisecond
	// Patience is how long a silent holder keeps its addresses while its kernel still
	// answers. The kernel forwards the traffic, so a starved speaker costs clients
	// little, whereas a move cuts their connections.
	Patience = 2 * time.Second
	// HoldDown is how long a node takes nothing after it starts or its link returns.
	HoldDown = time.Second

	// slowInterval paces heartbeats to a peer that is long silent: they wait in the
	// kernel for an ARP reply, and would fill the socket's buffer.
	slowInterval = 500 * time.Millisecond
	// freshFor is how old an echo may be in a message that counts.
	freshFor = 2 * time.Second
	// forgetAfter must exceed freshFor, or a forgotten member could be replayed.
	forgetAfter = 10 * time.Second

	// knockGap paces the knocks that decide whether a late holder is dead. With 30% loss each way, half of them
	// go unanswered, so it takes many to move no address.
	knockGap = 10 * time.Millisecond

	// witnessGap is the time between calls to the witnesses while the node has no doubt that it receives.
	witnessGap = 5 * time.Second
	// reviewGap gives a witness two calls to answer.
	reviewGap = 2*witnessGap + time.Second
	// deafAfter is how long a node that has witnesses may receive nothing before it blames itself.
	deafAfter = 2 * time.Second

	// reachHold is how long another node must reach clearly more backends before the holder gives way.
	reachHold = 3 * time.Second
	// reachRest is how long an address that moved for that reason then stays, unless another node reaches more than twice as many.
	reachRest = time.Minute

	probeGap = 50 * time.Millisecond
	// probesToTake unanswered probes show that an address is free.
	probesToTake = 3
	probeSpan    = probesToTake * probeGap
	// probesToClear unanswered probes show that a machine that did answer has stopped.
	probesToClear = 10
	// recheckGap is the rest after an answered probe. It grows by recheckPerAddress,
	// to bound the broadcasts while many addresses wait for another announcer.
	recheckGap        = 300 * time.Millisecond
	recheckPerAddress = 3 * time.Millisecond

	// stagger separates the turns of successors, so that the second steps in if the
	// first sees things differently and does nothing.
	stagger = 300 * time.Millisecond
	// removalLag is the time given to this node's config to follow the holder's in
	// dropping an address.
	removalLag = 2 * time.Second
	// leaveWithin bounds the handover of a speaker that is stopping.
	leaveWithin = time.Second

	// Refresh is the time between announcements of a held address.
	Refresh = 10 * time.Second
	// firstBurstGap doubles after each of burstLength announcements.
	firstBurstGap = 50 * time.Millisecond
	burstLength   = 6
	// defendGap paces announcements in answer to a rival's.
	defendGap = 500 * time.Millisecond
	// duelAfter is how long a rival must go on announcing before it is taken seriously,
	// and rivalExpiry how long it must stop to be forgotten.
	duelAfter   = time.Second
	rivalExpiry = 3 * time.Second

	// At most framesPerPace addresses are probed or announced in each pace, so that
	// a thousand do not overflow their listeners' buffers.
	framesPerPace = 64
	pace          = 2 * time.Millisecond

	// jitter is how late a step may be before the excess counts as a pause.
	jitter = 10 * time.Millisecond
	// epoch is where the clock starts, so that a zero time is long ago.
	epoch = time.Hour
	never = time.Duration(1 << 62)
)

// clock counts only the time in which this process ran. Whatever it could not
// have heard during a pause of its own is not held against its peers.
type clock struct {
	now time.Duration
	// due is when the next step was asked for.
	due time.Duration
	// offset turns the caller's time into ours.
	offset time.Duration
}

func (c *clock) advance(outside time.Duration) {
	if limit := c.due + jitter; outside+c.offset > limit {
		c.offset = limit - outside
	}
	c.now = max(c.now, outside+c.offset)
}
