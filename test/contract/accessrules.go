package contract

import (
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/features"
)

// hiddenDots is a path with an escaped "..".
// A lenient backend could resolve it to another path of the same host, but never to another host.
const hiddenDots = "/files/a%2F..%2Fb"

// accessRulesStayOnTheirHosts checks that an access rule on one host does not block ambiguous paths on unrelated hosts.
func accessRulesStayOnTheirHosts(s *fixture) check {
	s.draft.Backends["fenced"] = s.echo("fenced")
	guarded := func(host, path, owner string) {
		s.add(routing.Route{Host: host, Owner: owner, Path: prefix(path), Backends: to("fenced"), Filters: []routing.Filter{allow(insider)}})
	}
	s.route("blog.fence.test", "/")
	s.route("beside.test", "/")
	guarded("admin.test", "/", "blue")
	guarded("*.fence.test", "/admin", "blue")
	s.add(routing.Route{Host: "broken.test", Owner: "blue", Path: prefix("/")})
	// This host has no route for /admin, so the wildcard's access rule applies to it.
	s.add(routing.Route{Host: "own.fence.test", Owner: "blue", Path: prefix("/files"), Backends: to("fenced")})
	return func(t *testing.T) {
		for _, host := range []string{"beside.test", "blog.fence.test"} {
			s.served(t, request{host: host, target: hiddenDots})
		}
		if s.provider.Has(features.SourceRanges) {
			s.expect(t, http.StatusForbidden, request{host: "own.fence.test", target: "/files/..%2Fadmin"})
			s.served(t, request{host: "own.fence.test", target: hiddenDots, from: insider})
		}
	}
}

// costlyPaths checks that a long path gets a 414 only where matching it against regular expressions would be expensive.
func costlyPaths(s *fixture) check {
	if !s.provider.Has(features.RegexPaths) {
		return func(t *testing.T) { s.expect(t, http.StatusNotFound, request{host: "costly.test"}) }
	}
	expression := func(host, value string) {
		s.add(routing.Route{Host: host, Path: routing.PathMatch{Type: routing.PathRegex, Value: value}, Backends: to("echo")})
	}
	s.route("costly.test", "/")
	for i := range 40 {
		expression("costly.test", fmt.Sprintf("/.*/the-last-segment-of-%d$", i))
		expression("usual.test", fmt.Sprintf("/the-first-segment-of-%d(/|$)(.*)", i))
	}
	long := strings.Repeat("/segment", 2000)
	return func(t *testing.T) {
		s.expect(t, http.StatusRequestURITooLong, request{host: "costly.test", target: long})
		s.served(t, request{host: "costly.test", target: long[:800] + "?" + long})
		s.served(t, request{host: "usual.test", target: "/the-first-segment-of-7" + long[:4000] + "?" + long})
	}
}

func gatewayRequestRanges(s *fixture) check {
	const host = "ranges.gateway.test"
	port := s.gatewayPort(routing.HTTP)
	name := s.addVirtualHost(routing.VirtualHost{Port: port, Protocol: routing.HTTP})
	s.attach(name, routing.Route{Host: host, Backends: s.namedBackend("store")})
	s.attach(name, routing.Route{
		Host:     host,
		Path:     prefix("/admin"),
		Backends: s.namedBackend("store"),
		Filters:  []routing.Filter{allow(insider)},
	})
	s.attach(name, routing.Route{Path: prefix("/ops"), Backends: s.namedBackend("ops"), Filters: []routing.Filter{allow(insider)}})
	s.attach(name, routing.Route{Host: "open.gateway.test", Backends: s.namedBackend("open")})
	return func(t *testing.T) {
		s.expectBackend(t, "open", request{host: "open.gateway.test", target: hiddenDots, port: port})
		for _, target := range []string{"/admin", "/%61dmin", "//admin", "/admin;a", "/admin%2Fx", "/x/..%2Fadmin"} {
			if got := s.send(t, request{host: host, target: target, port: port}).seen; got.Backend != "" {
				t.Errorf("%s reached the backend as %s", target, got.Target)
			}
		}
		if !s.provider.Has(features.SourceRanges) {
			s.expectRouteFault(t, host, features.SourceRanges)
			s.expect(t, http.StatusServiceUnavailable, request{host: host, target: "/admin", port: port, from: insider})
			return
		}
		s.expect(t, http.StatusForbidden, request{host: host, target: "/admin", port: port})
		s.expectBackend(t, "store", request{host: host, target: "/other", port: port})
		for _, target := range []string{"/admin", "/admin%2Fx", hiddenDots} {
			s.expectBackend(t, "store", request{host: host, target: target, port: port, from: insider})
		}
	}
}

func gatewayStreamRanges(s *fixture) check {
	const host = "ranges.stream.test"
	// The route has two filters, as when both a Gateway and its route set ranges. A client must pass both.
	wide := routing.Filter{SourceRanges: &routing.SourceRanges{Allow: []netip.Prefix{netip.MustParsePrefix("127.0.0.0/8")}}}
	guards, port := []routing.Filter{wide, allow(insider)}, s.gatewayPort(routing.TCP)
	s.draft.Backends["database"] = s.tcp("database")
	s.draft.Backends["vault"] = s.secureEcho("vault", issueCertificate(s.t, nil, "vault", host))
	s.attach(s.addVirtualHost(routing.VirtualHost{Port: port, Protocol: routing.TCP}),
		routing.Route{Path: streamPath(), Backends: to("database"), Filters: guards})
	s.attach(s.addVirtualHost(routing.VirtualHost{Port: s.secure, Protocol: routing.TLS, Host: host, Passthrough: true}),
		routing.Route{Host: host, Path: streamPath(), Backends: to("vault"), Filters: guards})
	return func(t *testing.T) {
		if s.provider.Has(features.TCPListeners) {
			s.expectClosedConnection(t, port)
		}
		if got, err := s.try(request{host: host, secure: true}); timedOut(err) || got.seen.Backend != "" {
			t.Errorf("a client outside the ranges reached backend %q, with error %v", got.seen.Backend, err)
		}
		if s.provider.Has(features.SourceRanges) {
			equal(t, "the greeting", greeting(t, s.connect(t, insider, port)), "database")
		}
		if s.provider.Has(features.Passthrough) {
			s.expectBackend(t, "vault", request{host: host, secure: true, from: insider})
		}
	}
}

func udpSourceRanges(s *fixture) featureUse {
	port := s.gatewayPort(routing.UDP)
	var strangers atomic.Int32
	socket := listenUDP(s.t)
	s.background(socket, func() {
		for buffer := make([]byte, 2048); ; {
			n, peer, err := socket.ReadFrom(buffer)
			if err != nil {
				return
			}
			if string(buffer[:n]) == "stranger" {
				strangers.Add(1)
			}
			_, _ = socket.WriteTo(buffer[:n], peer)
		}
	})
	s.draft.Backends["resolver"] = backendAt(socket.LocalAddr())
	s.attach(s.addVirtualHost(routing.VirtualHost{Port: port, Protocol: routing.UDP}),
		routing.Route{Path: streamPath(), Backends: to("resolver"), Filters: []routing.Filter{allow(insider)}})
	return featureUse{works: func(t *testing.T) {
		_, err := io.WriteString(connectUDP(t, anyone, port), "stranger")
		must(t, err)
		// The proxy reads datagrams in order. Once these are answered, it has handled the datagram from outside the ranges.
		for range 2 {
			exchange(t, connectUDP(t, insider, port), "friend")
		}
		equal(t, "the datagrams from outside the ranges", strangers.Load(), 0)
	}, instead: func(t *testing.T) {
		if s.provider.Has(features.UDPListeners) {
			s.expectRouteFault(t, "", features.UDPSourceRanges)
		} else {
			s.expectRouteFault(t, "", features.UDPListeners)
		}
	}}
}
