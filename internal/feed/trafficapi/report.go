// Package trafficapi defines what proxies report about their traffic: how each route's requests ended, and whether each
// endpoint accepts connections. It does no I/O and reads no clock.
//
// Start with Report in report.go. A proxy counts requests with the Meter of meter.go, and sends a Report every Interval.
// The operator, or `berth run`, adds the reports to the History of history.go. The History gives the Evidence of
// evidence.go, from which package routehealth decides whether a route works.
package trafficapi

import (
	"crypto/sha256"
	"encoding/binary"
	"net/netip"
	"time"

	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/feed/reachapi"
)

const (
	// Interval is the time between two reports of a proxy that has something to report.
	Interval = 2 * time.Second
	// IdleInterval is the time between two reports of a proxy that has nothing new.
	IdleInterval = 10 * time.Second

	// These limits bound the size of a report. Routes past the limit keep their counts for a later report.
	MaxRoutes    = 1000
	MaxUnhealthy = 500
	MaxDetail    = 200
)

// Report is what one proxy has seen since its last report.
type Report struct {
	// CountsRequests is false if the proxy cannot count the requests of each route.
	CountsRequests bool `json:"countsRequests,omitempty"`
	// OnlyHTTP is true if the proxy cannot count the connections of TCP and TLS passthrough routes.
	OnlyHTTP bool `json:"onlyHTTP,omitempty"`
	// Routes has the routes that had requests.
	Routes map[RouteID]Sample `json:"routes,omitempty"`
	// Checks has the result for each endpoint that the proxy has tried to connect to.
	Checks map[netip.AddrPort]reachapi.Outcome `json:"checks,omitempty"`
	// Unhealthy lists all the endpoints that the proxy avoids now, and not only the new ones.
	Unhealthy []UnhealthyEndpoint `json:"unhealthy,omitempty"`
}

// IsEmpty reports whether the report says only that the proxy is alive.
func (r Report) IsEmpty() bool { return len(r.Routes)+len(r.Checks)+len(r.Unhealthy) == 0 }

// RouteID identifies a route, or a listener that has a backend of its own. It is a hash, so that a long path does not
// make a report larger.
type RouteID uint64

// IDOfRoute returns the ID for a key of a route table's Routes. The source is part of the ID, so a team that takes
// over a host never sees the traffic of the host's former owner.
func IDOfRoute(name string, source objectref.Ref) RouteID {
	sum := sha256.Sum256([]byte(source.String() + "\n" + name))
	return RouteID(binary.BigEndian.Uint64(sum[:]))
}

// IDOfListener returns the ID under which the connections of a claim's TCP or UDP listener are counted.
func IDOfListener(name string) RouteID { return IDOfRoute("listener "+name, objectref.Ref{}) }

// Sample is one route's traffic between two reports.
type Sample struct {
	Counts
	// Failure is the last failure among these requests, or nil.
	Failure *Failure `json:"failure,omitempty"`
}

// Failure describes one request or connection that failed.
type Failure struct {
	Outcome Outcome `json:"outcome"`
	// Backend and Endpoint say where the request was sent. Each is empty if the request did not get that far.
	Backend  string         `json:"backend,omitempty"`
	Endpoint netip.AddrPort `json:"endpoint,omitzero"`
	// Status is the HTTP status that the client got, or zero.
	Status int `json:"status,omitempty"`
	// Detail is the text of the underlying error, for display only. It never has a request's path or headers.
	Detail string `json:"detail,omitempty"`
}

// UnhealthyEndpoint is an endpoint that accepts connections, but that a proxy avoids.
type UnhealthyEndpoint struct {
	Backend string         `json:"backend"`
	Address netip.AddrPort `json:"address"`
	// FailsCheck is true if the endpoint fails the backend's health check. Otherwise the proxy has ejected the
	// endpoint, because it fails more requests than the backend's other endpoints.
	FailsCheck bool `json:"failsCheck,omitempty"`
}
