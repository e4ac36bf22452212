package operator

import (
	"testing"
	"time"

	networkingv1 "k8s.io/api/networking/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/control/snapshot"
)

func TestRouteChangesDelayAReconcileLongerThanClaimChanges(t *testing.T) {
	route := &snapshot.Snapshot{Ingresses: []*networkingv1.Ingress{{}}}
	claim := &snapshot.Snapshot{Claims: []*berthv1.LoadBalancerClaim{{}}}
	const ms = time.Millisecond
	for name, c := range map[string]struct {
		snap           *snapshot.Snapshot
		starting       bool
		computed, want time.Duration
	}{
		"a claim":                      {claim, false, 2 * ms, 2 * ms},
		"a new load balancer's report": {&snapshot.Snapshot{}, true, 2 * ms, 2 * ms},
		"an acknowledgement":           {&snapshot.Snapshot{}, false, 2 * ms, 100 * ms},
		"a route":                      {route, false, 2 * ms, 100 * ms},
		"a route in a large cluster":   {route, false, 50 * ms, 450 * ms},
		"a route on a starved CPU":     {route, false, time.Minute, 2 * time.Second},
	} {
		now := time.Now()
		last := pacer{lastSnapshot: &snapshot.Snapshot{}, ended: now, computeTime: c.computed, hasStartingBalancers: c.starting}
		if got := last.nextStart(c.snap, now).Sub(now); got != c.want {
			t.Errorf("%s waits %s, want %s", name, got, c.want)
		}
	}
}
