package standalone

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/berth-lb/berth/internal/feed/speakerapi"
	"github.com/berth-lb/berth/internal/standalone/manifest"
)

// This test only resolves the files. No speaker runs, so the addresses are never announced.
func TestReservedAddressesAndThoseInNoPoolAreReported(t *testing.T) {
	stored := newStore(records{})
	expect := func(files string, wanted ...string) {
		t.Helper()
		set, err := manifest.Load([]string{"-"}, strings.NewReader(files))
		check(t, err)
		status := resolveFiles(set, stored, time.Now()).status()
		got := fmt.Sprint(status.Findings)
		for _, claim := range status.Claims {
			got += fmt.Sprintf("\n%s has %v", claim.Title, claim.Addresses)
		}
		for _, want := range wanted {
			if !strings.Contains(got, want) {
				t.Errorf("no %q in %s", want, got)
			}
		}
	}
	expect(poolYAML("192.0.2.255")+claimYAML("early", ""), "claim early/web has [192.0.2.255]")

	stored.reservedAddresses = speakerapi.Reserved{}
	stored.reservedAddresses.AddNetworks([]speakerapi.Interface{{Prefixes: []netip.Prefix{netip.MustParsePrefix("192.0.2.7/24")}}}, nil)
	claims := claimYAML("early", "") + claimYAML("shop", "")
	expect(poolYAML("192.0.2.0/31, 192.0.2.255")+claims,
		"claim shop/web has [192.0.2.1]", "claim early/web has []", "claim early/web: address 192.0.2.255 is the broadcast address")
	expect(poolYAML("192.0.2.255")+claims,
		"claim shop/web has [192.0.2.1]", "claim shop/web: no pool lists 192.0.2.1", "pool lan: load balancers still use 192.0.2.1")
}
