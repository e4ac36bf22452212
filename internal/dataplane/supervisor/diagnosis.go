package supervisor

import (
	"maps"
	"net/netip"
	"time"

	"github.com/berth-lb/berth/internal/feed/reachapi"
	"github.com/berth-lb/berth/internal/feed/trafficapi"
)

// This file finds out why a request failed, where the engine's log does not say. Traefik, for example, logs the same 502
// for a refused connection as for a broken response. So the recorder tries to connect to the endpoint itself.

const (
	// checkLifetime is how long a check's result explains further failures of the same endpoint.
	checkLifetime = time.Second
	// maxChecks limits the checks that run at once, and maxWaiting the requests that wait for one check. Past a limit, a
	// request is explained by the endpoint's previous check, or else by the driver's guess.
	maxChecks  = 32
	maxWaiting = 128
)

// endpointCheck is the last attempt to connect to an endpoint.
type endpointCheck struct {
	result  reachapi.Outcome
	endedAt time.Time
	// waiting has the requests that wait for the next result. It is empty unless a check is running.
	waiting []waitingRequest
}

type waitingRequest struct {
	route   *recordedRoute
	request Request
}

func (c *endpointCheck) isFresh() bool { return time.Since(c.endedAt) < checkLifetime }

// explain corrects a request's outcome, if the endpoint takes no connections.
func (c *endpointCheck) explain(request Request) Request {
	switch c.result {
	case reachapi.Refused:
		request.Outcome, request.MayBeHandshake = trafficapi.Refused, false
	case reachapi.Silent, reachapi.NoRoute:
		request.Outcome, request.MayBeHandshake = trafficapi.Unreachable, false
	}
	return request
}

// countAfterCheck counts a request once there is a recent check of its endpoint. The caller holds mu.
func (r *Recorder) countAfterCheck(route *recordedRoute, request Request) {
	check := r.checks[request.Endpoint]
	if check == nil {
		check = &endpointCheck{}
		r.checks[request.Endpoint] = check
	}
	isRunning := len(check.waiting) > 0
	if check.isFresh() || len(check.waiting) == maxWaiting || !isRunning && r.checking == maxChecks {
		r.count(route, check.explain(request))
		return
	}
	check.waiting = append(check.waiting, waitingRequest{route, request})
	if !isRunning {
		r.checking++
		r.goroutines.Go(func() { r.runCheck(request.Endpoint, check) })
	}
}

func (r *Recorder) runCheck(endpoint netip.AddrPort, check *endpointCheck) {
	result := r.try(r.lifetime, endpoint)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.checking--
	check.result, check.endedAt = result, time.Now()
	for _, each := range check.waiting {
		r.count(each.route, check.explain(each.request))
	}
	check.waiting = nil
}

// forgetOldChecks is called for each table. Only a table brings new endpoints, so that bounds the checks. The caller holds mu.
func (r *Recorder) forgetOldChecks() {
	maps.DeleteFunc(r.checks, func(_ netip.AddrPort, check *endpointCheck) bool { return len(check.waiting) == 0 && !check.isFresh() })
}
