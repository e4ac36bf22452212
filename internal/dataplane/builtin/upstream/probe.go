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
	longestProbe = 2 * probeTimeout
	// One backend's probes leave room for those of others.
	probesAtOnce, probesAtOnceOfABackend = 64, 8
	probeCost                            = 64 << 10
)

// beginProbe runs under the registry's lock. If too many probes are under way, the next upkeep tries again.
func (b *Backend) beginProbe(e *endpoint, s *suspect) {
	r, own := b.registry, 0
	for _, other := range b.suspects {
		if other.probing {
			own++
		}
	}
	if own == probesAtOnceOfABackend || r.probes == probesAtOnce {
		return
	}
	s.probing = true
	r.probes++
	rounds, sibling := probesToFail, b.soundest(e)
	if e.conduct.outlier.Load() {
		rounds = 1
	}
	r.errands.Go(func() {
		r.Buffers.Budget.Force(probeCost)
		worse := e.probeBeside(sibling, rounds)
		r.Buffers.Budget.Return(probeCost)
		r.mu.Lock()
		defer r.mu.Unlock()
		r.probes--
		b.endProbe(e, s, worse)
	})
}

// endProbe takes the result of probeBeside.
func (b *Backend) endProbe(e *endpoint, s *suspect, worse error) {
	s.probing, s.due = false, b.registry.now()+retestAfter
	switch {
	case b.suspects[e] != s || b.registry.lifetime.Err() != nil || isLocal(worse):
	case e.conduct.outlier.Load() && worse != nil:
		s.passes = 0
	case e.conduct.outlier.Load():
		s.passes, s.due = s.passes+1, 0
	case worse != nil && e.conduct.strikes.Load() > 0 && b.eject(e, s, worse):
		s.failedProbe = true
	default:
		e.conduct.strikes.Store(0) // It takes new failures to be probed again.
	}
}

// soundest returns one of the siblings in use that have the fewest strikes, or nil.
func (b *Backend) soundest(suspect *endpoint) (best *endpoint) {
	m := b.members.Load()
	first := rand.IntN(max(m.ready, 1))
	for i := range m.ready {
		e := m.all[(first+i)%m.ready]
		if e != suspect && e.standing() == inUse && (best == nil || e.conduct.strikes.Load() < best.conduct.strikes.Load()) {
			best = e
		}
	}
	return best
}

// probeBeside asks an endpoint and its sibling the same, in turn. It returns the endpoint's error if the endpoint
// failed each time and the sibling never did. An error that isLocal means that nothing was learnt.
func (e *endpoint) probeBeside(sibling *endpoint, rounds int) (worse error) {
	if sibling == nil {
		return nil
	}
	for began := time.Now(); rounds > 0 && time.Since(began) < longestProbe; rounds-- {
		worse = e.getRoot(probeTimeout)
		if worse == nil || isLocal(worse) {
			return worse
		}
		err := sibling.getRoot(probeTimeout / 2)
		if isLocal(err) {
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
	if e.dialect.http2 {
		err = e.getRootOverHTTP2(limit)
	} else {
		err = e.ask(&checker{HealthCheck: routing.HealthCheck{Path: "/"}, tls: e.dialect.tls}, limit)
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
	request.Header.Set("User-Agent", checkAgent)
	if e.dialect.tls != nil {
		request.Host = e.dialect.tls.ServerName
	}
	conn, err := e.transport(patience{connect: limit, whole: limit}).NewClientConn(ctx, "http", e.name)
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
