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

// errTimedOutIdle is a server's farewell to an idle connection, which crossed with the request.
var errTimedOutIdle = errors.New("it answered 408 on a reused connection")

// sendHTTP1 does the exchange on the caller's goroutine. A reused connection that proves dead is no failure of the endpoint.
func (c *Call) sendHTTP1(e *endpoint) error {
	for reuse := true; ; {
		var l *link
		if reuse {
			l = e.idle.take(c.repeatable())
		}
		reused := l != nil
		if !reused {
			var err error
			c.Watch.Excuse(c.Policy.patience().connect + handshakeTimeout)
			l, err = e.dialLink(c.Ends, c.Policy.patience())
			c.Watch.Touch()
			if err != nil {
				return err
			}
		}
		c.link = l
		c.Watch.Hold(l)
		sentBefore := l.Sent()
		err := c.exchange(l, reused)
		if err == nil {
			return nil
		}
		// A close that acknowledges none of the request was sent before the request arrived.
		unread := errors.Is(err, errTimedOutIdle) || errors.Is(err, io.EOF) && c.resendable() && l.Unacknowledged() >= l.Sent()-sentBefore
		stalled := c.abandon()
		unsent := errors.Is(err, socket.ErrNotQuiet)
		switch {
		case stalled != nil:
			return stalled
		case l.lost.Load():
			return errUnacknowledged
		case c.Watch.Cause() != nil:
			return err
		case c.overdue():
			return ErrTimeout
		case !reused && (unsent || unread):
			return &ConnectError{socket.ErrNotQuiet}
		case !reused || !unsent && !unread && !c.repeatable():
			return fmt.Errorf("no valid response: %w", err)
		}
		e.idle.noteClosed(l)
		if reuse = unsent; !unsent {
			e.backend.registry.retries.Add(1)
		}
	}
}

func (c *Call) exchange(l *link, reused bool) error {
	e := l.endpoint
	last := e.dialect.proxyProtocol != 0 || c.Policy.closes()
	l.Commit(c.Policy.amend(http1.AppendRequest(l.Reserve(0), c.Request, cmp.Or(c.Request.Host, e.name), last), c.Request, last))
	var err error
	if c.Body == nil {
		l.Commit(append(l.Reserve(len(c.gathered)), c.gathered...))
		l.asking.Store(true)
		err = l.Ask()
		l.asking.Store(false)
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
		if err == nil && c.Response.Status == http.StatusRequestTimeout && reused && c.resendable() && c.Response.Close && c.answeredEarly(l) {
			return errTimedOutIdle
		}
		c.answered = true
		switch status := c.Response.Status; {
		case err != nil:
			return err
		case status == http.StatusSwitchingProtocols && !c.wasAskedFor(c.Response.Upgrade):
			return fmt.Errorf("it switched to protocol %.32q, which the client did not ask for", c.Response.Upgrade)
		case status >= http.StatusOK || status == http.StatusSwitchingProtocols:
			if c.Response.HasBody(c.Request.Method) {
				c.linkBody.Begin(l.Conn, c.Response.Length, c.Response.Chunked)
				c.ResponseBody = &c.linkBody
			}
			return nil
		case interim == maxInterim:
			return errTooManyInterim
		}
		if err := c.inform(&c.Response); err != nil {
			return err
		}
	}
}

// answeredEarly reports whether a 408 can be taken for a farewell: an application may also answer so after doing the work.
func (c *Call) answeredEarly(l *link) bool { return c.Request.Repeatable() || l.Unacknowledged() > 0 }

func (c *Call) wasAskedFor(protocol string) bool {
	for offered := range message.Tokens(c.Request.Upgrade) {
		if (message.Field{Name: offered}).Is(protocol) {
			return true
		}
	}
	return false
}

func (c *Call) beginUpload(l *link) error {
	if !l.Quiet() {
		return socket.ErrNotQuiet
	}
	if !l.limited {
		l.limited = true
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
		return c.inform(&message.Response{Status: http.StatusContinue})
	}
	return err
}

// inform sends 100 once at most, and only to a client that waits for it.
func (c *Call) inform(response *message.Response) error {
	if response.Status == http.StatusContinue {
		if c.continued || !c.Request.ExpectsContinue {
			return nil
		}
		c.continued = true
	}
	if err := c.Informer.Inform(response); err != nil {
		c.Watch.End(timeout.ErrGone)
		return err
	}
	return nil
}

// abandon frees the link. It returns an error if the client's body is to blame.
func (c *Call) abandon() (stalled error) {
	if c.upload != nil {
		c.link.Close()
		stalled = c.upload.stop()
		c.upload = nil
	}
	c.Watch.Release()
	c.link.free()
	c.link = nil
	return stalled
}

func (c *Call) finishHTTP1() {
	l := c.link
	fit := !c.Response.Close && c.Response.Status != http.StatusSwitchingProtocols && l.endpoint.dialect.proxyProtocol == 0 && !c.Policy.closes() &&
		(c.ResponseBody == nil || c.linkBody.Ended()) && len(l.Buffered()) == 0
	if fit && c.upload != nil {
		// The upload may have made its last write and not yet said so. If it has more to write, this fails it.
		_ = l.SetWriteDeadline(time.Unix(1, 0))
		_ = c.upload.stop()
		fit = c.upload.whole && l.SetWriteDeadline(time.Time{}) == nil
		c.upload = nil
	}
	if fit && c.Watch.Release() {
		c.link = nil
		l.keep()
	} else {
		_ = c.abandon() // The client has had its answer.
	}
}
