package doctor

import (
	"fmt"
	"math/big"
	"net/netip"
	"slices"

	"go4.org/netipx"

	"github.com/berth-lb/berth/internal/control/ipam"
)

// Layout is the ranges of a cluster that may not exist yet.
type Layout struct {
	LANs, Services, Pods []netip.Prefix
	Pools                []Span
	DNS                  []netip.Addr
}

// Advice is JSON output.
type Advice struct {
	Report
	Proposals []Proposal `json:"proposals"`
}

// Proposal is a range to use in place of one that clashes.
type Proposal struct {
	// Flag is service-cidr, pod-cidr or pool.
	Flag  string `json:"flag"`
	Given string `json:"given"`
	Use   string `json:"use"`
}

// commonDefaults are what routers, container runtimes, hypervisors, clouds and Kubernetes installers take unless told otherwise.
func commonDefaults() []netip.Prefix {
	return prefixes("10.0.0.0/12", "10.32.0.0/12", "10.88.0.0/15", "10.96.0.0/12", "10.128.0.0/11", "10.224.0.0/12", "10.240.0.0/13",
		"172.16.0.0/14", "172.20.0.0/16", "172.30.0.0/15", "192.168.0.0/16", "fd00::/16")
}

// Advise names each clash, and proposes a range for each that must move. LANs and DNS servers stay as they are.
func Advise(layout Layout) Advice {
	r, proposals := &Report{}, []Proposal{}
	spans := func(noun string, cidrs []netip.Prefix) (all []Span) {
		for _, cidr := range cidrs {
			all = append(all, Span{noun + " " + cidr.String(), netipx.RangeOfPrefix(cidr)})
		}
		return all
	}
	lans, services, pods := spans("the LAN", layout.LANs), spans("the Service CIDR", layout.Services), spans("the pod CIDR", layout.Pods)
	var servers, pools []Span
	for _, server := range layout.DNS {
		servers = append(servers, Span{"the DNS server " + server.String(), netipx.IPRangeFrom(server, server)})
	}
	for _, pool := range layout.Pools {
		pools = append(pools, Span{"the pool " + pool.Text, pool.Range})
	}
	taken := slices.Concat(services, pods, servers, pools)
	onLAN := func(pool Span) bool {
		return slices.ContainsFunc(layout.LANs, func(lan netip.Prefix) bool { return lan.Contains(pool.Range.From()) && lan.Contains(pool.Range.To()) })
	}
	judge := func(check, flag, given string, own Span, others []Span, propose func() (Span, bool)) {
		finding := Finding{Check: check, Severity: Problem, Object: "--" + flag + " " + given, Remedy: "No range of that size is free; choose a smaller one."}
		var names []string
		for _, other := range others {
			if own.Range.Overlaps(other.Range) {
				shared, _ := ipam.Split(ipam.SetOf(own.Range), ipam.SetOf(other.Range))
				names, finding.Evidence = append(names, other.Text), append(finding.Evidence, fmt.Sprintf("it shares %s with %s", ipam.Format(shared), other.Text))
			}
		}
		if len(names) == 0 {
			return
		}
		finding.Summary = own.Text + " overlaps " + joined(names)
		if free, found := propose(); found {
			taken, proposals = append(taken, free), append(proposals, Proposal{flag, given, free.Text})
			finding.Remedy = fmt.Sprintf("Use --%s %s.", flag, free.Text)
			if check == PoolOverlap {
				finding.Remedy += " Check that no machine has those addresses, and that DHCP does not give them out."
			}
		}
		r.add(finding)
	}
	for i, cidr := range layout.Services {
		judge(ServiceCIDROverlap, "service-cidr", cidr.String(), services[i], slices.Concat(lans, servers, pods, services[:i]), func() (Span, bool) { return freePrefix(cidr, slices.Concat(taken, lans)) })
	}
	for i, cidr := range layout.Pods {
		judge(PodCIDROverlap, "pod-cidr", cidr.String(), pods[i], slices.Concat(lans, servers, pods[:i]), func() (Span, bool) { return freePrefix(cidr, slices.Concat(taken, lans)) })
	}
	// A range that moves is out of the way of the pools.
	staying := func(flag string, cidrs []netip.Prefix, all []Span) (kept []Span) {
		for i, cidr := range cidrs {
			if !slices.ContainsFunc(proposals, func(each Proposal) bool { return each.Flag == flag && each.Given == cidr.String() }) {
				kept = append(kept, all[i])
			}
		}
		return kept
	}
	fixed := slices.Concat(servers, staying("service-cidr", layout.Services, services), staying("pod-cidr", layout.Pods, pods))
	taken = slices.Concat(fixed, pools, taken[len(taken)-len(proposals):])
	for i, pool := range layout.Pools {
		judge(PoolOverlap, "pool", pool.Text, pools[i], slices.Concat(fixed, pools[:i]), func() (Span, bool) { return freePool(pool.Range, layout.LANs, taken) })
		if len(layout.LANs) > 0 && !onLAN(pool) {
			r.omit("how clients reach pool %s: it is not inside a LAN, so it needs a route and the pool's network", pool.Text)
		}
	}
	if len(layout.LANs) == 0 {
		r.omit("the LAN: give it with --lan")
	}
	return Advice{r.finished(nil), proposals}
}

func without(ranges []netip.Prefix, taken []Span, avoided []netip.Prefix) *netipx.IPSet {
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
	set, _ := builder.IPSet() // It fails only for invalid ranges.
	return set
}

func private() []netip.Prefix {
	return prefixes("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "fd00::/8")
}

// freePrefix takes a common default only when nothing else is large enough.
func freePrefix(like netip.Prefix, taken []Span) (Span, bool) {
	for _, avoided := range [][]netip.Prefix{commonDefaults(), nil} {
		for _, free := range without(private(), taken, avoided).Prefixes() {
			if free.Addr().Is4() == like.Addr().Is4() && free.Bits() <= like.Bits() {
				chosen := netip.PrefixFrom(free.Addr(), like.Bits())
				return Span{chosen.String(), netipx.RangeOfPrefix(chosen)}, true
			}
		}
	}
	return Span{}, false
}

// freePool looks from the top of a LAN of the same family, since routers and servers tend to be at the bottom.
func freePool(like netipx.IPRange, lans []netip.Prefix, taken []Span) (Span, bool) {
	number := func(address netip.Addr) *big.Int { return new(big.Int).SetBytes(address.AsSlice()) }
	width := new(big.Int).Sub(number(like.To()), number(like.From()))
	lans = slices.DeleteFunc(slices.Clone(lans), func(lan netip.Prefix) bool { return lan.Addr().Is4() != like.From().Is4() })
	var ends []netip.Prefix
	for _, lan := range lans {
		// The subnet's own addresses, and the two that a router is likely to have.
		for _, end := range []netip.Addr{lan.Addr(), lan.Addr().Next(), netipx.PrefixLastIP(lan).Prev(), netipx.PrefixLastIP(lan)} {
			if end.IsValid() {
				ends = append(ends, netip.PrefixFrom(end, end.BitLen()))
			}
		}
	}
	if len(lans) == 0 {
		lans, ends = private(), commonDefaults()
	}
	for _, free := range slices.Backward(without(lans, taken, ends).Ranges()) {
		if start := new(big.Int).Sub(number(free.To()), width); free.From().Is4() == like.From().Is4() && start.Cmp(number(free.From())) >= 0 {
			first, _ := netip.AddrFromSlice(start.FillBytes(make([]byte, free.To().BitLen()/8)))
			chosen := netipx.IPRangeFrom(first, free.To())
			return Span{ipam.Format(ipam.SetOf(chosen)), chosen}, true
		}
	}
	return Span{}, false
}
