package standalone

import (
	"cmp"
	"context"
	"maps"
	"net/netip"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/berth-lb/berth/internal/dataplane/evidence"
	"github.com/berth-lb/berth/internal/feed/handshake"
	"github.com/berth-lb/berth/internal/feed/trafficapi"
)

// trafficHistories keeps the traffic reports of each claim's proxies on this host. It is safe for concurrent use.
type trafficHistories struct {
	mu      sync.Mutex
	byClaim map[types.NamespacedName]*trafficapi.History
}

func (t *trafficHistories) add(key frontendKey, report trafficapi.Report) {
	t.mu.Lock()
	defer t.mu.Unlock()
	now := time.Now()
	maps.DeleteFunc(t.byClaim, func(_ types.NamespacedName, history *trafficapi.History) bool { return history.Expire(now) })
	t.byClaim[key.claim] = cmp.Or(t.byClaim[key.claim], &trafficapi.History{})
	t.byClaim[key.claim].Add(key.address.String(), report, now)
}

// Traffic returns what each claim's proxies on this host have seen. Unlike the rest of the status, it is always current.
func (s Status) Traffic() map[types.NamespacedName]trafficapi.Evidence {
	if s.traffic == nil {
		return nil // The status comes from Check, which runs no proxy.
	}
	s.traffic.mu.Lock()
	defer s.traffic.mu.Unlock()
	byClaim := map[types.NamespacedName]trafficapi.Evidence{}
	for claim, history := range s.traffic.byClaim {
		byClaim[claim] = history.Evidence(time.Now())
	}
	return byClaim
}

// startReports checks a frontend's endpoints and records its traffic, until its stopReports is called.
func (r *runner) startReports(key frontendKey, front *frontend) {
	ctx, stop := context.WithCancel(context.Background())
	front.stopReports = stop
	front.tcpEndpoints.Store(new([]netip.AddrPort))
	r.background.Go(func() {
		evidence.Run(ctx, evidence.Options{
			Traffic:   front.proxy.Traffic,
			Endpoints: func() []netip.AddrPort { return *front.tcpEndpoints.Load() },
			Try:       handshake.Try,
			Send:      func(report trafficapi.Report) { r.traffic.add(key, report) },
		})
	})
}
