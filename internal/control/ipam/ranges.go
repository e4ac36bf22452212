package ipam

import (
	"encoding/binary"
	"errors"
	"math/bits"
	"net/netip"
	"slices"
	"strings"

	"go4.org/netipx"

	"github.com/berth-lb/berth/internal/base/fault"
)

// MaxCount is the highest result of Count. It is the largest integer that every JSON reader keeps exact.
const MaxCount = 1<<53 - 1

// ParseAddress parses one IP address. It refuses an IPv6 zone, and an IPv4 address that is written as IPv6.
func ParseAddress(text string) (netip.Addr, error) {
	address, err := netip.ParseAddr(strings.TrimSpace(text))
	if err != nil || address.Zone() != "" || address.Is4In6() {
		return netip.Addr{}, fault.Errorf("%q is not an IP address", text).WithRemedy("write one such as 192.0.2.10 or 2001:db8::10")
	}
	return address, nil
}

// ParseRange parses one entry of a pool's spec.addresses: FIRST-LAST, a CIDR or a single address.
func ParseRange(text string) (netipx.IPRange, error) {
	if strings.Contains(text, "/") {
		return parseCIDR(text)
	}
	firstText, lastText, isRange := strings.Cut(text, "-")
	if !isRange {
		lastText = firstText
	}
	first, firstErr := ParseAddress(firstText)
	last, lastErr := ParseAddress(lastText)
	switch {
	case errors.Join(firstErr, lastErr) != nil:
		return netipx.IPRange{}, fault.Errorf("%q is not an address, CIDR or range", text).
			WithRemedy("write 192.0.2.10, 192.0.2.64/28 or 192.0.2.100-192.0.2.199")
	case first.Is4() != last.Is4():
		return netipx.IPRange{}, fault.Errorf("range %q mixes IPv4 and IPv6", text).WithRemedy("write one range for each IP family")
	case last.Less(first):
		return netipx.IPRange{}, fault.Errorf("range %q ends before it starts", text).WithRemedy("write %s-%s", last, first)
	}
	return netipx.IPRangeFrom(first, last), nil
}

// parseCIDR returns the addresses of a CIDR. An IPv4 CIDR of /24 or wider, or an IPv6 CIDR of /64 or wider, is probably a
// whole subnet. So parseCIDR leaves out its network and broadcast addresses, or its IPv6 anycast address.
func parseCIDR(text string) (netipx.IPRange, error) {
	prefix, err := netip.ParsePrefix(strings.TrimSpace(text))
	if err != nil || prefix.Addr().Is4In6() {
		return netipx.IPRange{}, fault.Errorf("%q is not a CIDR", text).WithRemedy("write one such as 192.0.2.64/28")
	}
	// 192.0.2.10/24 usually means one host on a /24. Reading it as the whole LAN would hand out the router's address.
	if prefix != prefix.Masked() {
		return netipx.IPRange{}, fault.Errorf("CIDR %q has host bits set", text).
			WithRemedy("write %s for the whole range, or %s for one address", prefix.Masked(), prefix.Addr())
	}
	whole := netipx.RangeOfPrefix(prefix)
	switch {
	case prefix.Addr().Is4() && prefix.Bits() <= 24:
		return netipx.IPRangeFrom(whole.From().Next(), whole.To().Prev()), nil
	case prefix.Addr().Is6() && prefix.Bits() <= 64:
		return netipx.IPRangeFrom(whole.From().Next(), whole.To()), nil
	}
	return whole, nil
}

// Count returns the number of addresses in a set, or MaxCount if there are more.
func Count(set *netipx.IPSet) int64 {
	var total uint64
	for _, span := range set.Ranges() {
		// Subtract the first address from the last, as 128-bit numbers.
		from, to := span.From().As16(), span.To().As16()
		low, borrow := bits.Sub64(binary.BigEndian.Uint64(to[8:]), binary.BigEndian.Uint64(from[8:]), 0)
		high, _ := bits.Sub64(binary.BigEndian.Uint64(to[:8]), binary.BigEndian.Uint64(from[:8]), borrow)
		if high > 0 || low >= MaxCount-total {
			return MaxCount
		}
		total += low + 1
	}
	return int64(total)
}

// Format writes a set as a pool would list it, with commas between the ranges.
func Format(set *netipx.IPSet) string {
	return strings.Join(FormatRanges(set), ", ")
}

// FormatRanges writes each range of a set as FIRST-LAST, or as a single address.
func FormatRanges(set *netipx.IPSet) []string {
	var parts []string
	for _, span := range set.Ranges() {
		if span.From() == span.To() {
			parts = append(parts, span.From().String())
		} else {
			parts = append(parts, span.String())
		}
	}
	return parts
}

// SetOf returns the union of the ranges. It skips invalid ranges.
func SetOf(ranges ...netipx.IPRange) *netipx.IPSet {
	var builder netipx.IPSetBuilder
	for _, span := range ranges {
		builder.AddRange(span)
	}
	return build(&builder)
}

// Split divides the first set into the addresses that are also in the second set, and the addresses that are not.
func Split(set, by *netipx.IPSet) (inside, outside *netipx.IPSet) {
	var in, out netipx.IPSetBuilder
	in.AddSet(set)
	in.Intersect(by)
	out.AddSet(set)
	out.RemoveSet(by)
	return build(&in), build(&out)
}

func build(builder *netipx.IPSetBuilder) *netipx.IPSet {
	set, _ := builder.IPSet() // The set has every valid range, whatever the error.
	return set
}

// RangesContain reports whether any entry of a pool's spec.addresses contains the address. It skips malformed entries.
func RangesContain(ranges []string, address netip.Addr) bool {
	return slices.ContainsFunc(ranges, func(text string) bool {
		span, err := ParseRange(text)
		return err == nil && span.Contains(address)
	})
}
