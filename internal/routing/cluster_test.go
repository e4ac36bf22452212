package routing

import (
	"encoding/json"
	"net/netip"
	"testing"
)

func TestAClusterContainsTheSameAddressesAfterAJSONRoundTrip(t *testing.T) {
	sent := Cluster{Ranges: []netip.Prefix{netip.MustParsePrefix("10.244.0.0/24")}, Addresses: AddressSet{}}
	for _, text := range []string{"192.0.2.0", "192.0.2.64", "192.0.2.255", "2001:db8::107", "198.51.100.1"} {
		sent.Addresses.Set(netip.MustParseAddr(text), true)
	}
	sent.Addresses.Set(netip.MustParseAddr("198.51.100.1"), false)
	if len(sent.Addresses) != 2 {
		t.Errorf("an empty block was kept: %v", sent.Addresses)
	}
	encoded, err := json.Marshal(sent)
	if err != nil {
		t.Fatal(err)
	}
	var received Cluster
	if err := json.Unmarshal(encoded, &received); err != nil {
		t.Fatal(err)
	}
	for text, want := range map[string]bool{
		"192.0.2.0": true, "192.0.2.64": true, "::ffff:192.0.2.255": true, "2001:db8::107": true, "10.244.0.9": true, "::ffff:10.244.0.9": true,
		"192.0.2.1": false, "192.0.2.128": false, "192.0.3.64": false, "2001:db8::7": false, "198.51.100.1": false, "10.244.1.9": false,
	} {
		if got := received.Contains(netip.MustParseAddr(text)); got != want {
			t.Errorf("%s: got %t", text, got)
		}
	}
}
