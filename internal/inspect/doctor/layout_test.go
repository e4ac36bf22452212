package doctor

import (
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"

	"go4.org/netipx"

	"github.com/berth-lb/berth/internal/control/ipam"
)

func TestProposalsEndEveryClash(t *testing.T) {
	random, moved := rand.New(rand.NewPCG(1, 2)), map[string]int{}
	for round := range 2000 {
		cidr := func(widest, narrowest int) netip.Prefix {
			a, b, bits := byte(16+random.IntN(2)), byte(random.IntN(4)), widest+random.IntN(narrowest-widest+1)
			if round%2 == 0 {
				return netip.PrefixFrom(netip.AddrFrom4([4]byte{10, a, b}), bits).Masked()
			}
			return netip.PrefixFrom(netip.AddrFrom16([16]byte{0xfd, 1, 13: a, 14: b}), 96+bits).Masked()
		}
		pool := netipx.RangeOfPrefix(cidr(27, 30))
		given := Layout{
			LANs: []netip.Prefix{cidr(20, 24), cidr(22, 24)}, Services: []netip.Prefix{cidr(14, 24)}, Pods: []netip.Prefix{cidr(14, 24)},
			Pools: []AddressRange{{pool.String(), pool}}, DNS: []netip.Addr{cidr(32, 32).Addr()},
		}
		advice, next := Advise(given), given
		for _, each := range advice.Proposals {
			moved[each.Flag]++
			if each.Flag == "pool" {
				span, err := ipam.ParseRange(each.Use)
				next.Pools = []AddressRange{{each.Use, span}}
				if err != nil || ipam.Count(ipam.SetOf(span)) != ipam.Count(ipam.SetOf(pool)) || !anyContains(given.LANs, span.From()) {
					t.Fatalf("%v: %v is of another size, or off the LAN", given, each)
				}
				continue
			}
			use := netip.MustParsePrefix(each.Use)
			if use.Bits() != netip.MustParsePrefix(each.Given).Bits() || !use.Addr().IsPrivate() ||
				slices.ContainsFunc(slices.Concat(commonDefaults(), given.LANs, given.Services, given.Pods), use.Overlaps) {
				t.Fatalf("%v: %v is of another size, public, common or taken", given, each)
			}
			if each.Flag == "pod-cidr" {
				next.Pods = []netip.Prefix{use}
			} else {
				next.Services = []netip.Prefix{use}
			}
		}
		if left := Advise(next).Findings; len(left) > 0 {
			t.Fatalf("%v with %v leaves %v", given, advice.Proposals, left)
		}
	}
	if len(moved) != 3 {
		t.Errorf("only these ever clashed: %v", moved)
	}
}
