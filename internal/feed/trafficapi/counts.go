package trafficapi

import "time"

// Outcome is how a request or a TCP connection ended. Reports carry its number, so new outcomes go at the end.
type Outcome uint8

const (
	// Forwarded means that a backend answered with a status below 500, or accepted the TCP connection.
	Forwarded Outcome = iota
	// Answered means that no backend was needed or to blame, as with a redirect, a wrong password or a malformed request.
	Answered
	// Limited means that a rate limit refused the request.
	Limited

	// All later outcomes are errors.

	// Closed means that the route has a fault, or no valid backend.
	Closed
	// NoEndpoint means that the backend had no endpoint to try.
	NoEndpoint
	// Refused means that nothing listens on the endpoint's port.
	Refused
	// Unreachable means that the endpoint did not answer the attempt to connect.
	Unreachable
	// HandshakeFailed means that the TLS handshake with the endpoint failed.
	HandshakeFailed
	// TimedOut means that the endpoint did not respond within the route's timeout.
	TimedOut
	// BadResponse means that the endpoint closed the connection early, or sent something that is not an HTTP response.
	BadResponse
	// ServerError means that the response had a status of 500 or more.
	ServerError
	// Abandoned means that the client gave up after it had waited AbandonedAfter for a response.
	Abandoned
	// Overloaded means that the proxy lacked the memory, ports or file descriptors for the request.
	Overloaded

	outcomeCount
)

// AbandonedAfter is how long a client must have waited for its leaving to count as an error. Browsers often cancel a
// request sooner, when the user moves on.
const AbandonedAfter = time.Second

// IsError reports whether the client was let down by the route or its backend.
func (o Outcome) IsError() bool { return o >= Closed }

// String returns the name that JSON output and metrics use for the outcome.
func (o Outcome) String() string {
	if o >= outcomeCount {
		return "unknown" // A proxy of a later release sent it.
	}
	return [outcomeCount]string{
		"forwarded", "answered", "limited", "closed", "no_endpoint", "refused", "unreachable", "handshake_failed",
		"timed_out", "bad_response", "server_error", "abandoned", "overloaded",
	}[o]
}

// Outcomes has the number of requests with each outcome.
type Outcomes [outcomeCount]uint32

// Total returns the number of all requests.
func (o *Outcomes) Total() uint64 { return sum(o[:]) }

// Errors returns the number of requests whose outcome is an error.
func (o *Outcomes) Errors() uint64 { return sum(o[Closed:]) }

func sum(counts []uint32) (total uint64) {
	for _, count := range counts {
		total += uint64(count)
	}
	return total
}

// BucketCount is the number of buckets of the histogram of durations that have an upper bound. One more has the rest.
const BucketCount = 10

// BucketBound returns the upper bound of a bucket. There are few buckets, because each is a Prometheus series for every route.
func BucketBound(index int) time.Duration {
	return [BucketCount]time.Duration{1, 5, 25, 100, 250, 500, 1000, 2500, 10000, 60000}[index] * time.Millisecond
}

// Counts describes a set of requests.
type Counts struct {
	Outcomes Outcomes `json:"outcomes"`
	// Durations is a histogram of the requests' durations, and Microseconds is their sum. They leave out WebSockets and
	// TCP connections, whose length is not a latency.
	Durations    [BucketCount + 1]uint32 `json:"durations,omitzero"`
	Microseconds uint64                  `json:"microseconds,omitempty"`
}

// Add adds another set of requests.
func (c *Counts) Add(other Counts) {
	for i, count := range other.Outcomes {
		c.Outcomes[i] += count
	}
	for i, count := range other.Durations {
		c.Durations[i] += count
	}
	c.Microseconds += other.Microseconds
}

// Latency returns the mean duration, and the lowest bucket bound that 95% of the durations are within. The bound is
// zero if it would be above the last bucket's. Both are zero if no request was timed.
func (c *Counts) Latency() (mean, bound95 time.Duration) {
	timed := sum(c.Durations[:])
	if timed == 0 {
		return 0, 0
	}
	mean = time.Duration(c.Microseconds/timed) * time.Microsecond
	for bucket := range BucketCount {
		if sum(c.Durations[:bucket+1])*100 >= timed*95 {
			return mean, BucketBound(bucket)
		}
	}
	return mean, 0
}
