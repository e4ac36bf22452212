package builtin

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/berth-lb/berth/internal/routing"
)

// hangTimeout is far longer than any test needs. It only turns a hang into a failure.
const hangTimeout = 30 * time.Second

// rig is a proxy whose listeners are on free loopback ports.
type rig struct {
	*Proxy
	t         testing.TB
	addresses map[uint16]string
	// client uses HTTP/2 over TLS, and connects to the proxy for every host.
	client       *http.Client
	logs, access syncBuffer
}

func newRig(t testing.TB, table *routing.Table) *rig { return newRigWith(t, table, Options{}) }

func newRigWith(t testing.TB, table *routing.Table, options Options) *rig {
	r := &rig{t: t, addresses: map[uint16]string{}}
	options.Logger, options.AccessLog = slog.New(slog.NewTextHandler(&r.logs, nil)), &r.access
	options.Listen = func(spec routing.Listener) ([]net.Listener, error) {
		socket := listenOnLoopback(t)
		r.addresses[spec.Port] = socket.Addr().String()
		return []net.Listener{socket}, nil
	}
	options.ListenUDP = func(spec routing.Listener) ([]*net.UDPConn, error) {
		socket := listenOnLoopbackUDP(t)
		r.addresses[spec.Port] = socket.LocalAddr().String()
		return []*net.UDPConn{socket}, nil
	}
	r.Proxy = New(options)
	r.client = &http.Client{Timeout: hangTimeout, Transport: &http.Transport{
		DialContext: func(_ context.Context, _, address string) (net.Conn, error) {
			if _, port, _ := net.SplitHostPort(address); port == "443" {
				return net.Dial("tcp", r.addresses[443])
			}
			return net.Dial("tcp", r.addresses[80])
		},
		TLSClientConfig:    &tls.Config{InsecureSkipVerify: true},
		ForceAttemptHTTP2:  true,
		DisableCompression: true,
	}}
	t.Cleanup(func() {
		r.client.CloseIdleConnections()
		_ = r.Shutdown(cancelledContext())
		if strings.Contains(r.logs.String(), "panic") {
			t.Errorf("the proxy panicked:\n%s", r.logs.String())
		}
		if used := r.budget.Used(); used != 0 {
			t.Errorf("%d bytes of the budget were never returned", used)
		}
	})
	r.apply(table)
	return r
}

func cancelledContext() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func listenOnLoopback(t testing.TB) net.Listener {
	socket := must(net.Listen("tcp", "127.0.0.1:0"))
	t.Cleanup(func() { _ = socket.Close() })
	return socket
}

func listenOnLoopbackUDP(t testing.TB) *net.UDPConn {
	socket := must(net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)}))
	t.Cleanup(func() { _ = socket.Close() })
	return socket
}

func (r *rig) apply(table *routing.Table) {
	r.t.Helper()
	if err := r.Apply(table); err != nil {
		r.t.Fatal(err)
	}
}

func frontend() routing.Frontend {
	return routing.Frontend{Listeners: []routing.Listener{
		{Name: "http", Protocol: routing.HTTP, Port: 80}, {Name: "https", Protocol: routing.HTTPS, Port: 443},
	}}
}

// tableTo returns a table whose route "all" sends every request for app.test to the backend "app", with these endpoints.
func tableTo(endpoints ...routing.Endpoint) *routing.Table {
	return &routing.Table{
		Frontend: frontend(),
		Routes:   map[string]routing.Route{"all": routeTo("/", "app")},
		Backends: map[string]routing.Backend{"app": {Endpoints: endpoints}},
	}
}

func routeTo(prefix, backend string) routing.Route {
	return routing.Route{
		Host:     "app.test",
		Path:     routing.PathMatch{Type: routing.PathPrefix, Value: prefix},
		Backends: []routing.WeightedBackend{{Name: backend, Weight: 1}},
	}
}

func endpointAt(address net.Addr) routing.Endpoint {
	return routing.Endpoint{Address: netip.MustParseAddrPort(address.String())}
}

func endpointOf(t testing.TB, handler http.HandlerFunc) routing.Endpoint {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return endpointAt(server.Listener.Addr())
}

// echoedRequest is what an echo endpoint received.
type echoedRequest struct {
	Name, Method, Host, Target, Proto, Body string
	Header                                  http.Header
}

// echo starts an endpoint that answers with an echoedRequest as JSON. After a WebSocket upgrade it sends every byte back.
func echo(t testing.TB, name string) routing.Endpoint {
	return endpointOf(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Upgrade") == "websocket" {
			conn, buffered, _ := http.NewResponseController(w).Hijack()
			defer conn.Close()
			_, _ = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
			_, _ = io.Copy(conn, buffered.Reader)
			return
		}
		body, _ := io.ReadAll(r.Body)
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(echoedRequest{name, r.Method, r.Host, r.RequestURI, r.Proto, string(body), r.Header})
	})
}

// reply is a complete response. echoed is set if an echo endpoint answered.
type reply struct {
	status, major int
	header        http.Header
	text          string
	tls           *tls.ConnectionState
	echoed        echoedRequest
}

func readReply(response *http.Response, err error) (reply, error) {
	if err != nil {
		return reply{}, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	got := reply{status: response.StatusCode, major: response.ProtoMajor, header: response.Header, text: string(body), tls: response.TLS}
	if err == nil && response.Header.Get("Content-Type") == "application/json" {
		err = json.Unmarshal(body, &got.echoed)
	}
	return got, err
}

func (r *rig) try(method, url, body string) (reply, error) {
	return readReply(r.client.Do(must(http.NewRequest(method, url, bytes.NewBufferString(body)))))
}

func (r *rig) do(method, url, body string) reply {
	r.t.Helper()
	got, err := r.try(method, url, body)
	if err != nil {
		r.t.Fatal(err)
	}
	return got
}

func (r *rig) get(url string) reply { return r.do(http.MethodGet, url, "") }

// rawConn is a connection that a test reads and writes directly, to send what a client library would correct.
type rawConn struct {
	net.Conn
	reader *bufio.Reader
}

func (r *rig) send(text string) rawConn { return r.sendTo(80, text) }

func (r *rig) sendTo(port uint16, text string) rawConn {
	conn := must(net.Dial("tcp", r.addresses[port]))
	r.t.Cleanup(func() { _ = conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(hangTimeout))
	must(io.WriteString(conn, text))
	return rawConn{conn, bufio.NewReader(conn)}
}

func (w rawConn) reply() reply {
	return must(readReply(http.ReadResponse(w.reader, nil)))
}

// readToEnd reads until the connection is closed or reset. It panics if the connection stays open until its deadline.
func (w rawConn) readToEnd() string {
	text, err := io.ReadAll(w.reader)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		panic("the connection stayed open after " + string(text))
	}
	return string(text)
}

// scriptedEndpoint starts an endpoint that calls serve for each connection, so that the test controls every byte.
func scriptedEndpoint(t testing.TB, serve func(rawConn)) routing.Endpoint {
	socket := listenOnLoopback(t)
	go func() {
		for {
			conn, err := socket.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				serve(rawConn{conn, bufio.NewReader(conn)})
			}()
		}
	}()
	return endpointAt(socket.Addr())
}

// readRequest reads and discards a whole request, and reports whether there was one.
func (w rawConn) readRequest() bool {
	request, err := http.ReadRequest(w.reader)
	if err == nil {
		_, err = io.Copy(io.Discard, request.Body)
	}
	return err == nil
}

func (w rawConn) writeText(text string) { _, _ = io.WriteString(w, text) }

// cannedEndpoint starts an endpoint that answers one request on each connection with these bytes.
func cannedEndpoint(t testing.TB, response string) routing.Endpoint {
	return scriptedEndpoint(t, func(w rawConn) {
		if w.readRequest() {
			w.writeText(response)
		}
	})
}

const (
	plainGet = "GET / HTTP/1.1\r\nHost: app.test\r\n\r\n"
	plainOK  = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"
)

// bothURLs returns a URL that the rig's client fetches over HTTP/1.1, and a URL that it fetches over HTTP/2.
func bothURLs() []string { return []string{"http://app.test/", "https://app.test/"} }

func editRoute(table *routing.Table, edit func(*routing.Route)) *routing.Table {
	route := table.Routes["all"]
	edit(&route)
	table.Routes["all"] = route
	return table
}

func editBackend(table *routing.Table, edit func(*routing.Backend)) *routing.Table {
	backend := table.Backends["app"]
	edit(&backend)
	table.Backends["app"] = backend
	return table
}

func (r *rig) metrics() string {
	recorder := httptest.NewRecorder()
	r.AdminHandler().ServeHTTP(recorder, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	return recorder.Body.String()
}

func (r *rig) awaitMetric(line string) {
	r.t.Helper()
	eventually(r.t, "the metrics contain "+line, func() bool { return strings.Contains(r.metrics(), line+"\n") })
}

func (r *rig) webSocket() rawConn {
	r.t.Helper()
	w := r.send("GET / HTTP/1.1\r\nHost: app.test\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
	if got := w.reply(); got.status != http.StatusSwitchingProtocols {
		r.t.Fatalf("the upgrade got %d", got.status)
	}
	return w
}

// echoes reports whether a WebSocket to an echo endpoint still works.
func (w rawConn) echoes() bool {
	_, _ = io.WriteString(w, "ping\n")
	line, _ := w.reader.ReadString('\n')
	return line == "ping\n"
}

func eventually(t testing.TB, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(hangTimeout); !condition(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("it never became true that %s", what)
		}
	}
}

type syncBuffer struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (b *syncBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *syncBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}
