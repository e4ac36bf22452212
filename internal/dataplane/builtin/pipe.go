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
	table := c.shared.current.Load()
	if r, found := table.StreamOf(&settings.Listener); found {
		c.passThrough(r)
	} else {
		c.pipe(settings.tally, table.backends.Get(settings.Backend), 0)
	}
}

func (c *client) passThrough(r *route) {
	switch c.info.origin.DecideStream(&r.Route) {
	case dispatch.NotAdmitted:
		c.listener.logStream(r.tally, c.info.ends, streamRecord{began: time.Now(), err: errNotAdmitted})
	case dispatch.RouteClosed:
		r.tally.fail(c.shared.log, reasonClosed, r.Closed)
	default:
		c.pipe(r.tally, c.shared.current.Load().drawBackend(r), r.Spec.IdleTimeout)
	}
}

// pipe joins the client to an endpoint, with whatever it has sent so far.
func (c *client) pipe(t *tally, backend *upstream.Backend, idleTimeout time.Duration) {
	defer c.shared.begin().Add(-1)
	record := streamRecord{began: time.Now()}
	defer func() { c.listener.logStream(t, c.info.ends, record) }()
	if c.shared.dog.Crowds(&t.account, true) {
		record.err = timeout.ErrShed
		t.fail(c.shared.log, reasonOverload, record.err)
		return
	}
	if !c.take(goroutineCost) || !c.watch.Enter(timeout.Open, cmp.Or(idleTimeout, c.shared.timeouts.Stream)) {
		return
	}
	c.watch.Charge(&t.account, upstream.LinkCost)
	var pipe upstream.Pipe
	record.err = errNoBackend
	if backend != nil {
		pipe, record.err = backend.Connect(c.info.ends)
	}
	if record.err != nil {
		reason, _ := classify(record.err, nil)
		t.fail(c.shared.log, reason, record.err)
		return
	}
	defer pipe.Finish()
	c.watch.Hold(pipe)
	defer c.watch.Release()
	record.endpoint = pipe.Endpoint()
	record.sent, record.err = stream.Join(c.conn, pipe.Socket(), c.watch)
	record.err = cmp.Or(c.watch.Cause(), record.err)
}
