package operator

import (
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/berth-lb/berth/internal/control/children"
	"github.com/berth-lb/berth/internal/control/endpoints"
	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/feed/speakerapi"
	"github.com/berth-lb/berth/internal/routing"
)

// This file turns a view (a snapshot of the cluster with its plan) into the speakers' config. To offer an address to a
// node is to list that node as one that may hold the address. The speakers then choose the holder among themselves.

// speakerConfig returns the speakers' config, which lists the nodes that may hold each address.
// It ignores a Node's Ready condition, because the speakers decide among themselves whether a node can serve.
func (v *view) speakerConfig(cluster speakerapi.Cluster) speakerapi.Config {
	config := speakerapi.Config{
		Cluster:   cluster,
		Nodes:     map[string]speakerapi.Node{},
		Addresses: map[netip.Addr]speakerapi.Address{},
	}
	for name, node := range v.nodes {
		config.Nodes[name] = speakerapi.Node{IPs: plan.NodeIPs(node)}
	}
	var endpointNodes map[types.NamespacedName][]string
	if len(v.Plan.Services) > 0 {
		endpointNodes = nodesWithEndpoints(v.EndpointSlices)
	}
	cordons := findCordons(v.Snapshot)
	for _, balancer := range v.Plan.Balancers {
		for _, address := range balancer.Announced {
			entry := speakerapi.Address{Owner: balancer.Object.Name, Network: address.Network}
			if balancer.Claim != nil {
				v.offerToProxyNodes(&entry, address)
			} else {
				// The first Service owns the address, and any others share it.
				service := balancer.Services[0]
				v.offerToServiceNodes(&entry, address, service.Stored, endpointNodes[service.Key()])
				// With externalTrafficPolicy Local, cordons need no handling: a drain evicts the pods, and the address follows them.
				if service.Stored.Spec.ExternalTrafficPolicy != corev1.ServiceExternalTrafficPolicyLocal {
					entry.Nodes = cordons.filterNodes(entry.Nodes, storedHolder(balancer, address.IP))
				}
			}
			slices.Sort(entry.Nodes)
			entry.Nodes = slices.Compact(entry.Nodes)
			config.Addresses[address.IP] = entry
		}
	}
	v.addForwarding(config.Addresses)
	return config
}

// offerToProxyNodes offers a claim's address to the nodes that have one of its proxies.
func (v *view) offerToProxyNodes(entry *speakerapi.Address, address plan.Address) {
	child := plan.ChildName(entry.Owner)
	entry.NeedsProxy = true
	if service := v.ownServices[child]; service != nil {
		entry.HealthCheckPort = uint16(service.Spec.HealthCheckNodePort)
	}
	for _, pod := range v.proxyPods[child] {
		node := v.nodes[pod.Spec.NodeName]
		if node == nil || !address.AllowsNode(node) || children.IsOnHost(pod) {
			continue
		}
		entry.Nodes = append(entry.Nodes, node.Name)
		ips := children.IPs(pod)
		if len(ips) > 0 && !isListedAtOldIP(ips, v.endpointSliceIPs[pod.Name]) {
			entry.Proxies = append(entry.Proxies, speakerapi.Proxy{
				Node:     node.Name,
				Admin:    netip.AddrPortFrom(ips[0], routing.AdminPort),
				Draining: pod.DeletionTimestamp != nil,
			})
		}
	}
}

// isListedAtOldIP reports whether an EndpointSlice lists a pod at an IP that the pod no longer has, as after its node restarts.
// kube-proxy still sends clients to that IP, which may now be another team's pod. kube-proxy's health check does not show the problem.
func isListedAtOldIP(ips []netip.Addr, listed []string) bool {
	return slices.ContainsFunc(listed, func(address string) bool {
		return !slices.ContainsFunc(ips, func(ip netip.Addr) bool { return ip.String() == address })
	})
}

// offerToServiceNodes offers a Service's address to the nodes that can forward to its pods. With externalTrafficPolicy
// Local, only the nodes that run one of the pods can. endpointNodes lists those nodes.
func (v *view) offerToServiceNodes(entry *speakerapi.Address, address plan.Address, service *corev1.Service, endpointNodes []string) {
	local := service.Spec.ExternalTrafficPolicy == corev1.ServiceExternalTrafficPolicyLocal
	entry.HealthCheckPort = uint16(service.Spec.HealthCheckNodePort)
	for _, node := range v.Nodes {
		_, excluded := node.Labels[corev1.LabelNodeExcludeBalancers]
		if excluded || !address.AllowsNode(node) {
			continue
		}
		if !local || slices.Contains(endpointNodes, node.Name) {
			entry.Nodes = append(entry.Nodes, node.Name)
		}
	}
}

// nodesWithEndpoints returns, for each Service, the node of each of its endpoints.
func nodesWithEndpoints(endpointSlices []*discoveryv1.EndpointSlice) map[types.NamespacedName][]string {
	nodes := map[types.NamespacedName][]string{}
	for _, slice := range endpointSlices {
		service := endpoints.ServiceOf(slice)
		for _, endpoint := range slice.Endpoints {
			if endpoint.NodeName != nil {
				nodes[service] = append(nodes[service], *endpoint.NodeName)
			}
		}
	}
	return nodes
}
