package doctor

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/feed/speakerapi"
)

// This file collects the IP ranges that the nodes depend on, from what their speakers report. ranges.go compares those
// ranges with the pools and the cluster's CIDRs. A gateway here is a router, and a route is a kernel route.

// rangeKind is what a node uses a range of addresses for. Its value appears in the summaries of findings.
type rangeKind string

const (
	kindLAN         rangeKind = "the LAN"
	kindNodeAddress rangeKind = "a node's address"
	kindGateway     rangeKind = "a gateway"
	kindRoute       rangeKind = "a route"
	kindDNSServer   rangeKind = "a DNS server"
)

// nodeRange is a range of addresses, or a single address, that a node depends on. Pools and the cluster's CIDRs must not overlap it.
type nodeRange struct {
	kind   rangeKind
	prefix netip.Prefix
	// via is the gateway of a route, if the route has one.
	via netip.Addr
	// title names the range in a message, as in "the gateway 192.168.1.1".
	title string
}

// nodeRanges is the ranges that the nodes depend on.
type nodeRanges struct {
	// all has each range once, in the order in which the ranges were found.
	all []nodeRange
	// nodes has the names of the nodes that use each range.
	nodes map[nodeRange][]string
}

func (n *nodeRanges) add(node string, used nodeRange) {
	if n.nodes[used] == nil {
		n.all = append(n.all, used)
	}
	n.nodes[used] = append(n.nodes[used], node)
}

func (n *nodeRanges) addAddress(node string, kind rangeKind, noun string, ip netip.Addr) {
	n.add(node, nodeRange{kind: kind, prefix: netip.PrefixFrom(ip, ip.BitLen()), title: noun + " " + ip.String()})
}

// describe names a range and its nodes, as in "the gateway 192.168.1.1 of nodes node1, node2".
func (n *nodeRanges) describe(used nodeRange) string {
	return used.title + " of " + nounAndNames("node", n.nodes[used])
}

// findNodeRanges collects the nodes' LANs, addresses, gateways, routes and DNS servers.
// It leaves out what the CNI, kube-proxy and Berth set up, because those are meant to be inside the cluster's ranges.
func (e *examination) findNodeRanges() *nodeRanges {
	podRanges, serviceRanges := e.podRanges(), e.serviceRanges()
	// A Service with port 53 is taken to be the cluster's DNS, which a node may use as its own DNS server.
	clusterDNSIPs := map[string]bool{}
	for _, service := range e.Services {
		for _, ip := range service.Spec.ClusterIPs {
			clusterDNSIPs[ip] = slices.ContainsFunc(service.Spec.Ports, func(port corev1.ServicePort) bool { return port.Port == 53 })
		}
	}
	nodeIPs := map[netip.Addr]bool{}
	for _, node := range e.Nodes {
		for _, ip := range slices.Concat(plan.NodeIPs(node), e.nodeRecords[node.Name].Former) {
			nodeIPs[ip] = true
		}
	}

	found := &nodeRanges{nodes: map[nodeRange][]string{}}
	for _, node := range e.Nodes {
		record := e.nodeRecords[node.Name]
		var connectedSubnets []netip.Prefix
		for _, link := range record.Interfaces {
			for _, prefix := range link.Prefixes {
				subnet := prefix.Masked()
				connectedSubnets = append(connectedSubnets, subnet)
				if isClusterNetwork(node, link, prefix) || e.isVirtualIP(prefix.Addr()) {
					continue
				}
				if !prefix.IsSingleIP() {
					found.add(node.Name, nodeRange{kind: kindLAN, prefix: subnet, title: fmt.Sprintf("the LAN %s on %s", subnet, link.Name)})
				}
				found.addAddress(node.Name, kindNodeAddress, "the address", prefix.Addr())
			}
		}
		for _, ip := range internalIPs(node) {
			found.addAddress(node.Name, kindNodeAddress, "the address", ip)
		}
		for _, route := range record.Routes {
			// Skip the routes that the cluster has set up. A route to pods goes through another node, or through an
			// overlay, whose next hop is a pod IP on none of this node's subnets.
			viaOverlay := anyContains(podRanges, route.Via) && !anyContains(connectedSubnets, route.Via)
			leadsToPods := anyContains(podRanges, route.To.Addr()) && (nodeIPs[route.Via] || viaOverlay)
			isClusterRange := slices.Contains(podRanges, route.To) || slices.Contains(serviceRanges, route.To)
			if leadsToPods || isClusterRange || isClusterInterface(route.Interface) {
				continue
			}
			title := fmt.Sprintf("the route to %s on %s", route.To, route.Interface)
			if route.Via.IsValid() {
				title = fmt.Sprintf("the route to %s via %s", route.To, route.Via)
				found.addAddress(node.Name, kindGateway, "the gateway", route.Via)
			}
			// A default route overlaps everything, so it is left out. A VPN writes its default route as two routes of length 1.
			isDefault := route.To.Bits() <= 1
			isOwnSubnet := !route.Via.IsValid() && slices.Contains(connectedSubnets, route.To)
			if !isDefault && !isOwnSubnet {
				found.add(node.Name, nodeRange{kind: kindRoute, prefix: route.To, via: route.Via, title: title})
			}
		}
		for _, server := range record.DNS {
			if server.IsGlobalUnicast() && !clusterDNSIPs[server.String()] && !e.isVirtualIP(server) {
				found.addAddress(node.Name, kindDNSServer, "the DNS server", server)
			}
		}
	}
	return found
}

// isClusterNetwork reports whether an interface's address is on a pod bridge, an overlay or a local scope, and so is not on a LAN.
func isClusterNetwork(node *corev1.Node, link speakerapi.Interface, prefix netip.Prefix) bool {
	if slices.Contains(internalIPs(node), prefix.Addr()) {
		return false
	}
	inPodCIDR := slices.ContainsFunc(parsePrefixes(node.Spec.PodCIDRs...), func(podCIDR netip.Prefix) bool {
		return podCIDR.Contains(prefix.Addr()) && prefix.Bits() >= podCIDR.Bits()
	})
	return inPodCIDR || isClusterInterface(link.Name) || !prefix.Addr().IsGlobalUnicast()
}

// isClusterInterface reports whether an interface is the loopback, or has a name that a well-known CNI or kube-proxy uses.
func isClusterInterface(name string) bool {
	namePrefixes := []string{
		"cni", "cbr", "flannel", "cali", "tunl", "vxlan.calico", "vxlan-v6.calico", "wireguard.cali", "wg-v6.cali", "bpfin.cali",
		"cilium_", "lxc", "kube-", "nodelocaldns", "veth", "weave", "antrea-", "ovn",
	}
	return name == "lo" || slices.ContainsFunc(namePrefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
}

// isVirtualIP reports whether Berth announces the address for a load balancer.
func (e *examination) isVirtualIP(address netip.Addr) bool {
	return slices.ContainsFunc(e.Plan.Balancers, func(balancer *plan.Balancer) bool {
		return slices.ContainsFunc(balancer.Announced, func(each plan.Address) bool { return each.IP == address })
	})
}
