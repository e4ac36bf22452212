// Package ipam parses address ranges and decides who gets which address. It
// works on ranges, so a /64 costs no more than a /24.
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

// MaxCount is where Count stops: the largest integer that every JSON reader keeps exact.
const MaxCount = 1<<53 - 1

// ParseAddress reads one address, with no zone and in its own family.
func ParseAddress(text string) (netip.Addr, error) {
	address, err := netip.ParseAddr(strings.TrimSpace(text))
	if err != nil || address.Zone() != "" || address.Is4In6() {
		return netip.Addr{}, fault.Errorf("%q is not an IP address", text).WithRemedy("write one such as 192.0.2.10 or 2001:db8::10")
	}
	return address, nil
}

// ParseRange reads FIRST-LAST, a CIDR or a single address.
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
		return netipx.IPRange{}, fault.Errorf("%q is not an address, CIDR or range", text).WithRemedy("write 192.0.2.10, 192.0.2.64/28 or 192.0.2.100-192.0.2.199")
	case first.Is4() != last.Is4():
		return netipx.IPRange{}, fault.Errorf("range %q mixes IPv4 and IPv6", text).WithRemedy("write one range for each")
	case last.Less(first):
		return netipx.IPRange{}, fault.Errorf("range %q ends before it starts", text).WithRemedy("write %s-%s", last, first)
	}
	return netipx.IPRangeFrom(first, last), nil
}

func parseCIDR(text string) (netipx.IPRange, error) {
	prefix, err := netip.ParsePrefix(strings.TrimSpace(text))
	if err != nil || prefix.Addr().Is4In6() {
		return netipx.IPRange{}, fault.Errorf("%q is not a CIDR", text).WithRemedy("write one such as 192.0.2.64/28")
	}
	// 192.0.2.10/24 usually means one host on a /24. Reading it as the whole LAN would hand out the router.
	if prefix != prefix.Masked() {
		return netipx.IPRange{}, fault.Errorf("CIDR %q has host bits set", text).
			WithRemedy("write %s for the whole range, or %s for one address", prefix.Masked(), prefix.Addr())
	}
	whole := netipx.RangeOfPrefix(prefix)
	// A CIDR this wide is likely a whole subnet, whose ends are its network, broadcast or anycast address.
	switch {
	case prefix.Addr().Is4() && prefix.Bits() <= 24:
		return netipx.IPRangeFrom(whole.From().Next(), whole.To().Prev()), nil
	case prefix.Addr().Is6() && prefix.Bits() <= 64:
		return netipx.IPRangeFrom(whole.From().Next(), whole.To()), nil
	}
	return whole, nil
}

// Count is the size of a set, up to MaxCount.
func Count(set *netipx.IPSet) int64 {
	var total uint64
	for _, span := range set.Ranges() {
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

// Format writes a set as a pool would list it.
func Format(set *netipx.IPSet) string {
	var parts []string
	for _, span := range set.Ranges() {
		if span.From() == span.To() {
			parts = append(parts, span.From().String())
		} else {
			parts = append(parts, span.String())
		}
	}
	return strings.Join(parts, ", ")
}

// SetOf is the union of ranges. Invalid ones are left out.
func SetOf(ranges ...netipx.IPRange) *netipx.IPSet {
	var builder netipx.IPSetBuilder
	for _, span := range ranges {
		builder.AddRange(span)
	}
	return build(&builder)
}

// Split divides a set into what is inside another and what is outside it.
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

// Lists reports whether one of a pool's ranges, as written, holds the address. A malformed range holds none.
func Lists(ranges []string, address netip.Addr) bool {
	return slices.ContainsFunc(ranges, func(text string) bool {
		span, err := ParseRange(text)
		return err == nil && span.Contains(address)
	})
}
