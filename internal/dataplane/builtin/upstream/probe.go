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

// This file has the probes of outlier detection; see outlier.go. A probe sends GET / in turn to the tested endpoint and
// to a sibling, which is another endpoint of the same backend. The tested endpoint fails the probe only if it does
// worse than the sibling.
//
// The tested endpoint is a suspect or an outlier. A suspect has failed requests but is still in use, and a failed probe
// ejects it. An outlier has been ejected, and returns after it passes passesToReturn probes in a row.
//
// The connection probes of unreachable endpoints are in endpoint.go.

const (
	// probeTimeout is how long the tested endpoint has to answer. The sibling must answer in half that time, so an
	// endpoint is not ejected if its sibling is nearly as slow.
	probeTimeout = 2 * time.Second
	// To be ejected, a suspect must fail requestsToFailProbe requests in a row, or every request for maxProbeTime.
	requestsToFailProbe = 8
	maxProbeTime        = 2 * probeTimeout
	// maxProbes limits the probes under way. maxProbesPerBackend stops one backend from using them all.
	maxProbes           = 64
	maxProbesPerBackend = 8
	// probeCost is what a probe takes from the memory budget.
	probeCost = 64 << 10
)

// beginSuspectProbe starts a goroutine that probes a suspect or an outlier. If too many probes are under way, it does
// nothing, and the registry's next background round tries again. The caller must have locked the registry.
func (b *Backend) beginSuspectProbe(e *endpoint, s *suspectState) {
	r := b.registry
	backendProbes := 0
	for _, other := range b.suspects {
		if other.probing {
			backendProbes++
		}
	}
	if backendProbes == maxProbesPerBackend || r.probes == maxProbes {
		return
	}
	s.probing = true
	r.probes++
	sibling := b.healthiestSibling(e)
	rounds := requestsToFailProbe
	if e.outlier.ejected.Load() {
		// One failed request is enough to keep an outlier ejected.
		rounds = 1
	}
	r.tasks.Go(func() {
		r.Buffers.Budget.Force(probeCost)
		failure := e.probeAgainst(sibling, rounds)
		r.Buffers.Budget.Return(probeCost)
		r.mu.Lock()
		defer r.mu.Unlock()
		r.probes--
		b.endSuspectProbe(e, s, failure)
	})
}

// endSuspectProbe acts on the result of probeAgainst. The caller must have locked the registry.
func (b *Backend) endSuspectProbe(e *endpoint, s *suspectState, failure error) {
	s.probing = false
	s.nextTestAt = b.registry.now() + retestAfter
	switch {
	case b.suspects[e] != s || b.registry.lifetime.Err() != nil || isLocalError(failure):
		// The result is out of date, or says nothing about the endpoint.
	case e.outlier.ejected.Load() && failure != nil:
		s.passes = 0
	case e.outlier.ejected.Load():
		// The outlier did no worse than its sibling. That includes having no sibling in use, or a sibling that fails
		// too. retestOutlier puts the outlier back in use once it has enough passes.
		s.passes++
		s.nextTestAt = 0 // The next probe is due at once.
	// This case ejects the suspect, unless a client's request has succeeded there meanwhile. ejectOutlier returns false
	// if the backend may have no more outliers.
	case failure != nil && e.outlier.failuresInARow.Load() > 0 && b.ejectOutlier(e, s, failure):
		s.failedProbe = true
	default:
		e.outlier.failuresInARow.Store(0) // The endpoint is probed again only after new failures.
	}
}

// healthiestSibling returns the other endpoint in use that has the fewest recent failures, or nil. Ties are broken at random.
func (b *Backend) healthiestSibling(tested *endpoint) (best *endpoint) {
	set := b.endpoints.Load()
	first := rand.IntN(max(set.readyCount, 1))
	for i := range set.readyCount {
		e := set.all[(first+i)%set.readyCount]
		if e == tested || e.state() != inUse {
			continue
		}
		if best == nil || e.outlier.failuresInARow.Load() < best.outlier.failuresInARow.Load() {
			best = e
		}
	}
	return best
}

// probeAgainst sends GET / to the endpoint and to its sibling in turn. The result is one of these:
//   - An error that describes the failure, if the endpoint failed every time and the sibling never did.
//   - An error for which isLocalError is true, if the proxy itself ran out of something. The probe has then shown
//     nothing.
//   - nil, if the endpoint is not shown to be worse: it answered, the sibling failed too, or there is no sibling.
func (e *endpoint) probeAgainst(sibling *endpoint, rounds int) (failure error) {
	if sibling == nil {
		return nil
	}
	for began := time.Now(); rounds > 0 && time.Since(began) < maxProbeTime; rounds-- {
		failure = e.getRoot(probeTimeout)
		if failure == nil || isLocalError(failure) {
			return failure
		}
		err := sibling.getRoot(probeTimeout / 2)
		if isLocalError(err) {
			return err
		}
		if err != nil {
			return nil //nolint:nilerr // The sibling fails too, so the endpoint is no worse.
		}
	}
	return fmt.Errorf("%w, while %s answered", failure, sibling.name)
}

// getRoot sends GET / on a new connection. Any response except a 5xx is a success.
func (e *endpoint) getRoot(limit time.Duration) error {
	var err error
	if e.protocol.http2 {
		err = e.getRootOverHTTP2(limit)
	} else {
		err = e.sendCheck(&checker{HealthCheck: routing.HealthCheck{Path: "/"}, tls: e.protocol.tls}, limit)
	}
	if statusErr, ok := errors.AsType[*statusError](err); ok && statusErr.status < http.StatusInternalServerError {
		return nil
	}
	return err
}

// getRootOverHTTP2 sends GET / on a new HTTP/2 connection. Like sendCheck, it returns a *statusError for a status of
// 400 or more, and leaves it to getRoot to accept a 4xx.
func (e *endpoint) getRootOverHTTP2(limit time.Duration) error {
	ctx, cancel := context.WithTimeout(e.backend.registry.lifetime, limit)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "/", nil)
	if err != nil {
		return err
	}
	// The scheme is http even with TLS, because dialHTTP2 hides TLS from net/http.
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
