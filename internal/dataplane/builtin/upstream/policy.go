package upstream

import (
	"bytes"
	"cmp"
	"errors"
	"net"
	"net/http"
	"slices"
	"time"

	"github.com/berth-lb/berth/internal/dataplane/builtin/timeout"
	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/message"
)

// ErrTimeout means that an endpoint overran a policy's timeout, and that the client can still be served.
var ErrTimeout = errors.New("it did not answer within the route's timeout")

// Policy is a route's own terms for its calls.
type Policy struct {
	routing.Timeouts
	routing.Dialect
	// Retries is nil for the proxy's own rule.
	Retries *routing.Retries
	// Deadline, unless zero, bounds each attempt up to the end of its response.
	Deadline time.Duration
	// DialDeadline, unless zero, is a deadline that a new connection should not outlast, since a watch cannot cut a dial.
	DialDeadline time.Duration
}

// minDialDeadline keeps a hasty route from ejecting endpoints that other routes share.
const minDialDeadline = time.Second

// Rewinder is a body that may be held whole.
type Rewinder interface {
	// IsWhole reports whether Rewind can go back to its first byte.
	IsWhole() bool
	Rewind()
}

// dialLimits is how long a new connection may take.
type dialLimits struct {
	connect time.Duration
	// total includes the TLS handshake. It is zero if that has handshakeTimeout to itself.
	total time.Duration
}

func (p *Policy) dialLimits() dialLimits {
	switch {
	case p == nil:
	case p.Connect > 0:
		return dialLimits{connect: p.Connect, total: p.Connect}
	case p.DialDeadline > 0 && p.DialDeadline < handshakeTimeout:
		whole := max(p.DialDeadline, minDialDeadline)
		return dialLimits{connect: min(whole, connectTimeout), total: whole}
	}
	return dialLimits{connect: connectTimeout}
}

func (p dialLimits) maxDuration() time.Duration { return cmp.Or(p.total, p.connect+handshakeTimeout) }

// handshakeDeadline is for a connection that was begun then, and has just been made.
func (p dialLimits) handshakeDeadline(began time.Time) time.Time {
	if p.total > 0 {
		return began.Add(p.total)
	}
	return time.Now().Add(handshakeTimeout)
}

func (p *Policy) retries() *routing.Retries {
	if p == nil {
		return nil
	}
	return p.Retries
}

// closesConnection reports whether an HTTP/1 connection carries only one request.
func (p *Policy) closesConnection() bool {
	return p != nil && (p.Connection == "close" || p.HTTP10 && p.Connection != "keep-alive")
}

// applyDialect puts a request's head into the policy's dialect. An upgrade needs HTTP/1.1, and has its own Connection.
func (p *Policy) applyDialect(head []byte, request *message.Request, last bool) []byte {
	if p == nil || request.Upgrade != "" {
		return head
	}
	// A backend can stop speaking HTTP/2 while a request is on its way. In HTTP/1.0 its chunks would be read as the next request.
	if p.HTTP10 && request.Length != message.UnknownLength {
		head[bytes.IndexByte(head, '\r')-1] = '0'
	}
	if p.Connection == "keep-alive" && !last {
		head = append(head[:len(head)-len("\r\n")], "Connection: keep-alive\r\n\r\n"...)
	}
	return head
}

func (c *Call) setBackendLimits(attempt bool) {
	if c.Policy != nil {
		c.Watch.SetBackendLimits(timeout.BackendLimits{Read: c.Policy.Read, Send: c.Policy.Send, BeforeResponse: attempt})
	}
}

func (c *Call) beginAttempt(earlier int) {
	if c.Policy == nil {
		return
	}
	c.deadline.Cancel()
	if r := c.Policy.Retries; r != nil && earlier > 0 {
		c.Watch.Pause(r.Backoff)
	}
	c.deadline = c.Watch.StartAttemptDeadline(c.Policy.Deadline)
}

func (c *Call) hasAttemptTimedOut() bool { return c.Policy != nil && c.Watch.HasAttemptTimedOut() }

func isTimeout(err error) bool {
	cause, ok := errors.AsType[net.Error](err)
	return ok && cause.Timeout() || errors.Is(err, ErrTimeout)
}

// mayRetry applies the policy's Retries to the attempt after so many. Sent means that an endpoint has had the request.
func (c *Call) mayRetry(b *Backend, tries int, sent bool) bool {
	r := c.Policy.Retries
	if r.Tries > 0 && tries >= int(r.Tries) || r.Within > 0 && b.registry.now()-c.began >= r.Within {
		return false
	}
	if !sent {
		return true
	}
	if held, ok := c.Body.(Rewinder); c.Body != nil && (!ok || !held.IsWhole()) {
		return false
	}
	method := c.Request.Method
	return r.NonIdempotent || method != http.MethodPost && method != http.MethodPatch && method != "LOCK"
}

// retryOnStatus drops a response whose status calls for another endpoint, and returns that one. If there is none, the response stands.
func (c *Call) retryOnStatus(b *Backend, walk *attemptTracker, e *endpoint) *endpoint {
	r := c.Policy.retries()
	if r == nil || !slices.Contains(r.OnStatus, c.Response.Status) || !c.mayRetry(b, len(walk.tried)+1, true) {
		return nil
	}
	walk.tried = append(walk.tried, e)
	next, err := walk.nextEndpoint(b, c.Request, c.Client)
	if err != nil {
		return nil
	}
	if walk.lastErr == nil { // Otherwise the walk has counted it.
		b.registry.retries.Add(1)
	}
	c.releaseResponse()
	e.active.Add(-1)
	c.rewind()
	return next
}

// rewind readies a request that an endpoint has had for the next.
func (c *Call) rewind() {
	c.responseStarted, c.ResponseBody = false, nil
	if held, ok := c.Body.(Rewinder); ok {
		if c.replay != nil {
			c.replay.finish()
			c.replay = nil
		}
		held.Rewind()
	}
}
