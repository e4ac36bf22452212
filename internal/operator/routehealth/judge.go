// Package routehealth decides whether each route of a load balancer works, from its route table and from what its
// proxies have seen. `berth status`, `berth explain`, the doctor, the dashboard, events and alerts all use it, so they
// cannot disagree. It does no I/O.
//
// Start with Judge.Route in judge.go, which judges by the endpoints. requests.go corrects that by what requests got.
// causes.go puts failures into words, certificates.go finds expired certificates, and traffic.go computes rates and latencies.
package routehealth

import (
	"cmp"
	"net/netip"
	"slices"
	"time"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/control/status"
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
		return j.withLogin(Result{Health: Healthy}, route)
	}
	return j.forwarding(name, Shares(route, j.table))
}

// forwarding judges a route whose requests go to some of its backends.
func (j *Judge) forwarding(name string, shares []Share) Result {
	route := j.table.Routes[name]
	var called []string
	for _, backend := range route.Backends {
		called = append(called, backend.Name)
	}
	for _, filter := range route.Filters {
		called = append(called, filter.Backend())
	}
	return j.withRequests(j.withLogin(j.shares(shares), route), trafficapi.IDOfRoute(name, route.Source), called)
}

// withLogin corrects a route's result for its auth service, without which no request gets through.
func (j *Judge) withLogin(result Result, route routing.Route) Result {
	for _, filter := range route.Filters {
		login := filter.Authentication
		if login == nil || login.External == nil || result.Health == Down {
			continue
		}
		service := j.Backend(login.External.Backend)
		if service.Cause == nil {
			continue
		}
		service.Cause = fault.New(service.Cause.Reason, "its auth service fails: %w", service.Cause)
		service.IsObserved = true // No fault of the route, and none of the backends that it lists, shows this.
		if login.Any {
			service.Health = Degraded // Clients can still get in another way.
		}
		if service.Health == Down || result.Health != Degraded {
			result = service
		}
	}
	return result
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
			return j.withLogin(j.shares(shares), route)
		}
	}
	return j.forwarding(name, shares)
}

// HasFailedLately reports whether a request to a route has failed in the last 30 seconds.
func (j *Judge) HasFailedLately(name string) bool {
	evidence := j.evidence.Routes[trafficapi.IDOfRoute(name, j.table.Routes[name].Source)]
	return evidence.Recent.Outcomes.Errors() > 0
}

// Listener judges a claim's TCP or UDP listener, which has a backend of its own.
func (j *Judge) Listener(listener routing.Listener) Result {
	return j.withRequests(j.Backend(listener.Backend), trafficapi.IDOfListener(listener.Name), []string{listener.Backend})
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

// FailsHealthCheck reports whether an endpoint fails its backend's own health check.
func (j *Judge) FailsHealthCheck(backend string, address netip.AddrPort) bool {
	return j.failsCheck[backendEndpoint{backend, address}]
}

// WithOutage corrects a result for a load balancer that does not serve, or that serves only one of its addresses.
func (r Result) WithOutage(claim berthv1.LoadBalancerClaimStatus) Result {
	switch outage, isPartial := status.Outage(claim); {
	case outage == nil, isPartial && r.Health == Down:
		return r
	case isPartial:
		return Result{Health: Degraded, Cause: outage, IsObserved: true}
	default:
		return Result{Health: Down, Cause: outage, IsObserved: true}
	}
}
