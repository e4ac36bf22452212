package builtin

import (
	"cmp"
	"errors"
	"net/http"
	"net/netip"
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

// This file has the life of one HTTP request: routing, filters, the call to a backend, and the response. serve_http1.go
// and serve_http2.go create an exchange and call its serve method. The exchange's watch (package timeout) ends the
// request if it makes no progress, and each EnterPhase sets how long that may take.

// connInfo is what a request knows about its connection. The requests of one connection share it, and do not change it.
type connInfo struct {
	// addrs come from the socket, or from the PROXY header if the listener takes one.
	addrs stream.ConnAddrs
	// origin has the client's address and the TLS state.
	origin dispatch.Connection
	// listener points to the listener's settings, which each new table replaces.
	listener *atomic.Pointer[listenerSettings]
}

// responder sends responses to a client in the client's protocol. HTTP/1 and HTTP/2 each have one.
// An exchange sees its connection only through a responder and a connInfo.
type responder interface {
	upstream.InterimSender
	// BeginResponse queues the head of the final response, and returns the sink for its body.
	BeginResponse(response *message.Response, hasBody bool) message.Sink
	// CloseAfterResponse makes the client use a new connection for its next request.
	CloseAfterResponse()
	// Tunnel copies bytes between the client and a backend after a 101, until both have finished.
	// It returns the number of bytes sent to the client.
	Tunnel(backend *socket.Conn) (sent int64, err error)
}

// exchange is one request and its response, in any version of HTTP.
// Exchanges are pooled, and contain their parts by value, so that serving a request does not allocate them.
type exchange struct {
	shared    *shared
	conn      *connInfo
	responder responder
	// watch belongs to the connection for HTTP/1, and to the stream for HTTP/2.
	watch   *timeout.Watch
	request message.Request
	// body is nil if the request has no body.
	body message.Body
	// These three only provide memory, to avoid allocations. counted and limited wrap x.body, and x.responder points
	// to http1 if the client uses HTTP/1.
	counted countedBody
	limited limitedBody
	http1   http1Responder
	call    upstream.Call

	// table is the route table that the request uses from start to end.
	table *compiledTable
	// deadline is the route's running limit on the request's total time, if the route has one.
	deadline timeout.Deadline
	dispatch.Decision[*route]
	outcome
}

// outcome is what the metrics and the access log say about a request.
type outcome struct {
	began time.Time
	// The host, the path and the query are as they were before any filter changed them.
	host, path, query, endpoint string
	status                      int
	sent                        int64
	err                         error
	endpointAddress             netip.AddrPort
	// failed is true if the proxy could not serve the request, and the client is not to blame. failure then says why.
	failed  bool
	failure failureReason
}

// newExchange takes an exchange from the pool. The caller fills in the request and the responder, and must call recycle.
func newExchange(shared *shared, conn *connInfo, watch *timeout.Watch) *exchange {
	x, ok := shared.exchanges.Get().(*exchange)
	if !ok {
		x = &exchange{shared: shared}
	}
	x.conn = conn
	x.watch = watch
	x.table = shared.table.Load()
	x.began = time.Now()
	x.Start(&conn.origin, &x.request, x)
	return x
}

// recycle clears the exchange and puts it back in the pool. The memory of the request's header is kept for reuse.
func (x *exchange) recycle() {
	x.request = message.Request{Header: x.request.Header.Emptied()}
	x.conn = nil
	x.watch = nil
	x.responder = nil
	x.body = nil
	x.table = nil
	x.http1 = http1Responder{}
	x.counted = countedBody{}
	x.limited = limitedBody{}
	x.Decision = dispatch.Decision[*route]{}
	x.outcome = outcome{}
	x.shared.exchanges.Put(x)
}

// serve routes the request, runs its filters, and forwards or answers it. It reports whether the response was sent
// completely. The methods that it ends in, such as deliver, forward and fail, report the same.
func (x *exchange) serve() bool {
	inFlight := x.shared.countInFlight()
	defer inFlight.Add(-1)
	defer x.record()
	defer x.Context.Finish()
	x.table = x.shared.table.Load() // The table may have changed while the head was arriving.
	x.host = x.request.Host
	x.path = x.request.Path
	x.query = x.request.Query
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
	return chain.Request(&x.Context)
}

// HasEndpoints implements dispatch.Environment.
func (x *exchange) HasEndpoints(name string) bool {
	backend := x.table.backends.Get(name)
	return backend != nil && backend.HasEndpoints()
}

// Draw implements dispatch.Environment.
func (*exchange) Draw(shares []routing.WeightedBackend) (int, bool) { return dispatch.Draw(shares) }

// forward sends the request to a backend under the route's timeouts, and relays the response to the client.
func (x *exchange) forward(backend *upstream.Backend, pin upstream.Pin) bool {
	limit := x.shared.timeouts.Request
	// A gRPC call may pause for long while it sends, so it gets the idle timeout for streams.
	if x.body != nil && x.request.Header.IsStream() && backend.SpeaksHTTP2() {
		limit = x.shared.timeouts.Stream
	}
	limit = cmp.Or(x.Route.Spec.IdleTimeout, max(limit, x.Route.delivery.minIdleTimeout))
	if !x.watch.EnterPhase(timeout.Busy, limit) {
		return false
	}
	if x.Route.delivery.deadline > 0 {
		x.deadline = x.watch.StartDeadline(x.Route.delivery.deadline)
		defer x.deadline.Cancel()
	}
	call := &x.call
	call.Request = &x.request
	call.Body = x.body
	call.Client = x.Context.Client
	call.Addrs = x.conn.addrs
	call.Watch = x.watch
	call.Interim = x.responder
	call.Policy = x.Route.delivery.policy
	call.Pin = pin
	defer call.Finish()
	if err := call.Send(backend); err != nil {
		return x.fail(err)
	}
	x.endpointAddress, x.endpoint = call.Endpoint()
	x.watch.Touch()
	if pages := x.errorPagesFor(call.Response.Status, false); pages != nil { // The response is the backend's.
		return x.replaceWithErrorPage(pages)
	}
	if x.Route.Affinity != nil {
		x.setAffinityCookie()
	}
	return x.relayResponse()
}

// relayResponse sends the response in x.call to the client. After a tunnel it returns false, so that the connection is closed.
func (x *exchange) relayResponse() bool {
	call := &x.call
	x.finishHead(&call.Response)
	if x.status == http.StatusSwitchingProtocols {
		x.tunnel()
		return false
	}
	if call.ResponseBody == nil {
		x.err = x.responder.BeginResponse(&call.Response, false).End(nil) // There is no body, and no trailer.
		return x.err == nil
	}
	if call.Response.Length == message.UnknownLength && call.Response.Header.IsStream() {
		// gRPC and server-sent events may be silent for long, so they get the idle timeout for streams.
		limit := cmp.Or(x.Route.Spec.IdleTimeout, max(x.shared.timeouts.Stream, x.Route.delivery.minIdleTimeout))
		x.watch.EnterPhase(timeout.Busy, limit)
	}
	body := withThrottle(call.ResponseBody, x.Route.delivery.throttle, x.watch)
	x.sent, x.err = stream.Relay(x.responder.BeginResponse(&call.Response, true), body, x.watch, &x.byteCounts().Sent)
	if x.err != nil {
		x.reportCutShort()
	}
	return x.err == nil
}

// tunnel sends the backend's 101 to the client, and then copies bytes both ways. Neither of the route's deadlines applies to a tunnel.
func (x *exchange) tunnel() {
	x.deadline.Cancel()
	backend := x.call.Tunnel() // This cancels the attempt's deadline, so it must come before the 101 is sent.
	x.err = x.responder.SendInterim(&x.call.Response)
	if x.err == nil && x.watch.EnterPhase(timeout.Streaming, cmp.Or(x.Route.Spec.IdleTimeout, x.shared.timeouts.Stream)) {
		x.sent, x.err = x.responder.Tunnel(backend)
		x.err = cmp.Or(x.watch.Cause(), x.err)
	}
}

// reportCutShort counts and logs a response whose body could not be read from the backend, unless the client caused that.
func (x *exchange) reportCutShort() {
	_, readFailed := errors.AsType[*stream.SourceError](x.err)
	cause := x.watch.Cause()
	x.err = cmp.Or(cause, x.err)
	if reason, _ := classifyFailure(x.err, cause); readFailed && reason != reasonClient {
		x.recordFailure(reason, "host", x.host, "endpoint", x.endpoint, "bytesSent", x.sent)
	}
}
