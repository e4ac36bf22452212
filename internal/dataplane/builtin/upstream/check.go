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
	// checksToCut is how many in a row must get no word from an endpoint's host before its streams are given up.
	checksToCut = 3
	// checksAtOnce bounds the memory of the handshakes.
	checksAtOnce = 32
	// checkAnswerLimit is as much of an answer as is read.
	checkAnswerLimit = 64 << 10
	checkAgent       = "berth-health-check"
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
	return &checker{HealthCheck: *spec, tls: newDialect(routing.Backend{TLS: spec.TLS}).tls}
}

// verdict is what checks have shown of an endpoint. It is told the time, and does no I/O.
type verdict struct {
	// doubted is set while an endpoint fails its check, or has yet to pass one.
	doubted atomic.Bool

	// These are under the registry's lock.
	by                   *checker
	due                  time.Duration
	running, failing     bool
	failures, unanswered int
}

// adopt reports whether a check is due at once. An endpoint that is in use stays so until one fails.
func (v *verdict) adopt(by *checker, isNew bool) bool {
	if v.by == by {
		return false
	}
	v.by, v.due, v.failures, v.unanswered = by, 0, 0, 0
	v.failing = v.failing && by != nil
	v.doubted.Store(by != nil && (isNew || v.doubted.Load()))
	return by != nil
}

// begin reports whether the caller is to check now.
func (v *verdict) begin(now time.Duration) bool {
	if v.by == nil || v.running || now < v.due {
		return false
	}
	// Checks begin on the registry's ticks, and must not miss one by a hair.
	v.running, v.due = true, now+v.by.Interval-upkeepInterval/2
	return true
}

// record takes a check's outcome, and reports whether failing has changed.
func (v *verdict) record(err error) (changed bool) {
	was := v.failing
	if v.unanswered++; !hostIsSilent(err) {
		v.unanswered = 0
	}
	if v.failures++; err == nil {
		v.failures = 0
	}
	v.failing = v.failures >= checksToFail || err != nil && was
	if err == nil || v.failing {
		v.doubted.Store(v.failing)
	}
	return v.failing != was
}

// hostIsSilent is false of a refusal: a server that has closed its port may be finishing its streams.
func hostIsSilent(err error) bool {
	_, unreached := errors.AsType[*ConnectError](err)
	return unreached && !errors.Is(err, syscall.ECONNREFUSED) && !errors.Is(err, syscall.ECONNRESET)
}

func (e *endpoint) check(by *checker) {
	r := e.backend.registry
	r.checking <- struct{}{}
	err := e.ask(by, checkTimeout)
	<-r.checking

	r.mu.Lock()
	e.verdict.running = false
	if e.verdict.by != by || e.retired.Load() || isLocal(err) || r.lifetime.Err() != nil {
		r.mu.Unlock()
		return
	}
	changed, lost := e.verdict.record(err), e.verdict.unanswered >= checksToCut
	r.mu.Unlock()

	if changed && err != nil {
		r.Logger.Warn("endpoint fails its health check", "backend", e.backend.Name, "endpoint", e.name, "cause", err)
	}
	if _, unreached := errors.AsType[*ConnectError](err); unreached {
		e.failed(err)
	} else if err == nil && (e.health.readmit() || changed) {
		e.logReturn()
	}
	if lost {
		e.streams.cutAll()
	}
}

// ask makes one check. Only a failure to connect is a *ConnectError.
func (e *endpoint) ask(by *checker, limit time.Duration) error {
	conn, err := e.dialTCP(connectTimeout)
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(e.backend.registry.lifetime, func() { conn.Close() })()
	if err := conn.SetDeadline(time.Now().Add(limit)); err != nil {
		return err
	}
	if version := e.dialect.proxyProtocol; version != 0 {
		header, err := stream.ProxyHeader(version, stream.Ends{})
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
		return fetch(secure, cmp.Or(by.tls.ServerName, e.name), by.Path)
	}
	return fetch(conn, e.name, by.Path)
}

func fetch(conn net.Conn, host, path string) error {
	_, err := fmt.Fprintf(conn, "GET %s HTTP/1.1\r\nHost: %s\r\nUser-Agent: %s\r\nConnection: close\r\n\r\n", path, host, checkAgent)
	if err != nil {
		return fmt.Errorf("GET %s: %w", path, err)
	}
	for answer := bufio.NewReader(io.LimitReader(conn, checkAnswerLimit)); ; {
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
		for _, e := range backend.members.Load().all {
			if e.verdict.failing {
				failing[name] = append(failing[name], e.name)
			}
		}
	}
	return failing
}
