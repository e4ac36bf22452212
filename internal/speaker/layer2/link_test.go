package layer2

import (
	"net/netip"
	"testing"

	"github.com/berth-lb/berth/internal/feed/speakerapi"
)

func prefixes(texts ...string) (all []netip.Prefix) {
	for _, text := range texts {
		all = append(all, netip.MustParsePrefix(text))
	}
	return all
}

func TestChoose(t *testing.T) {
	all := Interfaces{
		{Name: "port", Up: true},
		{Name: "down", Prefixes: prefixes("198.18.0.2/25", "198.19.0.1/24")},
		{Name: "wide", Up: true, Prefixes: prefixes("198.18.0.3/16", "fd19::1/128")},
		{Name: "bond", Up: true, Prefixes: prefixes("198.18.0.1/24", "fd18::1/64")},
		{Name: "twin", Up: true, Prefixes: prefixes("198.18.0.4/24")},
	}
	for _, c := range []struct {
		address string
		network speakerapi.Network
		want    string
	}{
		{address: "198.18.0.100", want: "bond"},
		{address: "198.18.1.100", want: "wide"},
		{address: "198.19.0.100", want: "down"},
		{address: "fd18::100", want: "bond"},
		{address: "fd19::1"},
		{address: "192.0.2.1"},
		{address: "192.0.2.1", network: speakerapi.Network{Interface: "port"}, want: "port"},
		{address: "198.18.0.100", network: speakerapi.Network{Interface: "absent"}},
		{address: "192.0.2.1", network: speakerapi.Network{CIDRs: prefixes("fd18::/48")}, want: "bond"},
		{address: "198.18.0.100", network: speakerapi.Network{CIDRs: prefixes("192.0.2.0/24")}},
	} {
		if got, ok := all.Choose(netip.MustParseAddr(c.address), c.network); got.Name != c.want || ok != (c.want != "") {
			t.Errorf("%s on %v: got %q, want %q", c.address, c.network, got.Name, c.want)
		}
	}
}

func parse(t *testing.T, sender Interface, address netip.Addr, sent outgoing) Frame {
	t.Helper()
	f, ok := parseARP(sent.payload)
	if address.Is6() {
		f, ok = parseNDP(sent.payload, sender.MAC)
	}
	if !ok || f.MAC != sender.MAC {
		t.Fatalf("%x reads as %+v, %t", sent.payload, f, ok)
	}
	return f
}

func TestProbesClaimNothingAndAnnouncementsAskNothing(t *testing.T) {
	a, b := Interface{MAC: [6]byte{2, 5: 1}}, Interface{MAC: [6]byte{2, 5: 2}}
	for _, address := range []netip.Addr{netip.MustParseAddr("198.18.0.100"), netip.MustParseAddr("fd18::100")} {
		question := parse(t, a, address, a.probe(address)[0])
		if question.RequestedIP != address || question.AnnouncedIP.IsValid() {
			t.Errorf("probe: %+v", question)
		}
		answer := b.answer(question)
		if answer[0].to != a.MAC {
			t.Errorf("the answer goes to %x", answer[0].to)
		}
		for _, sent := range append(answer, b.announcement(address)...) {
			if f := parse(t, b, address, sent); f.AnnouncedIP != address || f.RequestedIP.IsValid() {
				t.Errorf("answer or announcement: %+v", f)
			}
		}
	}
}

func FuzzFrames(f *testing.F) {
	on := Interface{MAC: [6]byte{2, 5: 1}}
	for _, address := range []netip.Addr{netip.MustParseAddr("198.18.0.100"), netip.MustParseAddr("fd18::100")} {
		f.Add(on.probe(address)[0].payload)
		f.Add(on.announcement(address)[0].payload)
	}
	f.Fuzz(func(t *testing.T, payload []byte) {
		frame, ok := parseARP(payload)
		if !ok {
			frame, ok = parseNDP(payload, [6]byte{2})
		}
		if !ok || !frame.RequestedIP.IsValid() {
			return
		}
		for _, sent := range on.answer(frame) {
			if got := parse(t, on, frame.RequestedIP, sent); got.AnnouncedIP != frame.RequestedIP && !frame.RequestedIP.IsUnspecified() {
				t.Errorf("%+v is answered with %+v", frame, got)
			}
		}
	})
}
