package health

import (
	"log/slog"
	"net/netip"
	"os"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/berth-lb/berth/internal/feed/speakerapi"
	"github.com/berth-lb/berth/internal/speaker/conntrack"
)

func podIP(n byte) netip.Addr { return netip.AddrFrom4([4]byte{10, 244, 0, n}) }

func onNode(node string, n byte) speakerapi.Endpoint {
	return speakerapi.Endpoint{IP: podIP(n), Node: node}
}

// tracedNode runs one trace check against simulated rules, which choose their endpoints in turn.
type tracedNode struct {
	t       *testing.T
	monitor *Monitor
	target  TraceTarget

	mu      sync.Mutex
	leadsTo []byte
	err     error
	// bypassed is true if connections do not go through the rules.
	bypassed bool
	traces   int
}

func newTracedNode(t *testing.T, toProxies bool) *tracedNode {
	n := &tracedNode{t: t, monitor: NewMonitor(slog.New(slog.DiscardHandler), func() {})}
	n.target = TraceTarget{Node: "here", ToProxies: toProxies}
	n.target.To, n.target.Reference = netip.AddrPortFrom(host(), 80), netip.MustParseAddrPort("10.96.0.2:9443")
	n.monitor.trace = n.trace
	n.monitor.traceConnection = func(to netip.AddrPort) (conntrack.Flow, error) {
		if n.bypassed {
			return conntrack.Flow{}, os.ErrNotExist
		}
		return conntrack.Flow{To: to, Endpoint: netip.AddrPortFrom(podIP(250), 9443)}, nil
	}
	t.Cleanup(n.monitor.Close)
	return n
}

func (n *tracedNode) trace(to netip.AddrPort, _ bool) (conntrack.Flow, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.traces++
	flow := conntrack.Flow{To: to, Endpoint: to}
	if len(n.leadsTo) > 0 {
		flow.Endpoint = netip.AddrPortFrom(podIP(n.leadsTo[n.traces%len(n.leadsTo)]), 80)
	}
	if n.err != nil {
		return conntrack.Flow{}, n.err
	}
	return flow, nil
}

// setRules makes the rules lead to the given pods. If err is not nil, every trace fails with it.
func (n *tracedNode) setRules(err error, pods ...byte) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.err, n.leadsTo = err, pods
}

func (n *tracedNode) setEndpoints(endpoints ...speakerapi.Endpoint) {
	target := n.target
	target.Endpoints = endpoints
	n.monitor.Watch(Targets{Traces: map[netip.Addr]TraceTarget{host(): target}})
}

func (n *tracedNode) expectAfter(d time.Duration, want Result) {
	n.t.Helper()
	time.Sleep(d)
	synctest.Wait()
	got := n.monitor.TraceResult(host())
	got.Problem = ""
	if got != want {
		n.t.Fatalf("the result is %+v, want %+v", got, want)
	}
}

func TestRulesMustLeadToThisNodesProxy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := newTracedNode(t, true)
		n.setEndpoints(onNode("here", 1), onNode("there", 2))
		n.expectAfter(0, Result{Diagnosis: RulesMissing})
		n.expectAfter(time.Minute, Result{Known: true, Diagnosis: RulesMissing})
		n.setRules(nil, 2)
		n.expectAfter(time.Minute, Result{Known: true, Diagnosis: RulesMissing})
		n.setRules(nil, 1, 2)
		n.expectAfter(2*slowPoll, passed())

		before := n.traces
		n.setEndpoints(onNode("here", 1), onNode("there", 3))
		n.expectAfter(time.Hour, passed())
		if n.traces != before {
			t.Errorf("%d packets were sent while nothing changed for this node", n.traces-before)
		}
	})
}

func TestRulesAreOutdatedOnceTheProxyThatTheyLeadToStops(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := newTracedNode(t, true)
		n.setRules(nil, 1)
		n.setEndpoints(onNode("here", 1))
		n.expectAfter(0, passed())
		n.setEndpoints(onNode("here", 1), onNode("here", 2))
		n.expectAfter(time.Minute, passed())
		n.setEndpoints(speakerapi.Endpoint{IP: podIP(1), Node: "here", Terminating: true}, onNode("here", 2))
		n.expectAfter(0, Result{Known: true, Diagnosis: RulesOutdated})

		// Rules that have both proxies would lose half of the clients.
		n.setRules(nil, 1, 2)
		n.setEndpoints(onNode("here", 2))
		n.expectAfter(time.Minute, Result{Known: true, Diagnosis: RulesOutdated})
		n.setRules(conntrack.ErrNoRoute)
		n.expectAfter(time.Minute, Result{Known: true, Diagnosis: RulesOutdated})
		n.setRules(nil, 2)
		n.expectAfter(2*slowPoll, passed())
	})
}

func TestServiceGivesKubeProxyTimeForEachEndpoint(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := newTracedNode(t, false)
		n.setRules(nil, 1)
		n.setEndpoints(onNode("", 1))
		n.expectAfter(0, passed())
		for pod := byte(2); pod < 10; pod++ {
			n.setEndpoints(onNode("", pod))
			n.expectAfter(maxKubeProxyLag-time.Second, passed())
			n.setRules(nil, pod)
		}

		// kube-proxy is ahead of the speaker.
		n.setRules(nil, 20)
		n.expectAfter(time.Minute, passed())

		n.setEndpoints(onNode("", 20))
		n.expectAfter(time.Minute, passed())
		n.setEndpoints()
		n.expectAfter(time.Minute, passed())

		n.setEndpoints(onNode("", 20))
		n.expectAfter(time.Minute, passed())
		n.setEndpoints(onNode("", 21))
		n.expectAfter(maxKubeProxyLag, Result{Known: true, Diagnosis: RulesOutdated})
	})
}

func TestOldRulesDoNotCountWhereConnectionsBypassThem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := newTracedNode(t, true)
		n.bypassed = true
		n.setRules(nil, 1)
		n.setEndpoints(onNode("here", 1))
		n.expectAfter(0, passed())
		n.setEndpoints(onNode("here", 2))
		n.expectAfter(0, Result{Known: true, OK: true, Diagnosis: Untraceable})
	})
}

// A node's own packets go to any node's endpoints, whatever the Service's external traffic policy.
func TestEndpointThatNowServesOnlyAnotherNodeIsNotRetired(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := newTracedNode(t, false)
		n.setRules(nil, 1, 2)
		n.setEndpoints(onNode("", 1), onNode("", 2))
		n.expectAfter(0, passed())
		n.setEndpoints(onNode("here", 1), onNode("there", 2))
		n.expectAfter(time.Minute, passed())
	})
}

func TestNodeThatCannotBeTracedIsNotFailed(t *testing.T) {
	untraceable := Result{Known: true, OK: true, Diagnosis: Untraceable}
	for name, prepare := range map[string]func(*tracedNode){
		"no capability":      func(n *tracedNode) { n.err = os.ErrPermission },
		"another data plane": func(n *tracedNode) { n.bypassed = true },
		"rules left behind":  func(n *tracedNode) { n.bypassed, n.leadsTo = true, []byte{9} },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				n := newTracedNode(t, true)
				prepare(n)
				n.setEndpoints(onNode("here", 1))
				n.expectAfter(0, untraceable)
			})
		})
	}
	t.Run("a firewall", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			n := newTracedNode(t, true)
			n.setRules(conntrack.ErrDropped)
			n.setEndpoints(onNode("here", 1))
			n.expectAfter(maxKubeProxyLag-time.Second, Result{Diagnosis: PacketDropped})
			n.expectAfter(2*time.Second, untraceable)
			n.setRules(nil, 1)
			n.expectAfter(2*slowPoll, passed())
		})
	})
}

// kube-proxy rejects packets for a Service with no endpoints. If it then hangs, it goes on rejecting them.
func TestRejectingRuleIsNotTakenForAFirewall(t *testing.T) {
	pod := netip.AddrPortFrom(podIP(1), 8080)
	for name, c := range map[string]struct {
		toPod error
		want  Result
	}{
		"kube-proxy": {nil, Result{Known: true, Diagnosis: RulesMissing}},
		"a firewall": {conntrack.ErrDropped, Result{Known: true, OK: true, Diagnosis: Untraceable}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				n := newTracedNode(t, false)
				n.target.Pods = []netip.AddrPort{pod}
				n.monitor.trace = func(to netip.AddrPort, _ bool) (conntrack.Flow, error) {
					if to == pod {
						return conntrack.Flow{To: to, Endpoint: to}, c.toPod
					}
					return conntrack.Flow{}, conntrack.ErrDropped
				}
				n.setEndpoints(onNode("", 1))
				n.expectAfter(time.Minute, c.want)
			})
		})
	}
}

// A node that counts as untraceable would not check the pods, and so would keep an address that it cannot serve.
func TestServiceWithNoRouteToItsPodsCountsAsTraced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := newTracedNode(t, false)
		n.setRules(conntrack.ErrNoRoute)
		n.setEndpoints(onNode("", 1))
		n.expectAfter(0, passed())
	})
}
