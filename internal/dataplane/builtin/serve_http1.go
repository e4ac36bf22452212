package builtin

import (
	"bytes"
	"cmp"
	"errors"
	"net/http"
	"time"

	"github.com/berth-lb/berth/internal/dataplane/builtin/budget"
	"github.com/berth-lb/berth/internal/dataplane/builtin/http1"
	"github.com/berth-lb/berth/internal/dataplane/builtin/socket"
	"github.com/berth-lb/berth/internal/dataplane/builtin/stream"
	"github.com/berth-lb/berth/internal/dataplane/builtin/timeout"
	"github.com/berth-lb/berth/internal/routing/message"
)

// This file reads a client's HTTP/1 requests and writes the responses. Each request becomes an exchange (exchange.go).
// A "head" is a message's first line and header fields. The connection's watch (package timeout) enforces the idle
// timeout that each EnterPhase sets.

// serveHTTP1 serves a connection's requests one after another, until the connection cannot be used again.
func (c *client) serveHTTP1() {
	for c.awaitRequest() {
		if !c.serveRequest() || !c.watch.EnterPhase(timeout.Idle, c.shared.timeouts.Idle) {
			return
		}
		c.conn.ReleaseReadBuffer()
	}
}

// awaitRequest waits for the first byte of a request, and starts the timeout for its head. It returns false if the connection ended.
// It skips the empty line that some clients send after a body.
func (c *client) awaitRequest() bool {
	const maxSkipped = 4 // These are the bytes of two empty lines.
	for skipped := 0; ; skipped++ {
		if len(c.conn.Buffered()) == 0 && c.conn.Fill() != nil {
			return false
		}
		first := c.conn.Buffered()[0]
		isLineEnd := first == '\r' || first == '\n'
		if !isLineEnd || skipped == maxSkipped {
			return c.watch.EnterPhase(timeout.Opening, c.shared.timeouts.Head)
		}
		c.conn.Discard(1)
	}
}

// hasHTTP2Preface reports whether a plain connection starts like HTTP/2 (h2c). It consumes nothing.
func (c *client) hasHTTP2Preface() bool {
	const start = "PRI "
	for len(c.conn.Buffered()) < len(start) && bytes.HasPrefix([]byte(start), c.conn.Buffered()) {
		if c.conn.Fill() != nil {
			return false
		}
	}
	return bytes.HasPrefix(c.conn.Buffered(), []byte(start))
}

// serveRequest reads and answers one request. It reports whether the connection can carry another.
func (c *client) serveRequest() bool {
	x := newExchange(c.shared, &c.info, c.watch)
	responder := &x.http1
	*responder = http1Responder{client: c, exchange: x}
	x.responder = responder
	complete := false
	if err := http1.ReadRequest(c.conn, &x.request); err != nil {
		responder.headUnread = true
		complete = x.refuseHead(err)
	} else {
		c.conn.ReleaseReadBuffer()
		if x.request.Length != 0 {
			responder.body.Begin(c.conn, x.request.Length, x.request.Length == message.UnknownLength)
			x.body = &responder.body
		}
		complete = x.serve()
	}
	closing := responder.closing
	bodyEndsAtClose := responder.bodyEndsAtClose
	hadBody := x.body != nil
	x.recycle()
	switch {
	case !complete && bodyEndsAtClose:
		// A normal close would make the partial body look complete.
		c.conn.Reset()
	case !complete:
		_ = c.conn.Flush()
	case closing:
		c.linger()
	case hadBody:
		// Stopping an upload may have aborted reads, so allow them again. If the watch aborted them too, the next EnterPhase fails.
		return c.conn.SetReadDeadline(time.Time{}) == nil
	default:
		return true
	}
	return false
}

// linger closes the writing half, and discards input until the client closes or lingerTimeout passes.
// Closing with unread input would send a reset, which could destroy the response before the client reads it.
func (c *client) linger() {
	_ = c.conn.CloseWrite()
	_ = c.conn.SetReadDeadline(time.Now().Add(lingerTimeout))
	if !c.watch.EnterPhase(timeout.Streaming, lingerTimeout) {
		return
	}
	for {
		c.conn.Discard(len(c.conn.Buffered()))
		if c.conn.Fill() != nil {
			return
		}
	}
}

// refuseHead sends an error for a request whose head could not be read. It sends nothing if the client has gone.
func (x *exchange) refuseHead(err error) bool {
	defer x.record()
	x.request.Version = message.HTTP11
	if errors.Is(err, budget.ErrExhausted) {
		return x.fail(err)
	}
	x.err = cmp.Or(x.watch.Cause(), err)
	if refusal, ok := errors.AsType[*message.Refusal](err); ok {
		return x.sendOwnResponse(refusal.Status)
	}
	return errors.Is(x.err, timeout.ErrIdleTimeout) && x.sendOwnResponse(http.StatusRequestTimeout)
}

// http1Responder implements responder for HTTP/1.
type http1Responder struct {
	client   *client
	exchange *exchange
	body     http1.Body
	writer   http1.Writer
	// headUnread is true if the request's head could not be read, so the start of the next request is unknown.
	headUnread bool
	// closing is true if the connection closes after this response.
	closing bool
	// bodyEndsAtClose is true if only the closing of the connection marks the end of the response's body.
	bodyEndsAtClose bool
}

// SendInterim sends a 1xx response, unless the client uses HTTP/1.0, which has none.
func (r *http1Responder) SendInterim(response *message.Response) error {
	conn := r.client.conn
	version := r.exchange.request.Version
	if version == message.HTTP10 {
		return nil
	}
	conn.Commit(http1.AppendResponse(conn.Reserve(0), response, version))
	return conn.Flush()
}

// BeginResponse chooses the body's framing and whether to keep the connection, and queues the head.
func (r *http1Responder) BeginResponse(response *message.Response, hasBody bool) message.Sink {
	c := r.client
	request := &r.exchange.request
	head := *response
	unknownLength := hasBody && head.Length == message.UnknownLength
	head.Chunked = unknownLength && request.Version != message.HTTP10
	r.bodyEndsAtClose = unknownLength && !head.Chunked
	requestUnread := r.headUnread || r.exchange.body != nil && !r.body.HasEnded()
	// If part of the request is unread, its bytes would be taken for the next request, so the connection must close.
	r.closing = request.Close || r.bodyEndsAtClose || requestUnread || c.listener.isDraining() || c.watch.Cause() != nil
	head.Close = r.closing
	c.conn.Commit(http1.AppendResponse(c.conn.Reserve(0), &head, request.Version))
	r.writer = http1.Writer{Conn: c.conn, Chunked: head.Chunked}
	return &r.writer
}

func (r *http1Responder) CloseAfterResponse() { r.exchange.request.Close = true }

func (r *http1Responder) Tunnel(backend *socket.Conn) (sent int64, err error) {
	return stream.RelayBothWays(r.client.conn, backend, r.client.watch, r.exchange.byteCounts())
}
