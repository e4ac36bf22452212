package contract

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/features"
)

// startTraffic repeats step in the background until stop is called. An error from step fails the test and ends the traffic.
func (s *fixture) startTraffic(t *testing.T, step func() error) (stop func()) {
	ctx, cancel := context.WithTimeout(t.Context(), 3*s.waitLimit)
	var running sync.WaitGroup
	running.Go(func() {
		tick := time.NewTicker(3 * time.Millisecond)
		defer tick.Stop()
		for sent := 1; ; sent++ {
			if err := step(); err != nil {
				t.Errorf("request %d of the traffic: %v", sent, err)
				return
			}
			<-tick.C
			if ctx.Err() != nil {
				return
			}
		}
	})
	t.Cleanup(running.Wait)
	return func() {
		cancel()
		running.Wait()
	}
}

// succeeded returns an error unless the response is a 200.
func succeeded(got response, err error) error {
	if err == nil && got.status != http.StatusOK {
		return fmt.Errorf("got %d: %.200s", got.status, got.body)
	}
	return err
}

// changes makes every kind of change while requests flow, and checks that an open WebSocket and TCP connection survive each.
func changes(t *testing.T, s *fixture) {
	const host = "busy.test"
	s.host(host, s.echo("old"))
	s.draft.Certificates["shop/busy"] = issueCertificate(t, nil, "old", host)
	stream, datagram := s.stream("db", routing.TCP, s.tcp("old")), s.stream("dns", routing.UDP, s.udp("old"))
	s.apply(t)

	socket, hasTCP := s.webSocket(t, "wss://"+host), s.provider.Has(features.TCPListeners)
	var held net.Conn
	if hasTCP {
		held = s.connect(t, anyone, stream)
		equal(t, "the greeting", greeting(t, held), "old")
	}
	for _, secure := range []bool{false, true} {
		defer s.startTraffic(t, func() error {
			return succeeded(s.try(request{method: "POST", host: host, body: "order", secure: secure}))
		})()
	}
	step := func(name string, change check) {
		t.Run(name, func(t *testing.T) {
			change(t)
			socket(t)
			if hasTCP {
				equal(t, "the echo on a held connection", exchange(t, held, "x"), "x")
			}
		})
	}

	step("Routes", func(t *testing.T) {
		added := request{host: "added.test"}
		s.route(added.host, "/")
		s.apply(t)
		s.served(t, added)
		s.route(added.host, "/", allow(insider))
		s.apply(t)
		if s.provider.Has(features.SourceRanges) {
			s.expect(t, http.StatusForbidden, added)
		} else {
			s.expect(t, http.StatusServiceUnavailable, added)
		}
		delete(s.draft.Routes, routing.Route{Host: added.host, Path: prefix("/")}.Key())
		s.apply(t)
		s.expect(t, http.StatusNotFound, added)
	})
	step("Endpoints", func(t *testing.T) {
		s.draft.Backends[host] = s.echo("new")
		s.draft.Backends["db"] = s.tcp("new")
		s.draft.Backends["dns"] = s.udp("new")
		s.apply(t)
		s.await(t, "requests to leave the old endpoint", func() bool { return s.countByBackend(t, 10, request{host: host})["new"] == 10 })
		s.await(t, "connections to leave the old endpoint", func() bool {
			if !hasTCP {
				return true
			}
			conn := s.connect(t, anyone, stream)
			defer conn.Close()
			return greeting(t, conn) == "new"
		})
		s.await(t, "sessions to leave the old endpoint", func() bool {
			return !s.provider.Has(features.UDPListeners) || exchange(t, connectUDP(t, anyone, datagram), "x") == "new x"
		})
	})
	step("Certificate", func(t *testing.T) {
		s.draft.Certificates["shop/busy"] = issueCertificate(t, nil, "new", host)
		s.apply(t)
		s.expectCertificates(t, map[string]string{host: "new"})
	})
	step("Listeners", func(t *testing.T) {
		before := slices.Clone(s.draft.Listeners)
		port := s.listener(routing.Listener{Name: "extra", Protocol: routing.HTTP})
		s.apply(t)
		s.served(t, request{host: host, port: port})
		s.draft.Listeners = before
		s.apply(t)
		s.awaitRefusal(t, port)
	})
	if s.provider.Has(features.AccessLog) {
		step("AccessLog", func(t *testing.T) { accessLog(t, s) })
	}
}

func (s *fixture) awaitRefusal(t *testing.T, port uint16) {
	t.Helper()
	s.await(t, fmt.Sprint("port ", port, " to close"), func() bool {
		conn, err := s.dial(anyone, port)
		if err == nil {
			_ = conn.Close()
		}
		return errors.Is(err, syscall.ECONNREFUSED) || err != nil && !s.address.IsLoopback()
	})
}

// accessLogOff checks only that the access log is empty while it is off.
// The Changes group turns the log on, because that may restart the engine.
func accessLogOff(s *fixture) featureUse {
	s.route("unlogged.test", "/")
	silent := func(t *testing.T) {
		s.served(t, request{host: "unlogged.test"})
		equal(t, "the access log while it is off", s.accessLog.String(), "")
	}
	return featureUse{works: silent, instead: func(t *testing.T) { s.served(t, request{host: "unlogged.test"}) }}
}

// accessLog turns the access log on and checks one line.
// It looks only for values, because each engine has its own field names.
func accessLog(t *testing.T, s *fixture) {
	const host = "logged.test"
	s.route(host, "/")
	equal(t, "the access log while it is off", s.accessLog.String(), "")
	s.draft.AccessLog = true
	s.apply(t)
	var line string
	// An engine process that is being replaced may still serve a request without logging it, so keep trying.
	s.await(t, "a line in the access log", func() bool {
		s.served(t, request{method: "PUT", host: host, target: "/cart?token=secret", from: insider, header: []string{`User-Agent: a"b\`}})
		for line = range strings.Lines(s.accessLog.String()) {
			if strings.Contains(line, host) && strings.HasSuffix(line, "\n") {
				return true
			}
		}
		return false
	})
	if !json.Valid([]byte(line)) || strings.Contains(line, "secret") {
		t.Errorf("the line is not JSON, or has the query: %s", line)
	}
	for _, want := range []string{"PUT", "/cart", "200", insider} {
		if !strings.Contains(line, want) {
			t.Errorf("the line lacks %s: %s", want, line)
		}
	}
}
