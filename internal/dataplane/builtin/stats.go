package builtin

import (
	"log/slog"
	"net/http"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/berth-lb/berth/internal/dataplane/builtin/stream"
	"github.com/berth-lb/berth/internal/dataplane/builtin/timeout"
	"github.com/berth-lb/berth/internal/feed/trafficapi"
)

// failureReason says why the proxy failed a request or a stream. It is the "reason" label of the errors metric.
type failureReason uint8

const (
	// reasonClosed means that the route is closed, or has no usable backend.
	reasonClosed failureReason = iota
	reasonNoEndpoint
	reasonConnect
	reasonBackend
	reasonTimeout
	reasonOverload
	// reasonClient means that the client caused the failure. It is not counted, and must stay last.
	reasonClient
)

func (r failureReason) String() string {
	return [...]string{"closed", "no_endpoint", "connect", "backend", "timeout", "overload", "client"}[r]
}

// These limit the failures that each route logs. A route that fails ten thousand times a second logs one line a second.
const (
	logLinesPerSecond = 1
	logLineBurst      = 20
)

// routeStats has the metrics and the memory account of one route, or of one listener.
type routeStats struct {
	// route and source are the labels of the metrics.
	route, source string
	// id identifies the route in traffic reports.
	id trafficapi.RouteID
	// account is what the memory of the route's requests is counted under, to decide whose to end when memory runs out.
	account timeout.Account
	// counters is nil until first use, because most routes of a large table get no requests.
	counters atomic.Pointer[counters]
}

type counters struct {
	// meter has the outcomes and the durations.
	meter    trafficapi.Meter
	statuses statusCounts
	errors   [reasonClient]atomic.Uint64
	bytes    stream.ByteCounts

	logLimiter *rate.Limiter
	// unlogged counts the failures that logLimiter has suppressed since the last line.
	unlogged atomic.Uint64
}

// ensureCounters returns the counters, and creates them on first use.
func (s *routeStats) ensureCounters() *counters {
	if c := s.counters.Load(); c != nil {
		return c
	}
	s.counters.CompareAndSwap(nil, &counters{meter: trafficapi.Meter{ID: s.id}, logLimiter: rate.NewLimiter(logLinesPerSecond, logLineBurst)})
	return s.counters.Load()
}

func (c *counters) countRequest(status int, took time.Duration) {
	c.statuses.add(status)
	if status != http.StatusSwitchingProtocols { // The time that a WebSocket stayed open is not a latency.
		c.meter.Time(took)
	}
}

// recordStreamFailure counts and logs a TCP connection or a UDP session that could not be served.
func (s *routeStats) recordStreamFailure(log *slog.Logger, reason failureReason, cause error, details ...any) {
	s.ensureCounters().meter.CountFailure(describeFailure(reason, cause))
	s.recordFailure(log, reason, cause, details...)
}

// recordFailure counts a failure and logs its cause. details are key-value pairs for slog.
func (s *routeStats) recordFailure(log *slog.Logger, reason failureReason, cause error, details ...any) {
	s.ensureCounters().errors[reason].Add(1)
	s.logCause(log, cause, append(details, "reason", reason.String())...)
}

// logCause logs a failure without counting it, unless the route has exceeded its limit on log lines.
func (s *routeStats) logCause(log *slog.Logger, cause error, details ...any) {
	c := s.ensureCounters()
	if !c.logLimiter.Allow() {
		c.unlogged.Add(1)
		return
	}
	details = append(details, "route", s.route, "source", s.source, "cause", cause)
	if unlogged := c.unlogged.Swap(0); unlogged > 0 {
		details = append(details, "unloggedBefore", unlogged)
	}
	log.Warn("request failed", details...)
}
