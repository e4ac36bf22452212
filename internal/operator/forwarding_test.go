package operator_test

import (
	"fmt"
	"net/netip"
	"reflect"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth-lb/berth/internal/control/children"
	"github.com/berth-lb/berth/internal/feed"
	"github.com/berth-lb/berth/internal/feed/speakerapi"
	"github.com/berth-lb/berth/internal/operator"
)

func TestSpeakersAreToldWhatKubeProxyShouldDo(t *testing.T) {
	t.Parallel()
	c := startCluster(t)
	c.apply(t, "apiVersion: v1\nkind: Node\nmetadata: {name: node1}")
	only := c.startOperator(t, operator.Options{Name: "only", Lead: alwaysLead}, nil)
	c.addTeam(t, "shop", "192.0.2.1-192.0.2.3")
	speaker := c.connectSpeaker(t, only.feedAddress)
	feedService := await[corev1.Service](t, c, berthSystem, children.FeedName, nil)
	reference := netip.AddrPortFrom(netip.MustParseAddr(feedService.Spec.ClusterIP), uint16(feedService.Spec.Ports[0].Port))
	expect := func(address string, want speakerapi.Forwarding) {
		t.Helper()
		speaker.awaitText(t, address)
		eventually(t, func() error {
			config, err := feed.DecodeConfig(speaker.document.Load())
			must(t, err)
			if got := config.Addresses[netip.MustParseAddr(address)].Forwarding; !reflect.DeepEqual(got, want) {
				return fmt.Errorf("%s has the forwarding %+v, want %+v", address, got, want)
			}
			return nil
		})
	}

	// kube-proxy gets an address that was asked for by name only once a speaker holds it.
	c.applyClaim(t, "shop", "web", "{addresses: [192.0.2.1]}")
	c.awaitReason(t, "shop", "web", provisioned)
	expect("192.0.2.1", speakerapi.Forwarding{Withheld: true})
	speaker.reportAddress("192.0.2.1", speakerapi.AddressState{Holding: true})
	expect("192.0.2.1", speakerapi.Forwarding{To: netip.MustParseAddrPort("192.0.2.1:80"), Reference: reference})

	c.apply(t, `
apiVersion: v1
kind: Service
metadata: {namespace: shop, name: dns, annotations: {berth.dev/addresses: 192.0.2.2}}
spec: {type: LoadBalancer, loadBalancerClass: berth.dev/berth, ports: [{name: dns, port: 53, protocol: UDP}]}`)
	expect("192.0.2.2", speakerapi.Forwarding{})
	c.apply(t, `
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {namespace: shop, name: dns, labels: {kubernetes.io/service-name: dns}}
addressType: IPv4
ports: [{name: dns, port: 53, protocol: UDP}]
endpoints:
- {addresses: [10.244.0.3], nodeName: node1, conditions: {ready: false, serving: true, terminating: true}}
- {addresses: [10.244.0.2], nodeName: node1, conditions: {ready: false}}
- {addresses: [10.244.0.1], nodeName: node1}`)
	want := speakerapi.Forwarding{
		To: netip.MustParseAddrPort("192.0.2.2:53"), UDP: true, Reference: reference,
		Endpoints: []speakerapi.Endpoint{{IP: netip.MustParseAddr("10.244.0.1")}, {IP: netip.MustParseAddr("10.244.0.3")}},
		Pods:      []netip.AddrPort{netip.MustParseAddrPort("10.244.0.1:53")},
	}
	expect("192.0.2.2", want)

	// A TCP port is preferred, since speakers can try it.
	c.apply(t, `
apiVersion: v1
kind: Service
metadata: {namespace: shop, name: both, annotations: {berth.dev/addresses: 192.0.2.3}}
spec:
  type: LoadBalancer
  loadBalancerClass: berth.dev/berth
  ports: [{name: udp, port: 53, protocol: UDP}, {name: tcp, port: 53, protocol: TCP, nodePort: 30053}]`)
	const sliceOfBoth = `
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {namespace: shop, name: both, labels: {kubernetes.io/service-name: both}}
addressType: IPv4
ports: [{name: udp, port: 5353, protocol: UDP}, {name: tcp, port: 5354, protocol: TCP}]
endpoints:
- addresses: [10.244.0.4]`
	c.apply(t, sliceOfBoth)
	both := speakerapi.Forwarding{
		To: netip.MustParseAddrPort("192.0.2.3:53"), Reference: reference, NodePorts: []uint16{30053},
		Endpoints: []speakerapi.Endpoint{{IP: netip.MustParseAddr("10.244.0.4")}},
		Pods:      []netip.AddrPort{netip.MustParseAddrPort("10.244.0.4:5354")},
	}
	expect("192.0.2.3", both)

	// With affinity, a node sends every check to the same pod.
	c.patch(t, await[corev1.Service](t, c, "shop", "both", nil), `{"spec":{"sessionAffinity":"ClientIP"}}`)
	both.NodePorts = nil
	expect("192.0.2.3", both)

	// With hints, a node need not reach every pod.
	c.apply(t, sliceOfBoth+"\n  hints: {forZones: [{name: a}]}")
	both.Pods = nil
	expect("192.0.2.3", both)

	// Source ranges may close the address to the nodes.
	service := await[corev1.Service](t, c, "shop", "dns", nil)
	c.patch(t, service, `{"spec":{"externalTrafficPolicy":"Local","loadBalancerSourceRanges":["198.51.100.0/24"]}}`)
	want.To = netip.AddrPortFrom(netip.MustParseAddr(service.Spec.ClusterIP), 53)
	want.Endpoints[0].Node, want.Endpoints[1].Node = "node1", "node1"
	want.Pods, want.LocalPods = nil, map[string][]netip.AddrPort{"node1": want.Pods}
	expect("192.0.2.2", want)

	// kube-proxy writes no rules for a Service that names another proxy.
	c.patch(t, service, `{"metadata":{"labels":{"service.kubernetes.io/service-proxy-name":"cilium"}}}`)
	expect("192.0.2.2", speakerapi.Forwarding{})
}
