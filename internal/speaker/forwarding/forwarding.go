// Package forwarding checks that nodes get the clients of Services through to the pods. The speaker's loop calls it.
//
// It makes two checks for each address, since neither is enough alone. The node tries the pods itself, which shows exactly which ones it can reach.
// It also tries one peer through its node ports, which is the path that a client takes. The election combines the two. Start with Checker.
package forwarding

import (
	"context"
	"hash/crc32"
	"maps"
	"net/netip"
	"sync"

	"github.com/berth-lb/berth/internal/feed/handshake"
	"github.com/berth-lb/berth/internal/feed/reachapi"
	"github.com/berth-lb/berth/internal/speaker/election"
)

// Target is what to check for one address.
type Target struct {
	// Pods is a sample of the Service's pods. It is empty if they are not to be tried.
	Pods []netip.AddrPort
	// Local says that each node has pods of its own.
	Local bool
	// Peer is the node to connect through, at NodePorts.
	Peer      string
	NodePorts []NodePort
}

// NodePort is one of a Service's node ports, on the peer and on this node.
type NodePort struct{ Peer, Own netip.AddrPort }

// Result is what the checks of one address have shown so far.
type Result struct {
	// Pods says how many of the pods this node reaches. If the nodes cannot be compared by that, all count as reached.
	Pods reachapi.Pulse
	Peer election.Finding
}

// Checker runs the checks. It is safe for concurrent use.
type Checker struct {
	try     handshake.Func
	pods    *handshake.Monitor
	changed func()

	mu      sync.Mutex
	targets map[netip.Addr]Target
	peers   map[netip.Addr]*peer
	results map[netip.Addr]Result
}

// NewChecker returns a checker that calls changed, from Run's goroutine, after its results change.
func NewChecker(try handshake.Func, changed func()) *Checker {
	return &Checker{try: try, pods: handshake.NewMonitor(try), changed: changed}
}

// Watch replaces the targets. The checker keeps what it knows of the pods and peers that stay.
func (c *Checker) Watch(targets map[netip.Addr]Target) {
	c.mu.Lock()
	defer c.mu.Unlock()
	var pods []netip.AddrPort
	peers := map[netip.Addr]*peer{}
	for address, target := range targets {
		pods = append(pods, target.Pods...)
		if len(target.NodePorts) == 0 {
			continue
		}
		p := c.peers[address]
		if p == nil || p.name != target.Peer {
			p = &peer{name: target.Peer}
		}
		p.ports = target.NodePorts
		peers[address] = p
	}
	c.targets, c.peers = targets, peers
	c.pods.Watch(pods)
}

// Results returns the latest results. The caller must not change them.
func (c *Checker) Results() map[netip.Addr]Result {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.results
}

// Run checks the targets until the context ends.
func (c *Checker) Run(ctx context.Context) {
	var attempts sync.WaitGroup
	defer attempts.Wait()
	c.pods.Run(ctx, func() {
		c.tryPeers(ctx, &attempts)
		if c.refresh() {
			c.changed()
		}
	})
}

// refresh works out the results, and reports whether they have changed.
func (c *Checker) refresh() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	next := make(map[netip.Addr]Result, len(c.targets))
	for address, target := range c.targets {
		next[address] = Result{Pods: c.judgePods(target), Peer: c.peers[address].finding()}
	}
	same := maps.Equal(next, c.results)
	c.results = next
	return !same
}

func (c *Checker) judgePods(target Target) reachapi.Pulse {
	all := reachapi.Figure{Teams: 1, AtLeast: reachapi.TeamPoints, AtMost: reachapi.TeamPoints}
	if len(target.Pods) == 0 {
		return reachapi.Pulse{Figure: all}
	}
	pulse := c.pods.Judge(target.Pods)
	if target.Local {
		pulse.Figure = all
		return pulse
	}
	var names []byte
	for _, pod := range target.Pods {
		names = pod.AppendTo(names)
	}
	pulse.Sample = uint8(crc32.ChecksumIEEE(names)%255 + 1)
	return pulse
}
