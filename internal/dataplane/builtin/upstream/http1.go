package upstream

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"time"

	"github.com/berth-lb/berth/internal/dataplane/builtin/http1"
	"github.com/berth-lb/berth/internal/dataplane/builtin/socket"
	"github.com/berth-lb/berth/internal/dataplane/builtin/timeout"
	"github.com/berth-lb/berth/internal/routing/message"
)

// This file makes one attempt of a Call at an HTTP/1 endpoint. A request with no body, or a small body, goes in one
// write. Any other body is streamed by an upload (upload.go). A connection is "quiet" if it is open and has nothing to
// read, and a request is sent only on a quiet connection.

const (
	// continueTimeout is how long a backend has to answer "Expect: 100-continue". After that the proxy sends the 100 itself.
	continueTimeout = time.Second
	// maxInterim is how many 1xx responses may come before the final response.
	maxInterim = 16
)

var errTooManyInterim = errors.New("the endpoint sent too many 1xx responses")

// errIdle408 means that a server closed an idle connection with a 408, just as the request was being sent on it.
var errIdle408 = errors.New("the endpoint answered 408 on a reused connection")

// sendHTTP1 sends the request to an HTTP/1 endpoint and reads the response's head, on the caller's goroutine. If a
// pooled connection turns out to be closed, it tries another connection where that is safe. A closed pooled connection
// does not count against the endpoint's health.
func (c *Call) sendHTTP1(e *endpoint) error {
	mayReuse := true
	for {
		var conn *backendConn
		if mayReuse {
			conn = e.idle.take(c.isSafeToRepeat())
		}
		reused := conn != nil
		if !reused {
			var err error
			// The dial has its own time limits, so it must not count as idle time.
			c.Watch.Extend(c.Policy.dialLimits().connect + handshakeTimeout)
			conn, err = e.newHTTP1Conn(c.Addrs, c.Policy.dialLimits())
			c.Watch.Touch()
			if err != nil {
				return err
			}
		}
		c.conn = conn
		c.Watch.AttachBackend(conn)
		sentBefore := conn.BytesSent()
		err := c.roundTripHTTP1(conn, reused)
		if err == nil {
			return nil
		}
		// The endpoint never read the request if it closed the connection without acknowledging any of the request's bytes.
		unread := errors.Is(err, errIdle408) ||
			errors.Is(err, io.EOF) && c.canResend() && conn.UnacknowledgedBytes() >= conn.BytesSent()-sentBefore
		bodyErr := c.discardConn()
		unsent := errors.Is(err, socket.ErrNotQuiet)
		neverReceived := unsent || unread
		switch {
		case bodyErr != nil:
			return bodyErr
		case conn.machineLost.Load():
			return errUnacknowledged
		case c.Watch.Cause() != nil:
			return err
		case c.hasAttemptTimedOut():
			return ErrTimeout
		// The endpoint closed even a new connection without reading the request, which is like a failure to connect.
		case !reused && neverReceived:
			return &ConnectError{socket.ErrNotQuiet}
		// Only a pooled connection is expected to break. Even then, a request that may have arrived must be safe to
		// repeat.
		case !reused || !neverReceived && !c.isSafeToRepeat():
			return fmt.Errorf("no valid response: %w", err)
		}
		e.idle.recordClosedByEndpoint(conn)
		// If nothing was written, another pooled connection may be tried. Otherwise the retry gets a new connection.
		mayReuse = unsent
		if !unsent {
			e.backend.registry.retries.Add(1)
		}
	}
}

// roundTripHTTP1 writes the request on one connection, forwards any 1xx responses, and reads the head of the final response.
func (c *Call) roundTripHTTP1(conn *backendConn, reused bool) error {
	e := conn.endpoint
	// A PROXY header describes one client, so a connection that began with that header is not reused.
	singleUse := e.protocol.proxyProtocol != 0 || c.Policy.closesConnection()
	head := http1.AppendRequest(conn.Reserve(0), c.Request, cmp.Or(c.Request.Host, e.name), singleUse)
	conn.Commit(c.Policy.applyDialect(head, c.Request, singleUse))
	var err error
	if c.Body == nil {
		conn.Commit(append(conn.Reserve(len(c.smallBody)), c.smallBody...))
		conn.awaitingResponse.Store(true)
		err = conn.FlushAndAwaitReply()
		conn.awaitingResponse.Store(false)
	} else {
		conn.uploading.Store(true)
		defer conn.uploading.Store(false)
		err = c.beginUpload(conn)
	}
	if err != nil {
		return err
	}
	for interim := 0; ; interim++ {
		err := http1.ReadResponse(conn.Conn, &c.Response)
		closedWith408 := err == nil && c.Response.Status == http.StatusRequestTimeout && c.Response.Close
		if closedWith408 && reused && c.canResend() && c.isSafeToRetry408(conn) {
			return errIdle408
		}
		c.responseStarted = true
		switch status := c.Response.Status; {
		case err != nil:
			return err
		case status == http.StatusSwitchingProtocols && !c.didClientOffer(c.Response.Upgrade):
			return fmt.Errorf("the endpoint switched to protocol %.32q, which the client did not ask for", c.Response.Upgrade)
		case status >= http.StatusOK || status == http.StatusSwitchingProtocols:
			if c.Response.HasBody(c.Request.Method) {
				c.http1Body.Begin(conn.Conn, c.Response.Length, c.Response.Chunked)
				c.ResponseBody = &c.http1Body
			}
			return nil
		case interim == maxInterim:
			return errTooManyInterim
		}
		if err := c.forwardInterim(&c.Response); err != nil {
			return err
		}
	}
}

// isSafeToRetry408 reports whether the request can be sent again after a 408. An application may answer 408 after it has done
// the work, so the request must be repeatable, or the endpoint must not have received all of it.
func (c *Call) isSafeToRetry408(conn *backendConn) bool {
	return c.Request.IsRepeatable() || conn.UnacknowledgedBytes() > 0
}

// didClientOffer reports whether the request's Upgrade header lists the protocol.
func (c *Call) didClientOffer(protocol string) bool {
	for offered := range message.Tokens(c.Request.Upgrade) {
		// Field.Is compares ASCII text, ignoring case.
		if (message.Field{Name: offered}).Is(protocol) {
			return true
		}
	}
	return false
}

// beginUpload starts a goroutine that sends the queued head and the request's body.
// If the client expects a 100 Continue, beginUpload also waits up to continueTimeout for the endpoint to respond.
func (c *Call) beginUpload(conn *backendConn) error {
	if !conn.IsQuiet() {
		return socket.ErrNotQuiet
	}
	if !conn.unsentLimited {
		conn.unsentLimited = true
		conn.LimitUnsent()
	}
	writer := &http1.Writer{Conn: conn.Conn, Chunked: c.Request.Length == message.UnknownLength}
	c.upload = startUpload(c.Body, writer, c.Watch)
	if !c.Request.ExpectsContinue {
		return nil
	}
	_ = conn.SetReadDeadline(time.Now().Add(continueTimeout))
	err := conn.Fill()
	_ = conn.SetReadDeadline(time.Time{})
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return c.forwardInterim(&message.Response{Status: http.StatusContinue})
	}
	return err
}

// forwardInterim sends a 1xx response to the client. A 100 is sent at most once, and only to a client that expects it.
func (c *Call) forwardInterim(response *message.Response) error {
	if response.Status == http.StatusContinue {
		if c.sentContinue || !c.Request.ExpectsContinue {
			return nil
		}
		c.sentContinue = true
	}
	if err := c.Interim.SendInterim(response); err != nil {
		c.Watch.End(timeout.ErrClientGone)
		return err
	}
	return nil
}

// discardConn stops any upload and frees the connection. It returns an error if reading the client's body had failed.
func (c *Call) discardConn() (bodyErr error) {
	if c.upload != nil {
		c.conn.Close()
		bodyErr = c.upload.stop()
		c.upload = nil
	}
	c.Watch.DetachBackend()
	c.conn.free()
	c.conn = nil
	return bodyErr
}

// finishHTTP1 returns the connection to its pool if it can carry another request, and closes it otherwise.
func (c *Call) finishHTTP1() {
	conn := c.conn
	staysOpen := !c.Response.Close && c.Response.Status != http.StatusSwitchingProtocols
	singleUse := conn.endpoint.protocol.proxyProtocol != 0 || c.Policy.closesConnection()
	responseRead := c.ResponseBody == nil || c.http1Body.HasEnded()
	// Bytes that follow the response would be taken for the start of the next response.
	reusable := staysOpen && !singleUse && responseRead && len(conn.Buffered()) == 0
	if reusable && c.upload != nil {
		// The upload may have made its last write without having finished yet.
		// An expired deadline lets it finish in that case, and makes it fail if it has more to write.
		_ = conn.SetWriteDeadline(time.Unix(1, 0))
		_ = c.upload.stop()
		reusable = c.upload.complete && conn.SetWriteDeadline(time.Time{}) == nil
		c.upload = nil
	}
	if reusable && c.Watch.DetachBackend() {
		c.conn = nil
		conn.returnToPool()
	} else {
		_ = c.discardConn() // The response has been handled, so an error in the request's body no longer matters.
	}
}
