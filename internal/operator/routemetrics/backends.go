package routemetrics

import (
	"slices"

	"github.com/berth-lb/berth/internal/operator/routehealth"
	"github.com/berth-lb/berth/internal/routing"
)

// backendUse sums up the routes and listeners that send requests to one backend.
type backendUse struct {
	// isBlamed is true if one of them fails every request because of the backend.
	isBlamed bool
	// serves is true if one of them has had requests lately, and is not failing.
	serves bool
}

// judgeBackends reports whether each backend is down. A backend is down if none of its endpoints works, or if all of its
// routes that get requests are failing. The result leaves out a backend that is not checked, and one that gets no share
// of any route's requests, such as a mirror or a canary with no pods.
func judgeBackends(table *routing.Table, judge *routehealth.Judge) map[string]bool {
	uses := map[string]backendUse{}
	record := func(backend string, result routehealth.Result, traffic *routehealth.Traffic) {
		// A route stays failing for minutes after its last request. One failed request must not page anyone, so only
		// the last 30 seconds count here.
		hasRequests := traffic != nil && traffic.RequestsPerSecond > 0
		use := uses[backend]
		use.isBlamed = use.isBlamed || hasRequests && traffic.ErrorPercent > 0 && blames(result, backend)
		use.serves = use.serves || hasRequests && result.Health != routehealth.Down
		uses[backend] = use
	}
	for name, route := range table.Routes {
		if route.IsClosed() {
			continue
		}
		result, traffic := judge.Route(name), judge.RouteTraffic(name)
		for _, share := range routehealth.Shares(route, table) {
			if share.Backend != "" && share.Percent > 0 {
				record(share.Backend, result, traffic)
			}
		}
	}
	for _, listener := range table.Listeners {
		if _, exists := table.Backends[listener.Backend]; exists {
			record(listener.Backend, judge.Listener(listener), judge.ListenerTraffic(listener.Name))
		}
	}

	isDown := make(map[string]bool, len(uses))
	for backend, use := range uses {
		health := judge.Backend(backend).Health
		down := health == routehealth.Down || use.isBlamed && !use.serves
		if down || health != routehealth.Unknown || use.serves {
			isDown[backend] = down
		}
	}
	return isDown
}

// blames reports whether a route fails because of one of its backends. A result that names no backend blames them all.
func blames(result routehealth.Result, backend string) bool {
	if result.Health != routehealth.Down || result.Cause == nil || result.Backend != "" && result.Backend != backend {
		return false
	}
	notOfBackends := []string{routehealth.ReasonRouteClosed, routehealth.ReasonProxyOverloaded, routehealth.ReasonCertificateExpired}
	return !slices.Contains(notOfBackends, result.Cause.Reason)
}
