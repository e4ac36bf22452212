package builtin

import (
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/pires/go-proxyproto"

	"github.com/berth-lb/berth/internal/routing"
)

func withListener(table *routing.Table, listener routing.Listener) *routing.Table {
	table.Listeners = append(table.Listeners, listener)
	return table
}

func loopback() []netip.Prefix { return []netip.Prefix{netip.MustParsePrefix("127.0.0.0/8")} }

func TestTCP(t *testing.T) {
	greeter := scriptedEndpoint(t, func(w rawConn) {
		w.writeText("hello ")
		w.writeText(w.readToEnd())
	})
	db := routing.Listener{Name: "db", Protocol: routing.TCP, Port: 5432, Backend: "app"}
	r := newRig(t, withListener(tableTo(refusingEndpoint(t), greeter), db))
	text := strings.Repeat("0123456789", 100_000)
	w := r.sendTo(5432, "")
	must(w.reader.Peek(1)) // The server speaks first.
	r.apply(withListener(tableTo(), db))
	w.writeText(text)
	if err := w.Conn.(*net.TCPConn).CloseWrite(); err != nil || w.readToEnd() != "hello "+text {
		t.Errorf("the reply to a half-closed connection, from an endpoint that had left, was not whole: %v", err)
	}
	if got := r.sendTo(5432, "").readToEnd(); got != "" {
		t.Errorf("with no endpoint: %q", got)
	}
	r.awaitMetric(`berth_proxy_errors_total{reason="no_endpoint",route="listener db",source=""} 1`)
}

func udpEcho(t *testing.T, name string) routing.Endpoint {
	socket := listenOnLoopbackUDP(t)
	go func() {
		for datagram := make([]byte, 1<<16); ; {
			size, from, err := socket.ReadFromUDPAddrPort(datagram)
			if err != nil {
				return
			}
			_, _ = socket.WriteToUDPAddrPort(append([]byte(name), datagram[:size]...), from)
		}
	}()
	return endpointAt(socket.LocalAddr())
}

func TestUDP(t *testing.T) {
	dns := routing.Listener{Name: "dns", Protocol: routing.UDP, Port: 53, Backend: "app"}
	a, b := udpEcho(t, "a"), udpEcho(t, "b")
	r := newRig(t, withListener(tableTo(a, b), dns))
	dial := func() func(string, time.Duration) string {
		conn := must(net.Dial("udp", r.addresses[53]))
		t.Cleanup(func() { _ = conn.Close() })
		return func(text string, wait time.Duration) string {
			must(io.WriteString(conn, text))
			_ = conn.SetReadDeadline(time.Now().Add(wait))
			reply := make([]byte, 1<<16)
			size, _ := conn.Read(reply)
			return string(reply[:size])
		}
	}
	first, second := dial(), dial()
	for _, text := range []string{"1", "", strings.Repeat("x", 9000)} {
		if got, other := first(text, hangTimeout), second(text, hangTimeout); got != "a"+text || other != "b"+text {
			t.Errorf("%.9q got %.9q and %.9q", text, got, other)
		}
	}
	r.apply(withListener(tableTo(b), dns))
	if got := first("moved", hangTimeout); got != "bmoved" {
		t.Errorf("after its endpoint left, a client got %q", got)
	}
	// A socket that is connected elsewhere keeps its port in use, and refuses datagrams from everyone else.
	closedPort := must(net.Dial("udp", a.Address.String()))
	defer closedPort.Close()
	r.apply(withListener(tableTo(endpointAt(closedPort.LocalAddr()), b), dns))
	for range 2 {
		ask := dial()
		eventually(t, "a client got past the closed port", func() bool { return ask("x", 100*time.Millisecond) == "bx" })
	}
	r.awaitMetric(`berth_proxy_errors_total{reason="connect",route="listener dns",source=""} 1`)
}

func TestAUDPSessionLogsThatItsListenerChangedBackend(t *testing.T) {
	app, other := udpEcho(t, "app"), udpEcho(t, "other")
	sendingTo := func(backend string) *routing.Table {
		table := withBackend(tableTo(app), "other", other)
		table.AccessLog = true
		return withListener(table, routing.Listener{Name: "dns", Protocol: routing.UDP, Port: 53, Backend: backend})
	}
	r := newRig(t, sendingTo("app"))
	conn := must(net.Dial("udp", r.addresses[53]))
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(hangTimeout))
	for _, backend := range []string{"app", "other"} {
		r.apply(sendingTo(backend))
		must(io.WriteString(conn, "x"))
		must(conn.Read(make([]byte, 16)))
	}
	eventually(t, "the first session is logged", func() bool { return r.access.String() != "" })
	if line := r.access.String(); !strings.Contains(line, "the listener or its route no longer uses the session's backend") {
		t.Errorf("logged %s", line)
	}
}

func TestPassthrough(t *testing.T) {
	table := tableServing(t, "h2", func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.WriteString(w, r.TLS.ServerName+r.Header.Get("X-Real-IP"))
	})
	table.Backends["plain"] = routing.Backend{Endpoints: []routing.Endpoint{echo(t, "plain")}}
	table.Routes["plain"] = routeTo("/", "plain")
	r := newRig(t, editRoute(table, func(route *routing.Route) {
		route.Host, route.Path = "*.test", routing.PathMatch{Type: routing.PathPassthrough}
	}))
	if got := r.get("https://backend.test/"); got.text != "backend.test" || got.tls.PeerCertificates[0].DNSNames[0] != "backend.test" {
		t.Errorf("got %q", got.text)
	}
	if got := r.get("https://app.test/"); got.echoed.Name != "plain" {
		t.Errorf("a host with routes of its own got %q", got.text)
	}
	coalesced := must(http.NewRequest(http.MethodGet, "https://app.test/", nil))
	coalesced.Host = "backend.test"
	if got := must(readReply(r.client.Do(coalesced))); got.status != http.StatusMisdirectedRequest {
		t.Errorf("on another host's connection: %d", got.status)
	}
	r.apply(editRoute(table, func(route *routing.Route) { route.Filters = []routing.Filter{{SourceRanges: &routing.SourceRanges{}}} }))
	if conn, err := tls.Dial("tcp", r.addresses[443], &tls.Config{ServerName: "backend.test", InsecureSkipVerify: true}); err == nil {
		_ = conn.Close()
		t.Error("a client outside the source ranges got through")
	}
}

func TestProxyProtocol(t *testing.T) {
	const header = "PROXY TCP4 192.0.2.7 192.0.2.100 4000 80\r\n"
	backend := scriptedEndpoint(t, func(w rawConn) {
		header, err := proxyproto.Read(w.reader)
		if err != nil {
			return
		}
		if request, err := http.ReadRequest(w.reader); err == nil {
			w.writeText("HTTP/1.1 200 OK\r\n\r\n" + string('0'+header.Version) + " " + header.SourceAddr.String() + " " +
				request.Header.Get("X-Real-IP"))
		}
	})
	table := withListener(tableTo(backend), routing.Listener{
		Name: "tcp", Protocol: routing.TCP, Port: 81, Backend: "app", ProxyProtocol: true,
	})
	table.Listeners[0].ProxyProtocol, table.Listeners[1].ProxyProtocol = true, true
	r := newRig(t, editBackend(table, func(b *routing.Backend) { b.ProxyProtocol = 2 }))
	if got := r.send(header + plainGet).readToEnd(); got != "" || !strings.Contains(r.logs.String(), "127.0.0.1 is not in trustedProxies") {
		t.Errorf("an untrusted peer got %q, and the log says:\n%s", got, r.logs.String())
	}
	table.TrustedProxies = loopback()
	r.apply(table)
	if got := r.send(plainGet).readToEnd(); got != "" {
		t.Errorf("with no header: %q", got)
	}
	if got := r.send(header + plainGet).reply(); got.text != "2 192.0.2.7:4000 192.0.2.7" {
		t.Errorf("HTTP: %q", got.text)
	}
	secure := tls.Client(r.sendTo(443, header).Conn, &tls.Config{InsecureSkipVerify: true})
	must(io.WriteString(secure, "GET / HTTP/1.0\r\nHost: app.test\r\n\r\n"))
	if got := string(must(io.ReadAll(secure))); !strings.HasSuffix(got, "2 192.0.2.7:4000 192.0.2.7") {
		t.Errorf("HTTPS: %q", got)
	}
	r.apply(editBackend(table, func(b *routing.Backend) { b.ProxyProtocol = 1 }))
	if got := r.sendTo(81, header+plainGet).reply(); got.text != "1 192.0.2.7:4000 " {
		t.Errorf("TCP: %q", got.text)
	}
}

func TestUDPSessionsLeaveMemoryForEachOtherAndForHTTP(t *testing.T) {
	table := withListener(tableTo(echo(t, "app")), routing.Listener{Name: "dns", Protocol: routing.UDP, Port: 53, Backend: "dns"})
	table.Backends["dns"] = routing.Backend{Endpoints: []routing.Endpoint{udpEcho(t, "")}}
	r := newRigWith(t, table, Options{MemoryLimit: 1})
	for i := range r.budget.Size() / sessionCost {
		conn := must(net.Dial("udp", r.addresses[53]))
		t.Cleanup(func() { _ = conn.Close() })
		_ = conn.SetDeadline(time.Now().Add(hangTimeout))
		must(io.WriteString(conn, "x"))
		if _, err := conn.Read(make([]byte, 1)); err != nil {
			t.Fatalf("client %d got no reply: %v", i, err)
		}
	}
	if got := r.get("https://app.test/"); got.status != http.StatusOK {
		t.Errorf("a request got %d", got.status)
	}
}
