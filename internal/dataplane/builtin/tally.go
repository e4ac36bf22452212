package builtin

import (
	"log/slog"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/berth-lb/berth/internal/dataplane/builtin/timeout"
)

// reason is why the proxy failed a request or a stream.
type reason uint8

const (
	reasonClosed reason = iota
	reasonNoEndpoint
	reasonConnect
	reasonBackend
	reasonTimeout
	reasonOverload
	// reasonClient is no failure of the proxy's, and is not counted.
	reasonClient
)

func (r reason) String() string {
	return [...]string{"closed", "no_endpoint", "connect", "backend", "timeout", "overload", "client"}[r]
}

// A route that fails ten thousand times a second says why once a second.
const (
	linesPerSecond = 1
	linesAtOnce    = 20
)

const buckets = 10

// bucketBound is 1 ms, 5 ms, 25 ms and so on: few, since each is a series for every route.
func bucketBound(index int) time.Duration {
	return [buckets]time.Duration{1, 5, 25, 100, 250, 500, 1000, 2500, 10000, 60000}[index] * time.Millisecond
}

// tally is what is counted of one route, or of one listener.
type tally struct {
	route, source string
	account       timeout.Account
	// figures are made at first use, since most routes of a large table are quiet.
	figures atomic.Pointer[figures]
}

type figures struct {
	// classes is by a status's first digit, with 0 for no answer.
	classes   [6]atomic.Uint64
	durations [buckets + 1]atomic.Uint64
	total     atomic.Int64
	errors    [reasonClient]atomic.Uint64

	lines    *rate.Limiter
	unlogged atomic.Uint64
}

func (t *tally) open() *figures {
	if f := t.figures.Load(); f != nil {
		return f
	}
	t.figures.CompareAndSwap(nil, &figures{lines: rate.NewLimiter(linesPerSecond, linesAtOnce)})
	return t.figures.Load()
}

func (t *tally) count(status int, took time.Duration) {
	f := t.open()
	f.classes[min(status/100, 5)].Add(1)
	if status == 101 {
		return // How long a WebSocket stayed open is no latency.
	}
	bucket := 0
	for bucket < buckets && took > bucketBound(bucket) {
		bucket++
	}
	f.durations[bucket].Add(1)
	f.total.Add(took.Microseconds())
}

// fail counts a failure and logs its cause. The details are slog's pairs.
func (t *tally) fail(log *slog.Logger, why reason, cause error, details ...any) {
	t.open().errors[why].Add(1)
	t.explain(log, cause, append(details, "reason", why.String())...)
}

func (t *tally) explain(log *slog.Logger, cause error, details ...any) {
	f := t.open()
	if !f.lines.Allow() {
		f.unlogged.Add(1)
		return
	}
	details = append(details, "route", t.route, "source", t.source, "cause", cause)
	if unlogged := f.unlogged.Swap(0); unlogged > 0 {
		details = append(details, "unloggedBefore", unlogged)
	}
	log.Warn("request failed", details...)
}
