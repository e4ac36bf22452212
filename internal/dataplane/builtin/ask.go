package builtin

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/berth-lb/berth/internal/dataplane/builtin/timeout"
	"github.com/berth-lb/berth/internal/dataplane/builtin/upstream"
	"github.com/berth-lb/berth/internal/routing/message"
)

// noClient stands for the client of a request that is the proxy's own.
type noClient struct{}

func (noClient) SendInterim(*message.Response) error { return nil }

func (noClient) Interrupt() {}

func (noClient) IsGone() bool { return false }

// Ask implements filter.Asker.
func (x *exchange) Ask(name, caller string, question *message.Request) (message.Response, error) {
	backend := x.table.backends.Get(name)
	if backend == nil {
		return message.Response{}, fmt.Errorf("backend %s: %w", name, errNoBackend)
	}
	cost := callCost(question, false, backend)
	if err := x.charge(cost); err != nil {
		return message.Response{}, err
	}
	defer x.releaseCharge(cost)
	defer x.call.Finish()
	x.call.Caller = caller
	if err := x.sendSubrequest(backend, question); err != nil {
		return message.Response{}, err
	}
	reply := x.call.Response
	reply.Header = slices.Clone(reply.Header)
	discardBuffered(x.call.ResponseBody)
	return reply, nil
}

// sendSubrequest sends a request with no body on the client's behalf. Its caller finishes the call.
func (x *exchange) sendSubrequest(backend *upstream.Backend, request *message.Request) error {
	if !x.watch.EnterPhase(timeout.Busy, cmp.Or(x.Route.Spec.IdleTimeout, x.shared.timeouts.Request)) {
		return x.watch.Cause()
	}
	call := &x.call
	call.Request, call.Client, call.Addrs = request, x.Subject.Client, x.conn.addrs
	call.Watch, call.Interim, call.Policy = x.watch, noClient{}, x.Route.delivery.subrequestPolicy
	defer x.watch.Touch()
	return call.Send(backend)
}

// maxDiscarded keeps a fast and endless body from holding a request.
const maxDiscarded = 64 << 10

// discardBuffered drops what is at hand of a body's start. If that is all of it, the connection can be used again.
func discardBuffered(body message.Body) {
	for left := maxDiscarded; body != nil && left > 0; {
		piece, err := body.Next(false)
		if left -= len(piece); len(piece) == 0 || err != nil {
			return
		}
	}
}
