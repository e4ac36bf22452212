package speakerapi

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"testing"
)

// A route through 127.0.0.1 is an old way to drop traffic, and `berth run` serves on that address.
func TestALoopbackAddressIsNoGateway(t *testing.T) {
	reserved := Reserved{}
	reserved.AddNetworks(nil, []Route{{To: netip.MustParsePrefix("203.0.113.9/32"), Via: netip.MustParseAddr("127.0.0.1")}})
	if len(reserved) > 0 {
		t.Errorf("got %v, want no reserved address", reserved)
	}
}

func TestWhichAddressesANetworkReserves(t *testing.T) {
	for prefix, want := range map[string]string{
		"192.0.2.7/24":    "[192.0.2.0 192.0.2.255]",
		"192.0.2.7/23":    "[192.0.2.0 192.0.3.255]",
		"192.0.2.70/26":   "[192.0.2.64 192.0.2.127]",
		"192.0.2.5/30":    "[192.0.2.4 192.0.2.7]",
		"192.0.2.5/31":    "[]",
		"192.0.2.5/32":    "[]",
		"2001:db8::7/64":  "[2001:db8::]",
		"2001:db8::1/127": "[]",
		"2001:db8::1/128": "[]",
	} {
		reserved, interfaces := Reserved{}, []Interface{{Prefixes: []netip.Prefix{netip.MustParsePrefix(prefix)}}}
		reserved.AddNetworks(interfaces, []Route{{To: netip.MustParsePrefix(prefix).Masked()}})
		got := fmt.Sprint(slices.SortedFunc(maps.Keys(reserved), netip.Addr.Compare))
		if got != want {
			t.Errorf("%s reserves %s, want %s", prefix, got, want)
		}
	}
}
