package supervisor

import (
	"golang.org/x/time/rate"

	"github.com/berth-lb/berth/internal/feed/trafficapi"
)

// This file logs "request failed" as the builtin proxy does. The line has the route's source, so the route's team can read it.

const (
	// These limit the failures that each route logs.
	logLinesPerSecond = 1
	logLineBurst      = 20
	// maxQueuedLines limits the lines that wait for a slow log.
	maxQueuedLines = 256
)

type failureLine struct {
	route, source string
	failure       trafficapi.Failure
	// unloggedBefore counts the route's failures since its last line.
	unloggedBefore uint64
}

// logFailure queues a line, unless the route has exceeded its limit or the queue is full. The caller holds mu.
func (r *Recorder) logFailure(route *recordedRoute, failure trafficapi.Failure) {
	// The proxy did not fail these requests. The application or the client ended them.
	if failure.Outcome == trafficapi.ServerError || failure.Outcome == trafficapi.Abandoned {
		return
	}
	if route.logLimiter == nil {
		route.logLimiter = rate.NewLimiter(logLinesPerSecond, logLineBurst)
	}
	if len(r.lines) == cap(r.lines) || !route.logLimiter.Allow() {
		route.unlogged++
		return
	}
	r.lines <- failureLine{route.name, route.source.String(), failure, route.unlogged}
	route.unlogged = 0
}

// writeLines logs the queued lines until the recorder is closed and the queue is empty.
func (r *Recorder) writeLines() {
	for r.lifetime.Err() == nil || len(r.lines) > 0 {
		select {
		case line := <-r.lines:
			reason, cause := describeFailure(line.failure)
			details := []any{"reason", reason, "route", line.route, "source", line.source, "cause", cause}
			if line.unloggedBefore > 0 {
				details = append(details, "unloggedBefore", line.unloggedBefore)
			}
			r.log.Warn("request failed", details...)
		case <-r.lifetime.Done():
		}
	}
}

// describeFailure returns a failure's cause, and the builtin proxy's word for its kind.
func describeFailure(failure trafficapi.Failure) (reason, cause string) {
	where := "the backend"
	if failure.Endpoint.IsValid() {
		where = failure.Endpoint.String()
	} else if failure.Backend != "" {
		where = "backend " + failure.Backend
	}
	switch failure.Outcome {
	case trafficapi.Closed:
		return "closed", "the route is closed, or has an invalid backend"
	case trafficapi.NoEndpoint:
		return "no_endpoint", where + " has no ready endpoint"
	case trafficapi.Refused:
		return "connect", "connection refused by " + where
	case trafficapi.Unreachable:
		return "connect", "cannot connect to " + where + ", which does not answer"
	case trafficapi.HandshakeFailed:
		return "connect", "the TLS handshake with " + where + " failed"
	case trafficapi.TimedOut:
		return "timeout", where + " did not respond in time"
	case trafficapi.Overloaded:
		return "overload", "the proxy has run out of connections or memory"
	default:
		return "backend", where + " closed the connection early, or sent no valid response"
	}
}
