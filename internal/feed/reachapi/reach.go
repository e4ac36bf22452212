// Package reachapi defines how proxies and speakers describe which backends they can connect to.
//
// Start with score.go. A proxy streams its score to the speaker on its node, and speakers compare scores to choose the
// holder of an address. sampler.go picks the endpoints that are scored. reach.go defines the /reach request, with which
// the doctor asks a proxy to try particular endpoints.
package reachapi

import "time"

const (
	// Path is the request's path on a proxy's admin port. The response is a JSON list with an Outcome for each endpoint.
	Path = "/reach"
	// Parameter is the query parameter that names one endpoint, as ADDRESS:PORT. It may be repeated.
	Parameter = "endpoint"
	// MaxEndpoints is the largest number of endpoints in one request.
	MaxEndpoints = 256
	// Timeout is how long one attempt to connect may take. It is long enough to resend one lost packet.
	Timeout = 1500 * time.Millisecond
)

// Outcome is how an attempt to connect ended.
type Outcome string

// The outcomes.
const (
	Connected Outcome = "Connected"
	// Refused means that the pod answered, but nothing listens on the port.
	Refused Outcome = "Refused"
	// Silent means that no answer came within Timeout.
	Silent Outcome = "Silent"
	// NoRoute means that a route or a firewall rejected the packet.
	NoRoute Outcome = "NoRoute"
	// Unknown means that there is no result. Either the endpoint is not in the proxy's route table and was not tried,
	// or the attempt failed for a local cause.
	Unknown Outcome = "Unknown"
)
