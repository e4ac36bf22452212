package contract

import (
	"crypto/tls"
	"fmt"
	"net/http"
	"testing"

	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/features"
)

// gatewayPort opens a port as a Gateway does.
func (s *fixture) gatewayPort(protocol routing.Protocol) uint16 {
	return s.listener(routing.Listener{Name: fmt.Sprint("gateway-", len(s.draft.Listeners)), Protocol: protocol, OnlyVirtualHosts: true})
}

// addVirtualHost adds a virtual host with the given certificates, and returns its name.
func (s *fixture) addVirtualHost(host routing.VirtualHost, pairs ...routing.Certificate) string {
	if s.draft.VirtualHosts == nil {
		s.draft.VirtualHosts = map[string]routing.VirtualHost{}
	}
	name := fmt.Sprint("Gateway/shop/web/", len(s.draft.VirtualHosts))
	host.Source, host.Section = objectref.Ref{Kind: objectref.Gateway, Namespace: "shop", Name: "web"}, name
	for i, pair := range pairs {
		key := fmt.Sprintf("shop/gateway.%d.%d", len(s.draft.VirtualHosts), i)
		pair.Hosts = nil
		s.draft.Certificates[key], host.Certificates = pair, append(host.Certificates, key)
	}
	s.draft.VirtualHosts[name] = host
	return name
}

func httpRouteOf(host string) objectref.Ref {
	return objectref.Ref{Kind: objectref.HTTPRoute, Namespace: "shop", Name: host}
}

// attach adds a route to a virtual host. A route with no path matches every path.
func (s *fixture) attach(virtualHost string, route routing.Route) {
	route.VirtualHost = virtualHost
	route.Source = httpRouteOf(route.Host)
	route.Owner = "shop"
	if route.Path.Type == "" {
		route.Path = prefix("/")
	}
	route.Order = fmt.Sprintf("%06d", len(s.draft.Routes))
	s.draft.Routes[virtualHost+"/"+route.Order] = route
}

// namedBackend is an echo backend that answers with its name.
func (s *fixture) namedBackend(name string) []routing.WeightedBackend {
	if _, found := s.draft.Backends[name]; !found {
		s.draft.Backends[name] = s.echo(name)
	}
	return to(name)
}

// expectBackend checks which backend serves a request. If backend is empty, it expects a 404.
func (s *fixture) expectBackend(t *testing.T, backend string, r request) {
	t.Helper()
	if backend == "" {
		s.expect(t, http.StatusNotFound, r)
	} else {
		equal(t, fmt.Sprintf("the backend of %+v", r), s.served(t, r).Backend, backend)
	}
}

func (s *fixture) certificateNameOn(t *testing.T, port uint16, serverName string) string {
	t.Helper()
	conn := tls.Client(s.connect(t, anyone, port), insecureTLSConfig(serverName))
	must(t, conn.Handshake())
	return conn.ConnectionState().PeerCertificates[0].Subject.CommonName
}

func streamPath() routing.PathMatch { return routing.PathMatch{Type: routing.PathStream} }

func gatewayCases() []testCase {
	return []testCase{
		{"routes stay on their ports", gatewayPorts},
		{"listeners are isolated", listenerIsolation},
		{"TCP and UDP", gatewayStreams},
		{"passthrough", gatewayPassthrough},
		{"source ranges on requests", gatewayRequestRanges},
		{"source ranges on streams", gatewayStreamRanges},
	}
}

func gatewayPorts(s *fixture) check {
	plain := s.gatewayPort(routing.HTTP)
	secure := s.gatewayPort(routing.HTTPS)
	other := s.gatewayPort(routing.HTTP)
	web := s.addVirtualHost(routing.VirtualHost{Port: plain, Protocol: routing.HTTP})
	safe := s.addVirtualHost(routing.VirtualHost{Port: secure, Protocol: routing.HTTPS},
		issueCertificate(s.t, nil, "first", "secure.test", "moved.test"), issueCertificate(s.t, nil, "second", "both.test"))
	s.route("ingress.test", "/")
	s.attach(web, routing.Route{Host: "plain.test", Backends: s.namedBackend("plain")})
	s.attach(safe, routing.Route{Host: "secure.test", Backends: s.namedBackend("secure")})
	for _, each := range []string{web, safe} {
		s.attach(each, routing.Route{
			Host:     "both.test",
			Backends: s.namedBackend("both"),
			Filters:  []routing.Filter{{RequestHeaders: set("X-Team", "Shop")}},
		})
	}
	s.attach(web, routing.Route{
		Host:    "moved.test",
		Filters: []routing.Filter{{Redirect: &routing.Redirect{Status: http.StatusMovedPermanently, Scheme: "https", Port: 443}}},
	})
	s.attach(safe, routing.Route{Host: "moved.test", Backends: s.namedBackend("secure")})
	return func(t *testing.T) {
		for host, want := range map[string][2]string{
			"plain.test":   {"plain", ""},
			"secure.test":  {"", "secure"},
			"both.test":    {"both", "both"},
			"ingress.test": {},
		} {
			s.expectBackend(t, want[0], request{host: host, port: plain})
			s.expectBackend(t, want[1], request{host: host, port: secure, secure: true})
			s.expectBackend(t, "", request{host: host, port: other})
		}
		s.expectBackend(t, "", request{host: "secure.test"})
		s.expectBackend(t, "", request{host: "plain.test", secure: true})
		s.expectBackend(t, "echo", request{host: "ingress.test"})
		equal(t, "the header", s.served(t, request{host: "both.test", port: plain}).Header.Get("X-Team"), "Shop")
		moved := s.expect(t, http.StatusMovedPermanently, request{host: fmt.Sprint("moved.test:", plain), target: "/a%20b?c=d", port: plain})
		equal(t, "the location", moved.header.Get("Location"), "https://moved.test/a%20b?c=d")
		s.expectBackend(t, "secure", request{host: "moved.test", port: secure, secure: true})
		for host, name := range map[string]string{"secure.test": "first", "both.test": "second", "unknown.test": "first"} {
			equal(t, "the certificate for "+host, s.certificateNameOn(t, secure, host), name)
		}
	}
}

func listenerIsolation(s *fixture) check {
	port := s.gatewayPort(routing.HTTP)
	on := func(host string) string {
		return s.addVirtualHost(routing.VirtualHost{Port: port, Protocol: routing.HTTP, Host: host})
	}
	s.attach(on(""), routing.Route{Backends: s.namedBackend("any")})
	wild := on("*.wild.test")
	s.attach(wild, routing.Route{Host: "*.wild.test", Path: prefix("/shop"), Backends: s.namedBackend("wild")})
	s.attach(wild, routing.Route{
		Host:     "own.wild.test",
		Path:     routing.PathMatch{Type: routing.PathExact, Value: "/shop/cart"},
		Backends: s.namedBackend("own"),
	})
	on("empty.wild.test")
	return func(t *testing.T) {
		for _, each := range [][3]string{
			{"other.test", "/", "any"}, {"wild.test", "/shop", "any"}, {"a.wild.test", "/shop/x", "wild"}, {"a.b.wild.test", "/shop", "wild"},
			{"a.wild.test", "/shopping", ""}, {"a.b.wild.test", "/", ""}, {"empty.wild.test", "/shop", ""},
			{"own.wild.test", "/shop/cart", "own"}, {"own.wild.test", "/shop/cart/1", "wild"}, {"own.wild.test", "/", ""},
		} {
			s.expectBackend(t, each[2], request{host: each[0], target: each[1], port: port})
		}
	}
}

func gatewayStreams(s *fixture) check {
	tcp, udp := s.gatewayPort(routing.TCP), s.gatewayPort(routing.UDP)
	s.draft.Backends["older"] = s.tcp("older")
	s.draft.Backends["newer"] = s.tcp("newer")
	s.draft.Backends["datagrams"] = s.udp("datagrams")
	stream := s.addVirtualHost(routing.VirtualHost{Port: tcp, Protocol: routing.TCP})
	s.attach(stream, routing.Route{Path: streamPath(), Backends: append([]routing.WeightedBackend{{Name: "newer"}}, to("older")...)})
	s.attach(stream, routing.Route{Path: streamPath(), Backends: to("newer")})
	s.attach(s.addVirtualHost(routing.VirtualHost{Port: udp, Protocol: routing.UDP}),
		routing.Route{Path: streamPath(), Backends: to("datagrams")})
	return func(t *testing.T) {
		if s.provider.Has(features.TCPListeners) {
			equal(t, "the greeting", greeting(t, s.connect(t, anyone, tcp)), "older")
		} else {
			s.expectRouteFault(t, "", features.TCPListeners)
		}
		if !s.provider.Has(features.UDPListeners) {
			s.expectRouteFault(t, "", features.UDPListeners)
			return
		}
		direct := connectUDP(t, anyone, s.draft.Backends["datagrams"].Endpoints[0].Address.Port())
		equal(t, "the answer", exchange(t, connectUDP(t, anyone, udp), "x"), exchange(t, direct, "x"))
	}
}

func gatewayPassthrough(s *fixture) check {
	s.draft.Backends["inner"] = s.secureEcho("inner", issueCertificate(s.t, nil, "inner", "inner.test"))
	through := s.addVirtualHost(routing.VirtualHost{Port: s.secure, Protocol: routing.TLS, Host: "*.through.test", Passthrough: true})
	for _, host := range []string{"*.through.test", "taken.through.test"} {
		s.attach(through, routing.Route{Host: host, Path: streamPath(), Backends: to("inner")})
	}
	s.route("taken.through.test", "/")
	s.route("kept.through.test", "/")
	return func(t *testing.T) {
		for _, host := range []string{"a.through.test", "a.b.through.test", "taken.through.test"} {
			if s.provider.Has(features.Passthrough) {
				s.expectCertificates(t, map[string]string{host: "inner"})
				s.expectBackend(t, "inner", request{host: host, secure: true})
			} else {
				s.expectRouteFault(t, "*.through.test", features.Passthrough)
				s.expect(t, http.StatusServiceUnavailable, request{host: host, secure: true})
			}
		}
		s.expectBackend(t, "echo", request{host: "kept.through.test", secure: true})
		s.expectBackend(t, "echo", request{host: "taken.through.test"})
	}
}

// sharedPorts moves hosts from Ingresses to a Gateway, and back.
func sharedPorts(t *testing.T, s *fixture) {
	s.draft.Certificates["shop/old"] = issueCertificate(t, nil, "old", "moving.test")
	s.draft.Certificates["shop/kept"] = issueCertificate(t, nil, "kept", "staying.test")
	for _, host := range []string{"moving.test", "staying.test", "*.ingress.test", "staying.gateway.test"} {
		s.route(host, "/old")
	}
	s.add(routing.Route{Path: routing.PathMatch{Type: routing.PathFallback}, Backends: s.namedBackend("fallback")})
	before := func() {
		s.apply(t)
		s.expectBackend(t, "echo", request{host: "moving.test", target: "/old", secure: true})
		s.expectCertificates(t, map[string]string{"moving.test": "old"})
	}
	before()
	for _, name := range []string{
		s.addVirtualHost(routing.VirtualHost{Port: s.plain, Protocol: routing.HTTP}),
		s.addVirtualHost(routing.VirtualHost{Port: s.secure, Protocol: routing.HTTPS}, issueCertificate(t, nil, "new", "moving.test")),
	} {
		for _, host := range []string{"moving.test", "one.ingress.test", "*.gateway.test", ""} {
			s.attach(name, routing.Route{Host: host, Path: prefix("/new"), Backends: s.namedBackend("gateway")})
		}
	}
	s.apply(t)
	for _, each := range [][3]string{
		{"moving.test", "/new", "gateway"}, {"moving.test", "/old", ""}, {"staying.test", "/old", "echo"}, {"staying.test", "/new", "fallback"},
		{"one.ingress.test", "/old", ""}, {"two.ingress.test", "/old", "echo"}, {"two.ingress.test", "/new", "fallback"},
		{"a.gateway.test", "/new", "gateway"}, {"staying.gateway.test", "/new", "fallback"},
		{"other.test", "/new", "gateway"}, {"other.test", "/", ""},
	} {
		for _, secure := range []bool{false, true} {
			s.expectBackend(t, each[2], request{host: each[0], target: each[1], secure: secure})
		}
	}
	s.expectCertificates(t, map[string]string{"moving.test": "new", "staying.test": "kept"})
	s.draft.VirtualHosts, s.draft.Routes = nil, s.draft.IngressRoutes()
	before()
}
