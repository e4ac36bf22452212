package builtin

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/berth-lb/berth/internal/dataplane/builtin/timeout"
	"github.com/berth-lb/berth/internal/dataplane/builtin/upstream"
	"github.com/berth-lb/berth/internal/feed/trafficapi"
)

// This file counts how each request ended, for the traffic reports that `berth status` and the alerts are based on.

// Traffic returns the requests of each route since the last call, and the endpoints that the proxy avoids.
// Only one goroutine may call it.
func (p *Proxy) Traffic(context.Context) trafficapi.Report {
	var meters []*trafficapi.Meter
	for _, stats := range p.usedStats(p.table.Load(), p.listenersByName()) {
		meters = append(meters, &stats.ensureCounters().meter)
	}
	return trafficapi.Report{CountsRequests: true, Routes: trafficapi.TakeSamples(meters), Unhealthy: p.backends.Unhealthy()}
}

// usedStats returns the stats of the routes and listeners that have had traffic.
func (p *Proxy) usedStats(table *compiledTable, listeners map[string]*listener) (used []*routeStats) {
	addIfUsed := func(stats *routeStats) {
		if stats.counters.Load() != nil {
			used = append(used, stats)
		}
	}
	addIfUsed(p.unrouted)
	for _, r := range table.Routes.All() {
		addIfUsed(r.stats)
	}
	for _, l := range listeners {
		addIfUsed(l.settings.Load().stats)
	}
	return used
}

// countOutcome counts a finished request under exactly one outcome.
func (x *exchange) countOutcome(meter *trafficapi.Meter, took time.Duration) {
	switch {
	case x.Answer.Limited:
		meter.Count(trafficapi.Limited)
	case x.failed || x.status == 0 || x.status >= http.StatusInternalServerError:
		x.countUnserved(meter, took)
	case x.endpointAddress.IsValid():
		meter.Count(trafficapi.Forwarded)
	default:
		meter.Count(trafficapi.Answered)
	}
}

// countUnserved counts a request that got an error or no response. It is a function of its own to keep its variables
// off the stack of requests that succeed.
func (x *exchange) countUnserved(meter *trafficapi.Meter, took time.Duration) {
	var failure trafficapi.Failure
	attempt, wasSent := errors.AsType[*upstream.AttemptError](x.err)
	switch {
	case x.failed:
		failure = describeFailure(x.failure, x.err)
	case x.status >= http.StatusInternalServerError:
		failure.Outcome = trafficapi.ServerError
	case wasSent && errors.Is(x.err, timeout.ErrClientGone) && took >= trafficapi.AbandonedAfter:
		failure = trafficapi.Failure{Outcome: trafficapi.Abandoned, Backend: attempt.Backend, Endpoint: attempt.Endpoint}
	default:
		meter.Count(trafficapi.Answered) // The client caused the failure.
		return
	}
	failure.Status = x.status
	if failure.Backend == "" {
		failure.Backend = x.Backend
	}
	if x.endpointAddress.IsValid() {
		failure.Endpoint = x.endpointAddress
	}
	meter.CountFailure(failure)
}

// describeFailure describes an error that classifyFailure has given a reason.
func describeFailure(reason failureReason, err error) trafficapi.Failure {
	failure := trafficapi.Failure{Outcome: [...]trafficapi.Outcome{
		reasonClosed:     trafficapi.Closed,
		reasonNoEndpoint: trafficapi.NoEndpoint,
		reasonConnect:    trafficapi.Unreachable,
		reasonBackend:    trafficapi.BadResponse,
		reasonTimeout:    trafficapi.TimedOut,
		reasonOverload:   trafficapi.Overloaded,
	}[reason]}
	if attempt, wasSent := errors.AsType[*upstream.AttemptError](err); wasSent {
		failure.Backend = attempt.Backend
		failure.Endpoint = attempt.Endpoint
		err = attempt.Err
	}
	if connect, notConnected := errors.AsType[*upstream.ConnectError](err); notConnected {
		failure.Outcome = connect.Outcome()
	}
	failure.Detail = err.Error()
	return failure
}
