package upstream

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"reflect"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/berth-lb/berth/internal/dataplane/builtin/stream"
	"github.com/berth-lb/berth/internal/feed/trafficapi"
	"github.com/berth-lb/berth/internal/routing"
)

// This file has active health checks, which a backend asks for with routing.HealthCheck. The registry's background
// round ("upkeep") starts each check that is due. An endpoint that fails is out of use: it gets requests only if no
// healthier endpoint is left.

const (
	// checkTimeout limits one check. It starts once the connection is made.
	checkTimeout = 3 * time.Second
	// checksToFail is how many checks in a row must fail, so that one slow answer does not take an endpoint out of use.
	checksToFail = 2
	// checksToAbortStreams is how many checks in a row must get no reply from an endpoint's machine before the
	// endpoint's TCP streams are closed.
	checksToAbortStreams = 3
	// maxConcurrentChecks limits the memory that the checks' TLS handshakes use.
	maxConcurrentChecks = 32
	// maxCheckResponse is how many bytes of a response a check reads.
	maxCheckResponse = 64 << 10
	checkUserAgent   = "berth-health-check"
)

// statusError means that a check or probe was answered with a status of 400 or more.
type statusError struct {
	path   string
	status int
}

func (e *statusError) Error() string {
	return fmt.Sprintf("GET %s was answered with status %d", e.path, e.status)
}

// checker has the settings of a backend's health check. It is never changed once built.
type checker struct {
	routing.HealthCheck
	tls *tls.Config
}

// checkerFor returns the checker for spec, or nil if spec is nil. It returns the old checker if the settings are
// unchanged, so that the endpoints keep their results across tables.
func checkerFor(spec *routing.HealthCheck, old *checker) *checker {
	switch {
	case spec == nil:
		return nil
	case old != nil && reflect.DeepEqual(old.HealthCheck, *spec):
		return old
	}
	return &checker{HealthCheck: *spec, tls: newBackendProtocol(routing.Backend{TLS: spec.TLS}).tls}
}

// checkState is what health checks have shown about one endpoint. Its methods read no clock and do no I/O.
type checkState struct {
	// notPassing is true while the endpoint fails its check, or is new and has not yet passed one.
	notPassing atomic.Bool

	// The registry's lock protects the fields below.
	checker *checker
	// due is when the next check may begin.
	due     time.Duration
	running bool
	// failing is true from checksToFail failures in a row until the next success. Unlike notPassing, it is false for a
	// new endpoint that has not been checked yet.
	failing bool
	// failures counts the failed checks in a row. noReplies counts the checks in a row that got no reply from the machine.
	failures, noReplies int
}

// setChecker changes the health check's settings, and reports whether a check is due at once.
// A new endpoint is out of use until it passes. An endpoint that is already in use stays in use until it fails.
func (s *checkState) setChecker(settings *checker, isNew bool) bool {
	if s.checker == settings {
		return false
	}
	s.checker = settings
	s.due = 0 // The next check is due at once.
	s.failures, s.noReplies = 0, 0
	s.failing = s.failing && settings != nil
	s.notPassing.Store(settings != nil && (isNew || s.notPassing.Load()))
	return settings != nil
}

// begin reports whether a check is due. If so, it marks the check as running, and the caller must run it.
func (s *checkState) begin(now time.Duration) bool {
	if s.checker == nil || s.running || now < s.due {
		return false
	}
	s.running = true
	// Checks begin only when upkeep runs. Being due half an upkeepInterval early stops jitter from delaying a check by
	// a whole upkeepInterval.
	s.due = now + s.checker.Interval - upkeepInterval/2
	return true
}

// record stores the result of a check, and reports whether the endpoint has started or stopped failing.
func (s *checkState) record(err error) (changed bool) {
	wasFailing := s.failing
	if isMachineSilent(err) {
		s.noReplies++
	} else {
		s.noReplies = 0
	}
	if err != nil {
		s.failures++
	} else {
		s.failures = 0
	}
	// setChecker resets the count of failures, so wasFailing keeps an endpoint failing across a change of settings.
	s.failing = s.failures >= checksToFail || err != nil && wasFailing
	// A single failure changes nothing: an endpoint that is in use stays in use, and a new endpoint stays out of use.
	if err == nil || s.failing {
		s.notPassing.Store(s.failing)
	}
	return s.failing != wasFailing
}

// isMachineSilent reports whether a check could not connect and got no reply from the endpoint's machine. A refusal is a
// reply: a server that has closed its port may still be finishing its streams.
func isMachineSilent(err error) bool {
	_, unreachable := errors.AsType[*ConnectError](err)
	return unreachable && !errors.Is(err, syscall.ECONNREFUSED) && !errors.Is(err, syscall.ECONNRESET)
}

// runHealthCheck checks the endpoint once, and acts on the result. It discards the result if the settings changed
// meanwhile, the endpoint was removed, the proxy is shutting down, or the proxy itself caused the failure.
func (e *endpoint) runHealthCheck(settings *checker) {
	r := e.backend.registry
	r.checkSlots <- struct{}{}
	err := e.sendCheck(settings, checkTimeout)
	<-r.checkSlots

	r.mu.Lock()
	e.checks.running = false
	if e.checks.checker != settings || e.removed.Load() || isLocalError(err) || r.lifetime.Err() != nil {
		r.mu.Unlock()
		return
	}
	changed := e.checks.record(err)
	machineLost := e.checks.noReplies >= checksToAbortStreams
	r.mu.Unlock()

	if changed && err != nil {
		r.Logger.Warn("endpoint fails its health check", "backend", e.backend.Name, "endpoint", e.name, "cause", err)
	}
	if _, unreachable := errors.AsType[*ConnectError](err); unreachable {
		e.ejectIfUnreachable(err)
	} else if err == nil && (e.reachability.readmit() || changed) {
		e.logBackInUse()
	}
	if machineLost {
		e.streams.abortAll() // A machine that lost power cannot close its TCP streams itself.
	}
}

// sendCheck connects to the endpoint and, if the check has a path, sends a GET. Only a failure to connect is a *ConnectError.
func (e *endpoint) sendCheck(settings *checker, limit time.Duration) error {
	conn, err := e.dialTCP(connectTimeout)
	if err != nil {
		return err
	}
	defer conn.Close()
	stopClosing := context.AfterFunc(e.backend.registry.lifetime, func() { conn.Close() })
	defer stopClosing()
	if err := conn.SetDeadline(time.Now().Add(limit)); err != nil {
		return err
	}
	if version := e.protocol.proxyProtocol; version != 0 {
		header, err := stream.FormatProxyHeader(version, stream.ConnAddrs{})
		if err == nil {
			_, err = conn.Write(header)
		}
		if err != nil {
			return fmt.Errorf("sending the PROXY header: %w", err)
		}
	}
	switch {
	case settings.Path == "":
		return nil
	case settings.tls != nil:
		tlsConn := tls.Client(conn, settings.tls)
		defer tlsConn.Close()
		return httpGet(tlsConn, cmp.Or(settings.tls.ServerName, e.name), settings.Path)
	}
	return httpGet(conn, e.name, settings.Path)
}

// httpGet sends a GET on conn, and returns an error unless the final status is 2xx or 3xx.
func httpGet(conn net.Conn, host, path string) error {
	const request = "GET %s HTTP/1.1\r\nHost: %s\r\nUser-Agent: %s\r\nConnection: close\r\n\r\n"
	_, err := fmt.Fprintf(conn, request, path, host, checkUserAgent)
	if err != nil {
		return fmt.Errorf("GET %s: %w", path, err)
	}
	reader := bufio.NewReader(io.LimitReader(conn, maxCheckResponse))
	for { // The loop skips 1xx responses.
		response, err := http.ReadResponse(reader, nil)
		if err != nil {
			return fmt.Errorf("GET %s: %w", path, err)
		}
		// Close reads the rest of the body. An unread body would make the server log a reset for every check.
		_ = response.Body.Close()
		switch status := response.StatusCode; {
		case status >= http.StatusBadRequest:
			return &statusError{path, status}
		case status >= http.StatusOK:
			return nil
		}
	}
}

// Unhealthy lists the endpoints that fail their health check or are ejected as outliers, up to the limit of a traffic report.
func (r *Registry) Unhealthy() (unhealthy []trafficapi.UnhealthyEndpoint) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for name, backend := range r.backends.All() {
		for _, e := range backend.endpoints.Load().all {
			if (e.checks.failing || e.outlier.ejected.Load()) && len(unhealthy) < trafficapi.MaxUnhealthy {
				unhealthy = append(unhealthy, trafficapi.UnhealthyEndpoint{Backend: name, Address: e.address, FailsCheck: e.checks.failing})
			}
		}
	}
	return unhealthy
}
