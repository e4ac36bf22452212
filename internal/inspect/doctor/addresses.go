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

const (
	providedNodeIP = "alpha.kubernetes.io/provided-node-ip"
	flannel        = "flannel.alpha.coreos.com/"
	fixAddresses   = "Give each node a static address or a DHCP reservation"
)

func checkAddresses(e *evidence, r *Report) {
	changed, leased := facts{}, facts{}
	var unknown []string
	for _, node := range e.Nodes {
		record := e.records[node.Name]
		if !record.Reporting {
			unknown = append(unknown, node.Name)
		}
		if len(record.Former) > 0 && e.now.Sub(record.ChangedAt) < day {
			changed.note(node.Name, "%s went from %s to %s at %s", node.Name, joined(record.Former), joined(record.Registered), record.ChangedAt.UTC().Format(time.RFC3339))
		}
		own := internalIPs(node)
		moved := !slices.ContainsFunc(own, func(ip netip.Addr) bool { return ip.Is4() && record.Has(ip) })
		for _, address := range record.Leased {
			// A lease on another network does not matter, and neither does the one that a speaker puts on a virtual IP.
			matters := slices.Contains(own, address) || moved && !e.givenOut(address) && slices.ContainsFunc(own, func(ip netip.Addr) bool { return near(ip, address) })
			if matters && !onCloud(node) {
				leased.note(node.Name, "%s has %s on a lease", node.Name, address)
			}
		}
	}
	stale := e.staleAddresses()
	for node := range leased {
		for _, found := range []facts{stale, changed} {
			if found[node] != nil {
				found.note(node, "%s, so DHCP is the likely cause", leased[node][0])
			}
		}
	}
	r.addForNodes(NodeAddressStale, Problem, stale, "the cluster still uses an old address of %s",
		fixAddresses+", best of all its old one. To keep the new one, correct the kubelet's --node-ip, restart the kubelet and the CNI's agent, and correct any static route to the node's pods.")
	r.addForNodes(NodeAddressChanged, Warning, changed, "the address of %s changed in the last 24 hours",
		fixAddresses+", and update whatever names the old one: routes, firewalls, certificates and DNS.")
	r.addForNodes(NodeOnDHCP, Warning, leased, "the address of %s is a DHCP lease, which may change after a power cut",
		fixAddresses+". If they have reservations, pass --skip NodeOnDHCP.")
	if len(unknown) > 0 {
		r.omit("present interfaces, routes, DNS servers and leases of %s: no speaker reports from there", named("node", unknown))
	}
}

// staleAddresses finds, by node, what names an address that the node does not have.
func (e *evidence) staleAddresses() facts {
	stale, podRanges := facts{}, e.podRanges()
	for _, node := range e.Nodes {
		record, registered, annotations := e.records[node.Name], plan.NodeIPs(node), e.annotations[node.Name]
		seen := record.Reporting && len(record.Interfaces) > 0
		for _, address := range internalIPs(node) {
			if seen && !record.Has(address) {
				stale.note(node.Name, "%s registers %s, which none of its interfaces has; they have %s", node.Name, address, joined(lanAddresses(node, record)))
			}
		}
		gone := func(address netip.Addr) bool {
			if seen {
				// An external address is often NAT's.
				return !record.Has(address) && (!slices.Contains(registered, address) || slices.Contains(internalIPs(node), address))
			}
			// An address on another subnet may be a second interface's.
			return !slices.Contains(registered, address) &&
				(slices.Contains(record.Former, address) || slices.ContainsFunc(registered, func(ip netip.Addr) bool { return near(ip, address) }))
		}
		for _, key := range []string{providedNodeIP, flannel + "public-ip", flannel + "public-ipv6", "projectcalico.org/IPv4Address", "projectcalico.org/IPv6Address"} {
			for text := range strings.SplitSeq(annotations[key], ",") {
				text, _, _ = strings.Cut(text, "/")
				if address, err := netip.ParseAddr(text); err == nil && !address.IsUnspecified() && annotations[key+"-overwrite"] == "" && gone(address) {
					stale.note(node.Name, "the annotation %s of %s still names %s", key, node.Name, address)
				}
			}
		}
		own := prefixes(node.Spec.PodCIDRs...)
		for _, other := range keys(e.records) {
			theirs := e.records[other]
			for _, route := range theirs.Routes {
				toPods := slices.Contains(own, route.To) || slices.Contains(record.Former, route.Via) && holds(podRanges, route.To.Addr())
				if !toPods || other == node.Name || !theirs.Reporting || !route.Via.IsGlobalUnicast() || holds(podRanges, route.Via) {
					continue
				}
				byRouter := slices.ContainsFunc(theirs.Routes, func(each speakerapi.Route) bool { return each.To.Bits() == 0 && each.Via == route.Via })
				if !byRouter && gone(route.Via) {
					stale.note(node.Name, "%s still routes %s, the pods of %s, via %s", other, route.To, node.Name, route.Via)
				}
			}
		}
	}
	return stale
}

func lanAddresses(node *corev1.Node, record nodes.Record) []string {
	var addresses []string
	for _, each := range record.Interfaces {
		for _, prefix := range each.Prefixes {
			if !ofCluster(node, each, prefix) {
				addresses = append(addresses, prefix.String()+" on "+each.Name)
			}
		}
	}
	return addresses
}

// near guesses that two addresses share a subnet.
func near(a, b netip.Addr) bool {
	bits := 64
	if a.Is4() {
		bits = 24
	}
	return netip.PrefixFrom(a, bits).Contains(b)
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

// onCloud says that DHCP always gives the machine the same address. Installers such as k3s set a provider too, so it takes a list.
func onCloud(node *corev1.Node) bool {
	provider, _, _ := strings.Cut(node.Spec.ProviderID, "://")
	return strings.HasPrefix(provider, "ocid1.") ||
		slices.Contains([]string{"aws", "gce", "azure", "openstack", "digitalocean", "hcloud", "linode", "oci", "ibm", "scaleway", "vultr", "exoscale", "alicloud"}, provider)
}
