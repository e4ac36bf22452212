package contract

import (
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/pires/go-proxyproto"

	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/features"
	"github.com/berth-lb/berth/test/certtest"
)

func passthrough(s *fixture) featureUse {
	s.draft.Backends["inner"] = s.secureEcho("inner", issueCertificate(s.t, nil, "inner", "through.test"))
	pass := func(host string, filters ...routing.Filter) {
		s.add(routing.Route{Host: host, Path: routing.PathMatch{Type: routing.PathPassthrough}, Backends: to("inner"), Filters: filters})
	}
	pass("through.test")
	pass("*.through.test")
	pass("narrow.test", allow(insider))
	s.route("own.through.test", "/")
	return featureUse{hosts: []string{"through.test", "narrow.test"}, works: func(t *testing.T) {
		for _, host := range []string{"through.test", "a.through.test"} {
			equal(t, "the certificate of "+host, s.servedCertificate(t, host).Subject.CommonName, "inner")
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

func proxyProtocolIn(s *fixture) featureUse {
	const host, client = "behind.test", "192.0.2.7"
	s.route(host, "/", allow(client))
	s.draft.Backends["behind"] = s.tcp("behind")
	plain := s.listener(routing.Listener{Name: "behind-http", Protocol: routing.HTTP, ProxyProtocol: true})
	secure := s.listener(routing.Listener{Name: "behind-https", Protocol: routing.HTTPS, ProxyProtocol: true})
	stream := s.listener(routing.Listener{Name: "behind-tcp", Protocol: routing.TCP, ProxyProtocol: true, Backend: "behind"})
	return featureUse{listeners: []uint16{plain, secure, stream}, works: func(t *testing.T) {
		announce := func(from string, port uint16, version byte) net.Conn {
			conn := s.connect(t, from, port)
			// A client that is turned away may fail here already, and then fails to read too.
			_, _ = proxyproto.HeaderProxyFromAddrs(version, &net.TCPAddr{IP: net.ParseIP(client), Port: 4000}, conn.RemoteAddr()).WriteTo(conn)
			return conn
		}
		for _, version := range []byte{1, 2} {
			for _, conn := range []net.Conn{
				announce(trusted, plain, version), tls.Client(announce(trusted, secure, version), insecureTLSConfig(host)),
			} {
				got, err := request{host: host}.sendOn(conn)
				must(t, err)
				equal(t, "the status and the client", fmt.Sprint(got.status, " ", got.seen.Header.Get("X-Real-IP")), "200 "+client)
			}
			conn := announce(trusted, stream, version)
			equal(t, "the greeting", greeting(t, conn), "behind")
			equal(t, "the first bytes after the header", exchange(t, conn, "x"), "x")
			if got, _ := (request{host: host}).sendOn(announce(anyone, plain, version)); got.seen.Backend != "" {
				t.Errorf("a version %d header from an untrusted peer was believed", version)
			}
		}
	}}
}

func proxyProtocolToHTTP(s *fixture) featureUse {
	hosts := []string{"announced1.test", "announced2.test"}
	for i, host := range hosts {
		backend := s.webOn(&proxyproto.Listener{Listener: s.listen()}, echoHandler(host))
		backend.ProxyProtocol = uint8(i + 1)
		s.host(host, backend)
	}
	return featureUse{hosts: hosts, works: func(t *testing.T) {
		for _, host := range hosts {
			// Use two clients, because a reused backend connection would still name the first.
			for _, from := range []string{insider, "127.0.0.3"} {
				peer, _, _ := strings.Cut(s.served(t, request{host: host, from: from}).Peer, ":")
				equal(t, "the peer at "+host, peer, from)
			}
		}
	}}
}

func proxyProtocolToTCP(s *fixture, version uint8) featureUse {
	backend := s.tcpOn(&proxyproto.Listener{Listener: s.listen()}, func(conn net.Conn) string {
		if header := conn.(*proxyproto.Conn).ProxyHeader(); header != nil {
			return fmt.Sprint(header.Version, " ", header.SourceAddr)
		}
		return "no header"
	})
	backend.ProxyProtocol = version
	port := s.stream(fmt.Sprint("announced", version), routing.TCP, backend)
	return featureUse{listeners: []uint16{port}, works: func(t *testing.T) {
		conn := s.connect(t, insider, port)
		_, err := io.WriteString(conn, "hello")
		must(t, err)
		equal(t, "the version and the peer", greeting(t, conn), fmt.Sprint(version, " ", conn.LocalAddr()))
	}}
}

func backendTLS(s *fixture) featureUse {
	const name = "store.shop.svc"
	ca, other := certtest.NewCA(s.t, "ours", nil, nil), certtest.NewCA(s.t, "theirs", nil, nil)
	// All hosts share one endpoint. This shows that a route that verifies never reuses an unverified connection.
	backend := s.secureEcho("secure", issueCertificate(s.t, ca, "store", name))
	var hosts []string
	add := func(host string, http2 bool, settings routing.BackendTLS) {
		backend.TLS = &settings
		backend.HTTP2 = http2
		hosts = append(hosts, host)
		s.host(host, backend)
	}
	add("unverified.test", false, routing.BackendTLS{ServerName: name})
	add("verified.test", false, routing.BackendTLS{ServerName: name, CA: ca.Certificate})
	add("verified2.test", s.provider.Has(features.HTTP2Backends), routing.BackendTLS{ServerName: name, CA: ca.Certificate})
	add("wrong-ca.test", false, routing.BackendTLS{ServerName: name, CA: other.Certificate})
	add("wrong-name.test", false, routing.BackendTLS{ServerName: "other.shop.svc", CA: ca.Certificate})
	return featureUse{hosts: hosts, works: func(t *testing.T) {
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

// externalName checks that a provider refuses an ExternalName that resolves to the node itself.
// A test on loopback cannot show a name being followed.
func externalName(s *fixture) featureUse {
	const host = "external.test"
	s.host(host, routing.Backend{
		External: &routing.ExternalName{Host: "localhost", Port: s.draft.Backends["echo"].Endpoints[0].Address.Port()},
	})
	return featureUse{hosts: []string{host}, works: func(t *testing.T) {
		s.await(t, "the log to say why the name is not followed", func() bool {
			s.expect(t, http.StatusServiceUnavailable, request{host: host})
			return t.Failed() || strings.Contains(s.log.String(), "loopback")
		})
	}}
}
