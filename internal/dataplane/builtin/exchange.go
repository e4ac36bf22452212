package builtin

import (
	"cmp"
	"errors"
	"net/http"
	"slices"
	"time"

	"github.com/berth-lb/berth/internal/dataplane/builtin/stream"
	"github.com/berth-lb/berth/internal/dataplane/builtin/timeout"
	"github.com/berth-lb/berth/internal/dataplane/builtin/upstream"
	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/filter"
	"github.com/berth-lb/berth/internal/routing/message"
)

// front is the protocol that a client is answered in.
type front interface {
	upstream.Informer
	// Begin sends a final head, or holds it back for the body's first piece.
	Begin(response *message.Response, hasBody bool) message.Sink
}

// exchange is one request and its response, in any protocol. Exchanges are pooled.
type exchange struct {
	*client
	// watch is the connection's for HTTP/1, and the stream's own for HTTP/2.
	watch   *timeout.Watch
	front   front
	request message.Request
	// body is nil if there is none.
	body    message.Body
	limited limitedBody
	http1   http1Front
	call    upstream.Call

	table   *snapshot
	route   *route
	subject filter.Subject
	// matching counts the work of finding the route.
	matching routing.Budget
	// shareFilters are those of the backend that was drawn, if it has any.
	shareFilters *shareFilters
	deadline     timeout.Deadline
	// ticket is the affinity cookie that the client brought, if it is good.
	ticket ticket
	outcome
}

// outcome is what is counted and logged.
type outcome struct {
	began                           time.Time
	id, host, path, query, endpoint string
	status                          int
	sent                            int64
	err                             error
}

func (c *client) newExchange(w *timeout.Watch) *exchange {
	x, ok := c.exchanges.Get().(*exchange)
	if !ok {
		x = &exchange{}
	}
	x.client, x.watch, x.table, x.began = c, w, c.current.Load(), time.Now()
	x.subject = filter.Subject{Request: &x.request, Client: c.ends.Client.Addr(), Secure: c.secure, Port: c.port, Connection: c.connection, Asker: x}
	return x
}

func (x *exchange) recycle() {
	pool := &x.exchanges
	x.request = message.Request{Header: x.request.Header.Emptied()}
	x.client, x.watch, x.front, x.body, x.table, x.route, x.outcome = nil, nil, nil, nil, nil, nil, outcome{}
	x.http1, x.subject, x.limited, x.ticket, x.shareFilters = http1Front{}, filter.Subject{}, limitedBody{}, ticket{}, nil
	pool.Put(x)
}

// serve answers the request, and reports whether the answer was whole.
func (x *exchange) serve() bool {
	defer x.begin().Add(-1)
	defer x.record()
	defer x.subject.Finish()
	request := &x.request
	x.table = x.current.Load() // The head may have been slow to come.
	x.host, x.path, x.query = request.Host, request.Path, request.Query
	x.subject.IngressNginx = x.table.ingressNginx
	x.identify()
	if request.Path == message.WholeServer {
		return x.answer(http.StatusOK)
	}
	status := x.match()
	if x.route != nil && x.route.site != nil && x.route.site.asks { // The host's other routes may lead to the same backend.
		request.Header = slices.DeleteFunc(request.Header, filter.SpeaksOfCertificate)
	}
	if x.logs() {
		x.name()
	}
	if status != 0 {
		return x.answer(status)
	}
	if x.route.closed != nil {
		return x.fail(x.route.closed)
	}
	if answer := x.route.filters.Request(&x.subject); answer.Status != 0 {
		return x.answerFor(answer)
	}
	return x.deliver()
}

func (x *exchange) forward(backend *upstream.Backend, pin upstream.Pin) bool {
	limit := x.timeouts.Request
	if x.body != nil && x.request.Header.IsStream() && backend.SpeaksHTTP2() {
		limit = x.timeouts.Stream
	}
	if !x.watch.Enter(timeout.Busy, cmp.Or(x.route.idleTimeout, max(limit, x.route.patience))) {
		return false
	}
	if x.route.deadline > 0 {
		x.deadline = x.watch.Limit(x.route.deadline)
		defer x.deadline.Cancel()
	}
	call := &x.call
	call.Request, call.Body, call.Client, call.Ends = &x.request, x.body, x.subject.Client, x.ends
	call.Watch, call.Informer, call.Policy, call.Pin = x.watch, x.front, x.route.policy, pin
	defer call.Finish()
	if err := call.Send(backend); err != nil {
		return x.fail(err)
	}
	x.endpoint = call.Endpoint()
	x.watch.Touch()
	if pages := x.pagesFor(call.Response.Status, false); pages != nil {
		return x.intercept(pages)
	}
	if x.route.affinity != nil {
		x.stick(backend)
	}
	return x.respond()
}

// respond passes the call's response on.
func (x *exchange) respond() bool {
	call := &x.call
	x.finishHead(&call.Response)
	if x.status == http.StatusSwitchingProtocols {
		x.tunnel()
		return false
	}
	if call.ResponseBody == nil {
		x.err = x.front.Begin(&call.Response, false).End(nil)
		return x.err == nil
	}
	if call.Response.Length == message.UnknownLength && call.Response.Header.IsStream() {
		x.watch.Enter(timeout.Busy, cmp.Or(x.route.idleTimeout, max(x.timeouts.Stream, x.route.patience)))
	}
	body := throttled(call.ResponseBody, x.route.throttle, x.watch)
	if x.sent, x.err = stream.Relay(x.front.Begin(&call.Response, true), body, x.watch); x.err != nil {
		x.brokeOff()
	}
	return x.err == nil
}

func (x *exchange) tunnel() {
	x.deadline.Cancel()
	backend := x.call.Tunnel() // No deadline may run once the client has its 101.
	if x.err = x.front.Inform(&x.call.Response); x.err == nil && x.watch.Enter(timeout.Open, cmp.Or(x.route.idleTimeout, x.timeouts.Stream)) {
		x.sent, x.err = stream.Join(x.conn, backend, x.watch)
		x.err = cmp.Or(x.watch.Cause(), x.err)
	}
}

// brokeOff reports a response that was cut short, unless that was the client's doing.
func (x *exchange) brokeOff() {
	_, backends := errors.AsType[*stream.SourceError](x.err)
	cause := x.watch.Cause()
	x.err = cmp.Or(cause, x.err)
	if reason, _ := classify(x.err, cause); backends && reason != reasonClient {
		x.route.tally.fail(x.log, reason, x.err, "host", x.host, "endpoint", x.endpoint, "bytesSent", x.sent)
	}
}
