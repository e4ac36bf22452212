package forwarding

import (
	"context"
	"sync"

	"github.com/berth-lb/berth/internal/reach"
	"github.com/berth-lb/berth/internal/reach/handshake"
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

// peer is what is known of the connections through one node.
type peer struct {
	// successes counts the attempts that got through.
	successes int
	// failures counts the attempts that have failed since the last success.
	// misses counts those of them after which the same Service answered at this node's own node port.
	failures, misses int

	underWay, ticksIdle int
	// turn picks the Services one after another.
	turn int
}

func (p *peer) passage() election.Passage {
	switch {
	case p.misses >= runLength:
		return election.Closed
	case p.successes > 0 && p.failures < runLength:
		return election.Open
	}
	return election.Unchecked
}

// attemptsDue is how many attempts to begin at this tick.
func (p *peer) attemptsDue() int {
	inDoubt := p.failures > 0 || p.underWay > 0
	switch {
	case inDoubt && p.failures < failuresToSettle:
		return attemptsInDoubt
	case p.ticksIdle >= handshake.SettledTicks:
		return 1
	}
	return 0
}

func (c *Checker) tryPeers(ctx context.Context, attempts *sync.WaitGroup) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for name, p := range c.peers {
		ports := c.targets.Peers[name]
		p.ticksIdle++
		for range p.attemptsDue() {
			port, successes := ports[p.turn%len(ports)], p.successes
			p.ticksIdle = 0
			p.turn++
			p.underWay++
			attempts.Go(func() { c.tryPeer(ctx, p, port, successes) })
		}
	}
}

// tryPeer makes one attempt, which began when the peer had the given number of successes.
func (c *Checker) tryPeer(ctx context.Context, p *peer, port NodePort, successes int) {
	outcome := c.try(ctx, port.Peer)
	// A failure takes longer than a success, so it may be older than the last success.
	failed := func() bool { return outcome != reach.Connected && outcome != reach.Unknown && p.successes == successes }

	c.mu.Lock()
	p.underWay--
	if outcome == reach.Connected {
		p.successes++
		p.failures, p.misses = 0, 0
	}
	counts := failed()
	if counts {
		p.failures++
	}
	c.mu.Unlock()

	if counts && c.try(ctx, port.Own) == reach.Connected {
		c.mu.Lock()
		defer c.mu.Unlock()
		if failed() {
			p.misses++
		}
	}
}
