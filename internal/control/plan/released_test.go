package plan_test

import (
	"encoding/json"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/berth-lb/berth/internal/control/ipam"
	"github.com/berth-lb/berth/internal/control/plan"
)

// expectLine is expectInPlan for literal text, in which " ... " has no special meaning.
func (s *store) expectLine(line string) {
	s.t.Helper()
	s.converge()
	if !strings.Contains(s.String(), line) {
		s.t.Fatalf("the plan lacks %q:\n%s", line, s)
	}
}

func TestManyReleasesDoNotFreeAnAddressThatIsKeptForAnotherNamespace(t *testing.T) {
	s := newStore(t)
	s.apply(`pool lan {addresses: [192.0.2.1, "2001:db8::/64"]}`)
	s.apply("claim shop/web {}")
	s.converge()
	s.apply("delete claim shop/web")
	s.converge()
	s.apply("claim blog/web {addresses: [192.0.2.1]}")
	address := netip.MustParseAddr("2001:db8::")
	for range 5000 {
		address = address.Next()
		s.Ledger[address] = ipam.Entry{Released: s.Now, Namespace: "blog"}
	}
	s.expectLine("claim blog/web waits AddressKept")
}

func TestALedgerWithTheLongestNamesFitsAConfigMap(t *testing.T) {
	long := strings.Repeat("n", 63)
	// In the worst case, every load balancer is dual-stack and being renumbered, and so owns four addresses.
	for held := 0; held <= 4*plan.MaxBalancers; held += 512 {
		ledger, address := ipam.Ledger{}, netip.MustParseAddr("2001:db80:ffff:ffff:ffff:ffff:ffff:1000")
		needed := map[netip.Addr]bool{}
		for i := range held + 4*plan.MaxBalancers {
			address = address.Next()
			ledger[address], needed[address] = ipam.Entry{Owner: long, Namespace: long}, i < held
		}
		isNeeded := func(_ string, each netip.Addr) bool { return needed[each] }
		settled := ipam.NewAllocator(ledger, nil).Finish(isNeeded, time.Unix(2e9, 123456789))
		encoded, err := json.Marshal(settled)
		if err != nil || len(encoded) > 1<<20 {
			t.Errorf("with %d addresses held, the ledger takes %d bytes, %v", held, len(encoded), err)
		}
	}
}

func TestALedgerWithNoNamespacesIsReadAndCompleted(t *testing.T) {
	s := newStore(t)
	s.apply("pool lan {addresses: [192.0.2.1-192.0.2.2], addressesPerNamespace: 2}")
	s.apply("claim shop/web {}")
	s.converge()
	s.Ledger = nil
	const stored = `{"192.0.2.1":{"owner":"loadbalancerclaim.shop.web"},"192.0.2.2":{"released":"1970-01-01T00:16:40Z"}}`
	err := json.Unmarshal([]byte(stored), &s.Ledger)
	if err != nil {
		t.Fatal(err)
	}
	s.apply("claim blog/web {}")
	s.expectLine("claim blog/web serves [192.0.2.2]")
	s.apply("delete claim shop/web")
	s.apply("claim blog/next {}")
	s.expectLine("claim blog/next waits AddressKept")
}

func TestAnExternalIPOnANodeMattersOnlyOnTheClaimsPorts(t *testing.T) {
	s := newStore(t)
	s.apply("class builtin {allowedExposures: [HostNetwork]}")
	s.apply("claim shop/web {exposure: HostNetwork}")
	s.converge()
	s.LoadBalancers[0].Status.Addresses = []string{"192.0.2.11"}
	s.apply("service blog/db {type: ClusterIP, externalIPs: [192.0.2.11], ports: [{port: 5432}]}")
	s.converge()
	if strings.Contains(s.String(), "diverted") {
		t.Errorf("a port that the claim does not have counts against it:\n%s", s)
	}
	s.apply("service blog/db {type: ClusterIP, externalIPs: [192.0.2.11], ports: [{port: 443}]}")
	s.expectLine("diverted loadbalancerclaim.shop.web stalled ExternalIPInUse")
}

func FuzzParseKeepReleasedFor(f *testing.F) {
	for _, seed := range []string{"15m", "0s", "720h", "720h1s", "-1s", "0", "1.5h", "99999h99999h", ""} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		period, err := plan.ParseKeepReleasedFor(text)
		if err == nil && (period < 0 || period > 720*time.Hour || period%time.Second != 0) {
			t.Errorf("%q gave %s", text, period)
		}
	})
}
