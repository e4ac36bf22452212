package contract

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"golang.org/x/crypto/bcrypt"

	"github.com/berth-lb/berth/internal/base/secret"
	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/features"
	"github.com/berth-lb/berth/test/certtest"
)

// These are hashes of "password", made by openssl.
const (
	apr1Hash  = "$apr1$saltsalt$yAAkm4libquA.ZWLHbSBq/"
	sha1Hash  = "{SHA}W6ph5Mm5Pz8GgiULbPgzG37mj9g="
	cryptHash = "$5$saltsalt$gOjOtoMpVhru2uyjeJSEc/JaLQWOXMNmlOnj6T4AtC."
)

// accessCases lists the cases for access rules and for TLS to backends.
func accessCases() []annotationCase {
	basic, secured := []features.Feature{features.BasicAuth}, []features.Feature{features.BackendTLS}
	return []annotationCase{
		{features.DenyRanges, func(on annotationHost) check {
			on.app(routing.Filter{DenyRanges: &routing.DenyRanges{Deny: append(singleAddressRange(anyone), singleAddressRange("192.0.2.7")...)}})
			on.rule(routing.PathPrefix, "/")
			return func(t *testing.T) {
				on.served(t, request{host: on.name, target: "/app", from: insider})
				on.expect(t, http.StatusForbidden, on.get("/app", "X-Forwarded-For: 192.0.2.8"))
				for client, status := range map[string]int{"192.0.2.7": http.StatusForbidden, "192.0.2.6": http.StatusOK} {
					on.expect(t, status, request{host: on.name, target: "/app", from: trusted, header: []string{"X-Forwarded-For: " + client}})
				}
				on.expectNoBypass(t)
			}
		}, nil},
		{features.BasicAuth, func(on annotationHost) check { return on.checkLogin(apr1Hash, sha1Hash) }, nil},
		{features.Bcrypt, func(on annotationHost) check {
			hash, err := bcrypt.GenerateFromPassword([]byte("password"), bcrypt.MinCost)
			must(on.t, err)
			return on.checkLogin(string(hash))
		}, basic},
		{features.RareHashes, func(on annotationHost) check { return on.checkLogin(cryptHash) }, basic},
		{features.AnyAuth, filtered(func(t *testing.T, on annotationHost) {
			on.served(t, request{host: on.name, target: "/app", from: insider})
			on.expect(t, http.StatusUnauthorized, on.get("/app"))
		}, routing.Filter{
			Authentication: &routing.Authentication{Basic: users(sha1Hash), Any: true, Ranges: singleAddressRange(insider)},
		}), basic},
		{features.ExternalAuth, externalAuth, nil},
		{features.ClientCertificates, clientCertificates, nil},
		{features.BackendCertificate, func(on annotationHost) check {
			pair := issueCertificate(on.t, nil, "proxy")
			return on.checkBackendHandshake(routing.BackendTLS{Chain: pair.Chain, Key: pair.Key}, "proxy inner.test TLS 1.3")
		}, secured},
		{features.BackendHandshake, func(on annotationHost) check {
			return on.checkBackendHandshake(routing.BackendTLS{NoSNI: true, Depth: 1}, "  TLS 1.3")
		}, secured},
		{features.BackendCiphers, func(on annotationHost) check {
			return on.checkBackendHandshake(routing.BackendTLS{MaxVersion: tls.VersionTLS12}, " inner.test TLS 1.2")
		}, secured},
		{features.BackendRoots, func(on annotationHost) check {
			on.checkBackendHandshake(routing.BackendTLS{PublicRoots: true}, "")
			return func(t *testing.T) { on.expect(t, http.StatusBadGateway, on.get("/app")) }
		}, secured},
	}
}

// protectedPatterns checks that an access rule on a path pattern keeps clients out.
// A provider may enforce the rule or close the route.
func protectedPatterns(s *fixture) check {
	var hosts []annotationHost
	for kind, path := range map[routing.PathType]string{routing.PathRegex: "/a.p", routing.PathBegins: "/app"} {
		on := annotationHost{s, "guarded-" + strings.ToLower(string(kind)) + ".test"}
		s.draft.Backends[on.name] = s.draft.Backends["echo"]
		on.rule(kind, path, allow(insider))
		on.rule(routing.PathPrefix, "/")
		hosts = append(hosts, on)
	}
	return func(t *testing.T) {
		for _, on := range hosts {
			for _, target := range []string{"/app", "/apps/1", "/%61pp", "//app", "/%2Fapp", "/;a/app", "/%5Capp", "/x/..%2Fapp"} {
				if got := on.send(t, on.get(target)).seen; got.Backend != "" {
					t.Errorf("%s%s reached the backend as %s", on.name, target, got.Target)
				}
			}
			if s.provider.Has(features.RegexPaths) {
				on.served(t, request{host: on.name, target: "/app", from: insider})
				for _, target := range []string{"/other", "/other/a%2Fb", "/other;a"} {
					on.served(t, on.get(target))
				}
			}
		}
		if s.provider.Has(features.RegexPaths) {
			if got := s.send(t, request{host: "guarded-regex.test", target: "/%2FAPP"}).seen; got.Backend != "" {
				t.Errorf("/%%2FAPP reached the backend as %s", got.Target)
			}
		}
	}
}

// neighboursPatterns checks that a difficult path of one namespace does not break another namespace's routes on the same host.
func neighboursPatterns(s *fixture) check {
	paths := []routing.PathMatch{
		{Type: routing.PathRegex, Value: `/blue/\d\b`},
		{Type: routing.PathRegex, Value: `/blue/.{900}`}, // Too large for PCRE.
		{Type: routing.PathPrefix, Value: "/blue/" + strings.Repeat("long", 100)},
	}
	host := func(i int) string { return fmt.Sprintf("neighbours%d.test", i) }
	for i, path := range paths {
		s.add(routing.Route{Host: host(i), Owner: "blue", Path: path, Backends: to("echo")})
		s.add(routing.Route{Host: host(i), Owner: "red", Path: prefix("/"), Backends: to("echo")})
		if s.provider.Has(features.RegexPaths) {
			s.add(routing.Route{Host: host(i), Owner: "red", Path: routing.PathMatch{Type: routing.PathRegex, Value: "/r.d"}, Backends: to("echo")})
		}
	}
	return func(t *testing.T) {
		for i := range paths {
			for _, target := range []string{"/", "/red", "/red/a%2Fb"} {
				s.served(t, request{host: host(i), target: target})
			}
		}
	}
}

// expectNoBypass checks that no other spelling of /app avoids the access rule by matching the route for /.
func (on annotationHost) expectNoBypass(t *testing.T) {
	for _, target := range []string{"/%61pp", "//app", "/app%2F1", "/app;a", "/x/..%2Fapp"} {
		if got := on.send(t, on.get(target)).seen; got.Backend != "" {
			t.Errorf("%s reached the backend as %s", target, got.Target)
		}
	}
	on.served(t, on.get("/other"))
}

// users returns basic auth with one user for each hash.
// The realm is "off" on purpose, because nginx reads that word as "ask for no password".
func users(hashes ...string) *routing.BasicAuth {
	auth := &routing.BasicAuth{Realm: "off", Users: map[string]secret.Bytes{}}
	for i, hash := range hashes {
		auth.Users[fmt.Sprint("user", i)] = secret.Bytes(hash)
	}
	return auth
}

// checkLogin protects /app with basic auth, and returns a check that only the right user and password get in.
func (on annotationHost) checkLogin(hashes ...string) check {
	login := routing.Filter{Authentication: &routing.Authentication{Basic: users(hashes...)}}
	on.app(login)
	on.rule(routing.PathPrefix, "/")
	as := func(pair string) request {
		return on.get("/app", "Authorization: Basic "+base64.StdEncoding.EncodeToString([]byte(pair)))
	}
	return func(t *testing.T) {
		if on.expect(t, http.StatusUnauthorized, on.get("/app")).header.Get("WWW-Authenticate") == "" {
			t.Error("the 401 asks for no password")
		}
		for i := range hashes {
			equal(t, "Authorization at the backend", on.served(t, as(fmt.Sprint("user", i, ":password"))).Header.Get("Authorization"), "")
			on.expect(t, http.StatusUnauthorized, as(fmt.Sprint("user", i, ":other")))
		}
		on.expect(t, http.StatusUnauthorized, as("other:password"))
		on.expectNoBypass(t)
	}
}

func externalAuth(on annotationHost) check {
	on.draft.Backends["judge"] = on.web(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-User", "judged")
		if r.Header.Get("X-Token") != "good" {
			w.WriteHeader(http.StatusUnauthorized)
		}
	})
	on.app(routing.Filter{Authentication: &routing.Authentication{External: &routing.ExternalAuth{
		Backend: "judge", Host: template("judge.test"), Target: template("/"), Copy: []string{"X-User"},
	}}})
	return func(t *testing.T) {
		on.expect(t, http.StatusUnauthorized, on.get("/app"))
		equal(t, "X-User", fmt.Sprint(on.served(t, on.get("/app", "X-Token: good", "X-User: own")).Header["X-User"]), "[judged]")
	}
}

func clientCertificates(on annotationHost) check {
	ca := certtest.NewCA(on.t, "clients", nil, func(c *x509.Certificate) { c.ExtKeyUsage = nil })
	leaf := certtest.NewCA(on.t, "client", ca, func(c *x509.Certificate) {
		c.IsCA = false
		c.KeyUsage = x509.KeyUsageDigitalSignature
		c.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}
	})
	on.app(routing.Filter{ClientCertificate: &routing.ClientCertificate{CA: ca.Certificate, Depth: 1}})
	return func(t *testing.T) {
		on.expect(t, http.StatusBadRequest, request{host: on.name, target: "/app", secure: true})
		pair, err := tls.X509KeyPair(leaf.Certificate, leaf.Key)
		must(t, err)
		config := insecureTLSConfig(on.name)
		config.Certificates = []tls.Certificate{pair}
		got, err := on.get("/app").sendOn(tls.Client(on.connect(t, anyone, on.secure), config))
		must(t, err)
		equal(t, "ssl-client-verify", got.seen.Header.Get("Ssl-Client-Verify"), "SUCCESS")
	}
}

// checkBackendHandshake routes /app to a TLS backend.
// Its check compares want with the client name, server name and TLS version that the backend saw.
func (on annotationHost) checkBackendHandshake(settings routing.BackendTLS, want string) check {
	own := issueCertificate(on.t, nil, "inner", "inner.test")
	pair, err := tls.X509KeyPair(own.Chain, own.Key)
	must(on.t, err)
	listener := tls.NewListener(on.listen(), &tls.Config{Certificates: []tls.Certificate{pair}, ClientAuth: tls.RequestClientCert})
	backend := on.webOn(listener, func(w http.ResponseWriter, r *http.Request) {
		client := ""
		if len(r.TLS.PeerCertificates) > 0 {
			client = r.TLS.PeerCertificates[0].Subject.CommonName
		}
		w.Header().Set("X-Handshake", "="+client+" "+r.TLS.ServerName+" "+tls.VersionName(r.TLS.Version))
	})
	settings.ServerName, backend.TLS = "inner.test", &settings
	on.draft.Backends[on.name] = backend
	on.app()
	return func(t *testing.T) {
		equal(t, "the handshake", on.expect(t, http.StatusOK, on.get("/app")).header.Get("X-Handshake"), "="+want)
	}
}
