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

// This file applies a route's own timeouts and retry rule to a Call. A timeout limits one step, such as a connect or a
// read. A deadline limits the total time. A dialect is the HTTP version and Connection header that an old backend
// needs.

// ErrTimeout means that an endpoint exceeded one of the route's timeouts. The client can still be sent a response.
var ErrTimeout = errors.New("the endpoint did not answer within the route's timeout")

// Policy has the timeouts, retries and HTTP/1 options that a route sets for its calls. A nil *Policy means the defaults.
type Policy struct {
	routing.Timeouts
	routing.Dialect
	// Retries is nil for the default rule, which is in Call.handleFailure.
	Retries *routing.Retries
	// Deadline limits each attempt, up to the end of its response. Zero means no limit.
	Deadline time.Duration
	// DialDeadline is the route's deadline as it applies to making a connection. Zero means none. The dial needs its
	// own copy, because the watch that enforces deadlines (package timeout) cannot interrupt a dial.
	DialDeadline time.Duration
}

// minDialDeadline is the least time that a dial gets. A dial that times out ejects its endpoint, so a route with a very
// short deadline could otherwise eject healthy endpoints that other routes share.
const minDialDeadline = time.Second

// Rewinder is a request body that may be completely buffered, so that a retry can read it again.
type Rewinder interface {
	// IsWhole reports whether the whole body is buffered. Rewind works only in that case.
	IsWhole() bool
	Rewind()
}

// dialLimits says how long a new connection may take.
type dialLimits struct {
	// connect limits the TCP handshake.
	connect time.Duration
	// total limits the TCP and TLS handshakes together. If it is zero, the TLS handshake gets handshakeTimeout.
	total time.Duration
}

// dialLimits returns the limits for a new connection. A connect timeout on the route takes priority over its deadline.
func (p *Policy) dialLimits() dialLimits {
	switch {
	case p == nil:
	case p.Connect > 0:
		return dialLimits{connect: p.Connect, total: p.Connect}
	// A longer deadline leaves the default limits in force.
	case p.DialDeadline > 0 && p.DialDeadline < handshakeTimeout:
		total := max(p.DialDeadline, minDialDeadline)
		return dialLimits{connect: min(total, connectTimeout), total: total}
	}
	return dialLimits{connect: connectTimeout}
}

// maxDuration returns the longest time that a new connection may take, with TLS.
func (d dialLimits) maxDuration() time.Duration { return cmp.Or(d.total, d.connect+handshakeTimeout) }

// handshakeDeadline returns the deadline for a TLS handshake that starts now. dialStart is when the TCP dial began.
func (d dialLimits) handshakeDeadline(dialStart time.Time) time.Time {
	if d.total > 0 {
		return dialStart.Add(d.total)
	}
	return time.Now().Add(handshakeTimeout)
}

func (p *Policy) retries() *routing.Retries {
	if p == nil {
		return nil
	}
	return p.Retries
}

// closesConnection reports whether the policy allows only one request on each HTTP/1 connection.
func (p *Policy) closesConnection() bool {
	return p != nil && (p.Connection == "close" || p.HTTP10 && p.Connection != "keep-alive")
}

// applyDialect edits a request's HTTP/1.1 head to use the policy's HTTP version and Connection header.
// It leaves an upgrade request alone, because that needs HTTP/1.1 and has its own Connection header.
// singleUse is true if the head already asks to close the connection.
func (p *Policy) applyDialect(head []byte, request *message.Request, singleUse bool) []byte {
	if p == nil || request.Upgrade != "" {
		return head
	}
	// A chunked request stays HTTP/1.1, because an HTTP/1.0 server would read the chunks as the next request.
	// Such a request can get here if its backend changes from HTTP/2 to HTTP/1 while the request is under way.
	if p.HTTP10 && request.Length != message.UnknownLength {
		head[bytes.IndexByte(head, '\r')-1] = '0' // The first line now ends in "HTTP/1.0".
	}
	if p.Connection == "keep-alive" && !singleUse {
		head = append(head[:len(head)-len("\r\n")], "Connection: keep-alive\r\n\r\n"...)
	}
	return head
}

// setBackendLimits gives the policy's read and send timeouts to the watch. While beforeResponse is true, a timeout ends
// only the attempt, so that the request can still be retried or answered.
func (c *Call) setBackendLimits(beforeResponse bool) {
	if c.Policy != nil {
		c.Watch.SetBackendLimits(timeout.BackendLimits{Read: c.Policy.Read, Send: c.Policy.Send, BeforeResponse: beforeResponse})
	}
}

// beginAttempt waits for the policy's backoff if this attempt is a retry, and starts the attempt's deadline.
func (c *Call) beginAttempt(earlierAttempts int) {
	if c.Policy == nil {
		return
	}
	c.deadline.Cancel()
	if r := c.Policy.Retries; r != nil && earlierAttempts > 0 {
		c.Watch.Pause(r.Backoff)
	}
	c.deadline = c.Watch.StartAttemptDeadline(c.Policy.Deadline)
}

func (c *Call) hasAttemptTimedOut() bool { return c.Policy != nil && c.Watch.HasAttemptTimedOut() }

func isTimeout(err error) bool {
	cause, ok := errors.AsType[net.Error](err)
	return ok && cause.Timeout() || errors.Is(err, ErrTimeout)
}

// mayRetry reports whether the policy's Retries allow another attempt, after the given number of tries. mayHaveArrived
// is true if an endpoint may have received the request.
func (c *Call) mayRetry(b *Backend, tries int, mayHaveArrived bool) bool {
	r := c.Policy.Retries
	if r.Tries > 0 && tries >= int(r.Tries) {
		return false
	}
	if r.Within > 0 && b.registry.now()-c.began >= r.Within {
		return false
	}
	if !mayHaveArrived {
		return true
	}
	// A streamed body has been consumed, so only a body that is completely buffered can be sent again.
	if buffered, ok := c.Body.(Rewinder); c.Body != nil && (!ok || !buffered.IsWhole()) {
		return false
	}
	method := c.Request.Method
	idempotent := method != http.MethodPost && method != http.MethodPatch && method != "LOCK"
	return idempotent || r.NonIdempotent
}

// retryOnStatus drops the response if the policy retries its status, and returns the endpoint for the next attempt.
// It returns nil, and keeps the response, if no retry is wanted or possible.
func (c *Call) retryOnStatus(b *Backend, attempts *attemptTracker, e *endpoint) *endpoint {
	r := c.Policy.retries()
	if r == nil || !slices.Contains(r.OnStatus, c.Response.Status) || !c.mayRetry(b, len(attempts.tried)+1, true) {
		return nil
	}
	attempts.tried = append(attempts.tried, e)
	next, err := attempts.nextEndpoint(b, c.Request, c.Client)
	if err != nil {
		return nil
	}
	if attempts.lastErr == nil { // Otherwise nextEndpoint has counted the retry.
		b.registry.retries.Add(1)
	}
	c.releaseResponse()
	e.active.Add(-1)
	c.rewind()
	return next
}

// rewind prepares a request that was already sent to be sent again.
func (c *Call) rewind() {
	c.responseStarted = false
	c.ResponseBody = nil
	if buffered, ok := c.Body.(Rewinder); ok {
		if c.replay != nil {
			c.replay.finish()
			c.replay = nil
		}
		buffered.Rewind()
	}
}
