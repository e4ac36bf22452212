package upstream

import (
	"errors"
	"fmt"
	"net/netip"

	"github.com/berth-lb/berth/internal/routing/message"
)

// An attempt is one try of a request, or of a TCP or UDP stream, at one endpoint. This file limits the number of
// attempts and finds the endpoint for each. Call.handleFailure decides whether a failed request may be retried at all.

const (
	// One request may make maxAttempts attempts, of which maxTimeouts may time out.
	// The limit on timeouts is much lower because a refused connection costs no time.
	maxAttempts = 32
	maxTimeouts = 4
)

// ErrNoEndpoint means that the backend had no endpoint to try.
var ErrNoEndpoint = errors.New("no ready endpoints")

// AttemptError is the error of one attempt, with the endpoint that the attempt went to.
type AttemptError struct {
	Backend  string
	Endpoint netip.AddrPort
	Err      error
}

func (e *AttemptError) Error() string { return fmt.Sprintf("endpoint %s: %v", e.Endpoint, e.Err) }
func (e *AttemptError) Unwrap() error { return e.Err }

func (e *endpoint) attemptError(err error) error {
	return &AttemptError{e.backend.Name, e.address, err}
}

// attemptTracker chooses the endpoint for each attempt of one request or stream, and remembers the attempts that failed.
type attemptTracker struct {
	pin Pin
	// caller is the namespace whose grants apply; see Call.Caller.
	caller string
	// mayRepeatEndpoint allows an endpoint to be tried again, once all endpoints have been tried.
	mayRepeatEndpoint bool
	// tried has the endpoint of each earlier attempt, so its length is the number of those attempts.
	tried    []*endpoint
	timeouts int
	// delivered counts the failed attempts that may have delivered the request.
	delivered int
	lastErr   error
}

// nextEndpoint returns the endpoint to try next, or an error that says why there is none.
// It adds one to the endpoint's active count, which the caller must undo.
func (a *attemptTracker) nextEndpoint(b *Backend, request *message.Request, client netip.Addr) (*endpoint, error) {
	var e *endpoint
	set := b.endpoints.Load().allowedFor(a.caller)
	// Past either limit, e stays nil and the request gives up.
	if len(a.tried) < maxAttempts && a.timeouts < maxTimeouts {
		e = b.choose(set, a.pin, request, client, a.tried)
		if e == nil && a.mayRepeatEndpoint {
			// Every endpoint has been tried, so choose again and exclude none.
			e = b.choose(set, a.pin, request, client, nil)
		}
	}
	switch {
	case e == nil && a.lastErr != nil:
		return nil, fmt.Errorf("backend %s: gave up after attempt %d: %w", b.Name, len(a.tried), a.lastErr)
	case e == nil && set.whyEmpty != nil:
		return nil, fmt.Errorf("backend %s has %w: %w", b.Name, ErrNoEndpoint, set.whyEmpty)
	case e == nil:
		return nil, fmt.Errorf("backend %s has %w", b.Name, ErrNoEndpoint)
	case a.lastErr != nil:
		b.registry.retries.Add(1)
	}
	e.active.Add(1)
	return e, nil
}

// recordFailure ends a failed attempt. The caller may then try another endpoint.
func (a *attemptTracker) recordFailure(e *endpoint, err error) {
	e.active.Add(-1)
	e.ejectIfUnreachable(err)
	a.tried = append(a.tried, e)
	a.lastErr = e.attemptError(err)
	if isTimeout(err) {
		a.timeouts++
	}
}
