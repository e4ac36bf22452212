package doctor

import (
	"fmt"
	"math/big"
	"net/netip"
	"slices"

	"go4.org/netipx"

	"github.com/berth-lb/berth/internal/control/ipam"
)

// This file is `berth doctor --plan`. It needs no cluster: it compares the ranges given on the command line, and proposes
// free ranges in place of those that overlap.

// Layout is the address ranges of a planned cluster, as given to `berth doctor --plan`.
type Layout struct {
	LANs, Services, Pods []netip.Prefix
	Pools                []AddressRange
	DNS                  []netip.Addr
}

// Advice is the result of Advise. It is printed as JSON.
type Advice struct {
	Report
	Proposals []Proposal `json:"proposals"`
}

// Proposal is a range to use in place of a range that overlaps another.
type Proposal struct {
	// Flag is service-cidr, pod-cidr or pool.
	Flag  string `json:"flag"`
	Given string `json:"given"`
	Use   string `json:"use"`
}

// commonDefaults lists the ranges that routers, container runtimes, hypervisors, clouds and Kubernetes installers use by default.
func commonDefaults() []netip.Prefix {
	return parsePrefixes(
		"10.0.0.0/12", "10.32.0.0/12", "10.88.0.0/15", "10.96.0.0/12", "10.128.0.0/11", "10.224.0.0/12", "10.240.0.0/13",
		"172.16.0.0/14", "172.20.0.0/16", "172.30.0.0/15", "192.168.0.0/16", "fd00::/16")
}

func privateRanges() []netip.Prefix {
	return parsePrefixes("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "fd00::/8")
}

// Advise reports the overlaps in a layout, and proposes a free range for each Service CIDR, pod CIDR or pool that must move.
// It never proposes to move a LAN or a DNS server.
func Advise(layout Layout) Advice {
	lans := labelPrefixes("the LAN", layout.LANs)
	services := labelPrefixes("the Service CIDR", layout.Services)
	pods := labelPrefixes("the pod CIDR", layout.Pods)
	var servers, pools []AddressRange
	for _, server := range layout.DNS {
		servers = append(servers, AddressRange{"the DNS server " + server.String(), netipx.IPRangeFrom(server, server)})
	}
	for _, pool := range layout.Pools {
		pools = append(pools, AddressRange{"the pool " + pool.Text, pool.Range})
	}
	a := &adviser{proposals: []Proposal{}}

	allGiven := slices.Concat(lans, services, pods, servers, pools)
	for i, cidr := range layout.Services {
		otherRanges := slices.Concat(lans, servers, pods, services[:i])
		a.checkOverlap(ServiceCIDROverlap, "service-cidr", cidr.String(), services[i], otherRanges, func() (AddressRange, bool) {
			return findFreePrefix(cidr, slices.Concat(allGiven, a.proposed))
		})
	}
	for i, cidr := range layout.Pods {
		otherRanges := slices.Concat(lans, servers, pods[:i])
		a.checkOverlap(PodCIDROverlap, "pod-cidr", cidr.String(), pods[i], otherRanges, func() (AddressRange, bool) {
			return findFreePrefix(cidr, slices.Concat(allGiven, a.proposed))
		})
	}

	// A CIDR that will move no longer conflicts with the pools.
	fixed := slices.Concat(servers, a.notMoved("service-cidr", layout.Services, services), a.notMoved("pod-cidr", layout.Pods, pods))
	for i, pool := range layout.Pools {
		a.checkOverlap(PoolOverlap, "pool", pool.Text, pools[i], slices.Concat(fixed, pools[:i]), func() (AddressRange, bool) {
			return findFreePool(pool.Range, layout.LANs, slices.Concat(fixed, pools, a.proposed))
		})
		containsPool := func(lan netip.Prefix) bool { return containsRange(lan, pool.Range) }
		if len(layout.LANs) > 0 && !slices.ContainsFunc(layout.LANs, containsPool) {
			a.report.addNotChecked("how clients reach pool %s: it is not inside a LAN, so it needs a route and the pool's network", pool.Text)
		}
	}
	if len(layout.LANs) == 0 {
		a.report.addNotChecked("the LAN: give it with --lan")
	}
	return Advice{Report: a.report.finalize(nil), Proposals: a.proposals}
}

// labelPrefixes turns CIDRs into ranges whose text is, for example, "the LAN 192.168.1.0/24".
func labelPrefixes(noun string, cidrs []netip.Prefix) (labelled []AddressRange) {
	for _, cidr := range cidrs {
		labelled = append(labelled, AddressRange{noun + " " + cidr.String(), netipx.RangeOfPrefix(cidr)})
	}
	return labelled
}

// adviser collects the findings and proposals of one call of Advise.
type adviser struct {
	report    Report
	proposals []Proposal
	// proposed has the range of each proposal, so that later proposals can avoid it.
	proposed []AddressRange
}

// checkOverlap adds a finding if checkedRange overlaps any of otherRanges, and then proposes the range that findFree
// returns. The user gave checkedRange on the command line, as --flag flagValue.
func (a *adviser) checkOverlap(
	check, flag, flagValue string, checkedRange AddressRange, otherRanges []AddressRange, findFree func() (AddressRange, bool),
) {
	finding := Finding{
		Check: check, Severity: Problem, Object: "--" + flag + " " + flagValue,
		Remedy: "No range of that size is free; choose a smaller one.",
	}
	var overlapped []string
	for _, other := range otherRanges {
		if checkedRange.Range.Overlaps(other.Range) {
			shared, _ := ipam.Split(ipam.SetOf(checkedRange.Range), ipam.SetOf(other.Range))
			overlapped = append(overlapped, other.Text)
			finding.Evidence = append(finding.Evidence, fmt.Sprintf("it shares %s with %s", ipam.Format(shared), other.Text))
		}
	}
	if len(overlapped) == 0 {
		return
	}
	finding.Summary = checkedRange.Text + " overlaps " + shortList(overlapped)
	if free, found := findFree(); found {
		a.proposed = append(a.proposed, free)
		a.proposals = append(a.proposals, Proposal{Flag: flag, Given: flagValue, Use: free.Text})
		finding.Remedy = fmt.Sprintf("Use --%s %s.", flag, free.Text)
		if check == PoolOverlap {
			finding.Remedy += " Check that no machine has those addresses, and that DHCP does not give them out."
		}
	}
	a.report.add(finding)
}

// notMoved returns the ranges of a flag's CIDRs for which no other range was proposed. labelled[i] must be the range of
// cidrs[i].
func (a *adviser) notMoved(flag string, cidrs []netip.Prefix, labelled []AddressRange) (kept []AddressRange) {
	for i, cidr := range cidrs {
		movesCIDR := func(proposal Proposal) bool { return proposal.Flag == flag && proposal.Given == cidr.String() }
		if !slices.ContainsFunc(a.proposals, movesCIDR) {
			kept = append(kept, labelled[i])
		}
	}
	return kept
}

// freeAddresses returns the addresses in ranges that are neither taken nor avoided.
func freeAddresses(ranges []netip.Prefix, taken []AddressRange, avoided []netip.Prefix) *netipx.IPSet {
	var builder netipx.IPSetBuilder
	for _, each := range ranges {
		builder.AddPrefix(each)
	}
	for _, each := range taken {
		builder.RemoveRange(each.Range)
	}
	for _, each := range avoided {
		builder.RemovePrefix(each)
	}
	set, _ := builder.IPSet() // IPSet fails only for invalid ranges.
	return set
}

// findFreePrefix finds a free private CIDR of the same family and size as the original.
// It chooses among the common defaults only if no other free range is large enough.
func findFreePrefix(original netip.Prefix, taken []AddressRange) (AddressRange, bool) {
	for _, avoided := range [][]netip.Prefix{commonDefaults(), nil} {
		for _, free := range freeAddresses(privateRanges(), taken, avoided).Prefixes() {
			if free.Addr().Is4() == original.Addr().Is4() && free.Bits() <= original.Bits() {
				chosen := netip.PrefixFrom(free.Addr(), original.Bits())
				return AddressRange{chosen.String(), netipx.RangeOfPrefix(chosen)}, true
			}
		}
	}
	return AddressRange{}, false
}

// findFreePool finds a free range of the same family and size as the original, inside a LAN if there is a LAN of that family.
// It searches from the highest address down, because routers and servers tend to have low addresses.
func findFreePool(original netipx.IPRange, lans []netip.Prefix, taken []AddressRange) (AddressRange, bool) {
	is4 := original.From().Is4()
	searched := slices.DeleteFunc(slices.Clone(lans), func(lan netip.Prefix) bool { return lan.Addr().Is4() != is4 })
	var avoided []netip.Prefix
	for _, lan := range searched {
		// Avoid the network and broadcast addresses, and the address next to each, which a router is likely to have.
		first, last := lan.Addr(), netipx.PrefixLastIP(lan)
		for _, address := range []netip.Addr{first, first.Next(), last.Prev(), last} {
			if address.IsValid() {
				avoided = append(avoided, netip.PrefixFrom(address, address.BitLen()))
			}
		}
	}
	if len(searched) == 0 {
		searched = privateRanges()
		avoided = commonDefaults()
	}
	// An IPv6 range can have more addresses than an int64 can count.
	toInt := func(address netip.Addr) *big.Int { return new(big.Int).SetBytes(address.AsSlice()) }
	width := new(big.Int).Sub(toInt(original.To()), toInt(original.From()))
	for _, free := range slices.Backward(freeAddresses(searched, taken, avoided).Ranges()) {
		start := new(big.Int).Sub(toInt(free.To()), width)
		fits := start.Cmp(toInt(free.From())) >= 0
		if fits && free.From().Is4() == is4 {
			first, _ := netip.AddrFromSlice(start.FillBytes(make([]byte, free.To().BitLen()/8)))
			chosen := netipx.IPRangeFrom(first, free.To())
			return AddressRange{ipam.Format(ipam.SetOf(chosen)), chosen}, true
		}
	}
	return AddressRange{}, false
}
