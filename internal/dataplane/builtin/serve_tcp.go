package builtin

import (
	"cmp"
	"errors"
	"time"

	"github.com/berth-lb/berth/internal/dataplane/builtin/stream"
	"github.com/berth-lb/berth/internal/dataplane/builtin/timeout"
	"github.com/berth-lb/berth/internal/dataplane/builtin/upstream"
	"github.com/berth-lb/berth/internal/feed/trafficapi"
	"github.com/berth-lb/berth/internal/routing/dispatch"
)

// This file forwards connections whose bytes the proxy does not parse: TCP listeners, and the TLS routes that
// handshake.go passes on. One such connection is a "stream", and a stream route is the route that it follows.

var errNotAdmitted = errors.New("the route's source ranges do not allow the client's address")

// serveTCP forwards a connection that arrived at a TCP listener. It uses the Gateway's route for the port, or else the
// listener's own backend.
func (c *client) serveTCP(settings *listenerSettings) {
	table := c.shared.table.Load()
	if r, found := table.StreamOf(&settings.Listener); found {
		c.serveStreamRoute(r)
	} else {
		c.forwardStream(settings.stats, table.backends.Get(settings.Backend), 0)
	}
}

// serveStreamRoute forwards a TCP or TLS connection along a route, if the route is open and its source ranges allow the client.
func (c *client) serveStreamRoute(r *route) {
	switch c.info.origin.DecideStream(&r.Route) {
	case dispatch.NotAdmitted:
		c.listener.logStream(r.stats, c.info.addrs, streamRecord{began: time.Now(), err: errNotAdmitted})
	case dispatch.RouteClosed:
		r.stats.recordStreamFailure(c.shared.log, reasonClosed, r.Closed)
	default:
		c.forwardStream(r.stats, c.shared.table.Load().pickBackend(r), r.Spec.IdleTimeout)
	}
}

// forwardStream connects to one of the backend's endpoints, and copies bytes both ways, starting with any that are already buffered.
// backend is nil if there is no usable backend. An idleTimeout of zero means the default.
func (c *client) forwardStream(stats *routeStats, backend *upstream.Backend, idleTimeout time.Duration) {
	inFlight := c.shared.countInFlight()
	defer inFlight.Add(-1)
	record := streamRecord{began: time.Now()}
	defer func() { c.listener.logStream(stats, c.info.addrs, record) }()
	// While memory is nearly full, the routes that use the most get no new streams. The argument true means a stream.
	if c.shared.monitor.ShouldRefuse(&stats.account, true) {
		record.err = timeout.ErrShed
		stats.recordStreamFailure(c.shared.log, reasonOverload, record.err)
		return
	}
	if !c.reserveMemory(goroutineCost) || !c.watch.EnterPhase(timeout.Streaming, cmp.Or(idleTimeout, c.shared.timeouts.Stream)) {
		return
	}
	c.watch.Charge(&stats.account, upstream.ConnCost)
	var pipe upstream.Pipe
	record.err = errNoBackend
	if backend != nil {
		pipe, record.err = backend.ConnectTCP(c.info.addrs)
	}
	if record.err != nil {
		reason, _ := classifyFailure(record.err, nil)
		stats.recordStreamFailure(c.shared.log, reason, record.err)
		return
	}
	defer pipe.Finish()
	stats.ensureCounters().meter.Count(trafficapi.Forwarded)
	c.watch.AttachBackend(pipe)
	defer c.watch.DetachBackend()
	record.endpoint = pipe.Endpoint()
	record.sent, record.err = stream.RelayBothWays(c.conn, pipe.Socket(), c.watch, &stats.ensureCounters().bytes)
	record.err = cmp.Or(c.watch.Cause(), record.err)
}
