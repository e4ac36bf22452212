package speaker

import (
	"maps"
	"net/netip"
	"slices"
	"testing"

	"github.com/berth-lb/berth/internal/lan"
	"github.com/berth-lb/berth/internal/speaker/forwarding"
	"github.com/berth-lb/berth/internal/speaker/health"
)

func TestForwardingTargets(t *testing.T) {
	tcp, udp := netip.MustParseAddr("192.0.2.101"), netip.MustParseAddr("192.0.2.102")
	pods := []netip.AddrPort{netip.MustParseAddrPort("10.244.0.1:8080")}
	candidates := []string{"a", "b", "c", "e"}
	config := &lan.Config{Nodes: map[string]lan.Node{}, Addresses: map[netip.Addr]lan.Address{
		tcp: {Nodes: candidates, Forwarding: lan.Forwarding{To: netip.AddrPortFrom(tcp, 80), Pods: pods, NodePort: 30080}},
		udp: {Nodes: candidates, Forwarding: lan.Forwarding{To: netip.AddrPortFrom(udp, 53), Pods: pods, UDP: true}},
	}}
	for i, name := range []string{"a", "b", "c", "d", "e"} {
		config.Nodes[name] = lan.Node{IPs: []netip.Addr{netip.IPv6Loopback(), netip.AddrFrom4([4]byte{192, 0, 2, byte(i + 1)})}}
	}

	node := localNode{name: "c", checks: fixedVerdicts{path: health.Verdict{Known: true, OK: true}}}
	targets := node.forwardingTargets(config)
	if len(targets.Pods) != 1 || !slices.Equal(targets.Pods[tcp], pods) {
		t.Errorf("the pods to try are %v, want those of the TCP Service", targets.Pods)
	}
	peers := slices.Sorted(maps.Keys(targets.Peers))
	want := []forwarding.NodePort{{Peer: netip.MustParseAddrPort("192.0.2.5:30080"), Own: netip.MustParseAddrPort("192.0.2.3:30080")}}
	if !slices.Equal(peers, []string{"a", "e"}) || !slices.Equal(targets.Peers["e"], want) {
		t.Errorf("the peers to try are %v, want the next two that may hold the address", targets.Peers)
	}

	node.checks = fixedVerdicts{path: health.Verdict{Known: true, OK: true, Finding: health.Untraceable}}
	targets = node.forwardingTargets(config)
	if len(targets.Pods)+len(targets.Peers) > 0 {
		t.Errorf("netfilter does not carry the traffic, but the targets are %+v", targets)
	}
}
