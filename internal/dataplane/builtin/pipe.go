package builtin

import (
	"cmp"
	"errors"
	"time"

	"github.com/berth-lb/berth/internal/dataplane/builtin/stream"
	"github.com/berth-lb/berth/internal/dataplane/builtin/timeout"
	"github.com/berth-lb/berth/internal/dataplane/builtin/upstream"
	"github.com/berth-lb/berth/internal/routing/dispatch"
)

var errNotAdmitted = errors.New("the route's source ranges keep the client out")

// serveTCP goes by the Gateway's route on the port, or else by the listener's own backend.
func (c *client) serveTCP(settings *listenerSettings) {
	table := c.shared.table.Load()
	if r, found := table.StreamOf(&settings.Listener); found {
		c.serveStreamRoute(r)
	} else {
		c.forwardStream(settings.stats, table.backends.Get(settings.Backend), 0)
	}
}

func (c *client) serveStreamRoute(r *route) {
	switch c.info.origin.DecideStream(&r.Route) {
	case dispatch.NotAdmitted:
		c.listener.logStream(r.stats, c.info.addrs, streamRecord{began: time.Now(), err: errNotAdmitted})
	case dispatch.RouteClosed:
		r.stats.recordFailure(c.shared.log, reasonClosed, r.Closed)
	default:
		c.forwardStream(r.stats, c.shared.table.Load().pickBackend(r), r.Spec.IdleTimeout)
	}
}

// forwardStream joins the client to an endpoint, with whatever it has sent so far.
func (c *client) forwardStream(t *routeStats, backend *upstream.Backend, idleTimeout time.Duration) {
	defer c.shared.countInFlight().Add(-1)
	record := streamRecord{began: time.Now()}
	defer func() { c.listener.logStream(t, c.info.addrs, record) }()
	if c.shared.monitor.ShouldRefuse(&t.account, true) {
		record.err = timeout.ErrShed
		t.recordFailure(c.shared.log, reasonOverload, record.err)
		return
	}
	if !c.reserveMemory(goroutineCost) || !c.watch.EnterPhase(timeout.Streaming, cmp.Or(idleTimeout, c.shared.timeouts.Stream)) {
		return
	}
	c.watch.Charge(&t.account, upstream.ConnCost)
	var pipe upstream.Pipe
	record.err = errNoBackend
	if backend != nil {
		pipe, record.err = backend.ConnectTCP(c.info.addrs)
	}
	if record.err != nil {
		reason, _ := classifyFailure(record.err, nil)
		t.recordFailure(c.shared.log, reason, record.err)
		return
	}
	defer pipe.Finish()
	c.watch.AttachBackend(pipe)
	defer c.watch.DetachBackend()
	record.endpoint = pipe.Endpoint()
	record.sent, record.err = stream.RelayBothWays(c.conn, pipe.Socket(), c.watch)
	record.err = cmp.Or(c.watch.Cause(), record.err)
}
