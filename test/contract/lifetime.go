package contract

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/berth-lb/berth/internal/routing"
)

func (s *fixture) probe(path string) int {
	answer := httptest.NewRecorder()
	s.server.AdminHandler().ServeHTTP(answer, httptest.NewRequest(http.MethodGet, path, nil))
	return answer.Code
}

// slowHost adds a host whose backend delays its answer. hold sends a request and waits until the backend has it.
// finish lets the backend answer, and returns the response.
func (s *fixture) slowHost(host string) (hold func(*testing.T) (finish func() response)) {
	arrived, release := make(chan struct{}, 1), make(chan struct{}, 1)
	s.host(host, s.web(func(w http.ResponseWriter, r *http.Request) {
		arrived <- struct{}{}
		_, _ = blockingReader{r.Context(), release}.Read(nil)
		echoHandler("slow")(w, r)
	}))
	return func(t *testing.T) func() response {
		answer := s.sendInBackground(t, request{host: host})
		receive(t, "the request to arrive", arrived)
		return func() response {
			release <- struct{}{}
			return answer()
		}
	}
}

func receive[T any](t *testing.T, what string, from <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-from:
	case <-timeoutContext(t).Done():
		t.Fatalf("waited in vain for %s", what)
	}
	return value
}

// runInBackground runs call in a goroutine and returns a channel for its result. call must return when its context ends.
func runInBackground(t *testing.T, call func(context.Context) error) <-chan error {
	ctx, result := timeoutContext(t), make(chan error, 1)
	var running sync.WaitGroup
	running.Go(func() { result <- call(ctx) })
	t.Cleanup(running.Wait)
	return result
}

// lifetime follows a server from before its first table until it has shut down.
func lifetime(t *testing.T, s *fixture) {
	quick, hold := request{host: "quick.test"}, s.slowHost("slow.test")
	s.route(quick.host, "/")
	equal(t, "/readyz before a table", s.probe("/readyz"), http.StatusServiceUnavailable)
	equal(t, "/healthz before a table", s.probe("/healthz"), http.StatusOK)

	// Hide the listener's socket, so that the server finds its port in use.
	late := s.listener(routing.Listener{Name: "late", Protocol: routing.HTTP})
	socket := s.streams[late]
	delete(s.streams, late)
	if err := s.server.Apply(s.table()); err == nil || !strings.Contains(err.Error(), "late") {
		t.Errorf("Apply with a port in use: got %v, want an error that names the listener", err)
	}
	s.served(t, quick)
	equal(t, "/readyz while a listener is not open", s.probe("/readyz"), http.StatusServiceUnavailable)
	s.mu.Lock()
	s.streams[late] = socket
	s.mu.Unlock()
	s.apply(t)
	s.served(t, request{host: quick.host, port: late})
	for _, path := range []string{"/readyz", "/healthz", "/metrics"} {
		equal(t, path, s.probe(path), http.StatusOK)
	}

	t.Run("Retire", func(t *testing.T) { retire(t, s, quick) })
	t.Run("FollowRequests", func(t *testing.T) {
		underWay, began := s.server.FollowRequests(), time.Unix(1, 0)
		finish := hold(t)
		s.await(t, "the request to be seen", func() bool { return len(underWay(began)) > 0 })
		s.countByBackend(t, 20, quick)
		isOpen := func() bool { return slices.Contains(underWay(time.Unix(2, 0)), began) }
		equal(t, "an open request keeps its date", isOpen(), true)
		equal(t, "the status", finish().status, http.StatusOK)
		s.await(t, "the request to end", func() bool { return !isOpen() })
	})
	t.Run("Shutdown", func(t *testing.T) {
		finish := hold(t)
		over := runInBackground(t, s.server.Shutdown)
		s.awaitRefusal(t, s.plain)
		equal(t, "/readyz", s.probe("/readyz"), http.StatusServiceUnavailable)
		equal(t, "returns while a request is open", len(over), 0)
		equal(t, "the backend of the last request", finish().seen.Backend, "slow")
		must(t, receive(t, "Shutdown", over))
		if s.server.Apply(s.table()) == nil {
			t.Error("Apply succeeds after Shutdown")
		}
	})
}

// retire checks that a retiring server asks clients to reconnect.
// The client never retries, so a close without "Connection: close" fails the test.
func retire(t *testing.T, s *fixture, r request) {
	r.method, r.body = http.MethodPost, "order"
	var conn net.Conn
	var closes atomic.Int32
	keepAlive := func() (err error) {
		if conn == nil {
			conn, err = s.dial(anyone, s.plain)
			if err != nil {
				return err
			}
		}
		got, err := r.sendOn(conn)
		if got.close {
			closes.Add(1)
			_, conn = conn.Close(), nil
		}
		return succeeded(got, err)
	}
	must(t, keepAlive())
	equal(t, "connections closed before Retire", closes.Load(), 0)
	stop := s.startTraffic(t, keepAlive)
	s.server.Retire()
	s.await(t, "the client to be asked to reconnect, and served again", func() bool { return closes.Load() >= 3 || t.Failed() })
	stop()
	if conn != nil {
		_ = conn.Close()
	}
	equal(t, "a new connection is asked to close", s.expect(t, http.StatusOK, r).close, true)
	equal(t, "/readyz", s.probe("/readyz"), http.StatusOK)
}

// drainDeadline checks that an open connection cannot keep a server running after its drain ends.
func drainDeadline(t *testing.T, s *fixture) {
	port := s.stream("db", routing.TCP, s.tcp("db"))
	s.apply(t)
	conn := s.connect(t, anyone, port)
	equal(t, "the greeting", greeting(t, conn), "db")
	drain, cut := context.WithCancel(t.Context())
	defer cut()
	over := runInBackground(t, func(context.Context) error { return s.server.Shutdown(drain) })
	s.awaitRefusal(t, port)
	equal(t, "the echo while draining", exchange(t, conn, "x"), "x")
	cut()
	if err := receive(t, "Shutdown", over); !errors.Is(err, context.Canceled) {
		t.Errorf("Shutdown: got %v, want its context's error", err)
	}
	equal(t, "what a cut connection says", greeting(t, conn), "")
}
