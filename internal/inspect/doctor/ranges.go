package doctor

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"go4.org/netipx"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/control/ipam"
)

// This file finds overlaps among the Service CIDR, the pod CIDR, the pools, and the ranges that the nodes depend on.
// noderanges.go collects the nodes' ranges. A route here is a kernel route, and a gateway is a router.

// AddressRange is a range of IP addresses, with the text that names the range in a message.
type AddressRange struct {
	Text  string
	Range netipx.IPRange
}

// serviceRanges returns the cluster's Service CIDRs. If the cluster has no ServiceCIDR objects, it prefers the control plane's flag.
func (e *examination) serviceRanges() []netip.Prefix {
	fromFlag := e.rangesInFlag("--service-cluster-ip-range=")
	if len(e.ServiceCIDRs) == 0 && len(fromFlag) > 0 {
		return fromFlag
	}
	return parsePrefixes(e.Input.ServiceCIDRs...)
}

// podRanges returns the cluster's whole pod CIDR, if that is known, followed by the pod CIDR of each node.
func (e *examination) podRanges() []netip.Prefix {
	ranges := e.rangesInFlag("--cluster-cidr=")
	ranges = append(ranges, parsePrefixes(strings.Split(e.kubeProxy.ClusterCIDR, ",")...)...)
	for _, node := range e.Nodes {
		ranges = append(ranges, parsePrefixes(node.Spec.PodCIDRs...)...)
	}
	return ranges
}

// rangesInFlag returns the CIDRs in a command-line flag of the control plane's pods. The flag must end in "=".
func (e *examination) rangesInFlag(flag string) []netip.Prefix {
	var ranges []netip.Prefix
	for _, pod := range e.allPods {
		if pod.Namespace != metav1.NamespaceSystem || pod.Labels["tier"] != "control-plane" {
			continue
		}
		for _, container := range pod.Spec.Containers {
			for _, argument := range slices.Concat(container.Command, container.Args) {
				if value, found := strings.CutPrefix(argument, flag); found {
					ranges = append(ranges, parsePrefixes(strings.Split(value, ",")...)...)
				}
			}
		}
	}
	return ranges
}

// outermost sorts ranges, and drops each range that is inside another.
func outermost(ranges []netip.Prefix) []netip.Prefix {
	var kept []netip.Prefix
	for _, each := range slices.SortedFunc(slices.Values(ranges), netipx.ComparePrefix) {
		if !anyContains(kept, each.Addr()) {
			kept = append(kept, each)
		}
	}
	return kept
}

// checkRanges reports the Service CIDRs, pod CIDRs and pools that overlap each other, or overlap addresses that the nodes use.
func checkRanges(e *examination, r *Report) {
	used := e.findNodeRanges()
	serviceRanges, podRanges := outermost(e.serviceRanges()), outermost(e.podRanges())
	if finding, found := findCIDROverlaps("Service CIDR", serviceRanges, used, podRanges); found {
		finding.Check = ServiceCIDROverlap
		finding.Remedy = "A Service that gets such an address takes the traffic of the machine that has it. " +
			"Choose a free range with berth doctor --plan, and move the cluster to it as docs/guides/ranges.md shows."
		r.add(finding)
	}
	if finding, found := findCIDROverlaps("pod CIDR", podRanges, used, nil); found {
		finding.Check = PodCIDROverlap
		finding.Remedy = "Pods cannot reach the machines in that range. " +
			"Choose a free range with berth doctor --plan, and move the CNI's pool to it, or renumber the other network."
		r.add(finding)
	}
	// If the plan does not know the Service CIDR, it lists single ClusterIPs instead.
	if !slices.ContainsFunc(serviceRanges, func(cidr netip.Prefix) bool { return !cidr.IsSingleIP() }) {
		r.addNotChecked("the Service CIDR: this cluster does not publish it; give it to berth doctor --plan")
	}
	if len(podRanges) == 0 {
		r.addNotChecked("the pod CIDR: no node has one; give the CNI's range to berth doctor --plan")
	}
	for _, pool := range e.Pools {
		r.addPoolOverlaps("AddressPool "+pool.Name, e.poolOverlaps(pool))
	}
	for _, planned := range e.plannedPools {
		r.addPoolOverlaps("Planned pool "+planned.Text, e.plannedPoolOverlaps(planned))
	}
}

// findCIDROverlaps returns one finding for all overlaps of the CIDRs with the nodes' ranges and with the given pod ranges.
// The caller sets the finding's check and remedy.
func findCIDROverlaps(noun string, cidrs []netip.Prefix, used *nodeRanges, podRanges []netip.Prefix) (Finding, bool) {
	finding := Finding{Severity: Warning, Object: "Cluster"}
	var overlapping, kinds []string
	addOverlap := func(cidr netip.Prefix, kind, other string) {
		overlapping = append(overlapping, cidr.String())
		kinds = append(kinds, kind)
		finding.Evidence = append(finding.Evidence, fmt.Sprintf("%s overlaps %s", cidr, other))
	}
	for _, cidr := range cidrs {
		var reportedLANs []netip.Prefix
		for _, each := range used.all {
			// A node's address adds nothing if the overlap with its whole LAN is already reported.
			isOnReportedLAN := each.kind == kindNodeAddress && anyContains(reportedLANs, each.prefix.Addr())
			if !cidr.Overlaps(each.prefix) || isOnReportedLAN {
				continue
			}
			if each.kind == kindLAN {
				reportedLANs = append(reportedLANs, each.prefix)
			}
			// A route that is wider than the CIDR is only a warning, because the overlapping part may have no machines.
			isWiderRoute := each.kind == kindRoute && each.prefix.Bits() < cidr.Bits()
			if !isWiderRoute {
				finding.Severity = Problem
			}
			addOverlap(cidr, string(each.kind), used.describe(each))
		}
		for _, podRange := range podRanges {
			if cidr.Overlaps(podRange) {
				finding.Severity = Problem
				addOverlap(cidr, "the pod CIDR", "the pod CIDR "+podRange.String())
			}
		}
	}
	if len(overlapping) == 0 {
		return Finding{}, false
	}
	finding.Summary = fmt.Sprintf("the %s overlaps %s", nounAndNames(noun, overlapping), strings.Join(distinct(kinds), " and "))
	return finding, true
}

// addPoolOverlaps adds a finding for a pool, unless it has no overlaps.
func (r *Report) addPoolOverlaps(object string, overlaps []string) {
	if len(overlaps) == 0 {
		return
	}
	r.add(Finding{
		Check: PoolOverlap, Severity: Problem, Object: object,
		Summary:  "it includes addresses that are used for something else",
		Evidence: overlaps,
		Remedy:   "Narrow the pool to free addresses of the nodes' LAN, outside the DHCP server's range.",
	})
}

// plannedPoolOverlaps is poolOverlaps for a range given with --pool. It also compares the range with the existing pools.
func (e *examination) plannedPoolOverlaps(planned AddressRange) []string {
	overlaps := e.poolOverlaps(&berthv1.AddressPool{Spec: berthv1.AddressPoolSpec{Addresses: []string{planned.Text}}})
	for _, pool := range e.Pools {
		for _, text := range pool.Spec.Addresses {
			if existing, err := ipam.ParseRange(text); err == nil && existing.Overlaps(planned.Range) {
				overlaps = append(overlaps, fmt.Sprintf("%s overlaps %s of AddressPool %s", planned.Text, text, pool.Name))
			}
		}
	}
	return overlaps
}

// poolOverlaps returns a line for each overlap of a pool with the cluster's CIDRs, or with addresses that the nodes use.
// A pool is meant to be inside a LAN, so a LAN is no overlap.
func (e *examination) poolOverlaps(pool *berthv1.AddressPool) []string {
	var overlaps []string
	used := e.findNodeRanges()
	for _, text := range pool.Spec.Addresses {
		addresses, err := ipam.ParseRange(text)
		if err != nil {
			continue // checkObjects reports an invalid range.
		}
		overlapsPool := func(prefix netip.Prefix) bool { return addresses.Overlaps(netipx.RangeOfPrefix(prefix)) }
		for _, each := range used.all {
			if each.kind == kindLAN || !overlapsPool(each.prefix) {
				continue
			}
			// A route is no overlap if the pool sets spec.network, because that pool is meant to be reached through a
			// router. Nor is it an overlap if the route would not take the pool's traffic off the LAN.
			if each.kind == kindRoute && (pool.Spec.Network != nil || !used.routesOffLAN(each, addresses)) {
				continue
			}
			overlaps = append(overlaps, text+" overlaps "+used.describe(each))
		}
		for _, cidr := range outermost(e.serviceRanges()) {
			if overlapsPool(cidr) {
				overlaps = append(overlaps, fmt.Sprintf("%s overlaps the Service CIDR %s", text, cidr))
			}
		}
		for _, cidr := range outermost(e.podRanges()) {
			if overlapsPool(cidr) {
				overlaps = append(overlaps, fmt.Sprintf("%s overlaps the pod CIDR %s", text, cidr))
			}
		}
	}
	return overlaps
}

// routesOffLAN reports whether a route that overlaps some addresses would send their traffic to a gateway.
// A LAN that contains the addresses takes precedence, if its prefix is at least as long as the route's.
func (n *nodeRanges) routesOffLAN(route nodeRange, addresses netipx.IPRange) bool {
	lanTakesPrecedence := slices.ContainsFunc(n.all, func(each nodeRange) bool {
		return each.kind == kindLAN && each.prefix.Bits() >= route.prefix.Bits() && containsRange(each.prefix, addresses)
	})
	return route.via.IsValid() && !lanTakesPrecedence
}

// parsePrefixes parses CIDRs, and skips any text that is not a CIDR.
func parsePrefixes(texts ...string) []netip.Prefix {
	var all []netip.Prefix
	for _, text := range texts {
		if prefix, err := netip.ParsePrefix(strings.TrimSpace(text)); err == nil {
			all = append(all, prefix.Masked())
		}
	}
	return all
}

func anyContains(ranges []netip.Prefix, address netip.Addr) bool {
	return slices.ContainsFunc(ranges, func(each netip.Prefix) bool { return each.Contains(address) })
}

func containsRange(prefix netip.Prefix, addresses netipx.IPRange) bool {
	return prefix.Contains(addresses.From()) && prefix.Contains(addresses.To())
}
