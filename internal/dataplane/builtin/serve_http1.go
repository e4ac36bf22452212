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

func (c *client) serveHTTP1() {
	for c.awaitRequest() && c.serveRequest() && c.watch.EnterPhase(timeout.Idle, c.shared.timeouts.Idle) {
		c.conn.ReleaseReadBuffer()
	}
}

// awaitRequest passes over the empty line that some clients send after a body.
func (c *client) awaitRequest() bool {
	for skipped := 0; ; skipped++ {
		if len(c.conn.Buffered()) == 0 && c.conn.Fill() != nil {
			return false
		}
		if first := c.conn.Buffered()[0]; skipped == 4 || first != '\r' && first != '\n' {
			return c.watch.EnterPhase(timeout.Opening, c.shared.timeouts.Head)
		}
		c.conn.Discard(1)
	}
}

func (c *client) hasHTTP2Preface() bool {
	const start = "PRI "
	for len(c.conn.Buffered()) < len(start) && bytes.HasPrefix([]byte(start), c.conn.Buffered()) {
		if c.conn.Fill() != nil {
			return false
		}
	}
	return bytes.HasPrefix(c.conn.Buffered(), []byte(start))
}

// serveRequest reports whether the connection can carry another.
func (c *client) serveRequest() bool {
	x := newExchange(c.shared, &c.info, c.watch)
	front := &x.http1
	*front = http1Responder{client: c, exchange: x}
	x.responder = front
	whole := false
	if err := http1.ReadRequest(c.conn, &x.request); err != nil {
		front.headUnread = true
		whole = x.refuseHead(err)
	} else {
		c.conn.ReleaseReadBuffer()
		if x.request.Length != 0 {
			front.body.Begin(c.conn, x.request.Length, x.request.Length == message.UnknownLength)
			x.body = &front.body
		}
		whole = x.serve()
	}
	closing, untilClose, hadBody := front.closing, front.bodyEndsAtClose, x.body != nil
	x.recycle()
	switch {
	case !whole && untilClose:
		c.conn.Reset()
	case !whole:
		_ = c.conn.Flush()
	case closing:
		c.linger()
	case hadBody:
		// Ending an upload may have aborted reads. If the watch did so too, the next Enter says so.
		return c.conn.SetReadDeadline(time.Time{}) == nil
	default:
		return true
	}
	return false
}

// linger lets the client close first.
func (c *client) linger() {
	_ = c.conn.CloseWrite()
	_ = c.conn.SetReadDeadline(time.Now().Add(lingerTimeout))
	for live := c.watch.EnterPhase(timeout.Streaming, lingerTimeout); live; live = c.conn.Fill() == nil {
		c.conn.Discard(len(c.conn.Buffered()))
	}
}

// refuseHead answers a request whose head could not be read, unless the client has gone.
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

// http1Responder answers in HTTP/1.
type http1Responder struct {
	client   *client
	exchange *exchange
	body     http1.Body
	writer   http1.Writer
	// headUnread means that the request's end is unknown, and untilClose that the response's end is the connection's.
	headUnread, closing, bodyEndsAtClose bool
}

func (f *http1Responder) SendInterim(response *message.Response) error {
	conn, version := f.client.conn, f.exchange.request.Version
	if version == message.HTTP10 {
		return nil
	}
	conn.Commit(http1.AppendResponse(conn.Reserve(0), response, version))
	return conn.Flush()
}

func (f *http1Responder) BeginResponse(response *message.Response, hasBody bool) message.Sink {
	c, request, head := f.client, &f.exchange.request, *response
	unknown := hasBody && head.Length == message.UnknownLength
	head.Chunked = unknown && request.Version != message.HTTP10
	f.bodyEndsAtClose = unknown && !head.Chunked
	f.closing = request.Close || f.bodyEndsAtClose || f.headUnread || c.listener.isDraining() ||
		f.exchange.body != nil && !f.body.HasEnded() || c.watch.Cause() != nil
	head.Close = f.closing
	c.conn.Commit(http1.AppendResponse(c.conn.Reserve(0), &head, request.Version))
	f.writer = http1.Writer{Conn: c.conn, Chunked: head.Chunked}
	return &f.writer
}

func (f *http1Responder) CloseAfterResponse() { f.exchange.request.Close = true }

func (f *http1Responder) Tunnel(backend *socket.Conn) (sent int64, err error) {
	return stream.RelayBothWays(f.client.conn, backend, f.client.watch)
}
