package builtin

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/berth-lb/berth/internal/base/secret"
	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/test/certtest"
)

func basicLogin(password string) routing.Filter {
	return routing.Filter{Authentication: &routing.Authentication{
		Basic: &routing.BasicAuth{Users: map[string]secret.Bytes{"u": secret.Bytes("{PLAIN}" + password)}},
	}}
}

// getWithLogin sends a request target exactly as it is written, with user "u" and password "p".
func (r *rig) getWithLogin(host, target string) reply {
	return r.send("GET " + target + " HTTP/1.1\r\nHost: " + host + "\r\nAuthorization: Basic dTpw\r\n\r\n").reply()
}

func TestNoSpellingOfAPathBypassesBasicAuth(t *testing.T) {
	table := withRoute(tableTo(echo(t, "app")), "/admin", basicLogin("other"))
	keys := routeTo("", "app")
	keys.Path, keys.Filters = routing.PathMatch{Type: routing.PathRegex, Value: "/users/[^/]+/keys"}, []routing.Filter{basicLogin("other")}
	table.Routes["keys"] = keys
	for _, prefix := range []string{"/", "/api"} {
		same := routeTo(prefix, "app")
		same.Host, same.Filters = "same.test", []routing.Filter{basicLogin("p")}
		table.Routes["same"+prefix] = same
	}
	r := newRig(t, table)
	for target, want := range map[string]int{
		"/admin": 401, "//admin": 403, "/admin%2Fx": 403, "/admin;x": 403, "/x/..%2Fadmin": 403, "/users/a%2Fb//keys": 403, "/USERS//a/keys": 403,
		"/x//y": 200, "/users/a%2Fb": 200,
	} {
		if got := r.getWithLogin("app.test", target); got.status != want {
			t.Errorf("%s got %d", target, got.status)
		}
	}
	for _, target := range []string{"//api", "/api%2Fx", "/api;x", "/x/..%2Fapi"} {
		if got := r.getWithLogin("same.test", target); got.status != 200 {
			t.Errorf("with one login throughout, %s got %d", target, got.status)
		}
	}
}

func TestExternalAuthIsAskedOnOneConnection(t *testing.T) {
	peers := make(chan string, 8)
	auth := endpointOf(t, func(w http.ResponseWriter, r *http.Request) {
		peers <- r.RemoteAddr
		w.Header().Set("X-User", "ann")
		if r.Header.Get("Token") != "good" {
			w.WriteHeader(http.StatusUnauthorized)
		}
		_, _ = io.WriteString(w, "a body")
	})
	table := withFilters(withBackend(tableTo(echo(t, "app")), "auth", auth), routing.Filter{Authentication: &routing.Authentication{
		External: &routing.ExternalAuth{
			Backend: "auth", Host: routing.Literal("auth.test"), Target: routing.Literal("/"), Copy: []string{"X-User"},
		},
	}})
	r := newRig(t, table)
	for _, url := range bothURLs() {
		got := r.doWithHeaders("POST", url, strings.NewReader("body"), "Token", "good")
		if got.echoed.Body != "body" || got.echoed.Header.Get("X-User") != "ann" {
			t.Errorf("got %d %+v", got.status, got.echoed)
		}
		if got := r.get(url); got.status != 401 {
			t.Errorf("got %d with no token", got.status)
		}
	}
	for first := <-peers; len(peers) > 0; {
		if next := <-peers; next != first {
			t.Errorf("auth requests came from %s and %s", first, next)
		}
	}
	r.apply(withBackend(table, "auth"))
	if got := r.get("http://app.test/"); got.status != 500 || !strings.Contains(r.logs.String(), "no ready endpoints") {
		t.Errorf("with no auth service: %d, and the log is %s", got.status, r.logs.String())
	}
}

func (r *rig) overTLS(config *tls.Config, host string) (int, tls.ConnectionState) {
	conn := tls.Client(r.sendTo(443, "").Conn, config)
	must(io.WriteString(conn, "GET / HTTP/1.1\r\nHost: "+host+"\r\nConnection: close\r\n\r\n"))
	var status int
	text, _ := io.ReadAll(conn)
	must(fmt.Sscanf(string(text), "HTTP/1.1 %d", &status))
	return status, conn.ConnectionState()
}

func withHost(table *routing.Table, host string, filters ...routing.Filter) *routing.Table {
	route := routeTo("/", "app")
	route.Host, route.Filters = host, filters
	table.Routes[host] = route
	return table
}

// oneSession is a session cache that offers the same TLS session to every host.
type oneSession struct{ tls.ClientSessionCache }

func (s oneSession) Get(string) (*tls.ClientSessionState, bool) { return s.ClientSessionCache.Get("") }

func (s oneSession) Put(_ string, state *tls.ClientSessionState) { s.ClientSessionCache.Put("", state) }

func TestOnlyItsHostAsksForACertificate(t *testing.T) {
	ca := certtest.NewCA(t, "clients", nil, nil)
	pair := clientCertFrom(t, ca)
	r := newRig(t, withHost(tableTo(echo(t, "app")), "*.test", routing.Filter{
		ClientCertificate: &routing.ClientCertificate{CA: ca.Certificate, Depth: 1},
	}))
	for _, version := range []uint16{tls.VersionTLS12, tls.VersionTLS13} {
		sessions := oneSession{tls.NewLRUClientSessionCache(1)}
		for _, test := range []struct {
			name, host     string
			show           *tls.Certificate
			asked, resumed bool
			status         int
		}{
			{"app.test", "app.test", &pair, false, false, 200},
			{"app.test", "vault.test", &pair, false, true, 421},
			{"vault.test", "vault.test", &pair, true, false, 200},
			{"vault.test", "vault.test", &tls.Certificate{}, true, false, 400},
		} {
			asked := false
			status, state := r.overTLS(&tls.Config{
				ServerName: test.name, InsecureSkipVerify: true, MaxVersion: version, ClientSessionCache: sessions,
				GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
					asked = true
					return test.show, nil
				},
			}, test.host)
			if status != test.status || asked != test.asked || state.DidResume != test.resumed {
				t.Errorf("%x, %s on %s: %d, asked %v, resumed %v", version, test.host, test.name, status, asked, state.DidResume)
			}
		}
	}
}

func TestCiphersOfAHost(t *testing.T) {
	const wanted, other = tls.TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384, tls.TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256
	r := newRig(t, withHost(tableTo(echo(t, "app")), "strict.test", routing.Filter{Ciphers: &routing.Ciphers{Suites: []uint16{wanted}}}))
	config := func(name string) *tls.Config {
		return &tls.Config{ServerName: name, InsecureSkipVerify: true, MaxVersion: tls.VersionTLS12, CipherSuites: []uint16{other, wanted}}
	}
	if status, state := r.overTLS(config("strict.test"), "strict.test"); status != 200 || state.CipherSuite != wanted {
		t.Errorf("got %d with %x", status, state.CipherSuite)
	}
	if status, state := r.overTLS(config("app.test"), "strict.test"); status != 421 || state.CipherSuite != other {
		t.Errorf("on another host's connection: %d with %x", status, state.CipherSuite)
	}
}

func TestPassthroughHonoursDenyRanges(t *testing.T) {
	for cidr, passes := range map[string]bool{"127.0.0.0/8": false, "192.0.2.0/24": true} {
		table := editRoute(tableServing(t, "https1", echoLengthAndBody), func(r *routing.Route) {
			r.Path = routing.PathMatch{Type: routing.PathPassthrough}
		})
		r := newRig(t, withFilters(table, routing.Filter{DenyRanges: &routing.DenyRanges{Deny: []netip.Prefix{netip.MustParsePrefix(cidr)}}}))
		if _, err := r.try("GET", "https://app.test/", ""); (err == nil) != passes {
			t.Errorf("denying %s: %v", cidr, err)
		}
	}
}

func TestBackendTLS(t *testing.T) {
	root := certtest.NewCA(t, "root", nil, nil)
	upper := certtest.NewCA(t, "upper", root, nil)
	lower := certtest.NewCA(t, "lower", upper, nil)
	leaf := certtest.NewCA(t, "leaf", lower, func(c *x509.Certificate) { c.DNSNames = []string{"backend.test"} })
	ann, bob := certtest.NewCA(t, "ann", nil, nil), certtest.NewCA(t, "bob", nil, nil)
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(w, "%q %x", r.TLS.ServerName, r.TLS.Version)
		for _, shown := range r.TLS.PeerCertificates {
			fmt.Fprint(w, " ", shown.Subject.CommonName)
		}
	}))
	var connections atomic.Int32
	server.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateNew {
			connections.Add(1)
		}
	}
	chain := string(leaf.Certificate) + string(lower.Certificate) + string(upper.Certificate)
	server.TLS = &tls.Config{
		Certificates: []tls.Certificate{must(tls.X509KeyPair([]byte(chain), leaf.Key))},
		ClientAuth:   tls.RequestClientCert,
		NextProtos:   []string{"h2", "http/1.1"},
	}
	server.EnableHTTP2 = true
	server.StartTLS()
	t.Cleanup(server.Close)
	const name, refused = "backend.test", "502 Bad Gateway\n"
	r := newRig(t, tableTo())
	for _, http2 := range []bool{false, true} {
		for i, test := range []struct {
			spec routing.BackendTLS
			want string
		}{
			{routing.BackendTLS{Chain: ann.Certificate, Key: ann.Key}, `"" 304 ann`},
			{routing.BackendTLS{Chain: bob.Certificate, Key: bob.Key}, `"" 304 bob`},
			{routing.BackendTLS{Chain: bob.Certificate, Key: ann.Key}, refused},
			{routing.BackendTLS{ServerName: name, CA: root.Certificate, Depth: 2, MaxVersion: tls.VersionTLS12}, `"backend.test" 303`},
			{routing.BackendTLS{ServerName: name, CA: root.Certificate, Depth: 1}, refused},
			{routing.BackendTLS{ServerName: name, CA: root.Certificate, NoSNI: true}, `"" 304`},
			{routing.BackendTLS{ServerName: "other.test", CA: root.Certificate, NoSNI: true}, refused},
			{routing.BackendTLS{ServerName: name, PublicRoots: true}, refused},
		} {
			before := connections.Load()
			r.apply(editBackend(tableTo(endpointAt(server.Listener.Addr())),
				func(b *routing.Backend) { b.TLS, b.HTTP2 = &test.spec, http2 }))
			if got := r.get("http://app.test/"); got.text != test.want || connections.Load() == before {
				t.Errorf("HTTP/2 %v, case %d: %q", http2, i, got.text)
			}
		}
	}
}

func TestIngressNginxHeaders(t *testing.T) {
	for client, trusted := range map[string][]netip.Prefix{"127.0.0.1": nil, "192.0.2.7": {netip.MustParsePrefix("127.0.0.0/8")}} {
		table := tableTo(echo(t, "app"))
		table.IngressNginx, table.TrustedProxies = true, trusted
		r := newRig(t, table)
		for _, url := range bothURLs() {
			got := r.doWithHeaders("GET", url, nil, "X-Forwarded-For", "192.0.2.7", "X-Request-Id", "mine",
				"My_header", "x", "X-Scheme", "ftp", "X-Original-Forwarded-For", "x")
			scheme, _, _ := strings.Cut(url, ":")
			for name, want := range map[string]string{
				"X-Forwarded-For": client, "X-Real-IP": client, "X-Original-Forwarded-For": "192.0.2.7", "X-Request-ID": "mine",
				"X-Scheme": scheme, "X-Forwarded-Scheme": scheme, "X-Forwarded-Proto": scheme, "My_header": "",
			} {
				if value := strings.Join(got.echoed.Header.Values(name), "|"); value != want {
					t.Errorf("%s for %s: %s is %q", url, client, name, value)
				}
			}
			if got := r.get(url); len(got.echoed.Header.Get("X-Request-ID")) != 32 || got.header.Get("X-Request-ID") != "" {
				t.Errorf("the backend got ID %q, and the client %q", got.echoed.Header.Get("X-Request-ID"), got.header.Get("X-Request-ID"))
			}
		}
	}
}

func TestIngressNginxMatching(t *testing.T) {
	table := withRoute(withBackend(tableTo(echo(t, "app")), "api", echo(t, "api")), "/admin", allow("192.0.2.0/24"))
	withRoute(table, "/old/v1", routing.Filter{ReplacePrefix: &routing.ReplacePrefix{With: "/new"}})
	table.Routes["api"], table.IngressNginx = routeTo("/api/v1", "api"), true
	r := newRig(t, table)
	for target, want := range map[string]string{
		"//api///v1/x": "200 api //api///v1/x",
		"/api%2fv1":    "200 api /api%2fv1",
		"/api%252Fv1":  "200 app /api%252Fv1",
		"//old//v1/x":  "200 app /new/x",
		"//admin":      "403  ", "/admin/..%2Fapi/v1": "403  ",
	} {
		if got := r.getWithLogin("app.test", target); fmt.Sprint(got.status, " ", got.echoed.Name, " ", got.echoed.Target) != want {
			t.Errorf("%s got %d %+v", target, got.status, got.echoed)
		}
	}
}

func TestEveryOutcomeReleasesItsConcurrencySlot(t *testing.T) {
	r := newRig(t, withFilters(tableTo(echo(t, "app")), routing.Filter{RateLimit: &routing.RateLimit{Zone: "z", Concurrent: 1}},
		basicLogin("p"), routing.Filter{BodyLimit: &routing.BodyLimit{Bytes: 1}}))
	const login = "Authorization: Basic dTpw\r\n"
	w := r.send("")
	for _, test := range []struct {
		rest   string
		status int
	}{{"\r\n", 401}, {login + "\r\n", 200}, {login + "Content-Length: 2\r\n\r\nab", 413}} {
		w.writeText("POST / HTTP/1.1\r\nHost: app.test\r\n" + test.rest)
		if got := w.reply(); got.status != test.status {
			t.Fatalf("got %d in place of %d", got.status, test.status)
		}
	}
	w.readToEnd()
	if got := r.getWithLogin("app.test", "/"); got.status != 200 {
		t.Errorf("got %d at the end", got.status)
	}
}
