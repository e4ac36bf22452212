package trafficapi

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/berth-lb/berth/internal/feed/reachapi"
)

const (
	// Window is the time over which rates and latencies are computed.
	Window = 30 * time.Second
	// LatestWindow is the time that RouteEvidence.Latest covers. It spans two reports, so that it has every proxy's.
	LatestWindow = 5 * time.Second

	// A route's graph has GraphPoints steps of GraphStep.
	GraphStep   = 10 * time.Second
	GraphPoints = 30
	graphLength = GraphPoints * GraphStep

	// A route with no request for RequestMemory is forgotten. If its last request failed, it is kept for failureMemory,
	// so that a broken route does not look healthy as soon as its clients give up.
	RequestMemory = graphLength
	failureMemory = 24 * time.Hour

	// proxyTimeout is how long a proxy's checks count after its last report.
	proxyTimeout = 2*IdleInterval + Interval
	// checkTimeout is how long a check counts. A proxy checks its endpoints far more often, so an endpoint whose check
	// is this old has left the route table.
	checkTimeout = 5 * time.Minute

	// These limit the memory that the reports of one load balancer can take, whatever its proxies send.
	maxKeptRoutes  = 20_000
	maxKeptChecks  = 30_000
	maxKeptSamples = 256
	// crowdedWindow is how long a quiet route is kept once maxKeptRoutes is reached. One proxy cannot report half that many in this time.
	crowdedWindow = 8 * Interval
)

// History keeps the recent reports of one load balancer's proxies. The zero value is empty. It is not safe for concurrent use.
type History struct {
	// began is the start of the time that the reports cover.
	began   time.Time
	proxies map[string]*proxyHistory
	routes  map[RouteID]*routeHistory
}

type proxyHistory struct {
	// reportedAt is the time of the last report, and carriedAt that of the last report that had requests.
	reportedAt, carriedAt time.Time
	countsRequests        bool
	onlyHTTP              bool
	checks                map[netip.AddrPort]timed[reachapi.Outcome]
	unhealthy             []UnhealthyEndpoint
}

type routeHistory struct {
	// samples has the samples of the last Window, oldest first.
	samples []timed[Counts]
	// lastTelling is the last sample in which a request was forwarded or failed.
	lastTelling    timed[Outcomes]
	lastFailure    timed[*Failure]
	failuresInARow uint64
	// graph has a point for each step that had requests, oldest first. Each time is the start of the step.
	graph []timed[Point]
}

type timed[T any] struct {
	at    time.Time
	value T
}

// since drops the entries that are not later than a time. The entries must be sorted by time.
func since[T any](entries []timed[T], start time.Time) []timed[T] {
	for len(entries) > 0 && !entries[0].at.After(start) {
		entries = entries[1:]
	}
	if len(entries) == 0 {
		return nil // This frees the array.
	}
	return entries
}

// Add records a proxy's report. The times of successive calls must not go back.
func (h *History) Add(proxy string, report Report, now time.Time) {
	if len(h.proxies) == 0 && len(h.routes) == 0 {
		*h = History{began: now.Add(-Interval), proxies: map[string]*proxyHistory{}, routes: map[RouteID]*routeHistory{}}
	}
	p := h.proxies[proxy]
	if p == nil {
		p = &proxyHistory{checks: map[netip.AddrPort]timed[reachapi.Outcome]{}}
		h.proxies[proxy] = p
	}
	p.reportedAt = now
	p.countsRequests = report.CountsRequests
	p.onlyHTTP = report.OnlyHTTP
	p.unhealthy = report.Unhealthy[:min(len(report.Unhealthy), MaxUnhealthy)]
	for address, outcome := range report.Checks {
		if _, known := p.checks[address]; known || len(p.checks) < maxKeptChecks {
			p.checks[address] = timed[reachapi.Outcome]{now, outcome}
		}
	}

	if len(h.routes)+len(report.Routes) > maxKeptRoutes {
		// Quiet routes make room, so that one team's many routes cannot hide another team's new traffic.
		maps.DeleteFunc(h.routes, func(_ RouteID, r *routeHistory) bool { return len(since(r.samples, now.Add(-crowdedWindow))) == 0 })
	}
	for id, sample := range report.Routes {
		p.carriedAt = now
		if h.routes[id] == nil && len(h.routes) < maxKeptRoutes {
			h.routes[id] = &routeHistory{}
		}
		if route := h.routes[id]; route != nil {
			route.add(sample, now)
		}
	}
}

func (r *routeHistory) add(sample Sample, now time.Time) {
	r.samples = since(r.samples, now.Add(-Window))
	if len(r.samples) < maxKeptSamples {
		r.samples = append(r.samples, timed[Counts]{at: now})
	}
	r.samples[len(r.samples)-1].value.Add(sample.Counts)
	if isTelling(sample.Outcomes) {
		r.lastTelling = timed[Outcomes]{now, sample.Outcomes}
	}
	r.failuresInARow += sample.Outcomes.Errors()
	if sample.Outcomes[Forwarded] > 0 {
		r.failuresInARow = 0
	}
	if sample.Failure != nil {
		r.lastFailure = timed[*Failure]{now, sample.Failure}
	}

	step := now.Truncate(GraphStep)
	if len(r.graph) == 0 || r.graph[len(r.graph)-1].at.Before(step) {
		r.graph = append(r.graph, timed[Point]{at: step})
	}
	point := &r.graph[len(r.graph)-1].value
	point.Requests += uint32(sample.Outcomes.Total())
	point.Errors += uint32(sample.Outcomes.Errors())
}

// isTelling reports whether some requests say anything about a route's backends. A redirect or a refusal does not.
func isTelling(outcomes Outcomes) bool { return outcomes[Forwarded] > 0 || outcomes.Errors() > 0 }

// Expire forgets what is too old to count, and reports whether nothing is left. The owner must call it now and then.
func (h *History) Expire(now time.Time) (isEmpty bool) {
	maps.DeleteFunc(h.proxies, func(_ string, p *proxyHistory) bool {
		maps.DeleteFunc(p.checks, func(_ netip.AddrPort, check timed[reachapi.Outcome]) bool {
			return now.Sub(check.at) > checkTimeout
		})
		return now.Sub(p.reportedAt) > proxyTimeout
	})
	maps.DeleteFunc(h.routes, func(_ RouteID, r *routeHistory) bool {
		r.samples = since(r.samples, now.Add(-Window))
		r.graph = since(r.graph, now.Add(-graphLength-GraphStep))
		endedInFailure := r.failuresInARow > 0 && now.Sub(r.lastFailure.at) < failureMemory
		return len(r.graph) == 0 && !endedInFailure
	})
	return len(h.proxies) == 0 && len(h.routes) == 0
}

// Evidence sums up the reports. While no proxy reports, old reports prove nothing, so the result is the zero value.
func (h *History) Evidence(now time.Time) Evidence {
	h.Expire(now)
	if len(h.proxies) == 0 {
		return Evidence{}
	}
	evidence := Evidence{Period: min(Window, now.Sub(h.began)), Routes: make(map[RouteID]RouteEvidence, len(h.routes))}
	for _, p := range h.proxies {
		evidence.CountsRequests = evidence.CountsRequests || p.countsRequests
		evidence.OnlyHTTP = evidence.OnlyHTTP || p.onlyHTTP
	}
	for id, route := range h.routes {
		evidence.Routes[id] = route.evidence(now)
	}
	evidence.Checks, evidence.Unhealthy = h.endpointEvidence(now)
	return evidence
}

func (r *routeHistory) evidence(now time.Time) RouteEvidence {
	evidence := RouteEvidence{FailuresInARow: r.failuresInARow}
	var latest Counts
	for _, sample := range r.samples {
		evidence.Recent.Add(sample.value)
		if now.Sub(sample.at) < LatestWindow {
			latest.Add(sample.value)
		}
	}
	evidence.Latest = latest.Outcomes
	if !isTelling(evidence.Latest) {
		evidence.Latest = r.lastTelling.value
	}
	if isTelling(evidence.Latest) {
		evidence.LatestAge = now.Sub(r.lastTelling.at)
	}
	if r.lastFailure.value != nil {
		evidence.Failure = r.lastFailure.value
		evidence.FailureAge = now.Sub(r.lastFailure.at)
	}
	for _, point := range r.graph {
		// The current step is left out, because its count is still growing.
		stepsAgo := int(now.Truncate(GraphStep).Sub(point.at) / GraphStep)
		if stepsAgo >= 1 && stepsAgo <= GraphPoints {
			evidence.Graph[GraphPoints-stepsAgo] = point.value
		}
	}
	return evidence
}

// endpointEvidence merges the proxies' views of the endpoints. Clients get what the proxies with traffic see, so an idle
// standby is ignored while another proxy has traffic.
func (h *History) endpointEvidence(now time.Time) (map[netip.AddrPort]Check, []UnhealthyEndpoint) {
	witnesses := slices.DeleteFunc(slices.Collect(maps.Values(h.proxies)), func(p *proxyHistory) bool {
		return now.Sub(p.carriedAt) > Window
	})
	anyCarries := len(witnesses) > 0
	if !anyCarries {
		witnesses = slices.Collect(maps.Values(h.proxies))
	}

	checks := map[netip.AddrPort]Check{}
	var unhealthy []UnhealthyEndpoint
	for _, p := range witnesses {
		unhealthy = append(unhealthy, p.unhealthy...)
		for address, result := range p.checks {
			next := Check{Outcome: result.value, Age: now.Sub(result.at)}
			if earlier, known := checks[address]; !known || next.outranks(earlier, anyCarries) {
				checks[address] = next
			}
		}
	}
	slices.SortFunc(unhealthy, func(a, b UnhealthyEndpoint) int {
		return cmp.Or(cmp.Compare(a.Backend, b.Backend), a.Address.Compare(b.Address))
	})
	return checks, slices.Compact(unhealthy)
}

// outranks reports whether one proxy's check counts for more than another proxy's check of the same endpoint.
// If they agree, the newer one wins. If proxies with traffic disagree, the failure wins, because some clients meet it.
// If idle proxies disagree, the success wins, because speakers move an address to the proxy that reaches its backends.
func (c Check) outranks(other Check, proxiesCarry bool) bool {
	fails := c.Outcome != reachapi.Connected
	if fails == (other.Outcome != reachapi.Connected) {
		return c.Age < other.Age
	}
	return fails == proxiesCarry
}
