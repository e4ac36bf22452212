// Package forwarding checks that nodes forward a Service's clients to its pods. The loop in package speaker calls it,
// and the election combines the results.
//
// It makes two checks for each address, because neither is enough alone. The node tries the pods itself, which shows
// exactly which pods it can reach. It also connects through one peer's node ports, which is the path that a client
// takes.
//
// A peer is another node that may hold the address. An attempt is one TCP connection that is opened and closed again.
// Attempts begin at each tick, which is handshake.Tick long. A score says how many of the pods a node reaches.
//
// Start with forwarding.go, which has the Checker and the first check. peers.go has the second check.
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
	// Local is true if each node sends clients only to its own pods.
	Local bool
	// Peer names the node to connect through.
	Peer      string
	NodePorts []NodePort
}

// NodePort is one of a Service's node ports, at the peer's IP and at this node's own IP.
type NodePort struct{ Peer, Own netip.AddrPort }

// Result is what the checks of one address have shown so far.
type Result struct {
	// Pods says how many of the pods this node reaches. If nodes cannot be compared by their pods, the score is the
	// highest possible.
	Pods reachapi.Status
	// Peer says whether the peer forwards connections to the Service.
	Peer election.PeerCheck
}

// Checker runs the checks. It is safe for concurrent use.
type Checker struct {
	try      handshake.Func
	pods     *handshake.Monitor
	onChange func()

	mu      sync.Mutex
	targets map[netip.Addr]Target
	peers   map[netip.Addr]*peer
	results map[netip.Addr]Result
}

// NewChecker returns a checker that opens its connections with the function try. It calls onChange, from Run's
// goroutine, after its results change.
func NewChecker(try handshake.Func, onChange func()) *Checker {
	return &Checker{try: try, pods: handshake.NewMonitor(try), onChange: onChange}
}

// Watch replaces the targets. Pods and peers that are still checked keep their results.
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
			c.onChange()
		}
	})
}

// refresh works out the results, and reports whether they have changed.
func (c *Checker) refresh() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	next := make(map[netip.Addr]Result, len(c.targets))
	for address, target := range c.targets {
		next[address] = Result{Pods: c.podStatus(target), Peer: c.peers[address].result()}
	}
	same := maps.Equal(next, c.results)
	c.results = next
	return !same
}

// podStatus scores how many of a target's pods this node reaches.
func (c *Checker) podStatus(target Target) reachapi.Status {
	// A score gives TeamPoints for each namespace, and a Service's pods are all in one namespace.
	fullScore := reachapi.Score{Teams: 1, AtLeast: reachapi.TeamPoints, AtMost: reachapi.TeamPoints}
	if len(target.Pods) == 0 {
		return reachapi.Status{Score: fullScore}
	}
	status := c.pods.Status(target.Pods)
	if target.Local {
		// Each node tries different pods, so the scores cannot be compared. Only CutOff is kept, which says that no pod
		// answers.
		status.Score = fullScore
		return status
	}
	// Scores are compared only if they are for the same pods, so the score carries a checksum of the pods.
	var names []byte
	for _, pod := range target.Pods {
		names = pod.AppendTo(names)
	}
	status.Sample = uint8(crc32.ChecksumIEEE(names)%255 + 1) // Zero would mean that there is no checksum.
	return status
}
