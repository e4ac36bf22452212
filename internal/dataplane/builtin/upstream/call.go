package upstream

import (
	"errors"
	"fmt"
	"io"
	"net/netip"
	"time"

	"github.com/berth-lb/berth/internal/dataplane/builtin/budget"
	"github.com/berth-lb/berth/internal/dataplane/builtin/http1"
	"github.com/berth-lb/berth/internal/dataplane/builtin/socket"
	"github.com/berth-lb/berth/internal/dataplane/builtin/stream"
	"github.com/berth-lb/berth/internal/dataplane/builtin/timeout"
	"github.com/berth-lb/berth/internal/routing/message"
)

// MaxSmallBody is the largest body that is read whole before it is sent. It goes
// in one write with its head, needs no goroutine, and can be sent again.
const MaxSmallBody = 16 << 10

// ErrRequestBody means that the client's body was malformed, or stopped coming.
var ErrRequestBody = errors.New("the request's body did not arrive whole")

// nonRetryableError is a failure that says nothing of the endpoint's health, and that no other attempt can mend.
type nonRetryableError struct{ err error }

func (b *nonRetryableError) Error() string { return b.err.Error() }

func (b *nonRetryableError) Unwrap() error { return b.err }

// InterimSender passes a 1xx response to the client.
type InterimSender interface {
	SendInterim(*message.Response) error
}

// Call is one request's exchange with a backend. Its owner sets the first group of fields, calls Send, and always calls Finish.
type Call struct {
	Request *message.Request
	// Body is nil if there is none.
	Body message.Body
	// Client is the address to hash. Ends are for a PROXY header.
	Client  netip.Addr
	Addrs   stream.ConnAddrs
	Watch   *timeout.Watch
	Interim InterimSender
	// Policy is nil for the proxy's own terms.
	Policy *Policy
	Pin    Pin
	// Caller is the namespace on whose behalf an auth or mirror URL is called.
	Caller string

	Response message.Response
	// ResponseBody is nil if there is none.
	ResponseBody message.Body

	buffers  *socket.Buffers
	endpoint *endpoint
	// sample is nil unless the request is part of a test of its endpoint.
	sample *sample
	// began is set if the policy bounds the time for retries.
	began    time.Duration
	deadline timeout.Deadline
	// smallBody is the whole body, in block.
	smallBody []byte
	block     *socket.Block
	// responseStarted is set by the first byte of any response, and continued once the client has been told to send its body.
	responseStarted, sentContinue bool

	conn      *backendConn
	http1Body http1.Body
	upload    *upload
	stream    *http2Stream
	replay    *replayBody
}

// Send gets the head of a final response, or of a 101.
func (c *Call) Send(b *Backend) error {
	c.buffers = b.registry.Buffers
	// Until its body is here, a request is only as alive as its client.
	c.Watch.SetWaitingForClient(c.Body != nil)
	defer c.Watch.SetWaitingForClient(false)
	if err := c.readSmallBody(); err != nil {
		return err
	}
	if r := c.Policy.retries(); r != nil && r.Within > 0 {
		c.began = b.registry.now()
	}
	c.setBackendLimits(true)
	defer c.setBackendLimits(false)
	walk := attemptTracker{pin: c.Pin, caller: c.Caller, mayRepeatEndpoint: c.Policy.retries() != nil && c.Policy.Retries.SameEndpoint}
	e, err := c.firstEndpoint(b, &walk)
	for err == nil {
		c.beginAttempt(len(walk.tried))
		if err = c.sendTo(e); err != nil {
			e, err = c.handleFailure(b, &walk, e, err)
			continue
		}
		c.recordResponse(e)
		next := c.retryOnStatus(b, &walk, e)
		if next == nil {
			c.endpoint = e
			return nil
		}
		e = next
	}
	if c.Policy.dialLimits().total > 0 && isTimeout(err) && !errors.Is(err, ErrTimeout) && !errors.Is(err, ErrRequestBody) {
		return fmt.Errorf("%w: %w", err, ErrTimeout)
	}
	return err
}

func (c *Call) firstEndpoint(b *Backend, walk *attemptTracker) (*endpoint, error) {
	if !c.Pin.Set {
		c.sample = b.chooseForTest()
	}
	if c.sample == nil {
		return walk.nextEndpoint(b, c.Request, c.Client)
	}
	c.sample.endpoint.active.Add(1)
	return c.sample.endpoint, nil
}

func (c *Call) recordResponse(e *endpoint) {
	e.recordReached()
	if isFailure(&c.Response, e.protocol.http2) {
		c.sample.record(outcomeFailure)
		e.recordBadResponse()
		return
	}
	c.sample.record(outcomeSuccess)
	e.recordGoodResponse()
}

// recordNoResponse also counts a request whose client gave up, since that is all that shows of an endpoint that hangs.
func (c *Call) recordNoResponse(e *endpoint, err, cause error) {
	_, isBlameless := errors.AsType[*nonRetryableError](err)
	_, unreached := errors.AsType[*ConnectError](err)
	endedByProxy := errors.Is(cause, timeout.ErrShed) || errors.Is(cause, timeout.ErrEvicted) || errors.Is(cause, timeout.ErrListenerClosed)
	if isBlameless || unreached || endedByProxy || isLocalError(err) {
		c.sample.record(outcomeIgnored)
		return
	}
	c.sample.record(outcomeFailure)
	e.recordBadResponse()
}

// handleFailure ends an attempt that failed, and returns the endpoint for the next, or why there is none.
func (c *Call) handleFailure(b *Backend, walk *attemptTracker, e *endpoint, err error) (*endpoint, error) {
	cause := c.Watch.Cause()
	if cause != nil && !errors.Is(err, ErrRequestBody) {
		err = cause
	}
	c.recordNoResponse(e, err, cause)
	_, isBlameless := errors.AsType[*nonRetryableError](err)
	ended := cause != nil && !errors.Is(cause, timeout.ErrIdleTimeout)
	if isBlameless || ended || errors.Is(err, ErrRequestBody) || errors.Is(err, budget.ErrExhausted) {
		e.active.Add(-1)
		return nil, err
	}
	walk.recordFailure(e, err)
	_, unsent := errors.AsType[*ConnectError](err)
	again := unsent
	if r := c.Policy.retries(); r != nil {
		timedOut := isTimeout(err)
		again = cause == nil && (timedOut && r.OnTimeout || !timedOut && r.OnError) && c.mayRetry(b, len(walk.tried), !unsent)
	} else if !unsent {
		// Twice is enough: a request that crashes a server must not visit them all.
		walk.delivered++
		again = walk.delivered == 1 && cause == nil && !errors.Is(err, ErrTimeout) && c.isSafeToRepeat()
	}
	if !again {
		return nil, fmt.Errorf("backend %s: %w", b.Name, walk.lastErr)
	}
	if !unsent {
		c.rewind()
	}
	return walk.nextEndpoint(b, c.Request, c.Client)
}

func (c *Call) sendTo(e *endpoint) error {
	switch {
	case e.protocol.http2 && c.Request.Upgrade == "":
		return c.sendHTTP2(e)
	case c.replay != nil:
		return &nonRetryableError{errors.New("the backend's protocol changed while the request was being sent")}
	}
	err := c.sendHTTP1(e)
	// A server that speaks only HTTP/2 may send its settings before the request has left.
	if refusal, unsent := errors.AsType[*ConnectError](err); unsent && e.protocol.http2 && errors.Is(refusal.Err, socket.ErrNotQuiet) {
		err = refusal.Err
	}
	if _, unsent := errors.AsType[*ConnectError](err); err != nil && e.protocol.http2 && !unsent {
		return &nonRetryableError{fmt.Errorf("endpoint %s took no HTTP/1.1 upgrade: %w", e.name, err)}
	}
	return err
}

// canResend means that the proxy still has the whole request, and that the client has seen nothing of an answer.
func (c *Call) canResend() bool { return c.Body == nil && !c.responseStarted }

func (c *Call) isSafeToRepeat() bool { return c.canResend() && c.Request.Repeatable() }

// readSmallBody turns a small body into bytes.
func (c *Call) readSmallBody() error {
	length := int(c.Request.Length)
	if c.Body == nil || c.Request.ExpectsContinue || c.Request.Length < 0 || c.Request.Length > MaxSmallBody {
		return nil
	}
	if c.block = c.buffers.Get(length); c.block == nil {
		return budget.ErrExhausted
	}
	for c.smallBody = c.block.Bytes[:0]; len(c.smallBody) < length; {
		piece, err := c.Body.Next(true)
		c.smallBody = append(c.smallBody, piece...)
		if err != nil && (err != io.EOF || len(c.smallBody) < length) { //nolint:errorlint // A wrapped EOF is a body that was cut short.
			return fmt.Errorf("%w: %w", ErrRequestBody, err)
		}
	}
	c.Body = nil
	c.Watch.SetWaitingForClient(false)
	return nil
}

// Endpoint is the address that answered, or "".
func (c *Call) Endpoint() string {
	if c.endpoint == nil {
		return ""
	}
	return c.endpoint.name
}

// Tunnel is the backend's connection, after a 101.
func (c *Call) Tunnel() *socket.Conn {
	c.deadline.Cancel()
	return c.conn.Conn
}

// Finish keeps the connection if it is fit for another request, and empties the call. Nothing reads Body once it returns.
func (c *Call) Finish() {
	c.deadline.Cancel()
	c.releaseResponse()
	if c.Policy != nil {
		c.Watch.SetBackendLimits(timeout.BackendLimits{})
	}
	if c.replay != nil {
		c.replay.finish()
	}
	if c.endpoint != nil {
		c.endpoint.active.Add(-1)
	}
	if c.block != nil {
		c.buffers.Return(c.block)
	}
	*c = Call{Response: message.Response{Header: c.Response.Header.Emptied()}}
}

func (c *Call) releaseResponse() {
	if c.conn != nil {
		c.finishHTTP1()
	}
	if c.stream != nil {
		c.finishHTTP2()
	}
}
