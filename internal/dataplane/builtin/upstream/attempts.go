package upstream

import (
	"errors"
	"fmt"
	"net/netip"

	"github.com/berth-lb/berth/internal/routing/message"
)

const (
	// A refusal costs no time, so far more of them are borne than of timeouts.
	maxAttempts = 32
	maxTimeouts = 4
)

// ErrNoEndpoint means that there was nothing to try.
var ErrNoEndpoint = errors.New("no ready endpoints")

// attemptTracker walks a backend's endpoints on behalf of one request or stream.
type attemptTracker struct {
	pin    Pin
	caller string
	// mayRepeatEndpoint lets an endpoint be tried again, once all have been.
	mayRepeatEndpoint bool
	tried             []*endpoint
	timeouts          int
	// delivered counts the endpoints that had the request.
	delivered int
	lastErr   error
}

// nextEndpoint returns the endpoint to try, or why there is none left.
func (a *attemptTracker) nextEndpoint(b *Backend, request *message.Request, client netip.Addr) (*endpoint, error) {
	var e *endpoint
	m := b.endpoints.Load().allowedFor(a.caller)
	if len(a.tried) < maxAttempts && a.timeouts < maxTimeouts {
		if e = b.choose(m, a.pin, request, client, a.tried); e == nil && a.mayRepeatEndpoint {
			e = b.choose(m, a.pin, request, client, nil)
		}
	}
	switch {
	case e == nil && a.lastErr != nil:
		return nil, fmt.Errorf("backend %s, %d tried: %w", b.Name, len(a.tried), a.lastErr)
	case e == nil && m.whyEmpty != nil:
		return nil, fmt.Errorf("backend %s has %w: %w", b.Name, ErrNoEndpoint, m.whyEmpty)
	case e == nil:
		return nil, fmt.Errorf("backend %s has %w", b.Name, ErrNoEndpoint)
	case a.lastErr != nil:
		b.registry.retries.Add(1)
	}
	e.active.Add(1)
	return e, nil
}

// recordFailure ends an attempt after which another endpoint may be tried.
func (a *attemptTracker) recordFailure(e *endpoint, err error) {
	e.active.Add(-1)
	e.ejectIfUnreachable(err)
	a.tried, a.lastErr = append(a.tried, e), fmt.Errorf("endpoint %s: %w", e.name, err)
	if isTimeout(err) {
		a.timeouts++
	}
}
