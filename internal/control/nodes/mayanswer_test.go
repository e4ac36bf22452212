package nodes

import (
	"net/netip"
	"testing"
	"time"

	"github.com/berth-lb/berth/internal/control/ipam"
)

func TestMayAnswerStaysWhenASpeakerStopsReporting(t *testing.T) {
	held, other := netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("192.0.2.2")
	only := node("a", "10.0.1.0/24")
	records := update(nil, map[string]Report{"a": {Addresses: []netip.Addr{held}}}, only)
	records = update(records, nil, only)
	if !records["a"].MayAnswerFor(held) || records["a"].MayAnswerFor(other) {
		t.Errorf("after its last report the record has %v, want only %s", records["a"].MayAnswer, held)
	}
	got := update(records, map[string]Report{"a": {}}, only)["a"].MayAnswer
	if got == nil || len(got) > 0 {
		t.Errorf("after a report of no address the record has %#v, want an empty list, which differs from an unknown one", got)
	}
}

func TestManyScatteredAddressesAreCoveredByOneRangeForEachFamily(t *testing.T) {
	addresses := []netip.Addr{netip.MustParseAddr("2001:db8::1")}
	for i := range byte(100) {
		addresses = append(addresses, netip.AddrFrom4([4]byte{192, 0, 2, 2 * i}))
	}
	record := Record{MayAnswer: CoveringRanges(nil, addresses)}
	if len(record.MayAnswer) != 2 {
		t.Errorf("got %v, want two ranges", record.MayAnswer)
	}
	for _, address := range addresses {
		if !record.MayAnswerFor(address) {
			t.Errorf("%v leaves out %s", record.MayAnswer, address)
		}
	}
}

func TestASpeakerThatReportsAReleasedAddressDoesNotKnowOfItsRelease(t *testing.T) {
	var addresses []netip.Addr
	for i := range byte(maxRanges + 1) {
		addresses = append(addresses, netip.AddrFrom4([4]byte{192, 0, 2, 2 * i}))
	}
	first, second, latest := time.Unix(100, 0), time.Unix(200, 0), time.Unix(300, 0)
	ledger := ipam.Ledger{addresses[0]: {Owner: "web"}, netip.MustParseAddr("192.0.2.1"): {Released: first}}
	got := KnownRelease(addresses, ledger, latest)
	if !got.Equal(latest) {
		t.Errorf("a speaker that reports no released address knows of the releases until %v, want %v", got, latest)
	}
	ledger[addresses[1]], ledger[addresses[2]] = ipam.Entry{Released: latest}, ipam.Entry{Released: second}
	got = KnownRelease(addresses, ledger, latest)
	if got.Before(first) || !got.Before(second) {
		t.Errorf("a speaker that is behind knows of the releases until %v, want a time from %v to before %v", got, first, second)
	}
}
