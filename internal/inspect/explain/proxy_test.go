package explain

import (
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"testing"

	"github.com/berth-lb/berth/internal/base/secret"
	"github.com/berth-lb/berth/internal/dataplane/builtin"
	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/message"
)

func pick[T any](random *rand.Rand, from ...T) T { return from[random.IntN(len(from))] }

// randomTable makes a table of random Ingress routes. Each route puts its own key in the header X-Route, so the test sees which one won.
func randomTable(random *rand.Rand, endpoint netip.AddrPort) *routing.Table {
	table := &routing.Table{
		Frontend: routing.Frontend{Listeners: []routing.Listener{
			{Name: "http", Protocol: routing.HTTP, Port: 80},
			{Name: "https", Protocol: routing.HTTPS, Port: 443},
		}},
		Routes:   map[string]routing.Route{},
		Backends: map[string]routing.Backend{"up": {Endpoints: []routing.Endpoint{{Address: endpoint}}}, "empty": {}},
	}
	table.IngressNginx = random.IntN(2) == 0
	captured := routing.Part{Variable: routing.VarCapture, Name: "1"}
	// Some tables are small, because a large table nearly always has an access rule.
	// With an access rule, a path with encoded dot segments is refused before it can reach a rewrite.
	for range pick(random, 3, 12, 12) {
		route := routing.Route{Host: pick(random, "", "a.test", "b.a.test", "*.test", "*.a.test"), Owner: pick(random, "red", "blue")}
		route.Path.Type = pick(random,
			routing.PathExact, routing.PathPrefix, routing.PathPrefix, routing.PathBegins, routing.PathRegex, routing.PathFallback)
		if route.Path.Type != routing.PathFallback {
			route.Path.Value = pick(random, "/", "/a", "/a/b", "/b")
		}
		if route.Path.Type == routing.PathRegex {
			route.Path.Value += pick(random, "(.*)", "/([^/]+)$")
		}
		if backend := pick(random, "up", "up", "up", "up", "empty", ""); backend != "" {
			route.Backends = []routing.WeightedBackend{{Name: backend, Weight: 1}}
		}
		for _, filter := range []routing.Filter{
			{SourceRanges: &routing.SourceRanges{Allow: []netip.Prefix{netip.MustParsePrefix(pick(random, "127.0.0.0/8", "192.0.2.0/24"))}}},
			{Redirect: routing.ToHTTPS(8443)},
			{DenyRanges: &routing.DenyRanges{Deny: []netip.Prefix{
				netip.MustParsePrefix(pick(random, "127.0.0.0/8", "192.0.2.0/24", "10.0.0.0/8")),
			}}},
			{Redirect: &routing.Redirect{
				Status: 302, OnlyPath: pick(random, "", "/a"),
				Location: routing.Template{{Text: "/to/"}, captured, {Variable: routing.VarScheme}, {Variable: routing.VarURI}},
			}},
			{Authentication: &routing.Authentication{Basic: &routing.BasicAuth{Users: map[string]secret.Bytes{"user": []byte("{PLAIN}right")}}}},
			pick(random, routing.Filter{ReplacePrefix: &routing.ReplacePrefix{With: pick(random, "/", "/v2")}},
				routing.Filter{Rewrite: &routing.Rewrite{Pattern: "^/a(.*)", To: routing.Template{{Text: "/v3/"}, captured}}}),
			pick(random, routing.Filter{}, routing.Filter{ResponseHeaders: &routing.HeaderChanges{Remove: []string{"X-None"}}}),
		} {
			if random.IntN(4) == 0 {
				route.Filters = append(route.Filters, filter)
			}
		}
		nameRoute := &routing.HeaderChanges{Set: []routing.Header{{Name: "X-Route", Value: route.Key()}}}
		route.Filters = append(route.Filters, routing.Filter{RequestHeaders: nameRoute})
		table.Routes[route.Key()] = route
	}
	return table
}

// addHeaderRules sometimes makes the test's address a trusted proxy, and gives some of the Ingresses' routes a canary.
func addHeaderRules(random *rand.Rand, table *routing.Table) {
	if random.IntN(2) == 0 {
		table.TrustedProxies = []netip.Prefix{netip.MustParsePrefix("127.0.0.0/8")}
	}
	for _, name := range routeNames(table) {
		if route := table.Routes[name]; route.VirtualHost == "" && random.IntN(4) == 0 {
			canary := &routing.Canary{Backend: pick(random, "up", "empty"), Header: "X-Canary", Weight: pick[uint32](random, 0, 1), Total: 1}
			route.Filters = append(route.Filters, routing.Filter{Canary: canary})
			table.Routes[name] = route
		}
	}
}

// randomHeader returns header fields that a proxy in front of Berth might send, or that a client might forge.
func randomHeader(random *rand.Rand) (header message.Header) {
	for _, field := range []message.Field{
		{Name: "X-Forwarded-Proto", Value: pick(random, "https", "http")},
		{Name: "X-Forwarded-For", Value: pick(random, "192.0.2.7", "10.0.0.1, 127.0.0.9", "unknown")},
		{Name: "X_Under", Value: "1"},
		{Name: "X-Canary", Value: pick(random, "always", "never")},
	} {
		if random.IntN(3) == 0 {
			header = append(header, field)
		}
	}
	return header
}

// realProxy starts the builtin proxy, and a backend that describes each request in the header X-Seen.
// The transport connects to the proxy, whatever the URL's host is.
func realProxy(t *testing.T) (*builtin.Proxy, netip.AddrPort, *http.Transport) {
	backend := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Seen", r.Header.Get("X-Route")+" as "+r.RequestURI)
	}))
	t.Cleanup(backend.Close)
	addresses := map[string]string{}
	served := builtin.New(builtin.Options{Logger: slog.New(slog.DiscardHandler), Listen: func(spec routing.Listener) ([]net.Listener, error) {
		socket, err := net.Listen("tcp", "127.0.0.1:0")
		if err == nil {
			addresses[fmt.Sprint(spec.Port)] = socket.Addr().String()
		}
		return []net.Listener{socket}, err
	}})
	t.Cleanup(func() { _ = served.Shutdown(t.Context()) })
	dial := func(_ context.Context, _, address string) (net.Conn, error) {
		_, port, _ := net.SplitHostPort(address)
		return net.Dial("tcp", addresses[port])
	}
	transport := &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, DialContext: dial}
	t.Cleanup(transport.CloseIdleConnections)
	return served, netip.MustParseAddrPort(backend.Listener.Addr().String()), transport
}

func TestPredictionsHoldOnTheRealProxy(t *testing.T) {
	served, endpoint, transport := realProxy(t)
	seen := map[int]int{}
	for seed := range uint64(90) {
		random, forHeaders := rand.New(rand.NewPCG(seed, 0)), rand.New(rand.NewPCG(seed, 2))
		table := randomTable(random, endpoint)
		addHeaderRules(forHeaders, table)
		if err := served.Apply(table); err != nil {
			t.Fatal(err)
		}
		for range 50 {
			listener := pick(random, table.Listeners...)
			url := listener.Name + "://" + pick(random, "a.test", "A.test.", "b.a.test", "c.a.test", "c.test", "other") +
				pick(random, "", "/a", "/a/", "/A", "/ab", "/a/b/c", "/%61/b", "//a", "/b/../a", "/a%2Fb", "/a/..%2Fb", "/b;x", "/b?q=1")
			request, err := ParseRequest(url, "")
			if err != nil {
				t.Fatal(err)
			}
			request.Client, request.Header = netip.MustParseAddr("127.0.0.1"), randomHeader(forHeaders)
			predicted := predict(table, listener, request)
			want := fmt.Sprint(predicted.answer.Status, " ", predicted.answer.Location)
			if predicted.answer.Outcome == Forwarded {
				want = "200 " + predicted.route.Key() + " as " + predicted.answer.Target
			}
			get, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)
			request.Header.CopyTo(get.Header)
			if predicted.answer.Provided != "" {
				get.SetBasicAuth("user", "right")
			}
			response, err := transport.RoundTrip(get)
			if err != nil {
				t.Fatal(err)
			}
			response.Body.Close()
			if got := fmt.Sprint(response.StatusCode, " ", response.Header.Get("Location"), response.Header.Get("X-Seen")); got != want {
				t.Fatalf("seed %d, %s %v: the proxy answers %q, predicted %q\n%s", seed, url, request.Header, got, want, table)
			}
			seen[response.StatusCode]++
		}
	}
	for _, status := range []int{200, 302, 308, 400, 403, 404, 503} {
		if seen[status] == 0 {
			t.Errorf("no request got %d: %v", status, seen)
		}
	}
}

func FuzzParseRequest(f *testing.F) {
	f.Add("https://Shop.example.com.:8443/a/../%62?q", "")
	f.Add("[::1]/a", "a.test")
	f.Fuzz(func(t *testing.T, url, host string) {
		if request, err := ParseRequest(url, host); err == nil && (request.Port == 0 || !strings.HasPrefix(request.gatewayPath(), "/")) {
			t.Errorf("%q gives %+v", url, request)
		}
	})
}
