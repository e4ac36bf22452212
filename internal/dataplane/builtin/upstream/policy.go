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
	// Reach, unless zero, is a deadline that a new connection should not outlast, since a watch cannot cut a dial.
	Reach time.Duration
}

// leastReach keeps a hasty route from ejecting endpoints that other routes share.
const leastReach = time.Second

// Rewinder is a body that may be held whole.
type Rewinder interface {
	// Whole reports whether Rewind can go back to its first byte.
	Whole() bool
	Rewind()
}

// patience is how long a new connection may take.
type patience struct {
	connect time.Duration
	// whole includes the TLS handshake. It is zero if that has handshakeTimeout to itself.
	whole time.Duration
}

func (p *Policy) patience() patience {
	switch {
	case p == nil:
	case p.Connect > 0:
		return patience{connect: p.Connect, whole: p.Connect}
	case p.Reach > 0 && p.Reach < handshakeTimeout:
		whole := max(p.Reach, leastReach)
		return patience{connect: min(whole, connectTimeout), whole: whole}
	}
	return patience{connect: connectTimeout}
}

func (p patience) longest() time.Duration { return cmp.Or(p.whole, p.connect+handshakeTimeout) }

// handshakeDeadline is for a connection that was begun then, and has just been made.
func (p patience) handshakeDeadline(began time.Time) time.Time {
	if p.whole > 0 {
		return began.Add(p.whole)
	}
	return time.Now().Add(handshakeTimeout)
}

func (p *Policy) retries() *routing.Retries {
	if p == nil {
		return nil
	}
	return p.Retries
}

// closes reports whether an HTTP/1 connection carries only one request.
func (p *Policy) closes() bool {
	return p != nil && (p.Connection == "close" || p.HTTP10 && p.Connection != "keep-alive")
}

// amend puts a request's head into the policy's dialect. An upgrade needs HTTP/1.1, and has its own Connection.
func (p *Policy) amend(head []byte, request *message.Request, last bool) []byte {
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

func (c *Call) bound(attempt bool) {
	if c.Policy != nil {
		c.Watch.Bound(timeout.Bounds{Read: c.Policy.Read, Send: c.Policy.Send, Attempt: attempt})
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
	c.deadline = c.Watch.LimitAttempt(c.Policy.Deadline)
}

func (c *Call) overdue() bool { return c.Policy != nil && c.Watch.Overdue() }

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
	if held, ok := c.Body.(Rewinder); c.Body != nil && (!ok || !held.Whole()) {
		return false
	}
	method := c.Request.Method
	return r.NonIdempotent || method != http.MethodPost && method != http.MethodPatch && method != "LOCK"
}

// passOver drops a response whose status calls for another endpoint, and returns that one. If there is none, the response stands.
func (c *Call) passOver(b *Backend, walk *attempts, e *endpoint) *endpoint {
	r := c.Policy.retries()
	if r == nil || !slices.Contains(r.OnStatus, c.Response.Status) || !c.mayRetry(b, len(walk.tried)+1, true) {
		return nil
	}
	walk.tried = append(walk.tried, e)
	next, err := walk.next(b, c.Request, c.Client)
	if err != nil {
		return nil
	}
	if walk.last == nil { // Otherwise the walk has counted it.
		b.registry.retries.Add(1)
	}
	c.dropResponse()
	e.active.Add(-1)
	c.rewind()
	return next
}

// rewind readies a request that an endpoint has had for the next.
func (c *Call) rewind() {
	c.answered, c.ResponseBody = false, nil
	if held, ok := c.Body.(Rewinder); ok {
		if c.replay != nil {
			c.replay.finish()
			c.replay = nil
		}
		held.Rewind()
	}
}
