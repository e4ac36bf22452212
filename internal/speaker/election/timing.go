package election

import "time"

// This file has the election's intervals and its clock. A member is another speaker, and a peer is another node. A
// probe is an ARP request or NDP solicitation. The package comment defines the other terms.

const (
	// HeartbeatInterval is the time between heartbeats.
	HeartbeatInterval = 100 * time.Millisecond
	// lateAfter is the silence after which a member has missed one heartbeat. Probing starts then.
	lateAfter = 150 * time.Millisecond
	// SilentAfter is the silence after which a member has missed three heartbeats, allowing for jitter.
	SilentAfter = 320 * time.Millisecond
	// MaxSilence is how long a silent holder keeps its addresses while its node's kernel still answers probes. The
	// kernel forwards the traffic, so a hung speaker costs clients little, whereas a move cuts their connections.
	MaxSilence = 2 * time.Second
	// HoldDown is how long a node takes no address after its speaker starts or its link returns.
	HoldDown = time.Second

	// slowInterval is the time between heartbeats to a peer that has long been silent. Those heartbeats wait in the
	// kernel for an ARP reply, and at the usual rate they would fill the socket's buffer.
	slowInterval = 500 * time.Millisecond
	// maxEchoAge limits the age of a message's EchoClock, which repeats a time that this speaker sent earlier. A
	// message with an older EchoClock may be a replay.
	maxEchoAge = 2 * time.Second
	// forgetAfter is the silence after which a member is forgotten. It must exceed maxEchoAge, or a replayed message
	// could bring a forgotten member back.
	forgetAfter = 10 * time.Second

	// fastProbeInterval is the time between the probes that show whether a late holder's node is dead. With 30% packet
	// loss each way half of them go unanswered, so many are needed to avoid a wrong failover.
	fastProbeInterval = 10 * time.Millisecond

	// witnessInterval is the time between pings to the witnesses while the node is clearly receiving.
	witnessInterval = 5 * time.Second
	// reviewInterval is the time between reviews of the witnesses. It gives each witness two pings to answer.
	reviewInterval = 2*witnessInterval + time.Second
	// receiveTimeout is how long a node that has witnesses may receive nothing before it concludes that it cannot receive.
	receiveTimeout = 2 * time.Second

	// reachDelay is how long another node must reach clearly more backends before the holder hands over.
	reachDelay = 3 * time.Second
	// reachCooldown is how long the new holder keeps an address after such a handover, unless another node reaches more than twice as
	// many backends.
	reachCooldown = time.Minute

	// probeInterval is the time between probes, and so also the time that a machine has to answer one.
	probeInterval = 50 * time.Millisecond
	// probesToTake is how many probes in a row must go unanswered before an address counts as free.
	probesToTake = 3
	// probeSpan is how long those probes take.
	probeSpan = probesToTake * probeInterval
	// probesToClear is how many probes in a row must go unanswered before a machine that did answer counts as gone.
	probesToClear = 10
	// recheckInterval is the pause after a probe that was answered. It grows by recheckPerAddress for each address that
	// another machine answers for, which limits the rate of broadcasts.
	recheckInterval   = 300 * time.Millisecond
	recheckPerAddress = 3 * time.Millisecond

	// stagger is how much longer each speaker in line waits than the one ahead of it. So the second takes the address
	// if the first sees things differently and does nothing.
	stagger = 300 * time.Millisecond
	// removalLag is how long a standby waits after an address has left the holder's config. The same change should
	// reach the standby's config in that time.
	removalLag = 2 * time.Second
	// leaveWithin is the longest time that a stopping speaker waits for others to take its addresses.
	leaveWithin = time.Second

	// AnnounceInterval is the time between announcements of a held address, after the first burst.
	AnnounceInterval = 10 * time.Second
	// A burst has burstLength announcements. The time between them starts at firstBurstInterval, and doubles each time.
	firstBurstInterval = 50 * time.Millisecond
	burstLength        = 6
	// defendInterval is the least time after its last announcement that a holder waits before it announces again to defend
	// its address against another machine.
	defendInterval = 500 * time.Millisecond
	// conflictAfter is how long another machine must go on announcing a held address before that counts as a conflict.
	conflictAfter = time.Second
	// answerExpiry is how long that machine must be quiet before it is forgotten.
	answerExpiry = 3 * time.Second

	// At most framesPerBatch addresses are probed or announced in each batchInterval. A thousand frames at once would
	// overflow the receivers' buffers.
	framesPerBatch = 64
	batchInterval  = 2 * time.Millisecond

	// jitter is how late a step may be. Any further delay counts as a pause of this process.
	jitter = 10 * time.Millisecond
	// epoch is the time at which the clock starts, so that a zero time is always long ago.
	epoch = time.Hour
	// never is later than any real time, and leaves room to add to it without overflow.
	never = time.Duration(1 << 62)
)

// clock counts only the time in which this process ran. While the process is paused it cannot receive heartbeats, so
// that time must not count as its peers' silence.
type clock struct {
	now time.Duration
	// due is the time for which the next step was requested.
	due time.Duration
	// offset is added to the caller's time to give this clock's time.
	offset time.Duration
}

// advance moves the clock to the caller's time, but no further than jitter past the time when a step was due.
func (c *clock) advance(callerTime time.Duration) {
	if limit := c.due + jitter; callerTime+c.offset > limit {
		c.offset = limit - callerTime
	}
	c.now = max(c.now, callerTime+c.offset)
}
