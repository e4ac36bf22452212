package builtin

import (
	"log/slog"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/berth-lb/berth/internal/dataplane/builtin/timeout"
)

// failureReason is why the proxy failed a request or a stream.
type failureReason uint8

const (
	reasonClosed failureReason = iota
	reasonNoEndpoint
	reasonConnect
	reasonBackend
	reasonTimeout
	reasonOverload
	// reasonClient is no failure of the proxy's, and is not counted.
	reasonClient
)

func (r failureReason) String() string {
	return [...]string{"closed", "no_endpoint", "connect", "backend", "timeout", "overload", "client"}[r]
}

// A route that fails ten thousand times a second says why once a second.
const (
	logLinesPerSecond = 1
	logLineBurst      = 20
)

const bucketCount = 10

// bucketBound is 1 ms, 5 ms, 25 ms and so on: few, since each is a series for every route.
func bucketBound(index int) time.Duration {
	return [bucketCount]time.Duration{1, 5, 25, 100, 250, 500, 1000, 2500, 10000, 60000}[index] * time.Millisecond
}

// routeStats is what is counted of one route, or of one listener.
type routeStats struct {
	route, source string
	account       timeout.Account
	// counters are made at first use, since most routes of a large table are quiet.
	counters atomic.Pointer[counters]
}

type counters struct {
	// statusClasses is by a status's first digit, with 0 for no answer.
	statusClasses     [6]atomic.Uint64
	durations         [bucketCount + 1]atomic.Uint64
	totalMicroseconds atomic.Int64
	errors            [reasonClient]atomic.Uint64

	logLimiter *rate.Limiter
	unlogged   atomic.Uint64
}

func (t *routeStats) ensureCounters() *counters {
	if f := t.counters.Load(); f != nil {
		return f
	}
	t.counters.CompareAndSwap(nil, &counters{logLimiter: rate.NewLimiter(logLinesPerSecond, logLineBurst)})
	return t.counters.Load()
}

func (t *routeStats) countRequest(status int, took time.Duration) {
	f := t.ensureCounters()
	f.statusClasses[min(status/100, 5)].Add(1)
	if status == 101 {
		return // How long a WebSocket stayed open is no latency.
	}
	bucket := 0
	for bucket < bucketCount && took > bucketBound(bucket) {
		bucket++
	}
	f.durations[bucket].Add(1)
	f.totalMicroseconds.Add(took.Microseconds())
}

// recordFailure counts a failure and logs its cause. The details are slog's pairs.
func (t *routeStats) recordFailure(log *slog.Logger, why failureReason, cause error, details ...any) {
	t.ensureCounters().errors[why].Add(1)
	t.logCause(log, cause, append(details, "reason", why.String())...)
}

func (t *routeStats) logCause(log *slog.Logger, cause error, details ...any) {
	f := t.ensureCounters()
	if !f.logLimiter.Allow() {
		f.unlogged.Add(1)
		return
	}
	details = append(details, "route", t.route, "source", t.source, "cause", cause)
	if unlogged := f.unlogged.Swap(0); unlogged > 0 {
		details = append(details, "unloggedBefore", unlogged)
	}
	log.Warn("request failed", details...)
}
