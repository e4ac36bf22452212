package builtin

import (
	"cmp"
	"errors"
	"time"

	"github.com/berth-lb/berth/internal/dataplane/builtin/stream"
	"github.com/berth-lb/berth/internal/dataplane/builtin/timeout"
	"github.com/berth-lb/berth/internal/dataplane/builtin/upstream"
)

var errNotAdmitted = errors.New("the route's source ranges keep the client out")

func (c *client) passThrough(r *route) {
	switch {
	case !r.filters.Admits(c.ends.Client.Addr()):
		c.logStream(r.tally, c.ends, streamRecord{began: time.Now(), err: errNotAdmitted})
	case r.closed != nil:
		r.tally.fail(c.log, reasonClosed, r.closed)
	default:
		c.pipe(r.tally, r.pick().backend, r.idleTimeout)
	}
}

// pipe joins the client to an endpoint, with whatever it has sent so far.
func (c *client) pipe(t *tally, backend *upstream.Backend, idleTimeout time.Duration) {
	defer c.begin().Add(-1)
	record := streamRecord{began: time.Now()}
	defer func() { c.logStream(t, c.ends, record) }()
	if c.dog.Crowds(&t.account, true) {
		record.err = timeout.ErrShed
		t.fail(c.log, reasonOverload, record.err)
		return
	}
	if !c.take(goroutineCost) || !c.watch.Enter(timeout.Open, cmp.Or(idleTimeout, c.timeouts.Stream)) {
		return
	}
	c.watch.Charge(&t.account, upstream.LinkCost)
	var pipe upstream.Pipe
	if record.err = errNoBackend; backend != nil {
		pipe, record.err = backend.Connect(c.ends)
	}
	if record.err != nil {
		reason, _ := classify(record.err, nil)
		t.fail(c.log, reason, record.err)
		return
	}
	defer pipe.Finish()
	c.watch.Hold(pipe)
	defer c.watch.Release()
	record.endpoint = pipe.Endpoint()
	record.sent, record.err = stream.Join(c.conn, pipe.Socket(), c.watch)
	record.err = cmp.Or(c.watch.Cause(), record.err)
}
