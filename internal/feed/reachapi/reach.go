// Package reachapi is the question that a proxy answers on its admin port: can it connect to these endpoints?
package reachapi

import "time"

const (
	// Path takes Parameter once for each ADDRESS:PORT, and answers with a JSON list of their outcomes.
	Path      = "/reach"
	Parameter = "endpoint"
	// MaxEndpoints is the most in one request.
	MaxEndpoints = 256
	// Timeout allows for one lost packet.
	Timeout = 1500 * time.Millisecond
)

// Outcome is how an attempt to connect ended.
type Outcome string

// The outcomes.
const (
	Connected Outcome = "Connected"
	// Refused means that the pod is there, and nothing listens on the port.
	Refused Outcome = "Refused"
	Silent  Outcome = "Silent"
	NoRoute Outcome = "NoRoute"
	// Unknown is for an endpoint that is not in the proxy's route table, and so was not tried.
	Unknown Outcome = "Unknown"
)
