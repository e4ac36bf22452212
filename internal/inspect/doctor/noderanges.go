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

// rangeKind is what a node uses addresses for.
type rangeKind string

const (
	aLAN     rangeKind = "the LAN"
	anIP     rangeKind = "a node's address"
	aGateway rangeKind = "a gateway"
	aRoute   rangeKind = "a route"
	aServer  rangeKind = "a DNS server"
)

// nodeRange is addresses outside the cluster's ranges that some nodes depend on.
type nodeRange struct {
	kind   rangeKind
	prefix netip.Prefix
	via    netip.Addr
	what   string
}

func (n nodeRange) describe(users []string) string { return n.what + " of " + named("node", users) }

// rangesNodesUse lists them with the nodes of each, leaving out what the CNI and kube-proxy set up.
func (e *evidence) rangesNodesUse() (all []nodeRange, users map[nodeRange][]string) {
	users = map[nodeRange][]string{}
	podRanges, serviceRanges, clusterDNS, nodeIPs := e.podRanges(), e.serviceRanges(), map[string]bool{}, map[netip.Addr]bool{}
	for _, service := range e.Services {
		for _, ip := range service.Spec.ClusterIPs {
			clusterDNS[ip] = slices.ContainsFunc(service.Spec.Ports, func(port corev1.ServicePort) bool { return port.Port == 53 })
		}
	}
	for _, node := range e.Nodes {
		for _, ip := range slices.Concat(plan.NodeIPs(node), e.records[node.Name].Former) {
			nodeIPs[ip] = true
		}
	}
	for _, node := range e.Nodes {
		add := func(kind rangeKind, prefix netip.Prefix, via netip.Addr, what string) {
			each := nodeRange{kind, prefix, via, what}
			if users[each] == nil {
				all = append(all, each)
			}
			users[each] = append(users[each], node.Name)
		}
		one := func(kind rangeKind, ip netip.Addr, what string) {
			add(kind, netip.PrefixFrom(ip, ip.BitLen()), netip.Addr{}, what+" "+ip.String())
		}
		record := e.records[node.Name]
		var connected []netip.Prefix
		for _, each := range record.Interfaces {
			for _, prefix := range each.Prefixes {
				connected = append(connected, prefix.Masked())
				if ofCluster(node, each, prefix) || e.givenOut(prefix.Addr()) {
					continue
				}
				if !prefix.IsSingleIP() {
					add(aLAN, prefix.Masked(), netip.Addr{}, fmt.Sprintf("the LAN %s on %s", prefix.Masked(), each.Name))
				}
				one(anIP, prefix.Addr(), "the address")
			}
		}
		for _, ip := range internalIPs(node) {
			one(anIP, ip, "the address")
		}
		for _, route := range record.Routes {
			toPods := holds(podRanges, route.To.Addr()) && (nodeIPs[route.Via] || holds(podRanges, route.Via) && !holds(connected, route.Via))
			if toPods || cniInterface(route.Interface) || slices.Contains(podRanges, route.To) || slices.Contains(serviceRanges, route.To) {
				continue
			}
			what := fmt.Sprintf("the route to %s on %s", route.To, route.Interface)
			if route.Via.IsValid() {
				what = fmt.Sprintf("the route to %s via %s", route.To, route.Via)
				one(aGateway, route.Via, "the gateway")
			}
			// A VPN writes its default route as two halves.
			if route.To.Bits() > 1 && (route.Via.IsValid() || !slices.Contains(connected, route.To)) {
				add(aRoute, route.To, route.Via, what)
			}
		}
		for _, server := range record.DNS {
			if server.IsGlobalUnicast() && !clusterDNS[server.String()] && !e.givenOut(server) {
				one(aServer, server, "the DNS server")
			}
		}
	}
	return all, users
}

// ofCluster tells a pod bridge or an overlay from a LAN.
func ofCluster(node *corev1.Node, link speakerapi.Interface, prefix netip.Prefix) bool {
	if slices.Contains(internalIPs(node), prefix.Addr()) {
		return false
	}
	return cniInterface(link.Name) || !prefix.Addr().IsGlobalUnicast() || slices.ContainsFunc(prefixes(node.Spec.PodCIDRs...), func(own netip.Prefix) bool {
		return own.Contains(prefix.Addr()) && prefix.Bits() >= own.Bits()
	})
}

func cniInterface(name string) bool {
	return name == "lo" || slices.ContainsFunc([]string{
		"cni", "cbr", "flannel", "cali", "tunl", "vxlan.calico", "vxlan-v6.calico", "wireguard.cali", "wg-v6.cali", "bpfin.cali", "cilium_", "lxc",
		"kube-", "nodelocaldns", "veth", "weave", "antrea-", "ovn",
	}, func(start string) bool { return strings.HasPrefix(name, start) })
}

// givenOut says that an address is one of Berth's virtual IPs.
func (e *evidence) givenOut(address netip.Addr) bool {
	return slices.ContainsFunc(e.Plan.Balancers, func(balancer *plan.Balancer) bool {
		return slices.ContainsFunc(balancer.Announced, func(each plan.Address) bool { return each.IP == address })
	})
}
