package forwarding

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/berth-lb/berth/internal/feed/handshake"
	"github.com/berth-lb/berth/internal/feed/reachapi"
	"github.com/berth-lb/berth/internal/speaker/election"
)

// This file checks that a peer, which is another node, forwards a Service's clients. It connects to the Service through
// the peer's node ports. Attempts begin at each tick (handshake.Tick).
//
// A failure is an attempt that did not connect. A miss is a failure that points to the peer: it got no answer, although
// the Service then answered through this node's own node port.

const (
	// attemptsWhenUncertain is the number of attempts in each tick for a peer whose last attempt failed or has not
	// ended.
	attemptsWhenUncertain = 2
	// runLength is the number of failures in a row after which a peer no longer counts as working. After as many misses
	// it counts as broken. kube-proxy picks a pod at random, so dead pods make attempts fail through every node. If the
	// peer works as well as this node, the chance of that many misses is under 1 in 65,000, however many pods are dead.
	runLength = 16
	// failuresToSettle is the number of failures in a row after which a peer is tried at the slow rate again. The quick
	// attempts last longer than a holder waits before it hands over, so a chance run of misses ends in time.
	failuresToSettle = 4 * runLength
)

// peer has the results of connecting to one Service through one other node.
type peer struct {
	name  string
	ports []NodePort
	// successes counts all attempts that connected.
	successes int
	// failures counts the attempts that have failed since the last success.
	failures int
	// misses counts the failures that got no answer, although the Service then answered at this node's own node port.
	misses int

	// inFlight counts the attempts that have not ended yet.
	inFlight int
	// ticksIdle counts the ticks since the last attempt began.
	ticksIdle int
	// nextPort counts the attempts, so that the ports are tried in turn.
	nextPort int
}

// result returns whether the peer forwards connections. The result is ForwardingUnknown if p is nil.
func (p *peer) result() election.PeerCheck {
	switch {
	case p == nil:
	case p.misses >= runLength:
		return election.PeerCheck{Node: p.name, Forwarding: election.ForwardingBroken}
	case p.successes > 0 && p.failures < runLength:
		return election.PeerCheck{Node: p.name, Forwarding: election.ForwardingWorks}
	}
	return election.PeerCheck{}
}

// isUncertain reports whether the peer may have just stopped forwarding, and so should be tried at the quick rate.
func (p *peer) isUncertain() bool {
	return (p.failures > 0 || p.inFlight > 0) && p.failures < failuresToSettle
}

// urgency returns how badly the peer needs another attempt. The peer is due when the result is at least
// handshake.SettledTicks. So an uncertain peer is due at every tick, and any other peer once in SettledTicks ticks.
func (p *peer) urgency() int {
	if p.isUncertain() {
		return p.ticksIdle * handshake.SettledTicks
	}
	return p.ticksIdle
}

// tryPeers begins the attempts of one tick, the most urgent first.
func (c *Checker) tryPeers(ctx context.Context, attempts *sync.WaitGroup) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, p := range c.peers {
		p.ticksIdle++
	}
	left := handshake.AttemptsPerTick
	mostUrgentFirst := func(a, b *peer) int { return cmp.Compare(b.urgency(), a.urgency()) }
	for _, p := range slices.SortedFunc(maps.Values(c.peers), mostUrgentFirst) {
		if left <= 0 || p.urgency() < handshake.SettledTicks {
			return
		}
		count := 1
		if p.isUncertain() {
			count = attemptsWhenUncertain
		}
		left -= count
		p.ticksIdle = 0
		for range count {
			port := p.ports[p.nextPort%len(p.ports)]
			successesBefore := p.successes
			p.nextPort++
			p.inFlight++
			attempts.Go(func() { c.tryPeer(ctx, p, port, successesBefore) })
		}
	}
}

// tryPeer makes one attempt through a peer, and records the outcome. successesBefore is p.successes from when the
// attempt began. A failure takes longer than a success, so it counts only if no other attempt has succeeded meanwhile.
func (c *Checker) tryPeer(ctx context.Context, p *peer, port NodePort, successesBefore int) {
	outcome := c.try(ctx, port.Peer)
	c.mu.Lock()
	p.inFlight--
	if outcome == reachapi.Connected {
		p.successes++
		p.failures, p.misses = 0, 0
	}
	// A success, this attempt's included, has changed p.successes. The outcome Unknown shows nothing about the peer.
	failed := outcome != reachapi.Unknown && p.successes == successesBefore
	if failed {
		p.failures++
	}
	c.mu.Unlock()

	// A refusal is not a miss. It may come from a pod that is starting, or a node that serves node ports on other IPs.
	if !failed || outcome == reachapi.Refused {
		return
	}
	// If the Service does not answer through this node either, the peer may not be at fault.
	if c.try(ctx, port.Own) != reachapi.Connected {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if p.successes == successesBefore {
		p.misses++
	}
}
