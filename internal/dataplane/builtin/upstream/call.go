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

// MaxGathered is the largest body that is read whole before it is sent. It goes
// in one write with its head, needs no goroutine, and can be sent again.
const MaxGathered = 16 << 10

// ErrRequestBody means that the client's body was malformed, or stopped coming.
var ErrRequestBody = errors.New("the request's body did not arrive whole")

// blameless is a failure that says nothing of the endpoint's health, and that no other attempt can mend.
type blameless struct{ err error }

func (b *blameless) Error() string { return b.err.Error() }

func (b *blameless) Unwrap() error { return b.err }

// Informer passes a 1xx response to the client.
type Informer interface {
	Inform(*message.Response) error
}

// Call is one request's exchange with a backend. Its owner sets the first group of fields, calls Send, and always calls Finish.
type Call struct {
	Request *message.Request
	// Body is nil if there is none.
	Body message.Body
	// Client is the address to hash. Ends are for a PROXY header.
	Client   netip.Addr
	Ends     stream.Ends
	Watch    *timeout.Watch
	Informer Informer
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
	// gathered is the whole body, in block.
	gathered []byte
	block    *socket.Block
	// answered is set by the first byte of any response, and continued once the client has been told to send its body.
	answered, continued bool

	link     *link
	linkBody http1.Body
	upload   *upload
	stream   *http2Stream
	replay   *replay
}

// Send gets the head of a final response, or of a 101.
func (c *Call) Send(b *Backend) error {
	c.buffers = b.registry.Buffers
	// Until its body is here, a request is only as alive as its client.
	c.Watch.AwaitClient(c.Body != nil)
	defer c.Watch.AwaitClient(false)
	if err := c.gather(); err != nil {
		return err
	}
	if r := c.Policy.retries(); r != nil && r.Within > 0 {
		c.began = b.registry.now()
	}
	c.bound(true)
	defer c.bound(false)
	walk := attempts{pin: c.Pin, caller: c.Caller, revisits: c.Policy.retries() != nil && c.Policy.Retries.SameEndpoint}
	e, err := c.firstEndpoint(b, &walk)
	for err == nil {
		c.beginAttempt(len(walk.tried))
		if err = c.sendTo(e); err != nil {
			e, err = c.recoverFrom(b, &walk, e, err)
			continue
		}
		c.noteResponse(e)
		next := c.passOver(b, &walk, e)
		if next == nil {
			c.endpoint = e
			return nil
		}
		e = next
	}
	if c.Policy.patience().whole > 0 && isTimeout(err) && !errors.Is(err, ErrTimeout) && !errors.Is(err, ErrRequestBody) {
		return fmt.Errorf("%w: %w", err, ErrTimeout)
	}
	return err
}

func (c *Call) firstEndpoint(b *Backend, walk *attempts) (*endpoint, error) {
	if !c.Pin.Set {
		c.sample = b.chooseForTest()
	}
	if c.sample == nil {
		return walk.next(b, c.Request, c.Client)
	}
	c.sample.endpoint.active.Add(1)
	return c.sample.endpoint, nil
}

func (c *Call) noteResponse(e *endpoint) {
	e.succeeded()
	if isFailure(&c.Response, e.dialect.http2) {
		c.sample.settle(unanswered)
		e.answeredBadly()
		return
	}
	c.sample.settle(answered)
	e.answeredWell()
}

// noteNoResponse also counts a request whose client gave up, since that is all that shows of an endpoint that hangs.
func (c *Call) noteNoResponse(e *endpoint, err, cause error) {
	_, isBlameless := errors.AsType[*blameless](err)
	_, unreached := errors.AsType[*ConnectError](err)
	endedByProxy := errors.Is(cause, timeout.ErrShed) || errors.Is(cause, timeout.ErrEvicted) || errors.Is(cause, timeout.ErrClosing)
	if isBlameless || unreached || endedByProxy || isLocal(err) {
		c.sample.settle(excused)
		return
	}
	c.sample.settle(unanswered)
	e.answeredBadly()
}

// recoverFrom ends an attempt that failed, and returns the endpoint for the next, or why there is none.
func (c *Call) recoverFrom(b *Backend, walk *attempts, e *endpoint, err error) (*endpoint, error) {
	cause := c.Watch.Cause()
	if cause != nil && !errors.Is(err, ErrRequestBody) {
		err = cause
	}
	c.noteNoResponse(e, err, cause)
	_, isBlameless := errors.AsType[*blameless](err)
	ended := cause != nil && !errors.Is(cause, timeout.ErrSilent)
	if isBlameless || ended || errors.Is(err, ErrRequestBody) || errors.Is(err, budget.ErrExhausted) {
		e.active.Add(-1)
		return nil, err
	}
	walk.failed(e, err)
	_, unsent := errors.AsType[*ConnectError](err)
	again := unsent
	if r := c.Policy.retries(); r != nil {
		timedOut := isTimeout(err)
		again = cause == nil && (timedOut && r.OnTimeout || !timedOut && r.OnError) && c.mayRetry(b, len(walk.tried), !unsent)
	} else if !unsent {
		// Twice is enough: a request that crashes a server must not visit them all.
		walk.delivered++
		again = walk.delivered == 1 && cause == nil && !errors.Is(err, ErrTimeout) && c.repeatable()
	}
	if !again {
		return nil, fmt.Errorf("backend %s: %w", b.Name, walk.last)
	}
	if !unsent {
		c.rewind()
	}
	return walk.next(b, c.Request, c.Client)
}

func (c *Call) sendTo(e *endpoint) error {
	switch {
	case e.dialect.http2 && c.Request.Upgrade == "":
		return c.sendHTTP2(e)
	case c.replay != nil:
		return &blameless{errors.New("the backend's protocol changed while the request was being sent")}
	}
	err := c.sendHTTP1(e)
	// A server that speaks only HTTP/2 may send its settings before the request has left.
	if refusal, unsent := errors.AsType[*ConnectError](err); unsent && e.dialect.http2 && errors.Is(refusal.Err, socket.ErrNotQuiet) {
		err = refusal.Err
	}
	if _, unsent := errors.AsType[*ConnectError](err); err != nil && e.dialect.http2 && !unsent {
		return &blameless{fmt.Errorf("endpoint %s took no HTTP/1.1 upgrade: %w", e.name, err)}
	}
	return err
}

// resendable means that the proxy still has the whole request, and that the client has seen nothing of an answer.
func (c *Call) resendable() bool { return c.Body == nil && !c.answered }

func (c *Call) repeatable() bool { return c.resendable() && c.Request.Repeatable() }

// gather turns a small body into bytes.
func (c *Call) gather() error {
	length := int(c.Request.Length)
	if c.Body == nil || c.Request.ExpectsContinue || c.Request.Length < 0 || c.Request.Length > MaxGathered {
		return nil
	}
	if c.block = c.buffers.Need(length); c.block == nil {
		return budget.ErrExhausted
	}
	for c.gathered = c.block.Bytes[:0]; len(c.gathered) < length; {
		piece, err := c.Body.Next(true)
		c.gathered = append(c.gathered, piece...)
		if err != nil && (err != io.EOF || len(c.gathered) < length) { //nolint:errorlint // A wrapped EOF is a body that was cut short.
			return fmt.Errorf("%w: %w", ErrRequestBody, err)
		}
	}
	c.Body = nil
	c.Watch.AwaitClient(false)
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
	return c.link.Conn
}

// Finish keeps the connection if it is fit for another request, and empties the call. Nothing reads Body once it returns.
func (c *Call) Finish() {
	c.deadline.Cancel()
	c.dropResponse()
	if c.Policy != nil {
		c.Watch.Bound(timeout.Bounds{})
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

func (c *Call) dropResponse() {
	if c.link != nil {
		c.finishHTTP1()
	}
	if c.stream != nil {
		c.finishHTTP2()
	}
}
