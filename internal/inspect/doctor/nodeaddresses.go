package doctor

import (
	"net/netip"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth-lb/berth/internal/control/nodes"
	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/feed/speakerapi"
)

// This file checks the nodes' own IP addresses, and not the addresses of load balancers. An address is stale if a node no
// longer has it, but a Node object, an annotation or a route still names it.
//
// The checks read the node records, which have what each speaker reports about its node. In a record, Registered lists
// the IPs in the Node's status now, and Former lists them as they were before the node last lost one.

const (
	providedNodeIP      = "alpha.kubernetes.io/provided-node-ip"
	flannelPrefix       = "flannel.alpha.coreos.com/"
	staticAddressRemedy = "Give each node a static address or a DHCP reservation"
)

// checkNodeAddresses reports the nodes whose address has changed, or may change because it is a DHCP lease.
func checkNodeAddresses(e *examination, r *Report) {
	changed, leased := facts{}, facts{}
	var notReporting []string
	for _, node := range e.Nodes {
		record := e.nodeRecords[node.Name]
		if !record.Reporting {
			notReporting = append(notReporting, node.Name)
		}
		if len(record.Former) > 0 && e.now.Sub(record.ChangedAt) < day {
			changed.add(node.Name, "%s went from %s to %s at %s",
				node.Name, shortList(record.Former), shortList(record.Registered), record.ChangedAt.UTC().Format(time.RFC3339))
		}
		for _, address := range e.leasedNodeAddresses(node) {
			leased.add(node.Name, "%s has %s on a lease", node.Name, address)
		}
	}
	stale := e.staleAddresses()
	// For a node that has a lease and has also changed its address, the evidence names DHCP as the cause.
	for node := range leased {
		for _, found := range []facts{stale, changed} {
			if found[node] != nil {
				found.add(node, "%s, so DHCP is the likely cause", leased[node][0])
			}
		}
	}
	r.addForNodes(NodeAddressStale, Problem, stale, "the cluster still uses an old address of %s",
		staticAddressRemedy+", preferably its old one. To keep the new one, correct the kubelet's --node-ip, "+
			"restart the kubelet and the CNI's agent, and correct any static route to the node's pods.")
	r.addForNodes(NodeAddressChanged, Warning, changed, "the address of %s changed in the last 24 hours",
		staticAddressRemedy+", and update whatever names the old one: routes, firewalls, certificates and DNS.")
	r.addForNodes(NodeOnDHCP, Warning, leased, "the address of %s is a DHCP lease, which may change after a power cut",
		staticAddressRemedy+". If they have reservations, pass --skip NodeOnDHCP.")
	if len(notReporting) > 0 {
		r.addNotChecked("present interfaces, routes, DNS servers and leases of %s: no speaker reports from there",
			nounAndNames("node", notReporting))
	}
}

// leasedNodeAddresses lists the DHCP leases that the cluster depends on: a node's InternalIP, or the address that replaced it.
// Leases on other networks are left out. So are virtual IPs, which look like leases because a speaker gives them a lifetime.
func (e *examination) leasedNodeAddresses(node *corev1.Node) []netip.Addr {
	if isCloudNode(node) {
		return nil
	}
	record := e.nodeRecords[node.Name]
	internal := internalIPs(node)
	// The node has moved if none of its interfaces has one of its IPv4 InternalIPs.
	hasMoved := !slices.ContainsFunc(internal, func(ip netip.Addr) bool { return ip.Is4() && record.HasAddress(ip) })
	var leased []netip.Addr
	for _, address := range record.Leased {
		isReplacement := hasMoved && !e.isVirtualIP(address) && mayShareSubnet(internal, address)
		if slices.Contains(internal, address) || isReplacement {
			leased = append(leased, address)
		}
	}
	return leased
}

// staleAddresses finds the Node objects, annotations and routes that still use an address which a node has lost.
// The key is the node that lost the address.
func (e *examination) staleAddresses() facts {
	stale := facts{}
	podRanges := e.podRanges()
	for _, node := range e.Nodes {
		record := e.nodeRecords[node.Name]
		for _, address := range internalIPs(node) {
			if hasInterfaceReport(record) && !record.HasAddress(address) {
				stale.add(node.Name, "%s registers %s, which none of its interfaces has; they have %s",
					node.Name, address, shortList(describeLANAddresses(node, record)))
			}
		}
		e.findStaleAnnotations(node, stale)
		e.findStaleRoutes(node, podRanges, stale)
	}
	return stale
}

// findStaleAnnotations looks for a lost address in the annotations in which the kubelet, flannel and Calico store a node's address.
func (e *examination) findStaleAnnotations(node *corev1.Node, stale facts) {
	annotations := e.nodeAnnotations[node.Name]
	for _, key := range []string{
		providedNodeIP, flannelPrefix + "public-ip", flannelPrefix + "public-ipv6",
		"projectcalico.org/IPv4Address", "projectcalico.org/IPv6Address",
	} {
		if annotations[key+"-overwrite"] != "" {
			continue // An admin has chosen the address on purpose.
		}
		for text := range strings.SplitSeq(annotations[key], ",") {
			text, _, _ = strings.Cut(text, "/")
			address, err := netip.ParseAddr(text)
			if err == nil && !address.IsUnspecified() && e.hasLostAddress(node, address) {
				stale.add(node.Name, "the annotation %s of %s still names %s", key, node.Name, address)
			}
		}
	}
}

// findStaleRoutes looks for routes on other nodes that send this node's pod traffic to an address which this node has lost.
func (e *examination) findStaleRoutes(node *corev1.Node, podRanges []netip.Prefix, stale facts) {
	podCIDRs := parsePrefixes(node.Spec.PodCIDRs...)
	former := e.nodeRecords[node.Name].Former
	for _, peer := range sortedKeys(e.nodeRecords) {
		peerRecord := e.nodeRecords[peer]
		if peer == node.Name || !peerRecord.Reporting {
			continue
		}
		for _, route := range peerRecord.Routes {
			viaFormerAddress := slices.Contains(former, route.Via) && anyContains(podRanges, route.To.Addr())
			leadsToPods := slices.Contains(podCIDRs, route.To) || viaFormerAddress
			// A next hop inside the pod CIDR belongs to an overlay, and was never a node's own address.
			viaMachine := route.Via.IsGlobalUnicast() && !anyContains(podRanges, route.Via)
			if !leadsToPods || !viaMachine {
				continue
			}
			// A route through the peer's default gateway is not stale, because its next hop is a router and not the node.
			viaDefaultGateway := slices.ContainsFunc(peerRecord.Routes, func(each speakerapi.Route) bool {
				return each.To.Bits() == 0 && each.Via == route.Via
			})
			if !viaDefaultGateway && e.hasLostAddress(node, route.Via) {
				stale.add(node.Name, "%s still routes %s, the pods of %s, via %s", peer, route.To, node.Name, route.Via)
			}
		}
	}
}

// hasLostAddress reports whether a node no longer has an address. The caller has found the address in an annotation or a
// route that is meant to lead to the node.
func (e *examination) hasLostAddress(node *corev1.Node, address netip.Addr) bool {
	record := e.nodeRecords[node.Name]
	registered := plan.NodeIPs(node)
	isRegistered := slices.Contains(registered, address)
	if hasInterfaceReport(record) {
		// An ExternalIP often belongs to a NAT device, so no interface needs to have it.
		isExternalIP := isRegistered && !slices.Contains(internalIPs(node), address)
		return !record.HasAddress(address) && !isExternalIP
	}
	// The interfaces are unknown, so an address on another subnet may belong to a second interface.
	return !isRegistered && (slices.Contains(record.Former, address) || mayShareSubnet(registered, address))
}

func hasInterfaceReport(record nodes.Record) bool {
	return record.Reporting && len(record.Interfaces) > 0
}

// describeLANAddresses lists a node's addresses outside the cluster's own networks, each as "192.168.1.11/24 on eth0".
func describeLANAddresses(node *corev1.Node, record nodes.Record) []string {
	var addresses []string
	for _, link := range record.Interfaces {
		for _, prefix := range link.Prefixes {
			if !isClusterNetwork(node, link, prefix) {
				addresses = append(addresses, prefix.String()+" on "+link.Name)
			}
		}
	}
	return addresses
}

// mayShareSubnet guesses whether an address is on the subnet of any of a node's addresses. It assumes a /24 or a /64.
func mayShareSubnet(nodeIPs []netip.Addr, address netip.Addr) bool {
	return slices.ContainsFunc(nodeIPs, func(ip netip.Addr) bool {
		bits := 64
		if ip.Is4() {
			bits = 24
		}
		return netip.PrefixFrom(ip, bits).Contains(address)
	})
}

func internalIPs(node *corev1.Node) []netip.Addr {
	var ips []netip.Addr
	for _, address := range node.Status.Addresses {
		if ip, err := netip.ParseAddr(address.Address); err == nil && address.Type == corev1.NodeInternalIP {
			ips = append(ips, ip)
		}
	}
	return ips
}

// isCloudNode reports whether a node runs in a well-known cloud, where DHCP always gives a machine the same address.
// The clouds are listed by name, because installers such as k3s set spec.providerID too.
func isCloudNode(node *corev1.Node) bool {
	clouds := []string{
		"aws", "gce", "azure", "openstack", "digitalocean", "hcloud", "linode", "oci", "ibm", "scaleway", "vultr", "exoscale", "alicloud",
	}
	provider, _, _ := strings.Cut(node.Spec.ProviderID, "://")
	return strings.HasPrefix(provider, "ocid1.") || slices.Contains(clouds, provider)
}
