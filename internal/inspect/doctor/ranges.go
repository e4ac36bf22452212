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

// Span is a range of addresses, and how it was written.
type Span struct {
	Text  string
	Range netipx.IPRange
}

// serviceRanges come from a control plane's flags where the cluster does not publish them.
func (e *evidence) serviceRanges() []netip.Prefix {
	if flagged := e.flagged("--service-cluster-ip-range="); len(e.ServiceCIDRs) == 0 && len(flagged) > 0 {
		return flagged
	}
	return prefixes(e.Input.ServiceCIDRs...)
}

// podRanges has the cluster's whole range, where it is known, before the nodes' own.
func (e *evidence) podRanges() []netip.Prefix {
	ranges := append(e.flagged("--cluster-cidr="), prefixes(strings.Split(e.kubeProxy.ClusterCIDR, ",")...)...)
	for _, node := range e.Nodes {
		ranges = append(ranges, prefixes(node.Spec.PodCIDRs...)...)
	}
	return ranges
}

func (e *evidence) flagged(flag string) []netip.Prefix {
	var ranges []netip.Prefix
	for _, pod := range e.allPods {
		if pod.Namespace != metav1.NamespaceSystem || pod.Labels["tier"] != "control-plane" {
			continue
		}
		for _, container := range pod.Spec.Containers {
			for _, word := range slices.Concat(container.Command, container.Args) {
				if value, found := strings.CutPrefix(word, flag); found {
					ranges = append(ranges, prefixes(strings.Split(value, ",")...)...)
				}
			}
		}
	}
	return ranges
}

// outermost leaves out the ranges that are inside another.
func outermost(ranges []netip.Prefix) []netip.Prefix {
	var kept []netip.Prefix
	for _, each := range slices.SortedFunc(slices.Values(ranges), netipx.ComparePrefix) {
		if !holds(kept, each.Addr()) {
			kept = append(kept, each)
		}
	}
	return kept
}

func checkRanges(e *evidence, r *Report) {
	used, users := e.rangesNodesUse()
	serviceRanges, podRanges := outermost(e.serviceRanges()), outermost(e.podRanges())
	judge := func(check, noun string, ranges []netip.Prefix, others []netip.Prefix, remedy string) {
		finding := Finding{Check: check, Severity: Warning, Remedy: remedy}
		var clashing, kinds []string
		for _, cidr := range ranges {
			var lans []netip.Prefix
			for _, each := range used {
				// The LAN says it for the addresses on it.
				if !cidr.Overlaps(each.prefix) || each.kind == anIP && holds(lans, each.prefix.Addr()) {
					continue
				}
				if each.kind == aLAN {
					lans = append(lans, each.prefix)
				}
				// A wider route may well have nothing in this part of it.
				if each.kind != aRoute || each.prefix.Bits() >= cidr.Bits() {
					finding.Severity = Problem
				}
				clashing, kinds = append(clashing, cidr.String()), append(kinds, string(each.kind))
				finding.Evidence = append(finding.Evidence, fmt.Sprintf("%s overlaps %s", cidr, each.describe(users[each])))
			}
			for _, other := range others {
				if cidr.Overlaps(other) {
					finding.Severity, clashing, kinds = Problem, append(clashing, cidr.String()), append(kinds, "the pod CIDR")
					finding.Evidence = append(finding.Evidence, fmt.Sprintf("%s overlaps the pod CIDR %s", cidr, other))
				}
			}
		}
		if len(clashing) > 0 {
			finding.Object = "Cluster"
			finding.Summary = fmt.Sprintf("the %s overlaps %s", named(noun, clashing), strings.Join(distinct(kinds), " and "))
			r.add(finding)
		}
	}
	judge(ServiceCIDROverlap, "Service CIDR", serviceRanges, podRanges,
		"A Service that gets such an address takes the traffic of the machine that has it. Choose a free range with berth doctor --plan, and move the cluster to it as docs/guides/ranges.md shows.")
	judge(PodCIDROverlap, "pod CIDR", podRanges, nil,
		"Pods cannot reach the machines in that range. Choose a free range with berth doctor --plan, and move the CNI's pool to it, or renumber the other network.")
	if !slices.ContainsFunc(serviceRanges, func(cidr netip.Prefix) bool { return !cidr.IsSingleIP() }) {
		r.omit("the Service CIDR: this cluster does not publish it; give it to berth doctor --plan")
	}
	if len(podRanges) == 0 {
		r.omit("the pod CIDR: no node has one; give the CNI's range to berth doctor --plan")
	}

	addPool := func(object string, clashes []string) {
		if len(clashes) > 0 {
			r.add(Finding{
				Check: PoolOverlap, Severity: Problem, Object: object, Summary: "it holds addresses that are used for something else", Evidence: clashes,
				Remedy: "Narrow the pool to free addresses of the nodes' LAN, outside the DHCP server's range.",
			})
		}
	}
	for _, pool := range e.Pools {
		addPool("AddressPool "+pool.Name, e.poolClashes(pool))
	}
	for _, planned := range e.planned {
		clashes := e.poolClashes(&berthv1.AddressPool{Spec: berthv1.AddressPoolSpec{Addresses: []string{planned.Text}}})
		for _, pool := range e.Pools {
			for _, text := range pool.Spec.Addresses {
				if span, err := ipam.ParseRange(text); err == nil && span.Overlaps(planned.Range) {
					clashes = append(clashes, fmt.Sprintf("%s overlaps %s of AddressPool %s", planned.Text, text, pool.Name))
				}
			}
		}
		addPool("Planned pool "+planned.Text, clashes)
	}
}

func (e *evidence) poolClashes(pool *berthv1.AddressPool) []string {
	var clashes []string
	used, users := e.rangesNodesUse()
	for _, text := range pool.Spec.Addresses {
		span, err := ipam.ParseRange(text)
		if err != nil {
			continue // The plan says so.
		}
		for _, each := range used {
			if each.kind == aLAN || !span.Overlaps(netipx.RangeOfPrefix(each.prefix)) {
				continue
			}
			// A route does not lead elsewhere if it is on the link, or if a LAN that is at least as narrow has the pool.
			if each.kind == aRoute && (!each.via.IsValid() || pool.Spec.Network != nil || slices.ContainsFunc(used, func(near nodeRange) bool {
				return near.kind == aLAN && near.prefix.Bits() >= each.prefix.Bits() && near.prefix.Contains(span.From()) && near.prefix.Contains(span.To())
			})) {
				continue
			}
			clashes = append(clashes, text+" overlaps "+each.describe(users[each]))
		}
		for i, ranges := range [][]netip.Prefix{e.serviceRanges(), e.podRanges()} {
			for _, cidr := range outermost(ranges) {
				if span.Overlaps(netipx.RangeOfPrefix(cidr)) {
					clashes = append(clashes, fmt.Sprintf("%s overlaps the %s CIDR %s", text, []string{"Service", "pod"}[i], cidr))
				}
			}
		}
	}
	return clashes
}

// prefixes leaves out what is not one.
func prefixes(texts ...string) []netip.Prefix {
	var all []netip.Prefix
	for _, text := range texts {
		if prefix, err := netip.ParsePrefix(strings.TrimSpace(text)); err == nil {
			all = append(all, prefix.Masked())
		}
	}
	return all
}

func holds(ranges []netip.Prefix, address netip.Addr) bool {
	return slices.ContainsFunc(ranges, func(each netip.Prefix) bool { return each.Contains(address) })
}
