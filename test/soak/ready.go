//go:build linux

package main

import (
	"context"
	"net/http"
	"net/netip"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/test/soak/judge"
	"github.com/berth-lb/berth/test/traffic"
)

// readyAddresses maps each address to the name of the tenant's claim or Gateway that is Ready with it. An object that
// is being deleted is left out, because its routes are deleted with it.
func readyAddresses(claims []berthv1.LoadBalancerClaim, gateways []gatewayv1.Gateway) map[netip.Addr]string {
	ready := map[netip.Addr]string{}
	note := func(o ownerStatus, namespace string) {
		for _, address := range o.Addresses {
			if slices.Contains(tenants(), namespace) && slices.Contains(poolAddresses(), address) {
				ready[address] = o.Name
			}
		}
	}
	for _, claim := range claims {
		// The condition counts even if it is of an older generation, because a user would still read it as Ready.
		if claim.DeletionTimestamp == nil && meta.IsStatusConditionTrue(claim.Status.Conditions, berthv1.ConditionReady) {
			note(claimStatus(&claim), claim.Namespace)
		}
	}
	for _, gateway := range gateways {
		o := gatewayStatus(&gateway)
		if gateway.DeletionTimestamp == nil && o.ready {
			note(o, gateway.Namespace)
		}
	}
	return ready
}

// readyClients send requests to each address for as long as it is Ready. Unlike a frontend's clients, they also start
// during a fault.
type readyClients struct {
	observed *observations
	limit    time.Duration
	stops    map[netip.Addr]context.CancelFunc
	runs     []*traffic.Run
}

// follow starts a client for each new Ready address, and cancels the clients of the other addresses. It does not block.
func (r *readyClients) follow(ctx context.Context, ready map[netip.Addr]string) {
	for address, stop := range r.stops {
		if ready[address] == "" {
			stop()
			delete(r.stops, address)
		}
	}
	for address := range ready {
		if r.stops[address] == nil {
			r.start(ctx, address)
		}
	}
}

func (r *readyClients) start(ctx context.Context, address netip.Addr) {
	ctx, r.stops[address] = context.WithCancel(ctx)
	r.runs = append(r.runs, traffic.Start(ctx, traffic.Options{
		To: netip.AddrPortFrom(address, 80), URL: "http://" + steadyHost + domain,
		Every: 500 * time.Millisecond, Timeout: judge.RequestTimeout, Limit: r.limit,
		Observe: func(exchange traffic.Exchange) {
			if exchange.Err == nil && exchange.Status == http.StatusOK {
				r.observed.add(func(j *judge.Judge) { j.RecordSuccess(address, exchange.Ended) })
			}
		},
	}))
}

// stop waits for the requests in flight.
func (r *readyClients) stop() {
	for _, run := range r.runs {
		run.Stop()
	}
}
