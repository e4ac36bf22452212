package speaker

import (
	"maps"
	"net/netip"
	"testing"

	"github.com/berth-lb/berth/internal/feed/speakerapi"
	"github.com/berth-lb/berth/internal/speaker/election"
)

func TestOnlyAddressesNewlyHeldAreCounted(t *testing.T) {
	ip := func(last byte) netip.Addr { return netip.AddrFrom4([4]byte{192, 0, 2, last}) }
	silence := election.Status{Holding: true, Cause: election.Cause{Kind: election.WentSilent}}
	last := speakerapi.Report{
		Addresses: map[netip.Addr]speakerapi.AddressState{ip(1): {Holding: true}, ip(2): {}},
		Takeovers: map[speakerapi.Takeover]uint64{speakerapi.TakeoverWentSilent: 1},
	}
	got := countTakeovers(last, maps.All(map[netip.Addr]election.Status{
		ip(1): silence, ip(2): silence, ip(3): {},
		ip(4): {Holding: true, Cause: election.Cause{Kind: election.GaveWay, Reason: election.NoProxy}},
	}))
	if want := (map[speakerapi.Takeover]uint64{speakerapi.TakeoverWentSilent: 2, speakerapi.TakeoverNoProxy: 1}); !maps.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	if last.Takeovers[speakerapi.TakeoverWentSilent] != 1 {
		t.Error("the last report changed, though the feed may still be sending it")
	}
}
