package ipam

import (
	"net/netip"
	"strings"
	"testing"
	"time"

	"go4.org/netipx"
)

// set parses ranges into one set.
func set(t *testing.T, texts ...string) *netipx.IPSet {
	t.Helper()
	var ranges []netipx.IPRange
	for _, text := range texts {
		span, err := ParseRange(text)
		if err != nil {
			t.Fatal(err)
		}
		ranges = append(ranges, span)
	}
	return SetOf(ranges...)
}

func TestParseRange(t *testing.T) {
	for text, want := range map[string]string{
		"192.0.2.7":               "192.0.2.7",
		" 192.0.2.1 - 192.0.2.9 ": "192.0.2.1-192.0.2.9",
		"192.0.2.64/28":           "192.0.2.64-192.0.2.79",
		"192.0.2.0/24":            "192.0.2.1-192.0.2.254",
		"2001:db8::/64":           "2001:db8::1-2001:db8::ffff:ffff:ffff:ffff",
		"2001:DB8::10/124":        "2001:db8::10-2001:db8::1f",
	} {
		if got := Format(set(t, text)); got != want {
			t.Errorf("%q gave %s, want %s", text, got, want)
		}
	}
	for text, remedy := range map[string]string{
		"192.0.2.9-192.0.2.1":   "write 192.0.2.1-192.0.2.9",
		"192.0.2.10/24":         "or 192.0.2.10 for one address",
		"192.0.2.1-2001:db8::1": "one range for each",
		"192.0.2.100-199":       "192.0.2.100-192.0.2.199",
		"192.0.2.0/33":          "not a CIDR",
		"fe80::1%eth0":          "not an address",
		"::ffff:192.0.2.1":      "not an address",
	} {
		if _, err := ParseRange(text); err == nil || !strings.Contains(err.Error(), remedy) || !strings.Contains(err.Error(), text) {
			t.Errorf("%q gave %v, want its value and %q", text, err, remedy)
		}
	}
}

func FuzzParseRange(f *testing.F) {
	for _, seed := range []string{"192.0.2.1-192.0.2.9", "0.0.0.0/0", "::/0", "2001:db8::1", "255.255.255.255/32"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		span, err := ParseRange(text)
		if err != nil {
			return
		}
		if !span.IsValid() || Count(SetOf(span)) < 1 {
			t.Fatalf("%q gave the unusable range %v", text, span)
		}
		if again, err := ParseRange(Format(SetOf(span))); err == nil && again != span {
			t.Fatalf("%q gave %v, which reads back as %v", text, span, again)
		}
	})
}

func TestCount(t *testing.T) {
	for want, texts := range map[int64][]string{
		101:      {"192.0.2.100-192.0.2.199", "192.0.2.150", "2001:db8::1"},
		3:        {"2001:db8::ffff:ffff:ffff:ffff-2001:db8:0:1::1"},
		MaxCount: {"2001:db8::/64", "192.0.2.1"},
	} {
		if got := Count(set(t, texts...)); got != want {
			t.Errorf("%v counts %d, want %d", texts, got, want)
		}
	}
}

func TestReleasedAddressesAreReusedLastAndOnlyOnceNothingAnswers(t *testing.T) {
	ip := func(last string) netip.Addr { return netip.MustParseAddr("192.0.2." + last) }
	releasedAt := func(second int64) Entry { return Entry{Released: time.Unix(second, 0)} }
	ledger := Ledger{ip("1"): releasedAt(30), ip("2"): releasedAt(10), ip("3"): {Owner: "held"}, ip("4"): releasedAt(20)}
	allocator := NewAllocator(ledger, map[netip.Addr]bool{ip("2"): true})
	for _, want := range []string{"5", "4", "1"} {
		got, found := allocator.Pick(set(t, "192.0.2.1-192.0.2.5"))
		if !found || got != ip(want) || !allocator.Assign(got, want) {
			t.Fatalf("picked %v, want %v", got, ip(want))
		}
	}
	if got, found := allocator.Pick(set(t, "192.0.2.1-192.0.2.5")); found {
		t.Errorf("picked %v, which is held or still answered for", got)
	}
	if allocator.Assign(ip("3"), "thief") {
		t.Error("a held address was assigned again")
	}
	if ledger[ip("1")].Owner != "" {
		t.Error("the stored ledger was changed")
	}
}

func TestFinishReleasesAndStaysBounded(t *testing.T) {
	allocator, wide := NewAllocator(nil, nil), set(t, "2001:db8::/64")
	address := wide.Ranges()[0].From()
	allocator.Assign(address, "kept")
	for range maxReleased + 10 {
		address = address.Next()
		allocator.Assign(address, "gone")
	}
	settled := allocator.Finish(func(owner string, _ netip.Addr) bool { return owner == "kept" }, time.Unix(5, 0))
	if held := NewAllocator(settled, nil).CountOwned(wide); held != 1 || len(settled) != maxReleased+1 {
		t.Errorf("%d held of %d entries, want 1 of %d", held, len(settled), maxReleased+1)
	}
	if !settled.ReleasesFrom(allocator.ledger) || settled.ReleasesFrom(settled) {
		t.Error("ReleasesFrom does not tell a release from no change")
	}
}
