package routehealth

import (
	"slices"
	"time"

	"github.com/berth-lb/berth/internal/feed/reachapi"
	"github.com/berth-lb/berth/internal/feed/trafficapi"
	"github.com/berth-lb/berth/internal/routing"
)

const (
	// degradedPercent is the share of a route's latest requests that must fail for the route to be degraded.
	degradedPercent = 5
	// failuresToBeDown is how many requests in a row must fail for the route to be down. One odd request may fail on any route.
	failuresToBeDown = 3
)

// withRequests corrects what the endpoints suggest by what the latest requests got. Requests count for more.
// The argument called names every backend that the route can call.
func (j *Judge) withRequests(byEndpoints Result, id trafficapi.RouteID, called []string) Result {
	evidence := j.evidence.Routes[id]
	forwarded, failed := uint64(evidence.Latest[trafficapi.Forwarded]), evidence.Latest.Errors()
	if failed > 0 && evidence.Failure != nil && !j.isMended(*evidence.Failure, evidence.FailureAge, called) {
		failing := Result{Health: Down, Cause: describe(*evidence.Failure), IsObserved: true, Backend: evidence.Failure.Backend}
		switch {
		case forwarded == 0 && byEndpoints.Health == Down:
			return byEndpoints // The endpoints already show why every request fails, and that cause is the steadier one.
		case forwarded == 0 && evidence.FailuresInARow >= failuresToBeDown:
			if evidence.FailureAge < trafficapi.RequestMemory {
				return failing
			}
			// The failure is too old to show that the route still fails, and nothing has shown that it works.
			if byEndpoints.Health == Healthy {
				return Result{Health: Unknown}
			}
		case failed*100 >= (forwarded+failed)*degradedPercent && evidence.FailureAge < trafficapi.Window:
			failing.Health = Degraded
			return failing
		}
	}

	switch {
	case byEndpoints.Health == Unknown && forwarded > 0:
		return Result{Health: Healthy}
	// A proxy still uses an endpoint that fails its health check, if all endpoints do.
	case byEndpoints.Health == Down && forwarded > 0 && evidence.LatestAge < trafficapi.LatestWindow:
		byEndpoints.Health = Degraded
	}
	return byEndpoints
}

// isMended reports whether the cause of a failure has visibly gone, though no later request has shown that.
func (j *Judge) isMended(failure trafficapi.Failure, age time.Duration, called []string) bool {
	if age < trafficapi.LatestWindow {
		return false // Requests may still be failing in a way that the route table does not show.
	}
	backend := j.table.Backends[failure.Backend]
	isAtAddress := func(e routing.Endpoint) bool { return e.Address == failure.Endpoint }
	isDNSName := func(name string) bool { return j.table.Backends[name].External != nil }
	check := j.evidence.Checks[failure.Endpoint]
	switch {
	case failure.Backend != "" && !slices.Contains(called, failure.Backend):
		return true
	case failure.Outcome == trafficapi.Closed:
		return true // The route table shows a route that is still closed.
	case failure.Outcome == trafficapi.NoEndpoint:
		return !slices.ContainsFunc(called, isDNSName) // It also shows a backend that is still empty, unless that is a DNS name.
	case failure.Endpoint.IsValid() && backend.External == nil && !slices.ContainsFunc(backend.Endpoints, isAtAddress):
		return true
	case failure.Outcome == trafficapi.Refused, failure.Outcome == trafficapi.Unreachable:
		return check.Outcome == reachapi.Connected && check.Age < age
	}
	return false
}
