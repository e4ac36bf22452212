package upstream

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"time"

	"github.com/berth-lb/berth/internal/routing"
)

const (
	// probeTimeout is for a suspect. Its sibling must answer in half the time.
	probeTimeout = 2 * time.Second
	// A suspect must fail so many probes in a row, or all probes for so long.
	probesToFail = 8
	maxProbeTime = 2 * probeTimeout
	// One backend's probes leave room for those of others.
	maxProbes, maxProbesPerBackend = 64, 8
	probeCost                      = 64 << 10
)

// beginSuspectProbe runs under the registry's lock. If too many probes are under way, the next upkeep tries again.
func (b *Backend) beginSuspectProbe(e *endpoint, s *suspect) {
	r, own := b.registry, 0
	for _, other := range b.suspects {
		if other.probing {
			own++
		}
	}
	if own == maxProbesPerBackend || r.probes == maxProbes {
		return
	}
	s.probing = true
	r.probes++
	rounds, sibling := probesToFail, b.healthiestSibling(e)
	if e.outlier.ejected.Load() {
		rounds = 1
	}
	r.tasks.Go(func() {
		r.Buffers.Budget.Force(probeCost)
		worse := e.probeAgainst(sibling, rounds)
		r.Buffers.Budget.Return(probeCost)
		r.mu.Lock()
		defer r.mu.Unlock()
		r.probes--
		b.endSuspectProbe(e, s, worse)
	})
}

// endSuspectProbe takes the result of probeBeside.
func (b *Backend) endSuspectProbe(e *endpoint, s *suspect, worse error) {
	s.probing, s.due = false, b.registry.now()+retestAfter
	switch {
	case b.suspects[e] != s || b.registry.lifetime.Err() != nil || isLocalError(worse):
	case e.outlier.ejected.Load() && worse != nil:
		s.passes = 0
	case e.outlier.ejected.Load():
		s.passes, s.due = s.passes+1, 0
	case worse != nil && e.outlier.failuresInARow.Load() > 0 && b.ejectOutlier(e, s, worse):
		s.failedProbe = true
	default:
		e.outlier.failuresInARow.Store(0) // It takes new failures to be probed again.
	}
}

// healthiestSibling returns one of the siblings in use that have the fewest strikes, or nil.
func (b *Backend) healthiestSibling(suspect *endpoint) (best *endpoint) {
	m := b.endpoints.Load()
	first := rand.IntN(max(m.readyCount, 1))
	for i := range m.readyCount {
		e := m.all[(first+i)%m.readyCount]
		if e != suspect && e.state() == inUse && (best == nil || e.outlier.failuresInARow.Load() < best.outlier.failuresInARow.Load()) {
			best = e
		}
	}
	return best
}

// probeAgainst asks an endpoint and its sibling the same, in turn. It returns the endpoint's error if the endpoint
// failed each time and the sibling never did. An error that isLocal means that nothing was learnt.
func (e *endpoint) probeAgainst(sibling *endpoint, rounds int) (worse error) {
	if sibling == nil {
		return nil
	}
	for began := time.Now(); rounds > 0 && time.Since(began) < maxProbeTime; rounds-- {
		worse = e.getRoot(probeTimeout)
		if worse == nil || isLocalError(worse) {
			return worse
		}
		err := sibling.getRoot(probeTimeout / 2)
		if isLocalError(err) {
			return err
		}
		if err != nil {
			return nil //nolint:nilerr // The sibling fails too, so the endpoint is no worse.
		}
	}
	return fmt.Errorf("%w, while %s answered", worse, sibling.name)
}

// getRoot sends GET / on a new connection. Any answer but a 5xx will do.
func (e *endpoint) getRoot(limit time.Duration) error {
	var err error
	if e.protocol.http2 {
		err = e.getRootOverHTTP2(limit)
	} else {
		err = e.sendCheck(&checker{HealthCheck: routing.HealthCheck{Path: "/"}, tls: e.protocol.tls}, limit)
	}
	if refusal, ok := errors.AsType[*statusError](err); ok && refusal.status < http.StatusInternalServerError {
		return nil
	}
	return err
}

func (e *endpoint) getRootOverHTTP2(limit time.Duration) error {
	ctx, cancel := context.WithTimeout(e.backend.registry.lifetime, limit)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "/", nil)
	if err != nil {
		return err
	}
	request.URL.Scheme, request.URL.Host = "http", e.name
	request.Header.Set("User-Agent", checkUserAgent)
	if e.protocol.tls != nil {
		request.Host = e.protocol.tls.ServerName
	}
	conn, err := e.transport(dialLimits{connect: limit, total: limit}).NewClientConn(ctx, "http", e.name)
	if err != nil {
		return err
	}
	defer conn.Close()
	response, err := conn.RoundTrip(request)
	if err != nil {
		return fmt.Errorf("GET /: %w", err)
	}
	defer response.Body.Close()
	if response.StatusCode >= http.StatusBadRequest {
		return &statusError{"/", response.StatusCode}
	}
	return nil
}
