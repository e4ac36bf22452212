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

// This file has the retry loop of one HTTP request. Package builtin fills in a Call and calls Send. Each attempt is one
// try at one endpoint, and is made by http1.go or http2.go. The result of each attempt also feeds outlier detection
// (outlier.go), which ejects endpoints that do worse than the others.

// MaxSmallBody is the largest request body that is read completely before it is sent.
// Such a body goes in one write with its head, needs no goroutine, and can be sent again.
const MaxSmallBody = 16 << 10

// ErrRequestBody means that the client's body was malformed, or stopped arriving.
var ErrRequestBody = errors.New("the request's body did not arrive whole")

// nonRetryableError is a failure that another attempt would not fix. It does not count against the endpoint's health.
type nonRetryableError struct{ err error }

func (e *nonRetryableError) Error() string { return e.err.Error() }

func (e *nonRetryableError) Unwrap() error { return e.err }

// InterimSender sends an interim (1xx) response to the client.
type InterimSender interface {
	SendInterim(*message.Response) error
}

// Call sends one request to a backend, with any retries, and gets the response.
// Its owner sets the first group of fields, calls Send, reads the response, and always calls Finish.
type Call struct {
	Request *message.Request
	// Body is nil if the request has no body.
	Body message.Body
	// Client is the address that consistent hashing uses.
	Client netip.Addr
	// Addrs go into the PROXY header, if the backend takes one.
	Addrs stream.ConnAddrs
	// Watch times the request, and aborts the backend's connection or stream if the request has to end.
	Watch   *timeout.Watch
	Interim InterimSender
	// Policy is nil if the route uses the default timeouts and retries.
	Policy *Policy
	// Pin is the zero value unless affinity or the route's hash key chooses the endpoint.
	Pin Pin
	// Caller is the namespace on whose behalf an auth or mirror URL is called.
	Caller string

	// Send sets Response and ResponseBody. ResponseBody is nil if the response has no body.
	Response     message.Response
	ResponseBody message.Body

	buffers *socket.Buffers
	// endpoint is the endpoint that answered. It is nil until Send succeeds.
	endpoint *endpoint
	// sample is nil unless outlier detection chose the request's endpoint for a test. The outcome is recorded in it.
	sample *sample
	// began is when the first attempt started. It is set only if the policy limits the time for retries.
	began    time.Duration
	deadline timeout.Deadline
	// smallBody is the whole request body, if readSmallBody read it. It is stored in block.
	smallBody []byte
	block     *socket.Block
	// responseStarted is true once the endpoint has sent any part of a response.
	responseStarted bool
	// sentContinue is true once the client has been sent a 100 Continue.
	sentContinue bool

	// These are for an HTTP/1 endpoint.
	conn      *backendConn
	http1Body http1.Body
	upload    *upload

	// These are for an HTTP/2 endpoint.
	stream *http2Stream
	replay *replayBody
}

// Send sends the request to one of the backend's endpoints, and tries others as far as the retry rules allow.
// It returns once it has the head of a final response, or of a 101.
func (c *Call) Send(b *Backend) error {
	c.buffers = b.registry.Buffers
	// Until its body has arrived, the request waits for the client. The proxy may end a waiting request to free memory.
	c.Watch.SetWaitingForClient(c.Body != nil)
	defer c.Watch.SetWaitingForClient(false)
	if err := c.readSmallBody(); err != nil {
		return err
	}
	if r := c.Policy.retries(); r != nil && r.Within > 0 {
		c.began = b.registry.now()
	}
	c.setBackendLimits(true) // No response has begun, so a timeout ends only the attempt.
	defer c.setBackendLimits(false)
	attempts := attemptTracker{
		pin:               c.Pin,
		caller:            c.Caller,
		mayRepeatEndpoint: c.Policy.retries() != nil && c.Policy.Retries.SameEndpoint,
	}
	e, err := c.firstEndpoint(b, &attempts)
	for err == nil {
		c.beginAttempt(len(attempts.tried))
		err = c.sendTo(e)
		if err != nil {
			e, err = c.handleFailure(b, &attempts, e, err)
			continue
		}
		c.recordResponse(e)
		next := c.retryOnStatus(b, &attempts, e)
		if next == nil {
			c.endpoint = e
			return nil
		}
		e = next
	}
	// A failure to connect usually gives the client a 502. But if the route's own time limit for connecting ran out,
	// the client should get a 504, and wrapping ErrTimeout causes that.
	routeLimitsDial := c.Policy.dialLimits().total > 0
	if routeLimitsDial && isTimeout(err) && !errors.Is(err, ErrTimeout) && !errors.Is(err, ErrRequestBody) {
		return fmt.Errorf("%w: %w", err, ErrTimeout)
	}
	return err
}

// firstEndpoint chooses the endpoint for the first attempt. Outlier detection may choose it, unless the request is pinned.
func (c *Call) firstEndpoint(b *Backend, attempts *attemptTracker) (*endpoint, error) {
	if !c.Pin.Set {
		c.sample = b.chooseForTest()
	}
	if c.sample == nil {
		return attempts.nextEndpoint(b, c.Request, c.Client)
	}
	c.sample.endpoint.active.Add(1)
	return c.sample.endpoint, nil
}

// recordResponse updates the endpoint's health after a response.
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

// recordNoResponse counts a failed attempt against the endpoint, for outlier detection. cause is why the watch ended
// the request, or nil. A request whose client gave up counts too, because that is often the only sign of an endpoint
// that hangs.
func (c *Call) recordNoResponse(e *endpoint, err, cause error) {
	_, nonRetryable := errors.AsType[*nonRetryableError](err)
	_, unreachable := errors.AsType[*ConnectError](err)
	endedByProxy := errors.Is(cause, timeout.ErrShed) ||
		errors.Is(cause, timeout.ErrEvicted) ||
		errors.Is(cause, timeout.ErrListenerClosed)
	// An unreachable endpoint is ejected at once, without a test. The other cases are not the endpoint's fault.
	if nonRetryable || unreachable || endedByProxy || isLocalError(err) {
		c.sample.record(outcomeIgnored)
		return
	}
	c.sample.record(outcomeFailure)
	e.recordBadResponse()
}

// handleFailure ends a failed attempt and decides whether to retry.
// It returns the endpoint for the next attempt, or the error that the request fails with.
func (c *Call) handleFailure(b *Backend, attempts *attemptTracker, e *endpoint, err error) (*endpoint, error) {
	cause := c.Watch.Cause()
	// If the watch ended the request, err says only that the connection was aborted, so report the watch's cause. An
	// error in the client's body is kept, so that the client gets the blame.
	if cause != nil && !errors.Is(err, ErrRequestBody) {
		err = cause
	}
	c.recordNoResponse(e, err, cause)
	_, nonRetryable := errors.AsType[*nonRetryableError](err)
	// An idle timeout is not retried either, but it goes on to be recorded as a failure of this endpoint.
	endedEarly := cause != nil && !errors.Is(cause, timeout.ErrIdleTimeout)
	if nonRetryable || endedEarly || errors.Is(err, ErrRequestBody) || errors.Is(err, budget.ErrExhausted) {
		e.active.Add(-1)
		return nil, e.attemptError(err)
	}
	attempts.recordFailure(e, err)
	_, unsent := errors.AsType[*ConnectError](err)
	// Unless the route has its own rule, a request that no endpoint received is always retried.
	retry := unsent
	if r := c.Policy.retries(); r != nil {
		timedOut := isTimeout(err)
		policyCoversErr := timedOut && r.OnTimeout || !timedOut && r.OnError
		retry = cause == nil && policyCoversErr && c.mayRetry(b, len(attempts.tried), !unsent)
	} else if !unsent {
		// By default a request is delivered at most twice, so that a request that crashes its endpoint cannot crash
		// them all. It is not repeated after a timeout, or once the watch has ended it.
		attempts.delivered++
		retry = attempts.delivered == 1 && cause == nil && !errors.Is(err, ErrTimeout) && c.isSafeToRepeat()
	}
	if !retry {
		return nil, fmt.Errorf("backend %s: %w", b.Name, attempts.lastErr)
	}
	if !unsent {
		c.rewind()
	}
	return attempts.nextEndpoint(b, c.Request, c.Client)
}

// sendTo makes one attempt at an endpoint. An upgrade request uses HTTP/1.1, even if the backend speaks HTTP/2.
func (c *Call) sendTo(e *endpoint) error {
	switch {
	case e.protocol.http2 && c.Request.Upgrade == "":
		return c.sendHTTP2(e)
	case c.replay != nil: // An earlier attempt over HTTP/2 has begun to read the body.
		return &nonRetryableError{errors.New("the backend's protocol changed while the request was being sent")}
	}
	err := c.sendHTTP1(e)
	if err == nil || !e.protocol.http2 {
		return err
	}
	// An upgrade to an HTTP/2 endpoint failed. The endpoint may simply not speak HTTP/1.1, and must not be ejected for
	// that. An HTTP/2 server may send its SETTINGS frame before the request leaves, which gives ErrNotQuiet. So here
	// that error is not a failure to connect.
	if connectErr, unsent := errors.AsType[*ConnectError](err); unsent {
		if !errors.Is(connectErr.Err, socket.ErrNotQuiet) {
			return err
		}
		err = connectErr.Err
	}
	return &nonRetryableError{fmt.Errorf("HTTP/2 endpoint %s did not accept an HTTP/1.1 upgrade request: %w", e.name, err)}
}

// canResend reports whether the proxy still has the whole request, and no response has begun.
// c.Body is nil for a request with no body, and for a small body that has been read into c.smallBody.
func (c *Call) canResend() bool { return c.Body == nil && !c.responseStarted }

// isSafeToRepeat reports whether the request can be sent again even if an endpoint may have acted on it.
func (c *Call) isSafeToRepeat() bool { return c.canResend() && c.Request.IsRepeatable() }

// readSmallBody reads a body of up to MaxSmallBody bytes into c.smallBody, and sets c.Body to nil.
// It does nothing if the body is larger, has no stated length, or waits for a 100 Continue.
func (c *Call) readSmallBody() error {
	length := int(c.Request.Length)
	if c.Body == nil || c.Request.ExpectsContinue || c.Request.Length < 0 || c.Request.Length > MaxSmallBody {
		return nil
	}
	c.block = c.buffers.Get(length)
	if c.block == nil {
		return budget.ErrExhausted
	}
	c.smallBody = c.block.Bytes[:0]
	for len(c.smallBody) < length {
		piece, err := c.Body.Next(true)
		c.smallBody = append(c.smallBody, piece...)
		complete := err == io.EOF && len(c.smallBody) >= length //nolint:errorlint // A wrapped EOF is a body that was cut short.
		if err != nil && !complete {
			return fmt.Errorf("%w: %w", ErrRequestBody, err)
		}
	}
	c.Body = nil
	c.Watch.SetWaitingForClient(false)
	return nil
}

// Endpoint returns the address of the endpoint that answered, also as text. Send must have succeeded.
func (c *Call) Endpoint() (netip.AddrPort, string) { return c.endpoint.address, c.endpoint.name }

// Tunnel returns the connection to the backend after a 101. It cancels the attempt's deadline, which does not apply to a tunnel.
func (c *Call) Tunnel() *socket.Conn {
	c.deadline.Cancel()
	return c.conn.Conn
}

// Finish releases all that the call used, and resets the Call for reuse. A reusable connection goes back to its pool.
// Once Finish returns, no goroutine is reading Body.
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

// releaseResponse releases the connection or stream that the current response came on.
func (c *Call) releaseResponse() {
	if c.conn != nil {
		c.finishHTTP1()
	}
	if c.stream != nil {
		c.finishHTTP2()
	}
}
