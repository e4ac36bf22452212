package forwarding

import (
	"context"
	"math/rand/v2"
	"net/netip"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/berth-lb/berth/internal/reach"
	"github.com/berth-lb/berth/internal/speaker/election"
)

func at(host byte, port uint16) netip.AddrPort {
	return netip.AddrPortFrom(netip.AddrFrom4([4]byte{192, 0, 2, host}), port)
}

const ownHost, peerHost, podHost = 1, 2, 3

// chances gives the chance that an attempt on a host gets through.
type chances map[byte]float64

// simulatedNode is a checker on a simulated network, on synctest's clock.
type simulatedNode struct {
	*Checker
	guard    sync.Mutex
	random   *rand.Rand
	chances  chances
	attempts int
}

func startNode(t *testing.T, targets Targets) *simulatedNode {
	n := &simulatedNode{random: rand.New(rand.NewPCG(1, 1)), chances: chances{ownHost: 1, peerHost: 1, podHost: 1}}
	n.Checker = NewChecker(n.attempt, func() {})
	n.Watch(targets)
	var running sync.WaitGroup
	running.Go(func() { n.Run(t.Context()) })
	t.Cleanup(running.Wait)
	return n
}

func onePeer() Targets {
	return Targets{Peers: map[string][]NodePort{"peer": {{Peer: at(peerHost, 30000), Own: at(ownHost, 30000)}}}}
}

// set changes the chances, and returns the number of attempts since it was last called.
func (n *simulatedNode) set(next chances) int {
	n.guard.Lock()
	defer n.guard.Unlock()
	attempts := n.attempts
	n.chances, n.attempts = next, 0
	return attempts
}

func (n *simulatedNode) attempt(_ context.Context, to netip.AddrPort) reach.Outcome {
	n.guard.Lock()
	n.attempts++
	passes := n.random.Float64() < n.chances[to.Addr().As4()[3]]
	n.guard.Unlock()
	if passes {
		return reach.Connected
	}
	time.Sleep(reach.Timeout)
	return reach.Silent
}

// longestAs is the longest time for which the peer has the finding, during the given time.
func (n *simulatedNode) longestAs(finding election.Passage, during time.Duration) time.Duration {
	const step = 250 * time.Millisecond
	var longest, current time.Duration
	for range during / step {
		time.Sleep(step)
		current += step
		if n.Findings().Peers["peer"] != finding {
			current = 0
		}
		longest = max(longest, current)
	}
	return longest
}

func (n *simulatedNode) expectAfter(t *testing.T, wait time.Duration, want election.Passage) {
	t.Helper()
	time.Sleep(wait)
	got := n.Findings().Peers["peer"]
	if got != want {
		t.Fatalf("after %v the finding is %d, want %d", wait, got, want)
	}
}

func TestPeerThatForwardsNothingIsFoundClosed(t *testing.T) {
	for name, own := range map[string]float64{"the pods are elsewhere": 1, "a third of the pods are on the peer": 2.0 / 3} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				n := startNode(t, onePeer())
				n.expectAfter(t, 2*time.Second, election.Open)
				n.set(chances{ownHost: own})
				n.expectAfter(t, 7*time.Second, election.Closed)
				n.expectAfter(t, time.Minute, election.Closed)
				n.set(chances{ownHost: 1, peerHost: 1})
				n.expectAfter(t, 2*time.Second, election.Open)
			})
		})
	}
}

func TestPeerIsNotOpenOnOldEvidence(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := startNode(t, onePeer())
		n.expectAfter(t, 2*time.Second, election.Open)
		n.set(nil)
		n.expectAfter(t, 5*time.Second, election.Unchecked)
	})
}

func TestWhatDoesNotCloseAPeer(t *testing.T) {
	// A connection through the peer crosses its link four times, and is tried twice.
	const crossesFourTimes = 0.7 * 0.7 * 0.7 * 0.7
	const afterLoss = 1 - (1-crossesFourTimes)*(1-crossesFourTimes)
	for name, fault := range map[string]chances{
		"the peer loses 30% each way":      {ownHost: 1, peerHost: afterLoss},
		"the backend is down for everyone": {},
		"half of the pods are dead":        {ownHost: 0.5, peerHost: 0.5},
		"seven of eight pods are dead":     {ownHost: 0.125, peerHost: 0.125},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				n := startNode(t, onePeer())
				for range 5 {
					n.set(fault)
					during := n.longestAs(election.Closed, 2*time.Minute)
					n.set(chances{ownHost: 1, peerHost: 1})
					// A holder gives way after 3 s.
					closed := max(during, n.longestAs(election.Closed, 10*time.Second))
					if closed > time.Second {
						t.Fatalf("the peer was closed for %v", closed)
					}
				}
			})
		})
	}
}

func TestWorkIsBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		targets := onePeer()
		targets.Pods = map[netip.Addr][]netip.AddrPort{}
		for i := range uint16(1000) {
			targets.Pods[netip.AddrFrom4([4]byte{198, 18, byte(i >> 8), byte(i)})] = []netip.AddrPort{at(podHost, i)}
		}
		n := startNode(t, targets)
		n.set(nil)
		time.Sleep(time.Minute)
		perSecond := n.set(nil) / 60
		if perSecond > 210 {
			t.Errorf("there were %d attempts a second, want about 200", perSecond)
		}
		pods := n.Findings().Pods
		if len(pods) != len(targets.Pods) {
			t.Fatalf("there are findings for %d addresses, want %d", len(pods), len(targets.Pods))
		}
		for address, pulse := range pods {
			if !pulse.CutOff {
				t.Fatalf("the pod of %s is silent, but its finding is %+v", address, pulse)
			}
		}
	})
}

func TestJudge(t *testing.T) {
	points := func(n uint8) reach.Pulse { return reach.Pulse{Figure: reach.Figure{Teams: 1, AtLeast: n, AtMost: n}} }
	all, third, notTried := points(reach.TeamPoints), points(reach.TeamPoints/3), reach.Pulse{}
	for name, c := range map[string]struct {
		holder, standby reach.Pulse
		moves           bool
	}{
		"the holder reaches only its own pod":       {Judge(third, election.Open), Judge(all, election.Open), true},
		"the holder forwards nothing":               {Judge(all, election.Closed), Judge(third, election.Open), true},
		"the same, with the policy Local":           {Judge(notTried, election.Closed), Judge(notTried, election.Open), true},
		"the standby forwards nothing":              {Judge(third, election.Open), Judge(all, election.Closed), false},
		"nothing has passed through the standby":    {Judge(third, election.Open), Judge(all, election.Unchecked), false},
		"nothing has passed through a sound holder": {Judge(all, election.Unchecked), Judge(all, election.Open), false},
	} {
		if c.standby.ClearlyBetterThan(c.holder.Figure) != c.moves {
			t.Errorf("%s: the holder has %+v and the standby %+v; want a move: %t", name, c.holder, c.standby, c.moves)
		}
	}
}
