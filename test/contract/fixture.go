package contract

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/capability"
	"github.com/berth-lb/berth/internal/routing/features"
)

// waitLimit is the timeout of every wait. Only a failing test reaches it.
const waitLimit = 20 * time.Second

// The addresses that clients come from.
const (
	anyone  = "127.0.0.1"
	insider = "127.0.0.2"
	trusted = "127.0.0.9"
)

// fixture is one load balancer under test. Tests edit draft, and apply sends it to the provider.
type fixture struct {
	t        *testing.T
	provider capability.Provider
	// serve applies a table, and returns once the table is served. server is nil for a remote provider.
	serve  func(*routing.Table) error
	server Server
	// address is where clients connect, and backendHost where backends listen.
	address     netip.Addr
	backendHost string
	waitLimit   time.Duration
	draft       routing.Table
	refusals    []fault.Fault
	// plain and secure are the ports of the HTTP and HTTPS listeners.
	plain, secure  uint16
	log, accessLog logBuffer

	// A listener's socket is bound as soon as its port is chosen, so that no other program can take the port.
	mu      sync.Mutex
	streams map[uint16]net.Listener
	packets map[uint16]*net.UDPConn
	// sockets holds every socket, so that all can be closed after the server has stopped.
	sockets []io.Closer
}

func newFixture(t *testing.T, p capability.Provider, backendHost string) *fixture {
	s := &fixture{
		t:           t,
		provider:    p,
		backendHost: backendHost,
		waitLimit:   waitLimit,
		streams:     map[uint16]net.Listener{},
		packets:     map[uint16]*net.UDPConn{},
	}
	t.Cleanup(func() {
		for _, socket := range s.sockets {
			_ = socket.Close()
		}
	})
	s.draft = routing.Table{
		Routes:       map[string]routing.Route{},
		Backends:     map[string]routing.Backend{},
		Certificates: map[string]routing.Certificate{},
	}
	if p.Has(features.TrustedProxies) {
		s.draft.TrustedProxies = singleAddressRange(trusted)
	}
	s.draft.DefaultCertificateNames = []string{"default.test"}
	s.plain = s.listener(routing.Listener{Name: "http", Protocol: routing.HTTP})
	s.secure = s.listener(routing.Listener{Name: "https", Protocol: routing.HTTPS})
	s.draft.Backends["echo"] = s.echo("echo")
	return s
}

func newProxyFixture(t *testing.T, p capability.Provider, start Start) *fixture {
	s := newFixture(t, p, anyone)
	s.server = start(t, Options{
		Logger: slog.New(slog.NewJSONHandler(&s.log, nil)), AccessLog: &s.accessLog,
		Listen:    func(l routing.Listener) ([]net.Listener, error) { return takeSocket(s, s.streams, l) },
		ListenUDP: func(l routing.Listener) ([]*net.UDPConn, error) { return takeSocket(s, s.packets, l) },
	})
	s.address, s.serve = netip.MustParseAddr(anyone), s.server.Apply
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), 200*time.Millisecond)
		defer cancel()
		_ = s.server.Shutdown(ctx) // What a check left open is cut.
		if log := s.log.String(); t.Failed() {
			t.Logf("the end of the server's log:\n%s", log[max(0, len(log)-6000):])
		}
	})
	return s
}

// takeSocket hands a listener's bound socket to the server. A missing socket is reported as a port in use.
func takeSocket[Socket any](s *fixture, bound map[uint16]Socket, listener routing.Listener) ([]Socket, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	socket, found := bound[listener.Port]
	if !found {
		return nil, fmt.Errorf("port %d is in use", listener.Port)
	}
	delete(bound, listener.Port)
	return []Socket{socket}, nil
}

// table returns the draft without what the provider cannot serve, and records the faults in s.refusals.
// It returns a copy, because a server may keep the table.
func (s *fixture) table() *routing.Table {
	table := s.draft
	table.Listeners = slices.Clone(table.Listeners)
	table.Routes = maps.Clone(table.Routes)
	table.Backends = maps.Clone(table.Backends)
	table.Certificates = maps.Clone(table.Certificates)
	table.VirtualHosts = maps.Clone(table.VirtualHosts)
	restricted, refusals := s.provider.Restrict(&table)
	s.refusals = refusals
	return restricted
}

func (s *fixture) apply(t *testing.T) {
	t.Helper()
	if err := s.serve(s.table()); err != nil {
		t.Fatalf("Apply: %v", err)
	}
}

// listener adds a listener on a free port to the draft, and returns the port.
func (s *fixture) listener(listener routing.Listener) uint16 {
	s.mu.Lock()
	defer s.mu.Unlock()
	if listener.Protocol == routing.UDP {
		socket, err := net.ListenUDP("udp4", &net.UDPAddr{IP: net.ParseIP(anyone)})
		must(s.t, err)
		listener.Port = addressOf(socket.LocalAddr()).Port()
		s.packets[listener.Port], s.sockets = socket, append(s.sockets, socket)
	} else {
		var config net.ListenConfig
		config.SetMultipathTCP(false) // As in a pod: such a socket takes no filter.
		socket, err := config.Listen(context.Background(), "tcp4", "127.0.0.1:0")
		must(s.t, err)
		listener.Port = addressOf(socket.Addr()).Port()
		s.streams[listener.Port], s.sockets = socket, append(s.sockets, socket)
	}
	s.draft.Listeners = append(s.draft.Listeners, listener)
	return listener.Port
}

// stream adds a TCP or UDP listener with a backend of its own.
func (s *fixture) stream(name string, protocol routing.Protocol, backend routing.Backend) uint16 {
	s.draft.Backends[name] = backend
	return s.listener(routing.Listener{Name: name, Protocol: protocol, Backend: name})
}

// add adds a route to the draft under the key that the translators use. Its source is an Ingress named after its host.
func (s *fixture) add(route routing.Route) {
	route.Source = sourceOf(route.Host)
	s.draft.Routes[route.Key()] = route
}

func sourceOf(host string) objectref.Ref {
	return objectref.Ref{Kind: objectref.Ingress, Namespace: "shop", Name: strings.TrimPrefix(host, "*.")}
}

// route sends a prefix to the common echo backend.
func (s *fixture) route(host, path string, filters ...routing.Filter) {
	s.add(routing.Route{Host: host, Path: prefix(path), Backends: to("echo"), Filters: filters})
}

// host sends a whole host to a backend of its own, which has the host's name.
func (s *fixture) host(host string, backend routing.Backend) {
	s.draft.Backends[host] = backend
	s.add(routing.Route{Host: host, Path: prefix("/"), Backends: to(host)})
}

func prefix(path string) routing.PathMatch {
	return routing.PathMatch{Type: routing.PathPrefix, Value: path}
}

func to(backend string) []routing.WeightedBackend {
	return []routing.WeightedBackend{{Name: backend, Weight: 1}}
}

func singleAddressRange(address string) []netip.Prefix {
	return []netip.Prefix{netip.MustParsePrefix(address + "/32")}
}

func allow(address string) routing.Filter {
	return routing.Filter{SourceRanges: &routing.SourceRanges{Allow: singleAddressRange(address)}}
}

func replace(with string) routing.Filter {
	return routing.Filter{ReplacePrefix: &routing.ReplacePrefix{With: with}}
}

func set(name, value string) *routing.HeaderChanges {
	return &routing.HeaderChanges{Set: []routing.Header{{Name: name, Value: value}}}
}

// logBuffer is a log that can be read while it is written.
type logBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (j *logBuffer) Write(p []byte) (int, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.text.Write(p)
}

func (j *logBuffer) String() string {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.text.String()
}

func (s *fixture) await(t *testing.T, what string, holds func() bool) {
	t.Helper()
	tick := time.NewTicker(10 * time.Millisecond)
	defer tick.Stop()
	for deadline := time.Now().Add(s.waitLimit); !holds(); <-tick.C {
		if time.Now().After(deadline) {
			t.Fatalf("waited in vain for %s", what)
		}
	}
}

func timeoutContext(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), waitLimit)
	t.Cleanup(cancel)
	return ctx
}
