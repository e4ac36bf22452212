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

// attempts walks a backend's endpoints on behalf of one request or stream.
type attempts struct {
	pin    Pin
	caller string
	// revisits lets an endpoint be tried again, once all have been.
	revisits bool
	tried    []*endpoint
	timeouts int
	// delivered counts the endpoints that had the request.
	delivered int
	last      error
}

// next returns the endpoint to try, or why there is none left.
func (a *attempts) next(b *Backend, request *message.Request, client netip.Addr) (*endpoint, error) {
	var e *endpoint
	m := b.members.Load().openTo(a.caller)
	if len(a.tried) < maxAttempts && a.timeouts < maxTimeouts {
		if e = b.choose(m, a.pin, request, client, a.tried); e == nil && a.revisits {
			e = b.choose(m, a.pin, request, client, nil)
		}
	}
	switch {
	case e == nil && a.last != nil:
		return nil, fmt.Errorf("backend %s, %d tried: %w", b.Name, len(a.tried), a.last)
	case e == nil && m.absent != nil:
		return nil, fmt.Errorf("backend %s has %w: %w", b.Name, ErrNoEndpoint, m.absent)
	case e == nil:
		return nil, fmt.Errorf("backend %s has %w", b.Name, ErrNoEndpoint)
	case a.last != nil:
		b.registry.retries.Add(1)
	}
	e.active.Add(1)
	return e, nil
}

// failed ends an attempt after which another endpoint may be tried.
func (a *attempts) failed(e *endpoint, err error) {
	e.active.Add(-1)
	e.failed(err)
	a.tried, a.last = append(a.tried, e), fmt.Errorf("endpoint %s: %w", e.name, err)
	if isTimeout(err) {
		a.timeouts++
	}
}
