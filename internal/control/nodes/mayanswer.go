package nodes

import (
	"net/netip"
	"slices"
	"time"

	"go4.org/netipx"

	"github.com/berth-lb/berth/internal/control/ipam"
)

// maxRanges bounds MayAnswer, so that the records of several hundred nodes fit one ConfigMap.
const maxRanges = 16

// Cover returns ranges that hold the earlier ranges and the addresses. The result is never nil.
// If that takes too many ranges, it returns one for each family, which also holds the addresses in between.
func Cover(earlier []netipx.IPRange, addresses []netip.Addr) []netipx.IPRange {
	ranges := slices.Clone(earlier)
	for _, address := range addresses {
		ranges = append(ranges, netipx.IPRangeFrom(address, address))
	}
	exact := ipam.SetOf(ranges...).Ranges()
	if len(exact) <= maxRanges {
		return append([]netipx.IPRange{}, exact...)
	}
	var wide []netipx.IPRange
	for _, span := range exact {
		last := len(wide) - 1
		if last >= 0 && wide[last].From().Is4() == span.From().Is4() {
			wide[last] = netipx.IPRangeFrom(wide[last].From(), span.To())
		} else {
			wide = append(wide, span)
		}
	}
	return wide
}

// KnownRelease is Record.KnownRelease for a speaker that reports these addresses. Latest is the ledger's latest release.
func KnownRelease(addresses []netip.Addr, ledger ipam.Ledger, latest time.Time) time.Time {
	if len(addresses) <= maxRanges {
		return time.Time{}
	}
	for _, address := range addresses {
		released := ledger[address].Released
		if !released.IsZero() && !released.After(latest) {
			latest = released.Add(-time.Nanosecond) // The speaker has yet to hear of this one.
		}
	}
	return latest
}

// MayAnswerFor says that the node's speaker may have held the address, or could have taken it, when it was last in touch.
func (r Record) MayAnswerFor(address netip.Addr) bool {
	return slices.ContainsFunc(r.MayAnswer, func(span netipx.IPRange) bool { return span.Contains(address) })
}
