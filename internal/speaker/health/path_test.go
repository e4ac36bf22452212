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

// tracedNode runs the check of one path against rules in memory, which take their endpoints in turn.
type tracedNode struct {
	t       *testing.T
	monitor *Monitor
	path    Path

	mu      sync.Mutex
	leadsTo []byte
	err     error
	// bypassed says that connections do not go through the rules.
	bypassed bool
	traces   int
}

func newTracedNode(t *testing.T, toProxies bool) *tracedNode {
	n := &tracedNode{t: t, monitor: NewMonitor(slog.New(slog.DiscardHandler), func() {})}
	n.path = Path{Node: "here", ToProxies: toProxies}
	n.path.To, n.path.Reference = netip.AddrPortFrom(host(), 80), netip.MustParseAddrPort("10.96.0.2:9443")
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

func (n *tracedNode) program(err error, pods ...byte) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.err, n.leadsTo = err, pods
}

func (n *tracedNode) list(endpoints ...speakerapi.Endpoint) {
	path := n.path
	path.Endpoints = endpoints
	n.monitor.Watch(Targets{Paths: map[netip.Addr]Path{host(): path}})
}

func (n *tracedNode) after(d time.Duration, want Verdict) {
	n.t.Helper()
	time.Sleep(d)
	synctest.Wait()
	got := n.monitor.Path(host())
	got.Problem = ""
	if got != want {
		n.t.Fatalf("the verdict is %+v, want %+v", got, want)
	}
}

func TestRulesMustLeadToThisNodesProxy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := newTracedNode(t, true)
		n.list(onNode("here", 1), onNode("there", 2))
		n.after(0, Verdict{Finding: Missing})
		n.after(time.Minute, Verdict{Known: true, Finding: Missing})
		n.program(nil, 2)
		n.after(time.Minute, Verdict{Known: true, Finding: Missing})
		n.program(nil, 1, 2)
		n.after(2*slowPoll, passed())

		before := n.traces
		n.list(onNode("here", 1), onNode("there", 3))
		n.after(time.Hour, passed())
		if n.traces != before {
			t.Errorf("%d packets were sent while nothing changed for this node", n.traces-before)
		}
	})
}

func TestVerdictOnRulesEndsWithTheProxyThatTheyLeadTo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := newTracedNode(t, true)
		n.program(nil, 1)
		n.list(onNode("here", 1))
		n.after(0, passed())
		n.list(onNode("here", 1), onNode("here", 2))
		n.after(time.Minute, passed())
		n.list(speakerapi.Endpoint{IP: podIP(1), Node: "here", Terminating: true}, onNode("here", 2))
		n.after(0, Verdict{Known: true, Finding: Outdated})

		// Rules that have both proxies would lose half of the clients.
		n.program(nil, 1, 2)
		n.list(onNode("here", 2))
		n.after(time.Minute, Verdict{Known: true, Finding: Outdated})
		n.program(conntrack.ErrNoRoute)
		n.after(time.Minute, Verdict{Known: true, Finding: Outdated})
		n.program(nil, 2)
		n.after(2*slowPoll, passed())
	})
}

func TestServiceGivesKubeProxyTimeForEachEndpoint(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := newTracedNode(t, false)
		n.program(nil, 1)
		n.list(onNode("", 1))
		n.after(0, passed())
		for pod := byte(2); pod < 10; pod++ {
			n.list(onNode("", pod))
			n.after(catchUp-time.Second, passed())
			n.program(nil, pod)
		}

		// kube-proxy is ahead of the speaker.
		n.program(nil, 20)
		n.after(time.Minute, passed())

		n.list(onNode("", 20))
		n.after(time.Minute, passed())
		n.list()
		n.after(time.Minute, passed())

		n.list(onNode("", 20))
		n.after(time.Minute, passed())
		n.list(onNode("", 21))
		n.after(catchUp, Verdict{Known: true, Finding: Outdated})
	})
}

func TestOldRulesDoNotCountWhereConnectionsBypassThem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := newTracedNode(t, true)
		n.bypassed = true
		n.program(nil, 1)
		n.list(onNode("here", 1))
		n.after(0, passed())
		n.list(onNode("here", 2))
		n.after(0, Verdict{Known: true, OK: true, Finding: Untraceable})
	})
}

// A node's own packets go to any node's endpoints, whatever the Service's external traffic policy.
func TestEndpointThatNowServesOnlyAnotherNodeIsNotRetired(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := newTracedNode(t, false)
		n.program(nil, 1, 2)
		n.list(onNode("", 1), onNode("", 2))
		n.after(0, passed())
		n.list(onNode("here", 1), onNode("there", 2))
		n.after(time.Minute, passed())
	})
}

func TestNodeThatCannotBeTracedIsNotFailed(t *testing.T) {
	untraceable := Verdict{Known: true, OK: true, Finding: Untraceable}
	for name, prepare := range map[string]func(*tracedNode){
		"no capability":      func(n *tracedNode) { n.err = os.ErrPermission },
		"another data plane": func(n *tracedNode) { n.bypassed = true },
		"rules left behind":  func(n *tracedNode) { n.bypassed, n.leadsTo = true, []byte{9} },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				n := newTracedNode(t, true)
				prepare(n)
				n.list(onNode("here", 1))
				n.after(0, untraceable)
			})
		})
	}
	t.Run("a firewall", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			n := newTracedNode(t, true)
			n.program(conntrack.ErrDropped)
			n.list(onNode("here", 1))
			n.after(catchUp-time.Second, Verdict{Finding: Dropped})
			n.after(2*time.Second, untraceable)
			n.program(nil, 1)
			n.after(2*slowPoll, passed())
		})
	})
}

// kube-proxy rejects packets for a Service with no endpoints. One that went stale then goes on doing so.
func TestRejectingRuleIsNotTakenForAFirewall(t *testing.T) {
	pod := netip.AddrPortFrom(podIP(1), 8080)
	for name, c := range map[string]struct {
		toPod error
		want  Verdict
	}{
		"kube-proxy": {nil, Verdict{Known: true, Finding: Missing}},
		"a firewall": {conntrack.ErrDropped, Verdict{Known: true, OK: true, Finding: Untraceable}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				n := newTracedNode(t, false)
				n.path.Pods = []netip.AddrPort{pod}
				n.monitor.trace = func(to netip.AddrPort, _ bool) (conntrack.Flow, error) {
					if to == pod {
						return conntrack.Flow{To: to, Endpoint: to}, c.toPod
					}
					return conntrack.Flow{}, conntrack.ErrDropped
				}
				n.list(onNode("", 1))
				n.after(time.Minute, c.want)
			})
		})
	}
}

// A node that counts as untraceable would not check the pods, and so would keep an address that it cannot serve.
func TestServiceWithNoRouteToItsPodsCountsAsTraced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := newTracedNode(t, false)
		n.program(conntrack.ErrNoRoute)
		n.list(onNode("", 1))
		n.after(0, passed())
	})
}
