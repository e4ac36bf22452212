package builtin

import (
	"cmp"
	"errors"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/berth-lb/berth/internal/dataplane/builtin/socket"
	"github.com/berth-lb/berth/internal/dataplane/builtin/stream"
	"github.com/berth-lb/berth/internal/dataplane/builtin/timeout"
	"github.com/berth-lb/berth/internal/dataplane/builtin/upstream"
	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/dispatch"
	"github.com/berth-lb/berth/internal/routing/filter"
	"github.com/berth-lb/berth/internal/routing/message"
)

// connInfo is what a request knows of its connection. The requests of one connection share it, and do not change it.
type connInfo struct {
	// addrs are the socket's, or the PROXY header's.
	addrs stream.ConnAddrs
	// origin has the client's address and the TLS state.
	origin dispatch.Connection
	// listener has the settings of the latest table.
	listener *atomic.Pointer[listenerSettings]
}

// responder is the protocol that a client is answered in. With connInfo, it is all that a protocol gives to an exchange.
type responder interface {
	upstream.InterimSender
	// BeginResponse sends a final head, or holds it back for the body's first piece.
	BeginResponse(response *message.Response, hasBody bool) message.Sink
	// CloseAfterResponse has the client make a new connection for its next request.
	CloseAfterResponse()
	// Tunnel joins the client to a backend after a 101, until both have finished. It returns the bytes sent to the client.
	Tunnel(backend *socket.Conn) (sent int64, err error)
}

// exchange is one request and its response, in any protocol. Exchanges are pooled.
type exchange struct {
	shared    *shared
	conn      *connInfo
	responder responder
	// watch is the connection's for HTTP/1, and the stream's own for HTTP/2.
	watch   *timeout.Watch
	request message.Request
	// body is nil if there is none.
	body    message.Body
	limited limitedBody
	http1   http1Responder
	call    upstream.Call

	table    *compiledTable
	deadline timeout.Deadline
	dispatch.Decision[*route]
	outcome
}

// outcome is what is counted and logged.
type outcome struct {
	began                       time.Time
	host, path, query, endpoint string
	status                      int
	sent                        int64
	err                         error
}

func newExchange(shared *shared, conn *connInfo, watch *timeout.Watch) *exchange {
	x, ok := shared.exchanges.Get().(*exchange)
	if !ok {
		x = &exchange{shared: shared}
	}
	x.conn, x.watch, x.table, x.began = conn, watch, shared.table.Load(), time.Now()
	x.Start(&conn.origin, &x.request, x)
	return x
}

func (x *exchange) recycle() {
	x.request = message.Request{Header: x.request.Header.Emptied()}
	x.conn, x.watch, x.responder, x.body, x.table = nil, nil, nil, nil, nil
	x.http1, x.limited = http1Responder{}, limitedBody{}
	x.Decision, x.outcome = dispatch.Decision[*route]{}, outcome{}
	x.shared.exchanges.Put(x)
}

// serve answers the request, and reports whether the answer was whole.
func (x *exchange) serve() bool {
	defer x.shared.countInFlight().Add(-1)
	defer x.record()
	defer x.Subject.Finish()
	x.table = x.shared.table.Load() // The head may have been slow to come.
	x.host, x.path, x.query = x.request.Host, x.request.Path, x.request.Query
	x.table.Decide(&x.Decision, &x.conn.listener.Load().Listener, x)
	switch x.Reason {
	case dispatch.Forward:
		return x.deliver()
	case dispatch.RouteClosed:
		return x.fail(x.Route.Closed)
	case dispatch.Filtered:
		return x.sendFilterAnswer(&x.Answer)
	case dispatch.TooCostly:
		x.err = dispatch.ErrTooCostly
	case dispatch.ClientNotVerified:
		x.responder.CloseAfterResponse()
	default:
	}
	return x.sendOwnResponse(x.Answer.Status)
}

// RunFilters implements dispatch.Environment.
func (x *exchange) RunFilters(_ []routing.Filter, chain *filter.Chain) filter.Answer {
	return chain.Request(&x.Subject)
}

// HasEndpoints implements dispatch.Environment.
func (x *exchange) HasEndpoints(name string) bool {
	backend := x.table.backends.Get(name)
	return backend != nil && backend.HasEndpoints()
}

// Draw implements dispatch.Environment.
func (*exchange) Draw(shares []routing.WeightedBackend) (int, bool) { return dispatch.Draw(shares) }

func (x *exchange) forward(backend *upstream.Backend, pin upstream.Pin) bool {
	limit := x.shared.timeouts.Request
	if x.body != nil && x.request.Header.IsStream() && backend.SpeaksHTTP2() {
		limit = x.shared.timeouts.Stream
	}
	if !x.watch.EnterPhase(timeout.Busy, cmp.Or(x.Route.Spec.IdleTimeout, max(limit, x.Route.delivery.minIdleTimeout))) {
		return false
	}
	if x.Route.delivery.deadline > 0 {
		x.deadline = x.watch.StartDeadline(x.Route.delivery.deadline)
		defer x.deadline.Cancel()
	}
	call := &x.call
	call.Request, call.Body, call.Client, call.Addrs = &x.request, x.body, x.Subject.Client, x.conn.addrs
	call.Watch, call.Interim, call.Policy, call.Pin = x.watch, x.responder, x.Route.delivery.policy, pin
	defer call.Finish()
	if err := call.Send(backend); err != nil {
		return x.fail(err)
	}
	x.endpoint = call.Endpoint()
	x.watch.Touch()
	if pages := x.errorPagesFor(call.Response.Status, false); pages != nil {
		return x.replaceWithErrorPage(pages)
	}
	if x.Route.Affinity != nil {
		x.setAffinityCookie()
	}
	return x.relayResponse()
}

// relayResponse passes the call's response on.
func (x *exchange) relayResponse() bool {
	call := &x.call
	x.finishHead(&call.Response)
	if x.status == http.StatusSwitchingProtocols {
		x.tunnel()
		return false
	}
	if call.ResponseBody == nil {
		x.err = x.responder.BeginResponse(&call.Response, false).End(nil)
		return x.err == nil
	}
	if call.Response.Length == message.UnknownLength && call.Response.Header.IsStream() {
		x.watch.EnterPhase(timeout.Busy, cmp.Or(x.Route.Spec.IdleTimeout, max(x.shared.timeouts.Stream, x.Route.delivery.minIdleTimeout)))
	}
	body := withThrottle(call.ResponseBody, x.Route.delivery.throttle, x.watch)
	x.sent, x.err = stream.Relay(x.responder.BeginResponse(&call.Response, true), body, x.watch)
	if x.err != nil {
		x.reportCutShort()
	}
	return x.err == nil
}

func (x *exchange) tunnel() {
	x.deadline.Cancel()
	backend := x.call.Tunnel() // No deadline may run once the client has its 101.
	x.err = x.responder.SendInterim(&x.call.Response)
	if x.err == nil && x.watch.EnterPhase(timeout.Streaming, cmp.Or(x.Route.Spec.IdleTimeout, x.shared.timeouts.Stream)) {
		x.sent, x.err = x.responder.Tunnel(backend)
		x.err = cmp.Or(x.watch.Cause(), x.err)
	}
}

// reportCutShort reports a response that was cut short, unless that was the client's doing.
func (x *exchange) reportCutShort() {
	_, backends := errors.AsType[*stream.SourceError](x.err)
	cause := x.watch.Cause()
	x.err = cmp.Or(cause, x.err)
	if reason, _ := classifyFailure(x.err, cause); backends && reason != reasonClient {
		x.Route.stats.recordFailure(x.shared.log, reason, x.err, "host", x.host, "endpoint", x.endpoint, "bytesSent", x.sent)
	}
}
