package plan_test

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/berth-lb/berth/internal/control/ipam"
	"github.com/berth-lb/berth/internal/control/plan"
)

func TestPastTheLimitOnlyTheNewestIsRefused(t *testing.T) {
	s := newStore(t)
	s.apply("pool lan {addresses: [198.18.0.0/16]}")
	s.setAnnotations("max-load-balancers=2000", "max-proxies=4000", "max-proxy-cpu=200", "max-proxy-memory=200Gi")
	for i := range plan.MaxBalancers {
		s.apply(fmt.Sprintf("claim shop/web-%d {}", i))
	}
	s.apply("claim blog/late {}")
	expect := func(refused int, lines ...string) {
		t.Helper()
		s.converge()
		text := s.String()
		for _, line := range lines {
			if !strings.Contains(text, line) {
				t.Errorf("the plan lacks %q", line)
			}
		}
		if serving, stalled := len(s.last.Targets()), strings.Count(text, " stalled "); serving != plan.MaxBalancers || stalled != refused {
			t.Errorf("%d serve and %d are refused, want %d and %d", serving, stalled, plan.MaxBalancers, refused)
		}
	}
	const refusal = " stalled LimitExceeded: the cluster has reached Berth's limit of 1024 load balancers"
	expect(1, "claim blog/late"+refusal)
	s.apply("service blog/later {loadBalancerClass: berth.dev/berth}")
	expect(2, "service blog/later has [] status=0"+refusal)
	s.apply("delete service blog/later")
	s.apply("delete claim shop/web-7")
	expect(0, "claim blog/late serves")
}

func TestTheLedgerFitsAConfigMapAtTheLimit(t *testing.T) {
	ledger, address := ipam.Ledger{}, netip.MustParseAddr("2001:db80:ffff:ffff:ffff:ffff:ffff:1000")
	// Each load balancer owns four addresses, because it is dual-stack and being renumbered. It has just released four more.
	for i := range 8 * plan.MaxBalancers {
		address = address.Next()
		ledger[address] = ipam.Entry{Owner: fmt.Sprintf("%063d", i%2)}
	}
	isNeeded := func(owner string, _ netip.Addr) bool { return strings.HasSuffix(owner, "0") }
	settled := ipam.NewAllocator(ledger, nil).Finish(isNeeded, time.Unix(2e9, 123456789))
	if encoded, err := json.Marshal(settled); err != nil || len(encoded) > 1<<20 {
		t.Errorf("the ledger takes %d bytes, %v", len(encoded), err)
	}
}
