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

func (noClient) Inform(*message.Response) error { return nil }

func (noClient) Interrupt() {}

func (noClient) Gone() bool { return false }

// Ask implements filter.Asker.
func (x *exchange) Ask(name, caller string, question *message.Request) (message.Response, error) {
	backend := x.table.backends.Get(name)
	if backend == nil {
		return message.Response{}, fmt.Errorf("backend %s: %w", name, errNoBackend)
	}
	cost := costOf(question, false, backend)
	if err := x.charge(cost); err != nil {
		return message.Response{}, err
	}
	defer x.discharge(cost)
	defer x.call.Finish()
	x.call.Caller = caller
	if err := x.sendOwn(backend, question); err != nil {
		return message.Response{}, err
	}
	reply := x.call.Response
	reply.Header = slices.Clone(reply.Header)
	skim(x.call.ResponseBody)
	return reply, nil
}

// sendOwn sends a request with no body on the client's behalf. Its caller finishes the call.
func (x *exchange) sendOwn(backend *upstream.Backend, request *message.Request) error {
	if !x.watch.Enter(timeout.Busy, cmp.Or(x.Route.Spec.IdleTimeout, x.shared.timeouts.Request)) {
		return x.watch.Cause()
	}
	call := &x.call
	call.Request, call.Client, call.Ends = request, x.Subject.Client, x.conn.ends
	call.Watch, call.Informer, call.Policy = x.watch, noClient{}, x.Route.delivery.asking
	defer x.watch.Touch()
	return call.Send(backend)
}

// maxSkimmed keeps a fast and endless body from holding a request.
const maxSkimmed = 64 << 10

// skim drops what is at hand of a body's start. If that is all of it, the connection can be used again.
func skim(body message.Body) {
	for left := maxSkimmed; body != nil && left > 0; {
		piece, err := body.Next(false)
		if left -= len(piece); len(piece) == 0 || err != nil {
			return
		}
	}
}
