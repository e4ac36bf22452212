package builtin

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/berth-lb/berth/internal/dataplane/builtin/timeout"
	"github.com/berth-lb/berth/internal/dataplane/builtin/upstream"
	"github.com/berth-lb/berth/internal/routing/message"
)

// A subrequest is an extra request that the proxy makes while it serves a client's request, for external auth or an
// error page. It uses the exchange's own upstream.Call, which is not in use at that time.

// noClient takes the place of the client in a request that the proxy sends itself. It ignores 1xx responses and never disconnects.
type noClient struct{}

func (noClient) SendInterim(*message.Response) error { return nil }

func (noClient) Interrupt() {}

func (noClient) IsGone() bool { return false }

// Subrequest implements filter.Asker. It sends an external auth request to the named backend, and returns the
// response's status and headers. The caller argument is the namespace whose grants say which IPs in the cluster may be
// called.
func (x *exchange) Subrequest(name, caller string, request *message.Request) (message.Response, error) {
	backend := x.table.backends.Get(name)
	if backend == nil {
		return message.Response{}, fmt.Errorf("backend %s: %w", name, errNoBackend)
	}
	cost := callCost(request, false, backend)
	if err := x.charge(cost); err != nil {
		return message.Response{}, err
	}
	defer x.releaseCharge(cost)
	defer x.call.Finish()
	x.call.Caller = caller
	if err := x.sendSubrequest(backend, request); err != nil {
		return message.Response{}, err
	}
	reply := x.call.Response
	reply.Header = slices.Clone(reply.Header)
	discardBuffered(x.call.ResponseBody)
	return reply, nil
}

// sendSubrequest sends an extra request with no body on the client's behalf, for external auth or an error page.
// It uses x.call, which the caller must finish.
func (x *exchange) sendSubrequest(backend *upstream.Backend, request *message.Request) error {
	if !x.watch.EnterPhase(timeout.Busy, cmp.Or(x.Route.Spec.IdleTimeout, x.shared.timeouts.Request)) {
		return x.watch.Cause()
	}
	call := &x.call
	call.Request = request
	call.Client = x.Context.Client
	call.Addrs = x.conn.addrs
	call.Watch = x.watch
	call.Interim = noClient{}
	call.Policy = x.Route.delivery.subrequestPolicy
	defer x.watch.Touch()
	return call.Send(backend)
}

// maxDiscarded stops discardBuffered from reading a fast, endless body for ever.
const maxDiscarded = 64 << 10

// discardBuffered drops the part of an unwanted body that has already arrived, without waiting for more.
// If that was the whole body, the backend's connection can be reused. body may be nil.
func discardBuffered(body message.Body) {
	for remaining := maxDiscarded; body != nil && remaining > 0; {
		piece, err := body.Next(false)
		remaining -= len(piece)
		if len(piece) == 0 || err != nil {
			return
		}
	}
}
