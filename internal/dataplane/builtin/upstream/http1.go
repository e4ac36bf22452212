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

const (
	// continueTimeout is how long a backend has to refuse a body before the proxy asks the client for it.
	continueTimeout = time.Second
	maxInterim      = 16
)

var errTooManyInterim = errors.New("it sent too many 1xx responses")

// errIdle408 is a server's farewell to an idle connection, which crossed with the request.
var errIdle408 = errors.New("it answered 408 on a reused connection")

// sendHTTP1 does the exchange on the caller's goroutine. A reused connection that proves dead is no failure of the endpoint.
func (c *Call) sendHTTP1(e *endpoint) error {
	for reuse := true; ; {
		var l *backendConn
		if reuse {
			l = e.idle.take(c.isSafeToRepeat())
		}
		reused := l != nil
		if !reused {
			var err error
			c.Watch.Extend(c.Policy.dialLimits().connect + handshakeTimeout)
			l, err = e.newHTTP1Conn(c.Addrs, c.Policy.dialLimits())
			c.Watch.Touch()
			if err != nil {
				return err
			}
		}
		c.conn = l
		c.Watch.AttachBackend(l)
		sentBefore := l.BytesSent()
		err := c.roundTripHTTP1(l, reused)
		if err == nil {
			return nil
		}
		// A close that acknowledges none of the request was sent before the request arrived.
		unread := errors.Is(err, errIdle408) || errors.Is(err, io.EOF) && c.canResend() && l.UnacknowledgedBytes() >= l.BytesSent()-sentBefore
		stalled := c.discardConn()
		unsent := errors.Is(err, socket.ErrNotQuiet)
		switch {
		case stalled != nil:
			return stalled
		case l.hostLost.Load():
			return errUnacknowledged
		case c.Watch.Cause() != nil:
			return err
		case c.hasAttemptTimedOut():
			return ErrTimeout
		case !reused && (unsent || unread):
			return &ConnectError{socket.ErrNotQuiet}
		case !reused || !unsent && !unread && !c.isSafeToRepeat():
			return fmt.Errorf("no valid response: %w", err)
		}
		e.idle.recordClosedByEndpoint(l)
		if reuse = unsent; !unsent {
			e.backend.registry.retries.Add(1)
		}
	}
}

func (c *Call) roundTripHTTP1(l *backendConn, reused bool) error {
	e := l.endpoint
	last := e.protocol.proxyProtocol != 0 || c.Policy.closesConnection()
	l.Commit(c.Policy.applyDialect(http1.AppendRequest(l.Reserve(0), c.Request, cmp.Or(c.Request.Host, e.name), last), c.Request, last))
	var err error
	if c.Body == nil {
		l.Commit(append(l.Reserve(len(c.smallBody)), c.smallBody...))
		l.awaitingResponse.Store(true)
		err = l.FlushAndAwaitReply()
		l.awaitingResponse.Store(false)
	} else {
		l.uploading.Store(true)
		defer l.uploading.Store(false)
		err = c.beginUpload(l)
	}
	if err != nil {
		return err
	}
	for interim := 0; ; interim++ {
		err := http1.ReadResponse(l.Conn, &c.Response)
		if err == nil && c.Response.Status == http.StatusRequestTimeout && reused && c.canResend() && c.Response.Close && c.isSafeToRetry408(l) {
			return errIdle408
		}
		c.responseStarted = true
		switch status := c.Response.Status; {
		case err != nil:
			return err
		case status == http.StatusSwitchingProtocols && !c.didClientOffer(c.Response.Upgrade):
			return fmt.Errorf("it switched to protocol %.32q, which the client did not ask for", c.Response.Upgrade)
		case status >= http.StatusOK || status == http.StatusSwitchingProtocols:
			if c.Response.HasBody(c.Request.Method) {
				c.http1Body.Begin(l.Conn, c.Response.Length, c.Response.Chunked)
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

// isSafeToRetry408 reports whether a 408 can be taken for a farewell: an application may also answer so after doing the work.
func (c *Call) isSafeToRetry408(l *backendConn) bool {
	return c.Request.Repeatable() || l.UnacknowledgedBytes() > 0
}

func (c *Call) didClientOffer(protocol string) bool {
	for offered := range message.Tokens(c.Request.Upgrade) {
		if (message.Field{Name: offered}).Is(protocol) {
			return true
		}
	}
	return false
}

func (c *Call) beginUpload(l *backendConn) error {
	if !l.IsQuiet() {
		return socket.ErrNotQuiet
	}
	if !l.unsentLimited {
		l.unsentLimited = true
		l.LimitUnsent()
	}
	c.upload = startUpload(c.Body, &http1.Writer{Conn: l.Conn, Chunked: c.Request.Length == message.UnknownLength}, c.Watch)
	if !c.Request.ExpectsContinue {
		return nil
	}
	_ = l.SetReadDeadline(time.Now().Add(continueTimeout))
	err := l.Fill()
	_ = l.SetReadDeadline(time.Time{})
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return c.forwardInterim(&message.Response{Status: http.StatusContinue})
	}
	return err
}

// forwardInterim sends 100 once at most, and only to a client that waits for it.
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

// discardConn frees the link. It returns an error if the client's body is to blame.
func (c *Call) discardConn() (stalled error) {
	if c.upload != nil {
		c.conn.Close()
		stalled = c.upload.stop()
		c.upload = nil
	}
	c.Watch.DetachBackend()
	c.conn.free()
	c.conn = nil
	return stalled
}

func (c *Call) finishHTTP1() {
	l := c.conn
	fit := !c.Response.Close && c.Response.Status != http.StatusSwitchingProtocols && l.endpoint.protocol.proxyProtocol == 0 && !c.Policy.closesConnection() &&
		(c.ResponseBody == nil || c.http1Body.HasEnded()) && len(l.Buffered()) == 0
	if fit && c.upload != nil {
		// The upload may have made its last write and not yet said so. If it has more to write, this fails it.
		_ = l.SetWriteDeadline(time.Unix(1, 0))
		_ = c.upload.stop()
		fit = c.upload.complete && l.SetWriteDeadline(time.Time{}) == nil
		c.upload = nil
	}
	if fit && c.Watch.DetachBackend() {
		c.conn = nil
		l.returnToPool()
	} else {
		_ = c.discardConn() // The client has had its answer.
	}
}
