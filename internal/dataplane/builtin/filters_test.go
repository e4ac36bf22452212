package builtin

import (
	"fmt"
	"net/http"
	"net/netip"
	"strings"
	"testing"

	"github.com/berth-lb/berth/internal/routing"
)

// withRoute adds a route for a prefix of app.test, with these filters.
func withRoute(table *routing.Table, prefix string, filters ...routing.Filter) *routing.Table {
	route := routeTo(prefix, "app")
	route.Filters = filters
	table.Routes[prefix] = route
	return table
}

func allow(cidr string) routing.Filter {
	return routing.Filter{SourceRanges: &routing.SourceRanges{Allow: []netip.Prefix{netip.MustParsePrefix(cidr)}}}
}

func TestNoSpellingOfAPathBypassesSourceRanges(t *testing.T) {
	table := withRoute(tableTo(echo(t, "app")), "/admin", allow("192.0.2.0/24"))
	withRoute(table, "/admin/public")
	withRoute(table, "/ours", allow("127.0.0.0/8"))
	r := newRig(t, withRoute(table, "/later", routing.Filter{}))
	for target, want := range map[string]int{
		"/admin": 403, "/%61dmin/x": 403, "/x/../admin": 403, "/x/%2e%2e/admin": 403, "//admin": 403, "/admin%2Fx": 403,
		"/x/..%2Fadmin": 403, `/x\..\admin`: 403, "/x/..;/admin": 403, "/admin;a=b/x": 403, "/ours/..%2Fadmin": 403,
		"/a%5Cb%2F..%2Fadmin/x": 403, "/admin%2Fpublic%5Cx": 403, "/admin/public/a;b": 200, "/later/a;b": 503,
		"/ours": 200, "//ours": 200, "/administer": 200, "/a%2Fb": 200, "/later": 503,
	} {
		if got := r.send("GET " + target + " HTTP/1.1\r\nHost: app.test\r\nX-Forwarded-For: 192.0.2.1\r\n\r\n").reply(); got.status != want {
			t.Errorf("%s got %d, want %d", target, got.status, want)
		}
	}
	if got := r.get("https://app.test/admin"); got.status != http.StatusForbidden {
		t.Errorf("HTTP/2 got %d", got.status)
	}
}

func TestTrustedProxies(t *testing.T) {
	table := withRoute(tableTo(echo(t, "app")), "/", allow("192.0.2.0/24"), routing.Filter{Redirect: routing.ToHTTPS(443)})
	table.TrustedProxies = append(loopback(), netip.MustParsePrefix("10.0.0.0/8"))
	r := newRig(t, table)
	const throughTwoProxies = "X-Forwarded-For: 203.0.113.1, 192.0.2.1\r\nX-Forwarded-For: 10.0.0.1\r\n" +
		"X-Forwarded-Proto: https\r\nX-Real-IP: 1.1.1.1\r\nX_Real_IP: 1"
	for headers, want := range map[string]string{
		throughTwoProxies:                         "200 [192.0.2.1] [203.0.113.1, 192.0.2.1, 10.0.0.1, 127.0.0.1] [https] []",
		"X-Forwarded-For: 192.0.2.1":              "308 [] [] [] []",
		"X-Forwarded-For: 192.0.2.1, 203.0.113.1": "403 [] [] [] []",
		"X-Forwarded-For: 192.0.2.1, unknown":     "403 [] [] [] []",
	} {
		got := r.send("GET / HTTP/1.1\r\nHost: app.test\r\n" + headers + "\r\n\r\n").reply()
		h := got.echoed.Header
		if text := fmt.Sprint(got.status, h["X-Real-Ip"], h["X-Forwarded-For"], h["X-Forwarded-Proto"], h["X_real_ip"]); text != want {
			t.Errorf("%q: got %s, want %s", headers, text, want)
		}
	}
}

func TestFiltersWorkAlikeInEveryProtocol(t *testing.T) {
	table := withRoute(tableTo(echo(t, "app")), "/old/api",
		routing.Filter{ReplacePrefix: &routing.ReplacePrefix{With: "/v2"}},
		routing.Filter{RequestHeaders: &routing.HeaderChanges{
			Remove: []string{"user-agent"},
			Set:    []routing.Header{{Name: "Host", Value: "inner"}, {Name: "X-Team", Value: "shop"}},
		}},
		routing.Filter{ResponseHeaders: &routing.HeaderChanges{
			Remove: []string{"Server"}, Set: []routing.Header{{Name: "X-Frame-Options", Value: "DENY"}},
		}})
	r := newRig(t, withRoute(table, "/strip", routing.Filter{ReplacePrefix: &routing.ReplacePrefix{With: "/"}}))
	for _, url := range bothURLs() {
		for path, want := range map[string]string{
			"old/api": "/v2", "%6Fld/api/": "/v2/", "old/api/a%2Fb?q": "/v2/a%2Fb?q", "strip": "/", "strip/x": "/x",
		} {
			if got := r.get(url + path).echoed.Target; got != want {
				t.Errorf("%s%s became %s, want %s", url, path, got, want)
			}
		}
		if got := r.get(url + "old/api/..%2Fadmin"); got.status != http.StatusBadRequest {
			t.Errorf("%s: a path that leads out of the new prefix got %d", url, got.status)
		}
		request := must(http.NewRequest(http.MethodGet, url+"old/api", nil))
		request.Header = http.Header{"X-Team": {"forged"}, "X_team": {"forged"}}
		got := must(readReply(r.client.Do(request)))
		if text := fmt.Sprint(got.echoed.Header, got.header); got.echoed.Host != "inner" || got.echoed.Header.Get("X-Team") != "shop" ||
			got.header.Get("X-Frame-Options") != "DENY" || strings.Contains(text, "forged") ||
			strings.Contains(text, "User-Agent") || strings.Contains(text, "Server") {
			t.Errorf("%s: host %s, headers %s", url, got.echoed.Host, text)
		}
	}
}

func TestHTTPSRedirect(t *testing.T) {
	r := newRig(t, withRoute(tableTo(echo(t, "app")), "/a", routing.Filter{Redirect: routing.ToHTTPS(8443)}))
	got := r.send("GET /a/b%2F?c HTTP/1.1\r\nHost: app.test:8080\r\nX-Forwarded-Proto: https\r\n\r\n").reply()
	if got.status != http.StatusPermanentRedirect || got.header.Get("Location") != "https://app.test:8443/a/b%2F?c" {
		t.Errorf("got %d to %s", got.status, got.header.Get("Location"))
	}
	if got := r.get("https://app.test/a"); got.echoed.Name != "app" {
		t.Errorf("over TLS: %d", got.status)
	}
}
