package contract

import (
	"crypto/tls"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/pires/go-proxyproto"

	"github.com/berth-lb/berth/internal/provider"
	"github.com/berth-lb/berth/internal/proxy/certtest"
	"github.com/berth-lb/berth/internal/routing"
)

// use is what a table asks of a feature. Without the feature, its hosts and listeners must be closed.
type use struct {
	hosts []string
	// target is the path to ask the hosts for, if not /.
	target    string
	listeners []uint16
	works     check
	// instead, if set, is what a provider without the feature does in place of closing anything.
	instead check
	// always, if set, is the most that a provider without the feature still serves.
	always check
}

func featureClauses() []clause {
	uses := map[provider.Feature]func(*site) use{
		provider.Passthrough:          passthrough,
		provider.ProxyProtocolIn:      proxyProtocolIn,
		provider.ProxyProtocolToHTTP:  proxyProtocolToHTTP,
		provider.ProxyProtocol1Stream: func(s *site) use { return proxyProtocolToTCP(s, 1) },
		provider.ProxyProtocol2Stream: func(s *site) use { return proxyProtocolToTCP(s, 2) },
		provider.BackendTLS:           backendTLS,
		provider.ExternalName:         externalName,
		provider.LeastRequests:        leastRequests,
		provider.HashClient:           hashClient,
		provider.HashRequest:          hashRequest,
		provider.StreamBalance:        streamBalance,
		provider.HealthCheckHTTP:      healthCheckHTTP,
		provider.HealthCheckStream:    healthCheckStream,
		provider.LongPaths:            longPaths,
		provider.LongHeaders:          longHeaders,
		provider.RedirectKeepsGET:     redirectKeepsGET,
		provider.LastResortOnFailure:  lastResortOnFailure,
		provider.TCPListeners:         tcpListeners,
		provider.UDPListeners:         udpListeners,
		provider.HTTP2Backends:        http2Backends,
		provider.SourceRanges:         sourceRanges,
		provider.ReplacePrefix:        closing("rewrite.test", "/api", replacePrefix),
		provider.Weights:              closing("weights.test", "/", weights),
		provider.IdleTimeouts:         closing("idle.test", "/silent", idleTimeout),
		provider.RedirectPort:         closing("high.test", "/", redirectPort),
		provider.AnyText:              anyText,
		provider.TrustedProxies:       trustedProxies,
		provider.AccessLog:            accessLogOff,
		provider.RetryRefused:         retryRefused,
		provider.ServesWhileAllFail:   servesWhileAllFail,
		provider.DecodedPaths:         decodedPaths,
		provider.OneLabelWildcards:    oneLabelWildcards,
		provider.AnyPortInHost:        anyPortInHost,
		provider.ForwardedHeaders:     forwardedHeaders,
	}
	maps.Copy(uses, annotationUses())
	maps.Copy(uses, gatewayUses())
	var clauses []clause
	for _, feature := range provider.Features() {
		clauses = append(clauses, clause{string(feature), func(s *site) check {
			if uses[feature] == nil {
				return func(t *testing.T) { t.Errorf("the suite has no check of %q; add one to featureClauses", feature) }
			}
			asked := uses[feature](s)
			for _, host := range asked.hosts {
				s.route(host, "/neighbour")
			}
			if !s.provider.Has(feature) && asked.instead != nil {
				return asked.instead
			}
			if !s.provider.Has(feature) {
				return func(t *testing.T) {
					if s.refuses(t, feature, asked); asked.always != nil {
						asked.always(t)
					}
				}
			}
			return func(t *testing.T) {
				for _, refusal := range s.refusals {
					if strings.Contains(refusal.Message, "no "+string(feature)+";") {
						t.Errorf("a declared feature is refused: %s", refusal.Message)
					}
				}
				asked.works(t)
			}
		}})
	}
	return clauses
}

// closing is a check whose route on a host is closed without the feature.
func closing(host, target string, prepare func(*site) check) func(*site) use {
	return func(s *site) use { return use{hosts: []string{host}, target: target, works: prepare(s)} }
}

func (s *site) refuses(t *testing.T, feature provider.Feature, asked use) {
	told := func(source, subject string) {
		t.Helper()
		// A provider that has no such listeners says that, and not what else it lacks.
		feature := feature
		if source == "" && feature != provider.ProxyProtocolIn && feature != provider.UDPListeners && !s.provider.Has(provider.TCPListeners) {
			feature = provider.TCPListeners
		}
		if !slices.ContainsFunc(s.refusals, func(refusal provider.Refusal) bool {
			_, remedy, named := strings.Cut(refusal.Message, string(feature))
			return refusal.Source == source && strings.Contains(refusal.Message, subject) && named &&
				slices.ContainsFunc(provider.All(), func(other provider.Provider) bool { return other.Has(feature) && strings.Contains(remedy, other.Name) })
		}) {
			t.Errorf("no refusal of %s names %q and a provider that has it: %v", subject, feature, s.refusals)
		}
	}
	for _, host := range asked.hosts {
		told(sourceOf(host), host)
		s.expect(t, http.StatusServiceUnavailable, request{host: host, target: asked.target, secure: true, from: insider})
		s.served(t, request{host: host, target: "/neighbour"})
	}
	for _, listener := range s.draft.Listeners {
		if listener.Protocol != routing.UDP && slices.Contains(asked.listeners, listener.Port) {
			told("", listener.Name)
			s.turnedAway(t, listener.Port)
		} else if feature == provider.UDPListeners && slices.Contains(asked.listeners, listener.Port) {
			told("", listener.Name)
		}
	}
}

// secureEcho speaks TLS with a pair, and HTTP/1.1 or HTTP/2 inside.
func (s *site) secureEcho(name string, pair routing.Certificate) routing.Backend {
	parsed, err := tls.X509KeyPair(pair.Chain, pair.Key)
	must(s.t, err)
	return s.webOn(tls.NewListener(s.listen(), &tls.Config{Certificates: []tls.Certificate{parsed}, NextProtos: []string{"h2", "http/1.1"}}), echoing(name))
}

func passthrough(s *site) use {
	s.draft.Backends["inner"] = s.secureEcho("inner", issue(s.t, nil, "inner", "through.test"))
	pass := func(host string, filters ...routing.Filter) {
		s.add(routing.Route{Host: host, Path: routing.PathMatch{Type: routing.PathPassthrough}, Backends: to("inner"), Filters: filters})
	}
	pass("through.test")
	pass("*.through.test")
	pass("narrow.test", allow(insider))
	s.route("own.through.test", "/")
	return use{hosts: []string{"through.test", "narrow.test"}, works: func(t *testing.T) {
		for _, host := range []string{"through.test", "a.through.test"} {
			equal(t, "the certificate of "+host, s.shown(t, host).Subject.CommonName, "inner")
			got := s.served(t, request{host: host, secure: true})
			equal(t, "the backend, and what the proxy added", got.Backend+got.Header.Get("X-Forwarded-For"), "inner")
		}
		got := s.served(t, request{host: "own.through.test", secure: true, from: insider})
		equal(t, "a host with routes of its own, and its client", got.Backend+" "+got.Header.Get("X-Real-IP"), "echo "+insider)
		equal(t, "the backend of an allowed client", s.served(t, request{host: "narrow.test", secure: true, from: insider}).Backend, "inner")
		if got, err := s.try(request{host: "narrow.test", secure: true}); got.seen.Backend != "" || timedOut(err) {
			t.Errorf("a client outside the ranges got %d, %v", got.status, err)
		}
	}}
}

func proxyProtocolIn(s *site) use {
	const host, client = "behind.test", "192.0.2.7"
	s.route(host, "/", allow(client))
	s.draft.Backends["behind"] = s.tcp("behind")
	plain := s.listener(routing.Listener{Name: "behind-http", Protocol: routing.HTTP, ProxyProtocol: true})
	secure := s.listener(routing.Listener{Name: "behind-https", Protocol: routing.HTTPS, ProxyProtocol: true})
	stream := s.listener(routing.Listener{Name: "behind-tcp", Protocol: routing.TCP, ProxyProtocol: true, Backend: "behind"})
	return use{listeners: []uint16{plain, secure, stream}, works: func(t *testing.T) {
		announce := func(from string, port uint16, version byte) net.Conn {
			conn := s.connect(t, from, port)
			// A client that is turned away may fail here already, and then fails to read too.
			_, _ = proxyproto.HeaderProxyFromAddrs(version, &net.TCPAddr{IP: net.ParseIP(client), Port: 4000}, conn.RemoteAddr()).WriteTo(conn)
			return conn
		}
		for _, version := range []byte{1, 2} {
			for _, conn := range []net.Conn{announce(trusted, plain, version), tls.Client(announce(trusted, secure, version), unverified(host))} {
				got, err := request{host: host}.over(conn)
				must(t, err)
				equal(t, "the status and the client", fmt.Sprint(got.status, " ", got.seen.Header.Get("X-Real-IP")), "200 "+client)
			}
			conn := announce(trusted, stream, version)
			equal(t, "the greeting", greeting(t, conn), "behind")
			equal(t, "the first bytes after the header", exchange(t, conn, "x"), "x")
			if got, _ := (request{host: host}).over(announce(anyone, plain, version)); got.seen.Backend != "" {
				t.Errorf("a version %d header from an untrusted peer was believed", version)
			}
		}
	}}
}

func proxyProtocolToHTTP(s *site) use {
	hosts := []string{"announced1.test", "announced2.test"}
	for i, host := range hosts {
		backend := s.webOn(&proxyproto.Listener{Listener: s.listen()}, echoing(host))
		backend.ProxyProtocol = uint8(i + 1)
		s.host(host, backend)
	}
	return use{hosts: hosts, works: func(t *testing.T) {
		for _, host := range hosts {
			// A pooled connection would name the client before.
			for _, from := range []string{insider, "127.0.0.3"} {
				peer, _, _ := strings.Cut(s.served(t, request{host: host, from: from}).Peer, ":")
				equal(t, "the peer at "+host, peer, from)
			}
		}
	}}
}

func proxyProtocolToTCP(s *site, version uint8) use {
	backend := s.tcpOn(&proxyproto.Listener{Listener: s.listen()}, func(conn net.Conn) string {
		if header := conn.(*proxyproto.Conn).ProxyHeader(); header != nil {
			return fmt.Sprint(header.Version, " ", header.SourceAddr)
		}
		return "no header"
	})
	backend.ProxyProtocol = version
	port := s.stream(fmt.Sprint("announced", version), routing.TCP, backend)
	return use{listeners: []uint16{port}, works: func(t *testing.T) {
		conn := s.connect(t, insider, port)
		_, err := io.WriteString(conn, "hello")
		must(t, err)
		equal(t, "the version and the peer", greeting(t, conn), fmt.Sprint(version, " ", conn.LocalAddr()))
	}}
}

func backendTLS(s *site) use {
	const name = "store.shop.svc"
	ca, other := certtest.NewCA(s.t, "ours", nil, nil), certtest.NewCA(s.t, "theirs", nil, nil)
	// One endpoint serves them all, so a connection that was pooled unverified must not serve a route that verifies.
	backend := s.secureEcho("secure", issue(s.t, ca, "store", name))
	var hosts []string
	add := func(host string, http2 bool, settings routing.BackendTLS) {
		backend.TLS, backend.HTTP2, hosts = &settings, http2, append(hosts, host)
		s.host(host, backend)
	}
	add("unverified.test", false, routing.BackendTLS{ServerName: name})
	add("verified.test", false, routing.BackendTLS{ServerName: name, CA: ca.Certificate})
	add("verified2.test", s.provider.Has(provider.HTTP2Backends), routing.BackendTLS{ServerName: name, CA: ca.Certificate})
	add("wrong-ca.test", false, routing.BackendTLS{ServerName: name, CA: other.Certificate})
	add("wrong-name.test", false, routing.BackendTLS{ServerName: "other.shop.svc", CA: ca.Certificate})
	return use{hosts: hosts, works: func(t *testing.T) {
		for host, proto := range map[string]string{"unverified.test": "HTTP/1.1", "verified.test": "HTTP/1.1", "verified2.test": "HTTP/2.0"} {
			got := s.served(t, request{host: host})
			equal(t, "the protocol, server name and Host", got.Proto+" "+got.ServerName+" "+got.Host, proto+" "+name+" "+host)
		}
		for _, host := range []string{"wrong-ca.test", "wrong-name.test"} {
			if got := s.send(t, request{host: host}); got.status < http.StatusInternalServerError {
				t.Errorf("%s: got %d, want a server error", host, got.status)
			}
		}
	}}
}

// On loopback only the guard can be shown: a provider that follows names must not follow one to the node itself.
func externalName(s *site) use {
	const host = "external.test"
	s.host(host, routing.Backend{External: &routing.ExternalName{Host: "localhost", Port: s.draft.Backends["echo"].Endpoints[0].Address.Port()}})
	return use{hosts: []string{host}, works: func(t *testing.T) {
		s.await(t, "the log to say why the name is not followed", func() bool {
			s.expect(t, http.StatusServiceUnavailable, request{host: host})
			return t.Failed() || strings.Contains(s.log.String(), "loopback")
		})
	}}
}
