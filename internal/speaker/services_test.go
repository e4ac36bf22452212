package speaker

import (
	"net/netip"
	"reflect"
	"testing"

	"github.com/berth-lb/berth/internal/feed/speakerapi"
	"github.com/berth-lb/berth/internal/speaker/forwarding"
	"github.com/berth-lb/berth/internal/speaker/health"
)

func TestForwardingTargets(t *testing.T) {
	tcp, udp := netip.MustParseAddr("192.0.2.101"), netip.MustParseAddr("192.0.2.102")
	pods := []netip.AddrPort{netip.MustParseAddrPort("10.244.0.1:8080")}
	candidates := []string{"e", "a", "b", "c"}
	config := &speakerapi.Config{Nodes: map[string]speakerapi.Node{}, Addresses: map[netip.Addr]speakerapi.Address{
		tcp: {Nodes: candidates, Forwarding: speakerapi.Forwarding{To: netip.AddrPortFrom(tcp, 80), Pods: pods, NodePorts: []uint16{30080}}},
		udp: {Nodes: candidates, Forwarding: speakerapi.Forwarding{To: netip.AddrPortFrom(udp, 53), Pods: pods, UDP: true}},
	}}
	for i, name := range []string{"a", "b", "c", "d", "e"} {
		config.Nodes[name] = speakerapi.Node{IPs: []netip.Addr{netip.IPv6Loopback(), netip.AddrFrom4([4]byte{192, 0, 2, byte(i + 1)})}}
	}
	through := func(peer, ip string) map[netip.Addr]forwarding.Target {
		port := forwarding.NodePort{Peer: netip.MustParseAddrPort(ip + ":30080"), Own: netip.MustParseAddrPort("192.0.2.3:30080")}
		return map[netip.Addr]forwarding.Target{tcp: {Pods: pods, Peer: peer, NodePorts: []forwarding.NodePort{port}}}
	}
	traced := health.Result{Known: true, OK: true}

	for name, c := range map[string]struct {
		path   health.Result
		silent []string
		want   map[netip.Addr]forwarding.Target
	}{
		"the next node that may hold the address": {traced, nil, through("e", "192.0.2.5")},
		"that node is silent":                     {traced, []string{"e"}, through("a", "192.0.2.1")},
		"every other node is silent":              {traced, []string{"a", "b", "e"}, map[netip.Addr]forwarding.Target{tcp: {Pods: pods}}},
		"netfilter does not carry the traffic": {
			health.Result{Known: true, OK: true, Diagnosis: health.Untraceable}, nil, map[netip.Addr]forwarding.Target{},
		},
	} {
		got := localNode{name: "c", checks: fixedResults{trace: c.path}}.forwardingTargets(config, c.silent)
		if !reflect.DeepEqual(got, c.want) {
			t.Errorf("%s: the targets are %+v, want %+v", name, got, c.want)
		}
	}
}
