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

const (
	// attemptsInDoubt is how many attempts a tick brings for a peer whose last attempt failed or is late.
	attemptsInDoubt = 2
	// runLength failures in a row end the finding that a peer is open, and as many misses show that it is closed.
	// kube-proxy picks a pod at random, so dead pods make attempts fail on every path. If the peer's path
	// is as good as this node's, the chance of that many misses is under 1 in 65,000, however many pods are dead.
	runLength = 16
	// failuresToSettle ends the doubt. It outlasts the seconds that a holder waits before it gives way, so a chance run has ended by then.
	failuresToSettle = 4 * runLength
)

// peer is what is known of one address's connections through one node.
type peer struct {
	name  string
	ports []NodePort
	// successes counts the attempts that got through.
	successes int
	// failures counts the attempts that have failed since the last success.
	// misses counts those of them that got no answer, though the Service then answered at this node's own node port.
	failures, misses int

	underWay, ticksIdle int
	// turn picks the ports one after another.
	turn int
}

func (p *peer) finding() election.Finding {
	switch {
	case p == nil:
	case p.misses >= runLength:
		return election.Finding{Node: p.name, Passage: election.Closed}
	case p.successes > 0 && p.failures < runLength:
		return election.Finding{Node: p.name, Passage: election.Open}
	}
	return election.Finding{}
}

func (p *peer) inDoubt() bool {
	return (p.failures > 0 || p.underWay > 0) && p.failures < failuresToSettle
}

// urgency reaches handshake.SettledTicks when the peer is due.
func (p *peer) urgency() int {
	if p.inDoubt() {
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
	for _, p := range slices.SortedFunc(maps.Values(c.peers), func(a, b *peer) int { return cmp.Compare(b.urgency(), a.urgency()) }) {
		if left <= 0 || p.urgency() < handshake.SettledTicks {
			return
		}
		count := 1
		if p.inDoubt() {
			count = attemptsInDoubt
		}
		left -= count
		p.ticksIdle = 0
		for range count {
			port, successes := p.ports[p.turn%len(p.ports)], p.successes
			p.turn++
			p.underWay++
			attempts.Go(func() { c.tryPeer(ctx, p, port, successes) })
		}
	}
}

// tryPeer makes one attempt, which began when the peer had the given number of successes.
// A failure takes longer than a success, so it counts only if no success has come meanwhile.
func (c *Checker) tryPeer(ctx context.Context, p *peer, port NodePort, successes int) {
	outcome := c.try(ctx, port.Peer)
	c.mu.Lock()
	p.underWay--
	if outcome == reachapi.Connected {
		p.successes++
		p.failures, p.misses = 0, 0
	}
	failed := outcome != reachapi.Unknown && p.successes == successes
	if failed {
		p.failures++
	}
	c.mu.Unlock()

	// A refusal may come from a pod that is starting, or from a node that serves its node ports on other IPs.
	if !failed || outcome == reachapi.Refused || c.try(ctx, port.Own) != reachapi.Connected {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if p.successes == successes {
		p.misses++
	}
}
