package trafficapi

import (
	"net/netip"
	"time"

	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/feed/reachapi"
)

// Path is where an operator's metrics port serves a JSON list, with a ClaimEvidence for every load balancer.
const Path = "/traffic"

// ClaimEvidence is the evidence of one claim's load balancer.
type ClaimEvidence struct {
	Claim    objectref.Key `json:"claim"`
	Evidence Evidence      `json:"evidence"`
}

// Evidence is what all the proxies of one load balancer have seen lately. The zero value means that none reports.
// It has ages in place of times, so that its reader needs no clock that agrees with the operator's.
type Evidence struct {
	// CountsRequests is true if a proxy reports that it counts requests. A route that is not in Routes then had none.
	CountsRequests bool `json:"countsRequests,omitempty"`
	// OnlyHTTP is true if a proxy reports that it cannot count the connections of TCP and TLS passthrough routes.
	OnlyHTTP bool `json:"onlyHTTP,omitempty"`
	// Period is the length of time that each route's Recent covers. It is Window, unless the reports began later.
	Period time.Duration             `json:"period,omitempty"`
	Routes map[RouteID]RouteEvidence `json:"routes,omitempty"`
	Checks map[netip.AddrPort]Check  `json:"checks,omitempty"`
	// Unhealthy has the endpoints that the proxies avoid.
	Unhealthy []UnhealthyEndpoint `json:"unhealthy,omitempty"`
}

// RouteEvidence is the traffic of one route in the last minutes.
type RouteEvidence struct {
	// Recent has the requests of the last Period.
	Recent Counts `json:"recent"`
	// Latest has only the requests of the last few seconds. If none of those was forwarded or failed, it has the last
	// sample in which one was. It shows how the route behaves now.
	Latest Outcomes `json:"latest"`
	// LatestAge is how long ago the last request that was forwarded or failed was reported.
	LatestAge time.Duration `json:"latestAge,omitempty"`
	// FailuresInARow counts the errors since the last sample in which a request was forwarded.
	FailuresInARow uint64 `json:"failuresInARow,omitempty"`
	// Failure is the last failure, or nil. FailureAge is how long ago it was reported.
	Failure    *Failure      `json:"failure,omitempty"`
	FailureAge time.Duration `json:"failureAge,omitempty"`
	// Graph has one point for each GraphStep. The oldest is first, and the last is the step that has just ended.
	Graph [GraphPoints]Point `json:"graph"`
}

// Point is a route's traffic in one GraphStep.
type Point struct {
	Requests uint32 `json:"r,omitempty"`
	Errors   uint32 `json:"e,omitempty"`
}

// Check is the result of the last attempt to connect to an endpoint.
type Check struct {
	Outcome reachapi.Outcome `json:"outcome"`
	Age     time.Duration    `json:"age"`
}
