package builtin

import (
	"bufio"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/test/certtest"
)

// withVirtualHost adds a virtual host, a certificate and an echo backend, all with the given name.
// It also adds a route from each of the hosts to that backend.
func withVirtualHost(t *testing.T, table *routing.Table, name string, listener routing.VirtualHost, hosts ...string) *routing.Table {
	if table.VirtualHosts == nil {
		table.VirtualHosts, table.Certificates = map[string]routing.VirtualHost{}, map[string]routing.Certificate{}
	}
	listener.Certificates = []string{name}
	table.VirtualHosts[name], table.Certificates[name] = listener, labelledCert(t, name)
	for _, host := range hosts {
		route := routeTo("/", name)
		route.Host, route.VirtualHost = host, name
		if listener.Protocol != routing.HTTP && listener.Protocol != routing.HTTPS {
			route.Path = routing.PathMatch{Type: routing.PathStream}
		}
		table.Routes[name+" "+host] = route
	}
	return withBackend(table, name, echo(t, name))
}

func httpsListener(host string, clients *routing.ClientValidation) routing.VirtualHost {
	return routing.VirtualHost{Port: 443, Protocol: routing.HTTPS, Host: host, Clients: clients}
}

func onlyVirtualHosts(table *routing.Table) *routing.Table {
	for i := range table.Listeners {
		table.Listeners[i].OnlyVirtualHosts = true
	}
	return table
}

// clientTLS returns a client's TLS configuration for a server name, with an optional client certificate.
func clientTLS(serverName string, shown ...tls.Certificate) *tls.Config {
	config := &tls.Config{ServerName: serverName, InsecureSkipVerify: true}
	if len(shown) > 0 { // The callback presents the certificate even to a server that asks for other issuers.
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &shown[0], nil }
	}
	return config
}

func (r *rig) dialTLS(config *tls.Config) rawConn {
	conn := tls.Client(r.sendTo(443, "").Conn, config)
	return rawConn{conn, bufio.NewReader(conn)}
}

// visit sends a GET for a host. It returns the name of the echo backend that answered, or else the status, or "refused".
func (w rawConn) visit(host string) string {
	w.writeText("GET / HTTP/1.1\r\nHost: " + host + "\r\n\r\n")
	switch got, err := readReply(http.ReadResponse(w.reader, nil)); {
	case err != nil:
		return "refused"
	case got.echoed.Name == "":
		return fmt.Sprint(got.status)
	default:
		return got.echoed.Name
	}
}

func expectEqual(t *testing.T, what, got, want string) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %q, want %q", what, got, want)
	}
}

func TestVirtualHostsAreIsolated(t *testing.T) {
	table := onlyVirtualHosts(tableTo(echo(t, "ingress")))
	withVirtualHost(t, table, "wide", routing.VirtualHost{Port: 80, Protocol: routing.HTTP, Host: "*.example"}, "*.example", "empty.example")
	withVirtualHost(t, table, "narrow", routing.VirtualHost{Port: 80, Protocol: routing.HTTP, Host: "*.b.example"}, "a.b.example")
	withVirtualHost(t, table, "empty", routing.VirtualHost{Port: 80, Protocol: routing.HTTP, Host: "empty.example"})
	r := newRig(t, table)
	w := r.send("")
	for host, want := range map[string]string{
		"b.example":        "wide",
		"x.y.z.example:80": "wide",
		"A.b.example":      "narrow",
		"c.b.example":      "404",
		"empty.example":    "404",
		"example":          "404",
		"app.test":         "404",
	} {
		expectEqual(t, host, w.visit(host), want)
	}
	expectEqual(t, "a port with no virtual host left", r.dialTLS(clientTLS("app.test")).visit("app.test"), "refused")
}

func TestMisdirectedRequests(t *testing.T) {
	table := onlyVirtualHosts(tableTo())
	withVirtualHost(t, table, "exact", httpsListener("a.test", nil), "a.test")
	withVirtualHost(t, table, "wild", httpsListener("*.test", nil), "*.test")
	r := newRig(t, table)
	for row, want := range map[string]string{
		"a.test a.test":   "exact",
		"a.test b.test":   "421",
		"b.test a.test":   "421",
		"b.test c.d.test": "wild",
		"a.test other":    "404",
		"other a.test":    "refused",
		" a.test":         "refused",
	} {
		serverName, host, _ := strings.Cut(row, " ")
		expectEqual(t, row, r.dialTLS(clientTLS(serverName)).visit(host), want)
	}
}

func TestAHostMovesUnderAnOpenConnection(t *testing.T) {
	ingress := echo(t, "ingress")
	sharing := func(hosts ...string) *routing.Table {
		table := withVirtualHost(t, withHost(tableTo(ingress), "stays.test"), "secure", httpsListener("", nil), hosts...)
		table.Certificates["old"] = labelledCert(t, "old", "app.test", "stays.test")
		return withVirtualHost(t, table, "plain", routing.VirtualHost{Port: 80, Protocol: routing.HTTP}, hosts...)
	}
	r := newRig(t, sharing())
	plain, secure := r.send(""), r.dialTLS(clientTLS("app.test"))
	for _, step := range []struct{ host, want string }{
		{"*.test", "ingress ingress old"}, {"app.test", "plain secure secure"}, {"", "ingress ingress old"},
	} {
		r.apply(sharing(step.host))
		expectEqual(t, "with a route for "+step.host,
			plain.visit("app.test")+" "+secure.visit("app.test")+" "+r.servedCert("app.test").DNSNames[0], step.want)
		expectEqual(t, "the other host", plain.visit("stays.test")+" "+secure.visit("stays.test"), "ingress ingress")
	}
}

// A closed listener still waits for the first request on a connection that it has accepted.
func TestAClosingPortServesNoOtherRoutes(t *testing.T) {
	for name, next := range map[string]func(*routing.Table){
		"404": func(table *routing.Table) { table.Listeners = nil },
		"421": func(table *routing.Table) {
			table.Listeners = []routing.Listener{{Name: "now", Protocol: routing.HTTPS, Port: 80, OnlyVirtualHosts: true}}
			withVirtualHost(t, table, "vault", routing.VirtualHost{Port: 80, Protocol: routing.HTTPS, Clients: &routing.ClientValidation{}}, "")
		},
	} {
		r := newRig(t, onlyVirtualHosts(tableTo(echo(t, "ingress"))))
		w, l := r.send(""), r.listeners[listenerKey{routing.HTTP, 80}]
		eventually(t, "the connection was accepted", func() bool { return !l.group.IsEmpty() })
		table := tableTo(echo(t, "ingress"))
		next(table)
		r.apply(table)
		expectEqual(t, "a request on the old connection", w.visit("app.test"), name)
	}
}

func TestCertificatesOfAVirtualHost(t *testing.T) {
	table := onlyVirtualHosts(tableTo())
	table.VirtualHosts = map[string]routing.VirtualHost{"listener": {Port: 443, Protocol: routing.HTTPS, Certificates: []string{"one", "two"}}}
	table.Certificates = map[string]routing.Certificate{"one": {}}
	r := newRig(t, table)
	expectEqual(t, "with no good pair", r.dialTLS(clientTLS("a.test")).visit("a.test"), "refused")
	for _, pairs := range []map[string]routing.Certificate{
		{"one": labelledCert(t, "a.test"), "two": labelledCert(t, "b.test")}, {"one": {}, "two": {}},
	} {
		table.Certificates = pairs
		r.apply(table)
		for name, want := range map[string]string{"a.test": "a.test", "b.test": "b.test", "c.test": "a.test", "": "a.test"} {
			expectEqual(t, name, r.servedCert(name).DNSNames[0], want)
		}
	}
}

func clientCertFrom(t *testing.T, ca *certtest.CA) tls.Certificate {
	holder := certtest.NewCA(t, "client", ca, func(c *x509.Certificate) { c.IsCA, c.KeyUsage = false, x509.KeyUsageDigitalSignature })
	return must(tls.X509KeyPair(holder.Certificate, holder.Key))
}

func TestClientValidation(t *testing.T) {
	ca := certtest.NewCA(t, "clients", nil, nil)
	member, outsider, none := clientCertFrom(t, ca), clientCertFrom(t, certtest.NewCA(t, "others", nil, nil)), tls.Certificate{}
	table := tableTo(echo(t, "ingress"))
	for name, clients := range map[string]*routing.ClientValidation{
		"open": nil, "vault": {CA: ca.Certificate}, "optional": {CA: ca.Certificate, Optional: true}, "broken": {},
	} {
		withVirtualHost(t, table, name, httpsListener(name+".test", clients), name+".test")
	}
	r := newRig(t, table)
	for _, version := range []uint16{tls.VersionTLS12, tls.VersionTLS13} {
		sessions := oneSession{tls.NewLRUClientSessionCache(1)}
		for i, test := range []struct {
			name, host string
			show       tls.Certificate
			want       string
		}{
			{"open", "open", none, "open"}, {"open", "vault", none, "421"}, {"vault", "vault", none, "refused"},
			{"app", "app", none, "ingress"}, {"app", "vault", member, "421"}, {"vault", "vault", none, "refused"},
			{"vault", "vault", member, "vault"}, {"vault", "vault", none, "refused"}, {"vault", "vault", outsider, "refused"},
			{"optional", "optional", none, "optional"}, {"optional", "optional", outsider, "optional"}, {"optional", "vault", outsider, "421"},
			{"broken", "broken", member, "refused"},
		} {
			config := clientTLS(test.name+".test", test.show)
			config.MaxVersion, config.ClientSessionCache = version, sessions
			w := r.dialTLS(config)
			expectEqual(t, fmt.Sprintf("%x, row %d", version, i), w.visit(test.host+".test"), test.want)
			if i == 1 && !w.Conn.(*tls.Conn).ConnectionState().DidResume {
				t.Errorf("%x: the client had no session to offer", version)
			}
		}
	}
	got := r.doWithHeaders("GET", "https://optional.test/", nil, "Ssl-Client-Verify", "SUCCESS")
	if got.status != 200 || got.echoed.Header["Ssl-Client-Verify"] != nil {
		t.Errorf("a client that forged Ssl-Client-Verify: %d, %v", got.status, got.echoed.Header)
	}
}

func TestClientValidationChangesUnderAnOpenConnection(t *testing.T) {
	ca, other := certtest.NewCA(t, "clients", nil, nil), certtest.NewCA(t, "others", nil, nil)
	asking := func(clients *routing.ClientValidation) *routing.Table {
		return withVirtualHost(t, tableTo(), "listener", httpsListener("app.test", clients), "app.test")
	}
	required, optional := &routing.ClientValidation{CA: ca.Certificate}, &routing.ClientValidation{CA: ca.Certificate, Optional: true}
	for name, test := range map[string]struct {
		before, after *routing.ClientValidation
		issuer        *certtest.CA
		want          string
	}{
		"turned on":      {nil, required, ca, "421"},
		"turned off":     {required, nil, ca, "listener"},
		"another CA":     {required, &routing.ClientValidation{CA: other.Certificate}, ca, "421"},
		"the CA is lost": {required, &routing.ClientValidation{}, ca, "421"},
		"one more CA": {
			required,
			&routing.ClientValidation{CA: []byte(string(other.Certificate) + string(ca.Certificate))},
			ca,
			"listener",
		},
		"now required":       {optional, required, ca, "listener"},
		"now required, else": {optional, required, other, "421"},
	} {
		r := newRig(t, asking(test.before))
		w := r.dialTLS(clientTLS("app.test", clientCertFrom(t, test.issuer)))
		expectEqual(t, name+", before", w.visit("app.test"), "listener")
		r.apply(asking(test.after))
		expectEqual(t, name, w.visit("app.test"), test.want)
		if test.want == "421" {
			expectEqual(t, name+", and then", w.visit("app.test"), "refused")
		}
	}

	r := newRig(t, asking(nil))
	r.client.Transport.(*http.Transport).TLSClientConfig.Certificates = []tls.Certificate{clientCertFrom(t, ca)}
	r.get("https://app.test/")
	r.apply(asking(required))
	first, second := r.get("https://app.test/"), r.get("https://app.test/")
	if first.major != 2 || first.status != 421 || second.status != 200 {
		t.Errorf("an HTTP/%d client got %d and then %d", first.major, first.status, second.status)
	}
}

func TestTLSRoutesShareAPortWithHTTPS(t *testing.T) {
	table := onlyVirtualHosts(tableTo())
	withVirtualHost(t, table, "web", httpsListener("web.test", nil), "web.test")
	withVirtualHost(t, table, "through", routing.VirtualHost{
		Port: 443, Protocol: routing.TLS, Host: "*.test", Passthrough: true,
	}, "*.through.test")
	withVirtualHost(t, table, "ended", routing.VirtualHost{Port: 443, Protocol: routing.TLS, Host: "ended.test"}, "ended.test")
	withVirtualHost(t, table, "vault", routing.VirtualHost{
		Port: 443, Protocol: routing.TLS, Host: "vault.test", Clients: &routing.ClientValidation{},
	}, "vault.test")
	withBackend(table, "through", tableServing(t, "https1", echoLengthAndBody).Backends["app"].Endpoints...)
	withBackend(table, "ended", scriptedEndpoint(t, func(w rawConn) {
		w.writeText("hello ")
		w.writeText(w.readToEnd())
	}))
	r := newRig(t, table)
	for name, want := range map[string]string{
		"web.test": "web", "a.b.through.test": "200", "unrouted.test": "refused", "vault.test": "refused",
	} {
		expectEqual(t, name, r.dialTLS(clientTLS(name)).visit(name), want)
	}
	expectEqual(t, "the certificate of a passthrough", r.servedCert("a.through.test").DNSNames[0], "backend.test")
	expectEqual(t, "a stream's name on an HTTPS connection", r.dialTLS(clientTLS("web.test")).visit("ended.test"), "421")

	config := clientTLS("ended.test")
	config.NextProtos = []string{"mqtt"}
	w, text := r.dialTLS(config), strings.Repeat("0123456789", 10_000)
	must(w.reader.Peek(1)) // The server speaks first.
	w.writeText(text)
	if err := w.Conn.(*tls.Conn).CloseWrite(); err != nil || w.readToEnd() != "hello "+text {
		t.Errorf("the reply to a terminated, half-closed connection was not whole: %v", err)
	}
}

// weightedStream returns a table whose route on port 53 gives a quarter each to a and b, half to an invalid backend, and none to c.
func weightedStream(t *testing.T, protocol routing.Protocol, endpoint func(name string) routing.Endpoint) *routing.Table {
	table := withListener(tableTo(), routing.Listener{Name: "stream", Protocol: protocol, Port: 53, OnlyVirtualHosts: true})
	withVirtualHost(t, table, "listener", routing.VirtualHost{Port: 53, Protocol: protocol}, "")
	route := table.Routes["listener "]
	route.Backends = []routing.WeightedBackend{{Name: "a", Weight: 1}, {Name: "c"}, {Weight: 2}, {Name: "b", Weight: 1}}
	table.Routes["listener "] = route
	for _, name := range []string{"a", "b", "c"} {
		withBackend(table, name, endpoint(name))
	}
	return table
}

// With this many draws, a fair count is within slack of its mean by more than six standard deviations.
const draws, slack = 600, 80

func expectAbout(t *testing.T, what string, got, want int) {
	t.Helper()
	if got < want-slack || got > want+slack {
		t.Errorf("%s: %d of %d, want about %d", what, got, draws, want)
	}
}

func TestWeightedTCP(t *testing.T) {
	r := newRig(t, weightedStream(t, routing.TCP, func(name string) routing.Endpoint {
		return scriptedEndpoint(t, func(w rawConn) { w.writeText(name) })
	}))
	counts := map[string]int{}
	for range draws {
		w := r.sendTo(53, "")
		counts[w.readToEnd()]++
		_ = w.Close()
	}
	expectAbout(t, "a", counts["a"], draws/4)
	expectAbout(t, "b", counts["b"], draws/4)
	expectAbout(t, "refused", counts[""], draws/2)
	expectEqual(t, "with no weight", fmt.Sprint(counts["c"]), "0")
}

func TestWeightedUDP(t *testing.T) {
	table := weightedStream(t, routing.UDP, func(name string) routing.Endpoint { return udpEcho(t, name) })
	r := newRig(t, table)
	// count sends datagrams one at a time, and counts their replies by backend. The proxy counts those that it drops.
	counted, dropped := r.table.Load().Routes.Get("listener ").stats.ensureCounters(), uint64(0)
	count := func(counts map[string]int, datagrams int) {
		conn := must(net.Dial("udp", r.addresses[53]))
		defer conn.Close()
		for reply := make([]byte, 8); datagrams > 0; datagrams-- {
			must(io.WriteString(conn, ""))
			eventually(t, "a datagram was answered or dropped", func() bool {
				_ = conn.SetReadDeadline(time.Now().Add(time.Millisecond))
				size, _ := conn.Read(reply)
				if now := counted.errors[reasonClosed].Load(); size == 0 && now == dropped {
					return false
				} else if size == 0 {
					dropped = now
				}
				counts[string(reply[:size])]++
				return true
			})
		}
	}
	many, one := map[string]int{}, map[string]int{}
	for range draws {
		count(many, 1)
	}
	expectAbout(t, "a", many["a"], draws/4)
	expectAbout(t, "b", many["b"], draws/4)
	expectAbout(t, "dropped", many[""], draws/2)
	count(one, draws)
	expectAbout(t, "dropped of one client's", one[""], draws/2)
	if one["a"] > 0 && one["b"] > 0 || one["c"]+many["c"] > 0 {
		t.Errorf("one client reached %v, and many %v", one, many)
	}
}
