package upstream

import (
	"errors"
	"fmt"
	"net/netip"

	"github.com/berth-lb/berth/internal/routing/message"
)

const (
	// One request may make maxAttempts attempts, of which maxTimeouts may time out.
	// The limit on timeouts is much lower because a refused connection costs no time.
	maxAttempts = 32
	maxTimeouts = 4
)

// ErrNoEndpoint means that the backend had no endpoint to try.
var ErrNoEndpoint = errors.New("no ready endpoints")

// attemptTracker chooses the endpoint for each attempt of one request or stream, and remembers the attempts that failed.
type attemptTracker struct {
	pin Pin
	// caller is the namespace whose grants apply; see Call.Caller.
	caller string
	// mayRepeatEndpoint allows an endpoint to be tried again, once all endpoints have been tried.
	mayRepeatEndpoint bool
	tried             []*endpoint
	timeouts          int
	// delivered counts the failed attempts that may have delivered the request.
	delivered int
	lastErr   error
}

// nextEndpoint returns the endpoint to try next, or an error that says why there is none.
// It adds one to the endpoint's active count, which the caller must undo.
func (a *attemptTracker) nextEndpoint(b *Backend, request *message.Request, client netip.Addr) (*endpoint, error) {
	var e *endpoint
	set := b.endpoints.Load().allowedFor(a.caller)
	if len(a.tried) < maxAttempts && a.timeouts < maxTimeouts {
		e = b.choose(set, a.pin, request, client, a.tried)
		if e == nil && a.mayRepeatEndpoint {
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
	a.lastErr = fmt.Errorf("endpoint %s: %w", e.name, err)
	if isTimeout(err) {
		a.timeouts++
	}
}
