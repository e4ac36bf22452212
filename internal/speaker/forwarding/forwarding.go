// Package forwarding checks that nodes get the clients of Services through to the pods. The speaker's loop calls it.
//
// It makes two checks, since neither is enough alone. Each node tries the pods itself, which shows exactly which ones it can reach.
// Each node also tries two of its peers through their node ports, which is the path that a client takes.
// Start with Checker, and see Judge for how the two are combined.
package forwarding

import (
	"context"
	"maps"
	"net/netip"
	"slices"
	"sync"

	"github.com/berth-lb/berth/internal/reach"
	"github.com/berth-lb/berth/internal/reach/handshake"
	"github.com/berth-lb/berth/internal/speaker/election"
)

// Targets are what to check.
type Targets struct {
	// Pods has a sample of the pods behind each address.
	Pods map[netip.Addr][]netip.AddrPort
	// Peers has the node ports to try on each peer.
	Peers map[string][]NodePort
}

// NodePort is one Service's node port, on a peer and on this node.
type NodePort struct{ Peer, Own netip.AddrPort }

// Findings are what the checks have shown so far.
type Findings struct {
	// Pods says how many of each address's pods this node reaches.
	Pods map[netip.Addr]reach.Pulse
	// Peers says whether connections pass through each peer.
	Peers map[string]election.Passage
}

// Checker runs the checks. It is safe for concurrent use.
type Checker struct {
	try     handshake.Func
	pods    *handshake.Monitor
	changed func()

	mu       sync.Mutex
	targets  Targets
	peers    map[string]*peer
	findings Findings
}

// NewChecker returns a checker that calls changed, from Run's goroutine, after its findings change.
func NewChecker(try handshake.Func, changed func()) *Checker {
	return &Checker{try: try, pods: handshake.NewMonitor(try), changed: changed, peers: map[string]*peer{}}
}

// Watch replaces the targets. The checker keeps what it knows of those that stay.
func (c *Checker) Watch(targets Targets) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.targets = targets
	c.pods.Watch(slices.Concat(slices.Collect(maps.Values(targets.Pods))...))
	maps.DeleteFunc(c.peers, func(name string, _ *peer) bool { return len(targets.Peers[name]) == 0 })
	for name, ports := range targets.Peers {
		if c.peers[name] == nil && len(ports) > 0 {
			c.peers[name] = &peer{}
		}
	}
}

// Findings returns the latest findings. The caller must not change them.
func (c *Checker) Findings() Findings {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.findings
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

// refresh works out the findings, and reports whether they have changed.
func (c *Checker) refresh() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	next := Findings{Pods: map[netip.Addr]reach.Pulse{}, Peers: map[string]election.Passage{}}
	for address, pods := range c.targets.Pods {
		next.Pods[address] = c.pods.Judge(pods)
	}
	for name, p := range c.peers {
		next.Peers[name] = p.passage()
	}
	same := maps.Equal(next.Pods, c.findings.Pods) && maps.Equal(next.Peers, c.findings.Peers)
	c.findings = next
	return !same
}

// Judge combines what a node finds of a Service's pods with what its peers find of the node.
// The pods' figure is not known for a Service whose pods are not tried.
//
// A node whose firewall drops forwarded packets still reaches the pods itself. So no address moves to a node until a peer has got through it.
func Judge(pods reach.Pulse, passage election.Passage) reach.Pulse {
	if !pods.Known() {
		pods.Figure = reach.Figure{Teams: 1, AtLeast: reach.TeamPoints, AtMost: reach.TeamPoints}
	}
	switch passage {
	case election.Closed:
		return reach.Pulse{Figure: reach.Figure{Teams: 1}, CutOff: true}
	case election.Unchecked:
		pods.AtLeast = 0
	case election.Open:
	}
	return pods
}
