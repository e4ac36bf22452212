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
	"github.com/berth-lb/berth/internal/routing"
)

const (
	// checkTimeout starts once the connection is made.
	checkTimeout = 3 * time.Second
	// checksToFail spares an endpoint that was passing one slow answer.
	checksToFail = 2
	// checksToAbortStreams is how many in a row must get no word from an endpoint's host before its streams are given up.
	checksToAbortStreams = 3
	// maxConcurrentChecks bounds the memory of the handshakes.
	maxConcurrentChecks = 32
	// maxCheckResponse is as much of an answer as is read.
	maxCheckResponse = 64 << 10
	checkUserAgent   = "berth-health-check"
)

// statusError is an answer with a status of 400 or more.
type statusError struct {
	path   string
	status int
}

func (e *statusError) Error() string {
	return fmt.Sprintf("GET %s was answered with status %d", e.path, e.status)
}

// checker is how a backend's endpoints are checked. It is never changed once built.
type checker struct {
	routing.HealthCheck
	tls *tls.Config
}

// checkerFor returns the old checker if it still fits, so that verdicts outlive a table.
func checkerFor(spec *routing.HealthCheck, old *checker) *checker {
	switch {
	case spec == nil:
		return nil
	case old != nil && reflect.DeepEqual(old.HealthCheck, *spec):
		return old
	}
	return &checker{HealthCheck: *spec, tls: newBackendProtocol(routing.Backend{TLS: spec.TLS}).tls}
}

// checkState is what checks have shown of an endpoint. It is told the time, and does no I/O.
type checkState struct {
	// notPassing is set while an endpoint fails its check, or has yet to pass one.
	notPassing atomic.Bool

	// These are under the registry's lock.
	checker             *checker
	due                 time.Duration
	running, failing    bool
	failures, noReplies int
}

// setChecker reports whether a check is due at once. An endpoint that is in use stays so until one fails.
func (v *checkState) setChecker(by *checker, isNew bool) bool {
	if v.checker == by {
		return false
	}
	v.checker, v.due, v.failures, v.noReplies = by, 0, 0, 0
	v.failing = v.failing && by != nil
	v.notPassing.Store(by != nil && (isNew || v.notPassing.Load()))
	return by != nil
}

// begin reports whether the caller is to check now.
func (v *checkState) begin(now time.Duration) bool {
	if v.checker == nil || v.running || now < v.due {
		return false
	}
	// Checks begin on the registry's ticks, and must not miss one by a hair.
	v.running, v.due = true, now+v.checker.Interval-upkeepInterval/2
	return true
}

// record takes a check's outcome, and reports whether failing has changed.
func (v *checkState) record(err error) (changed bool) {
	was := v.failing
	if v.noReplies++; !isHostSilent(err) {
		v.noReplies = 0
	}
	if v.failures++; err == nil {
		v.failures = 0
	}
	v.failing = v.failures >= checksToFail || err != nil && was
	if err == nil || v.failing {
		v.notPassing.Store(v.failing)
	}
	return v.failing != was
}

// isHostSilent is false of a refusal: a server that has closed its port may be finishing its streams.
func isHostSilent(err error) bool {
	_, unreached := errors.AsType[*ConnectError](err)
	return unreached && !errors.Is(err, syscall.ECONNREFUSED) && !errors.Is(err, syscall.ECONNRESET)
}

func (e *endpoint) runHealthCheck(by *checker) {
	r := e.backend.registry
	r.checkSlots <- struct{}{}
	err := e.sendCheck(by, checkTimeout)
	<-r.checkSlots

	r.mu.Lock()
	e.checks.running = false
	if e.checks.checker != by || e.removed.Load() || isLocalError(err) || r.lifetime.Err() != nil {
		r.mu.Unlock()
		return
	}
	changed, lost := e.checks.record(err), e.checks.noReplies >= checksToAbortStreams
	r.mu.Unlock()

	if changed && err != nil {
		r.Logger.Warn("endpoint fails its health check", "backend", e.backend.Name, "endpoint", e.name, "cause", err)
	}
	if _, unreached := errors.AsType[*ConnectError](err); unreached {
		e.ejectIfUnreachable(err)
	} else if err == nil && (e.reachability.readmit() || changed) {
		e.logBackInUse()
	}
	if lost {
		e.streams.abortAll()
	}
}

// sendCheck makes one check. Only a failure to connect is a *ConnectError.
func (e *endpoint) sendCheck(by *checker, limit time.Duration) error {
	conn, err := e.dialTCP(connectTimeout)
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(e.backend.registry.lifetime, func() { conn.Close() })()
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
	case by.Path == "":
		return nil
	case by.tls != nil:
		secure := tls.Client(conn, by.tls)
		defer secure.Close()
		return httpGet(secure, cmp.Or(by.tls.ServerName, e.name), by.Path)
	}
	return httpGet(conn, e.name, by.Path)
}

func httpGet(conn net.Conn, host, path string) error {
	_, err := fmt.Fprintf(conn, "GET %s HTTP/1.1\r\nHost: %s\r\nUser-Agent: %s\r\nConnection: close\r\n\r\n", path, host, checkUserAgent)
	if err != nil {
		return fmt.Errorf("GET %s: %w", path, err)
	}
	for answer := bufio.NewReader(io.LimitReader(conn, maxCheckResponse)); ; {
		response, err := http.ReadResponse(answer, nil)
		if err != nil {
			return fmt.Errorf("GET %s: %w", path, err)
		}
		// Closing reads the body. Left unread, it would make the server log a reset for every check.
		_ = response.Body.Close()
		switch status := response.StatusCode; {
		case status >= http.StatusBadRequest:
			return &statusError{path, status}
		case status >= http.StatusOK:
			return nil
		}
	}
}

// Failing lists the endpoints that fail their health check, by backend.
func (r *Registry) Failing() map[string][]string {
	r.mu.Lock()
	defer r.mu.Unlock()
	failing := map[string][]string{}
	for name, backend := range r.backends.All() {
		for _, e := range backend.endpoints.Load().all {
			if e.checks.failing {
				failing[name] = append(failing[name], e.name)
			}
		}
	}
	return failing
}
