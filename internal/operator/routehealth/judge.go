// Package routehealth decides whether each route of a load balancer works, from its route table and from what its
// proxies have seen. `berth status`, `berth explain`, the doctor, the dashboard, events and alerts all use it, so they
// cannot disagree. It does no I/O.
//
// Start with Judge.Route in judge.go. causes.go puts failures into words, certificates.go finds expired certificates,
// and traffic.go computes rates and latencies.
package routehealth

import (
	"cmp"
	"net/netip"
	"slices"
	"time"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/feed/reachapi"
	"github.com/berth-lb/berth/internal/feed/trafficapi"
	"github.com/berth-lb/berth/internal/routing"
)

// Health says whether something serves its traffic.
type Health string

const (
	// Healthy means that there is evidence that it works, and none that it fails.
	Healthy Health = "healthy"
	// Degraded means that traffic is served, but something is wrong.
	Degraded Health = "degraded"
	// Down means that no traffic is served.
	Down Health = "down"
	// Unknown means that there is no evidence either way. Text output calls it "not checked".
	Unknown Health = "unknown"
)

// Words returns the health as text output shows it.
func (h Health) Words() string {
	return map[Health]string{Healthy: "healthy", Degraded: "degraded", Down: "failing", Unknown: "not checked"}[h]
}

// Combine returns the health of a whole from that of its parts. The whole is down if all parts are down, or if it has none.
func Combine(parts []Health) Health {
	switch {
	case !slices.ContainsFunc(parts, func(h Health) bool { return h != Down }):
		return Down
	case slices.Contains(parts, Down) || slices.Contains(parts, Degraded):
		return Degraded
	case slices.Contains(parts, Unknown):
		return Unknown
	}
	return Healthy
}

// degradedPercent is the share of a route's latest requests that must fail for the route to be degraded.
const degradedPercent = 5

// Result is the health of a route, a listener, a backend or an endpoint.
type Result struct {
	Health Health
	// Cause says why the health is Down or Degraded. It is nil otherwise.
	Cause *fault.Fault
	// IsObserved is true if the cause is one that the objects' faults and endpoints do not show: something that the
	// proxies have seen, or a certificate's dates.
	IsObserved bool
	// Backend names the backend that the cause is about, if there is one.
	Backend string
}

// Judge answers questions about one load balancer at one moment. It is not safe for concurrent use.
type Judge struct {
	table        *routing.Table
	evidence     trafficapi.Evidence
	now          time.Time
	certificates certificateFinder
	// failsCheck has an entry for each endpoint that the proxies avoid.
	failsCheck map[backendEndpoint]bool
	backends   map[string]Result
}

type backendEndpoint struct {
	backend string
	address netip.AddrPort
}

// NewJudge returns a judge for a load balancer's route table and evidence. The cache may be nil.
func NewJudge(table *routing.Table, evidence trafficapi.Evidence, now time.Time, cache *CertificateCache) *Judge {
	j := &Judge{
		table: table, evidence: evidence, now: now,
		certificates: newCertificateFinder(table, now, cmp.Or(cache, &CertificateCache{})),
		failsCheck:   map[backendEndpoint]bool{},
		backends:     map[string]Result{},
	}
	for _, each := range evidence.Unhealthy {
		j.failsCheck[backendEndpoint{each.Backend, each.Address}] = each.FailsCheck
	}
	return j
}

// Route judges the route with a key of the table's Routes.
func (j *Judge) Route(name string) Result {
	route := j.table.Routes[name]
	if route.IsClosed() {
		return Result{Health: Down, Cause: routeClosed()}
	}
	if certificate := j.Certificate(name); certificate != nil && !certificate.IsValidAt(j.now) {
		return Result{Health: Down, Cause: certificate.describe(j.now), IsObserved: true}
	}
	if route.AlwaysRedirects() {
		return Result{Health: Healthy}
	}
	return j.withRequests(j.shares(Shares(route, j.table)), trafficapi.IDOfRoute(name, route.Source))
}

// Delivery judges a route for a request that is known to pass the route's filters, and to go to some of its backends.
func (j *Judge) Delivery(name string, backends []routing.WeightedBackend) Result {
	var shares []Share
	for _, backend := range backends {
		shares = append(shares, Share{Backend: backend.Name, Percent: float64(backend.Weight)})
	}
	route := j.table.Routes[name]
	for _, usual := range Shares(route, j.table) {
		// The route's requests say little about a request that a header or a cookie sends elsewhere.
		isTaken := slices.ContainsFunc(shares, func(s Share) bool { return s.Backend == usual.Backend && s.Percent > 0 })
		if isTaken != (usual.Percent > 0) {
			return j.shares(shares)
		}
	}
	return j.withRequests(j.shares(shares), trafficapi.IDOfRoute(name, route.Source))
}

// HasFailedLately reports whether a request to a route has failed in the last 30 seconds.
func (j *Judge) HasFailedLately(name string) bool {
	evidence := j.evidence.Routes[trafficapi.IDOfRoute(name, j.table.Routes[name].Source)]
	return evidence.Recent.Outcomes.Errors() > 0
}

// Listener judges a claim's TCP or UDP listener, which has a backend of its own.
func (j *Judge) Listener(listener routing.Listener) Result {
	return j.withRequests(j.Backend(listener.Backend), trafficapi.IDOfListener(listener.Name))
}

// shares judges the backends among which a route divides its requests.
func (j *Judge) shares(shares []Share) (result Result) {
	var healths []Health
	for _, share := range shares {
		// A backend that only a header or a cookie selects does not make the route fail, or keep it from failing.
		if share.Percent == 0 {
			continue
		}
		backend := j.Backend(share.Backend)
		healths = append(healths, backend.Health)
		if result.Cause == nil || backend.Health == Down && result.Health != Down {
			result = backend
		}
	}
	result.Health = Combine(healths)
	return result
}

// Backend judges a backend by its endpoints. The empty name stands for an invalid backend.
func (j *Judge) Backend(name string) Result {
	result, known := j.backends[name]
	if !known {
		result = j.judgeBackend(name)
		result.Backend = name
		j.backends[name] = result
	}
	return result
}

func (j *Judge) judgeBackend(name string) (result Result) {
	backend, exists := j.table.Backends[name]
	switch {
	case !exists:
		return Result{Health: Down, Cause: invalidBackend()}
	case backend.External != nil:
		return Result{Health: Unknown}
	case len(backend.Endpoints) == 0:
		return Result{Health: Down, Cause: noEndpoint(name)}
	}
	var healths []Health
	for _, endpoint := range backend.Endpoints {
		each := j.Endpoint(name, endpoint.Address)
		// A last resort, such as a pod that is stopping, is expected to fail. It counts only while it works.
		if endpoint.LastResort && each.Health == Down && len(backend.Endpoints) > 1 {
			continue
		}
		healths = append(healths, each.Health)
		result.Cause = cmp.Or(result.Cause, each.Cause)
	}
	result.IsObserved = result.Cause != nil
	result.Health = Combine(healths)
	if result.Health == Unknown && slices.Contains(healths, Healthy) {
		result.Health = Healthy // A new endpoint has not been checked yet, but another one serves.
	}
	if result.Health == Down {
		result.Cause = cmp.Or(result.Cause, noEndpoint(name))
	}
	return result
}

// Endpoint judges one endpoint of a backend, by the proxies' checks.
func (j *Judge) Endpoint(backend string, address netip.AddrPort) Result {
	result := Result{Health: Down, Backend: backend}
	check, isChecked := j.evidence.Checks[address]
	// Checks use TCP, so a result for the same address and port says nothing about a UDP backend.
	isChecked = isChecked && !j.table.Backends[backend].Service.UDP
	failsCheck, isAvoided := j.failsCheck[backendEndpoint{backend, address}]
	switch {
	case isChecked && check.Outcome == reachapi.Refused:
		result.Cause = describe(trafficapi.Failure{Outcome: trafficapi.Refused, Endpoint: address})
	case isChecked && check.Outcome != reachapi.Connected:
		result.Cause = describe(trafficapi.Failure{Outcome: trafficapi.Unreachable, Endpoint: address})
	case isAvoided:
		result.Cause = avoided(address, failsCheck)
	case isChecked:
		result.Health = Healthy
	default:
		result.Health = Unknown
	}
	result.IsObserved = result.Cause != nil
	return result
}

// withRequests corrects what the endpoints suggest by what the latest requests got. Requests count for more.
func (j *Judge) withRequests(byEndpoints Result, id trafficapi.RouteID) Result {
	evidence := j.evidence.Routes[id]
	forwarded, failed := uint64(evidence.Latest[trafficapi.Forwarded]), evidence.Latest.Errors()
	if failed > 0 && evidence.Failure != nil && !j.isMended(*evidence.Failure, evidence.FailureAge) {
		failing := Result{Health: Down, Cause: describe(*evidence.Failure), IsObserved: true, Backend: evidence.Failure.Backend}
		// If the endpoints already show why every request fails, that cause is the steadier one.
		if forwarded == 0 && byEndpoints.Health == Down {
			return byEndpoints
		}
		if forwarded == 0 {
			return failing
		}
		if failed*100 >= (forwarded+failed)*degradedPercent && evidence.FailureAge < trafficapi.Window {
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
func (j *Judge) isMended(failure trafficapi.Failure, age time.Duration) bool {
	if age < trafficapi.LatestWindow {
		return false // Requests may still be failing in a way that the route table does not show.
	}
	backend := j.table.Backends[failure.Backend]
	isAtAddress := func(e routing.Endpoint) bool { return e.Address == failure.Endpoint }
	check := j.evidence.Checks[failure.Endpoint]
	switch {
	case failure.Outcome == trafficapi.Closed:
		return true // The route table shows a route that is still closed.
	case failure.Outcome == trafficapi.NoEndpoint:
		return backend.External == nil // The same holds for a backend that is still empty, unless it is a DNS name.
	case failure.Endpoint.IsValid() && backend.External == nil && !slices.ContainsFunc(backend.Endpoints, isAtAddress):
		return true
	case failure.Outcome == trafficapi.Refused, failure.Outcome == trafficapi.Unreachable:
		return check.Outcome == reachapi.Connected && check.Age < age
	}
	return false
}

// FailsHealthCheck reports whether an endpoint fails its backend's own health check.
func (j *Judge) FailsHealthCheck(backend string, address netip.AddrPort) bool {
	return j.failsCheck[backendEndpoint{backend, address}]
}
