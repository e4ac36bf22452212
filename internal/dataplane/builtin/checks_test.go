package builtin

import (
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/pires/go-proxyproto"

	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/test/certtest"
)

func checkedTable(check routing.HealthCheck, endpoints ...routing.Endpoint) *routing.Table {
	check.Interval = time.Second
	table := withListener(tableTo(endpoints...), routing.Listener{Name: "api", Protocol: routing.TCP, Port: 6443, Backend: "app"})
	return editBackend(table, func(backend *routing.Backend) { backend.Check = &check })
}

func (r *rig) awaitFailing(endpoints ...routing.Endpoint) {
	r.t.Helper()
	var want []string
	for _, endpoint := range endpoints {
		want = append(want, endpoint.Address.String())
	}
	eventually(r.t, fmt.Sprint("just these to fail their check: ", want), func() bool { return slices.Equal(r.FailingChecks()["app"], want) })
}

func (r *rig) awaitInUse(endpoint routing.Endpoint) {
	r.t.Helper()
	r.awaitMetric(fmt.Sprintf(`berth_proxy_endpoint_healthy{backend="app",endpoint="%s"} 1`, endpoint.Address))
}

// readyzServer starts a TLS server that answers with its name. Its path /readyz fails while unready is true.
func readyzServer(t *testing.T, name string, unready *atomic.Bool) (_ routing.Endpoint, chain []byte) {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/readyz" && unready.Load() {
			w.WriteHeader(http.StatusInternalServerError)
		}
		_, _ = io.WriteString(w, name)
	}))
	chain, key := certtest.New(t, "api.test")
	server.TLS = &tls.Config{Certificates: []tls.Certificate{must(tls.X509KeyPair(chain, key))}}
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	t.Cleanup(server.Close)
	return endpointAt(server.Listener.Addr()), chain
}

func TestStreamsGoWhereTheCheckPasses(t *testing.T) {
	t.Parallel()
	var aUnready, bUnready atomic.Bool
	a, _ := readyzServer(t, "a", &aUnready)
	b, _ := readyzServer(t, "b", &bUnready)
	r := newRig(t, checkedTable(routing.HealthCheck{Path: "/readyz", TLS: &routing.BackendTLS{}}, a, b))
	dial := func() *tls.Conn {
		return must(tls.Dial("tcp", r.addresses[6443], &tls.Config{InsecureSkipVerify: true}))
	}
	nameAt := func(conn *tls.Conn) string {
		defer conn.Close()
		must(io.WriteString(conn, "GET / HTTP/1.0\r\n\r\n"))
		_, body, _ := strings.Cut(string(must(io.ReadAll(conn))), "\r\n\r\n")
		return body
	}
	wantShares := func(want string, conns ...*tls.Conn) {
		t.Helper()
		var names []string
		for _, conn := range conns {
			names = append(names, nameAt(conn))
		}
		slices.Sort(names)
		if strings.Join(names, "") != want {
			t.Fatalf("the streams went to %v, want %s", names, want)
		}
	}
	r.awaitInUse(a)
	r.awaitInUse(b)
	open := []*tls.Conn{dial(), dial()}

	aUnready.Store(true)
	r.awaitFailing(a)
	wantShares("bbb", dial(), dial(), dial())
	wantShares("ab", open...) // A server that is shutting down finishes what it has.
	eventually(t, "the log to give the cause", func() bool {
		return strings.Contains(r.logs.String(), "GET /readyz was answered with status 500")
	})

	bUnready.Store(true)
	r.awaitFailing(a, b)
	wantShares("ab", dial(), dial())

	aUnready.Store(false)
	r.awaitFailing(b)
	wantShares("aaa", dial(), dial(), dial())
}

func TestACheckVerifiesTheCertificate(t *testing.T) {
	t.Parallel()
	trusted, ca := readyzServer(t, "a", new(atomic.Bool))
	other, _ := readyzServer(t, "b", new(atomic.Bool))
	r := newRig(t, checkedTable(routing.HealthCheck{
		Path: "/readyz", TLS: &routing.BackendTLS{ServerName: "api.test", CA: ca},
	}, trusted, other))
	r.awaitInUse(trusted)
	r.awaitFailing(other)
}

func TestPlainChecks(t *testing.T) {
	t.Parallel()
	hinting := cannedEndpoint(t, "HTTP/1.1 103 Early Hints\r\n\r\nHTTP/1.1 302 Found\r\nContent-Length: 0\r\n\r\n")
	garbled, closed := cannedEndpoint(t, "SSH-2.0\r\n"), refusingEndpoint(t)
	silent := scriptedEndpoint(t, func(w rawConn) { w.readToEnd() })
	r := newRig(t, checkedTable(routing.HealthCheck{Path: "/"}, hinting, garbled, silent, closed))
	r.awaitInUse(hinting)
	r.awaitFailing(garbled, silent, closed)
	r.apply(checkedTable(routing.HealthCheck{}, hinting, garbled, silent, closed))
	r.awaitFailing(closed)
}

func TestACheckSendsThePROXYHeader(t *testing.T) {
	t.Parallel()
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	requireHeader := func(proxyproto.ConnPolicyOptions) (proxyproto.Policy, error) { return proxyproto.REQUIRE, nil }
	server.Listener = &proxyproto.Listener{Listener: server.Listener, ConnPolicy: requireHeader}
	server.Start()
	t.Cleanup(server.Close)
	endpoint := endpointAt(server.Listener.Addr())
	r := newRig(t, editBackend(checkedTable(routing.HealthCheck{Path: "/"}, endpoint),
		func(backend *routing.Backend) { backend.ProxyProtocol = 2 }))
	r.awaitInUse(endpoint)
}
