package builtin

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/test/certtest"
)

// asGatewayRoutes moves a table's routes into a virtual host on each of its two ports, as a Gateway's routes are.
func asGatewayRoutes(t *testing.T, table *routing.Table) *routing.Table {
	routes := table.Routes
	table.Routes = map[string]routing.Route{}
	withVirtualHost(t, table, "plain", routing.VirtualHost{Port: 80, Protocol: routing.HTTP})
	withVirtualHost(t, table, "secure", httpsListener("", nil))
	for name, route := range routes {
		for listener := range table.VirtualHosts {
			route.VirtualHost = listener
			table.Routes[listener+" "+name] = route
		}
	}
	return onlyVirtualHosts(table)
}

func TestConditionsOfARequest(t *testing.T) {
	r := newRig(t, asGatewayRoutes(t, editRoute(tableTo(echo(t, "app")), func(route *routing.Route) {
		route.When = routing.Conditions{
			Method:  "PUT",
			Headers: []routing.ValueMatch{{Name: "x-a", Value: "1,2"}},
			Query:   []routing.ValueMatch{{Name: "q", Value: "a b"}},
		}
	})))
	for _, url := range bothURLs() {
		expectEqual(t, url, fmt.Sprint(
			r.doWithHeaders("PUT", url+"?q=a%20b", nil, "X-A", "1", "X-A", "2").status,
			r.doWithHeaders("GET", url+"?q=a%20b", nil, "X-A", "1,2").status,
			r.doWithHeaders("PUT", url+"?q=a%20b", nil, "X-A", "1").status, r.doWithHeaders("PUT", url+"?q=c&q=a%20b", nil, "X-A", "1,2").status,
		), "200 404 404 404")
	}
}

func TestStatusesOfGatewayRoutesThatCannotForward(t *testing.T) {
	table := withBackend(tableTo(echo(t, "app")), "empty")
	table.Routes["invalid"] = routeTo("/invalid", "")
	table.Routes["lacking"] = routeTo("/lacking", "x")
	table.Routes["empty"] = routeTo("/empty", "empty")
	withRoute(withRoute(table, "/later", routing.Filter{}), "/ranged", allow("192.0.2.0/24"))
	r := newRig(t, asGatewayRoutes(t, table))
	for path, want := range map[string]string{
		"": "200 200", "/x": "200 200", "invalid": "500 503", "lacking": "500 503", "later": "500 503", "empty": "503 503", "ranged": "403 403",
		"/invalid": "403 403", "invalid;x": "403 403", "invalid//x": "500 503", "/later": "403 403", "/ranged": "403 403",
	} {
		for _, url := range bothURLs() {
			expectEqual(t, url+path+", plain and as gRPC",
				fmt.Sprint(r.get(url+path).status, r.doWithHeaders("POST", url+path, nil, "Content-Type", "application/grpc").status),
				want)
		}
	}
}

func TestGatewayRedirects(t *testing.T) {
	r := newRig(t, tableTo())
	for want, spec := range map[string]routing.Redirect{
		"302 http://app.test/old/a%2Fb?q=1":      {Status: 302, Scheme: "http", Port: 80},
		"301 https://b.test/old/a%2Fb?q=1":       {Status: 301, Scheme: "https", Port: 443, Host: "b.test"},
		"303 https://app.test:80/whole?q=1":      {Status: 303, Scheme: "https", Port: 80, Path: &routing.ReplacePath{With: "/whole"}},
		"307 http://app.test:8080/new/a%2Fb?q=1": {Status: 307, Scheme: "http", Port: 8080, Prefix: &routing.ReplacePrefix{With: "/new"}},
		"308 http://app.test/a%2Fb?q=1":          {Status: 308, Scheme: "http", Port: 80, Prefix: &routing.ReplacePrefix{With: "/"}},
		"500 ":                                   {Status: 302, Scheme: "ftp", Port: 21},
	} {
		r.apply(asGatewayRoutes(t, withRoute(tableTo(), "/old", routing.Filter{Redirect: &spec})))
		got := r.send("GET /old/a%2Fb?q=1 HTTP/1.1\r\nHost: app.test:81\r\n\r\n").reply()
		expectEqual(t, "the redirect", fmt.Sprint(got.status, " ", got.header.Get("Location")), want)
	}
}

func TestFiltersOfARouteAndOfItsBackends(t *testing.T) {
	adding := func(value string) []routing.Filter {
		changes := &routing.HeaderChanges{Add: []routing.Header{{Name: "X-Via", Value: value}}}
		return []routing.Filter{{RequestHeaders: changes}, {ResponseHeaders: changes}}
	}
	table := withFilters(withBackend(tableTo(echo(t, "app")), "other", echo(t, "other")), adding("route")...)
	r := newRig(t, asGatewayRoutes(t, editRoute(table, func(route *routing.Route) {
		route.Backends = append(route.Backends, routing.WeightedBackend{Name: "other", Weight: 1, Filters: append(adding("backend"),
			routing.Filter{ReplacePath: &routing.ReplacePath{With: "/whole%20path"}},
			routing.Filter{RequestHeaders: &routing.HeaderChanges{Add: []routing.Header{{Name: "host", Value: "inner.test"}}}},
		)})
	})))
	want := map[string]string{
		"app":   "app.test /a?q [client route] [route]",
		"other": "inner.test /whole%20path?q [client route backend] [route backend]",
	}
	for _, url := range bothURLs() {
		drawn := map[string]bool{}
		for range 40 {
			got := r.doWithHeaders("GET", url+"a?q", nil, "X-Via", "client")
			text := fmt.Sprint(got.echoed.Host, " ", got.echoed.Target, " ", got.echoed.Header["X-Via"], got.header["X-Via"])
			if text != want[got.echoed.Name] {
				t.Fatalf("%d from %q: %s", got.status, got.echoed.Name, text)
			}
			drawn[got.echoed.Name] = true
		}
		expectEqual(t, "backends drawn", fmt.Sprint(len(drawn)), "2")
	}
}

func TestCORSPolicy(t *testing.T) {
	backend := endpointOf(t, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Access-Control-Allow-Origin", "*")
		w.Header().Set("X-Total", "1")
	})
	table := withFilters(tableTo(backend), routing.Filter{CORS: &routing.CORS{
		Origins: []string{"https://a.test", "http://*.b.test:8080"},
		Methods: []string{"GET", "PUT"},
		Headers: []string{"x-a"},
		Expose:  []string{"x-b"},
		MaxAge:  time.Minute,
	}})
	all := []string{"*"}
	r := newRig(t, asGatewayRoutes(t, withRoute(table, "/all", routing.Filter{
		CORS: &routing.CORS{Origins: all, Methods: all, Headers: all, Expose: all, Credentials: true},
	})))
	describe := func(got reply) string {
		text := fmt.Sprint(got.status)
		for _, name := range []string{"Allow-Origin", "Allow-Methods", "Allow-Headers", "Allow-Credentials", "Max-Age"} {
			text += "|" + strings.Join(got.header["Access-Control-"+name], "+")
		}
		return text
	}
	for row, want := range map[string]string{
		"OPTIONS x https://a.test": "204|https://a.test|GET, PUT|x-a||60", "OPTIONS x https://c.test": "204|||||",
		"OPTIONS all https://c.test": "204|https://c.test|DELETE|x-c|true|0", "GET all https://c.test": "200|https://c.test|||true|",
		"GET x https://a.test:443": "200|https://a.test:443||||", "GET x http://x.y.b.test:8080": "200|http://x.y.b.test:8080||||",
		"GET x http://a.test":         "200|||||",
		"GET x http://b.test:8080":    "200|||||",
		"GET x http://x.b.test":       "200|||||",
		"GET x https://a.test.c.test": "200|||||",
	} {
		f := strings.Fields(row)
		got := r.doWithHeaders(f[0], "https://app.test/"+f[1], nil, "Origin", f[2], "Access-Control-Request-Method",
			"DELETE", "Access-Control-Request-Headers", "x-c")
		expectEqual(t, row, describe(got)+" "+got.header.Get("Vary"), want+" Origin")
	}
	expectEqual(t, "an OPTIONS that is no preflight",
		describe(r.doWithHeaders("OPTIONS", "http://app.test/", nil, "Origin", "https://a.test")),
		"200|https://a.test||||")
	exposed := func(path string) string {
		return r.doWithHeaders("GET", "http://app.test"+path, nil, "Origin", "https://a.test").header.Get("Access-Control-Expose-Headers")
	}
	expectEqual(t, "exposed", exposed("/"), "x-b")
	if got := exposed("/all"); strings.Contains(got, "*") || !strings.Contains(got, "X-Total") {
		t.Errorf("a browser with credentials takes a star for a name, and got %q", got)
	}
}

func TestMirrorsOfAGateway(t *testing.T) {
	var whole, half, never, wrong atomic.Int32
	table := tableTo(echo(t, "app"))
	filters := []routing.Filter{{ReplacePath: &routing.ReplacePath{With: "/new"}}}
	for count, numerator := range map[*atomic.Int32]uint32{&whole: 2, &half: 1, &never: 0} {
		name := fmt.Sprint("mirror", numerator)
		withBackend(table, name, endpointOf(t, func(w http.ResponseWriter, r *http.Request) {
			if body, _ := io.ReadAll(r.Body); r.Host+r.RequestURI+" "+string(body) != "app.test/new?q body" {
				wrong.Add(1)
			}
			count.Add(1)
			w.WriteHeader(http.StatusInternalServerError)
		}))
		filters = append(filters, routing.Filter{Mirror: &routing.Mirror{
			Backend: name, Body: true, Unchanged: true, Share: &routing.Fraction{Numerator: numerator, Denominator: 2},
		}})
	}
	r := newRig(t, asGatewayRoutes(t, withFilters(table, filters...)))
	for i := range draws {
		expectEqual(t, "the backend's body", r.do("POST", bothURLs()[i%2]+"old?q", "body").echoed.Body, "body")
		if i%50 == 49 { // Waiting keeps the copies under maxCopiesInFlight, so that none is dropped.
			eventually(t, "the copies ended", r.mirrorGroup.IsEmpty)
		}
	}
	expectEqual(t, "copies: all, none and wrong", fmt.Sprint(whole.Load(), never.Load(), wrong.Load()), fmt.Sprint(draws, 0, 0))
	expectAbout(t, "a half", int(half.Load()), draws/2)
}

func TestAlternativeNamesOfABackend(t *testing.T) {
	ca := certtest.NewCA(t, "root", nil, nil)
	leaf := certtest.NewCA(t, "leaf", ca, func(c *x509.Certificate) {
		c.DNSNames, c.URIs = []string{"a.test", "*.wild.test"}, []*url.URL{must(url.Parse("spiffe://test/app"))}
	})
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.TLS.ServerName) }))
	server.TLS = &tls.Config{Certificates: []tls.Certificate{must(tls.X509KeyPair(leaf.Certificate, leaf.Key))}}
	server.StartTLS()
	t.Cleanup(server.Close)
	for i, test := range []struct {
		spec routing.BackendTLS
		want string
	}{
		{routing.BackendTLS{ServerName: "sni.test", CA: ca.Certificate, DNSNames: []string{"b.test", "a.test"}}, "sni.test"},
		{routing.BackendTLS{ServerName: "sni.test", CA: ca.Certificate, DNSNames: []string{"x.wild.test"}}, "sni.test"},
		{routing.BackendTLS{ServerName: "sni.test", CA: ca.Certificate, DNSNames: []string{"*.test"}}, "sni.test"},
		{routing.BackendTLS{
			ServerName: "sni.test",
			CA:         ca.Certificate,
			DNSNames:   []string{"b.test"},
			URIs:       []string{"spiffe://test/app"},
		}, "sni.test"},
		{routing.BackendTLS{ServerName: "a.test", CA: ca.Certificate, DNSNames: []string{"b.test"}}, "502 Bad Gateway\n"},
		{routing.BackendTLS{ServerName: "a.test", CA: ca.Certificate, URIs: []string{"spiffe://test/other"}}, "502 Bad Gateway\n"},
		{
			routing.BackendTLS{ServerName: "a.test", CA: certtest.NewCA(t, "other", nil, nil).Certificate, DNSNames: []string{"a.test"}},
			"502 Bad Gateway\n",
		},
	} {
		table := tableTo(endpointAt(server.Listener.Addr()))
		r := newRig(t, editBackend(table, func(b *routing.Backend) { b.TLS = &test.spec }))
		expectEqual(t, fmt.Sprint("row ", i), r.get("http://app.test/").text, test.want)
	}
}
