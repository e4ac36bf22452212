package forwarding

import (
	"context"
	"math/rand/v2"
	"net/netip"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/berth-lb/berth/internal/feed/reachapi"
	"github.com/berth-lb/berth/internal/speaker/election"
)

func at(host byte, port uint16) netip.AddrPort {
	return netip.AddrPortFrom(netip.AddrFrom4([4]byte{192, 0, 2, host}), port)
}

const ownHost, peerHost, podHost, refusingHost, silentHost = 1, 2, 3, 4, 5

// chances gives the chance that an attempt on a host gets through.
type chances map[byte]float64

// simulatedNode is a checker on a simulated network, on synctest's clock.
type simulatedNode struct {
	*Checker
	networkMu sync.Mutex
	random    *rand.Rand
	chances   chances
	attempts  int
}

func startNode(t *testing.T, targets map[netip.Addr]Target) *simulatedNode {
	n := &simulatedNode{random: rand.New(rand.NewPCG(1, 1)), chances: chances{ownHost: 1, peerHost: 1, podHost: 1}}
	n.Checker = NewChecker(n.attempt, func() {})
	n.Watch(targets)
	var running sync.WaitGroup
	running.Go(func() { n.Run(t.Context()) })
	t.Cleanup(running.Wait)
	return n
}

func address(n uint16) netip.Addr { return netip.AddrFrom4([4]byte{198, 18, byte(n >> 8), byte(n)}) }

func onePeer() map[netip.Addr]Target {
	return map[netip.Addr]Target{address(0): {Peer: "peer", NodePorts: []NodePort{{Peer: at(peerHost, 30000), Own: at(ownHost, 30000)}}}}
}

// set changes the chances, and returns the number of attempts since it was last called.
func (n *simulatedNode) set(next chances) int {
	n.networkMu.Lock()
	defer n.networkMu.Unlock()
	attempts := n.attempts
	n.chances, n.attempts = next, 0
	return attempts
}

func (n *simulatedNode) attempt(_ context.Context, to netip.AddrPort) reachapi.Outcome {
	n.networkMu.Lock()
	n.attempts++
	passes := n.random.Float64() < n.chances[to.Addr().As4()[3]]
	n.networkMu.Unlock()
	if to.Addr().As4()[3] == refusingHost {
		return reachapi.Refused
	}
	if passes {
		return reachapi.Connected
	}
	time.Sleep(reachapi.Timeout)
	return reachapi.Silent
}

// longestAs watches the peer for the given time, and returns the longest stretch for which it had the given state.
func (n *simulatedNode) longestAs(state election.Forwarding, during time.Duration) time.Duration {
	const step = 250 * time.Millisecond
	var longest, current time.Duration
	for range during / step {
		time.Sleep(step)
		current += step
		if n.Results()[address(0)].Peer.Forwarding != state {
			current = 0
		}
		longest = max(longest, current)
	}
	return longest
}

func (n *simulatedNode) expectAfter(t *testing.T, wait time.Duration, want election.Forwarding) {
	t.Helper()
	time.Sleep(wait)
	got := n.Results()[address(0)].Peer.Forwarding
	if got != want {
		t.Fatalf("after %v the peer's state is %d, want %d", wait, got, want)
	}
}

func TestPeerThatForwardsNothingIsFoundBroken(t *testing.T) {
	for name, own := range map[string]float64{"the pods are elsewhere": 1, "a third of the pods are on the peer": 2.0 / 3} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				n := startNode(t, onePeer())
				n.expectAfter(t, 2*time.Second, election.ForwardingWorks)
				n.set(chances{ownHost: own})
				n.expectAfter(t, 7*time.Second, election.ForwardingBroken)
				n.expectAfter(t, time.Minute, election.ForwardingBroken)
				n.set(chances{ownHost: 1, peerHost: 1})
				n.expectAfter(t, 2*time.Second, election.ForwardingWorks)
			})
		})
	}
}

func TestOldSuccessesDoNotShowThatAPeerForwards(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := startNode(t, onePeer())
		n.expectAfter(t, 2*time.Second, election.ForwardingWorks)
		n.set(nil)
		n.expectAfter(t, 5*time.Second, election.ForwardingUnknown)
	})
}

func TestPacketLossAndDeadPodsDoNotMakeAPeerBroken(t *testing.T) {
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
					during := n.longestAs(election.ForwardingBroken, 2*time.Minute)
					n.set(chances{ownHost: 1, peerHost: 1})
					// A holder gives way after 3 s.
					broken := max(during, n.longestAs(election.ForwardingBroken, 10*time.Second))
					if broken > time.Second {
						t.Fatalf("the peer counted as broken for %v", broken)
					}
				}
			})
		})
	}
}

func TestRefusalsDoNotMakeAPeerBroken(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		targets := onePeer()
		targets[address(0)].NodePorts[0].Peer = at(refusingHost, 30000)
		startNode(t, targets).expectAfter(t, time.Minute, election.ForwardingUnknown)
	})
}

func TestOneAddressSaysNothingOfAnother(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		targets := onePeer()
		targets[address(1)] = Target{Peer: "peer", NodePorts: []NodePort{{Peer: at(silentHost, 30001), Own: at(ownHost, 30001)}}}
		n := startNode(t, targets)
		n.expectAfter(t, 10*time.Second, election.ForwardingWorks)
		got := n.Results()[address(1)].Peer
		if got != (election.PeerCheck{Node: "peer", Forwarding: election.ForwardingBroken}) {
			t.Errorf("the address that does not get through has the result %+v", got)
		}
	})
}

func TestSilentLocalPodsAreReportedButNotCompared(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := startNode(t, map[netip.Addr]Target{address(0): {Pods: []netip.AddrPort{at(silentHost, 80)}, Local: true}})
		time.Sleep(5 * time.Second)
		got := n.Results()[address(0)].Pods
		if !got.CutOff || got.AtMost != reachapi.TeamPoints {
			t.Errorf("the result is %+v", got)
		}
	})
}

func TestWorkIsBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		targets := map[netip.Addr]Target{}
		for i := range uint16(500) {
			targets[address(i)] = Target{
				Pods: []netip.AddrPort{at(podHost, i)}, Peer: "peer", NodePorts: []NodePort{{Peer: at(peerHost, i), Own: at(ownHost, i)}},
			}
		}
		n := startNode(t, targets)
		n.set(chances{ownHost: 1})
		time.Sleep(time.Minute)
		perSecond := n.set(nil) / 60
		if perSecond > 600 {
			t.Errorf("there were %d attempts a second, want at most 200 each on the pods, the peer and this node", perSecond)
		}
		for address := range targets {
			result := n.Results()[address]
			if !result.Pods.CutOff || result.Peer.Forwarding != election.ForwardingBroken {
				t.Fatalf("the pod and the peer of %s are silent, but the result is %+v", address, result)
			}
		}
	})
}
