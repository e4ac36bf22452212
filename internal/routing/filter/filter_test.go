package filter

import (
	"net/http"
	"net/netip"
	"net/url"
	"regexp"
	"strings"
	"testing"

	"golang.org/x/net/http/httpguts"

	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/message"
)

// template parses text in which a variable is written as {VARIABLE} or {VARIABLE NAME}.
func template(text string) (parts routing.Template) {
	for _, found := range regexp.MustCompile(`\{(\w+) ?(\w*)\}|[^{]+`).FindAllStringSubmatch(text, -1) {
		if found[1] == "" {
			parts = append(parts, routing.Part{Text: found[0]})
		} else {
			parts = append(parts, routing.Part{Variable: routing.Variable(found[1]), Name: found[2]})
		}
	}
	return parts
}

func header(lines ...string) (fields message.Header) {
	for _, line := range lines {
		name, value, _ := strings.Cut(line, ": ")
		fields.Add(name, value)
	}
	return fields
}

// get returns the context of a GET request to shop.test, with header lines of the form "Name: value".
func get(t *testing.T, target string, lines ...string) *RequestContext {
	t.Helper()
	request := &message.Request{Header: header(lines...)}
	if err := request.SetTarget(http.MethodGet, "shop.test", target); err != nil {
		t.Fatal(err)
	}
	return &RequestContext{Request: request, Client: netip.MustParseAddr("192.0.2.1")}
}

// chainOf compiles filters for a route whose path is the expression /go(.*).
func chainOf(t *testing.T, store *Store, filters ...routing.Filter) *Chain {
	t.Helper()
	chain, err := CompileWith(routing.Route{Path: routing.PathMatch{Type: routing.PathRegex, Value: "/go(.*)"}, Filters: filters}, store)
	if err != nil {
		t.Fatal(err)
	}
	return &chain
}

// respond runs a chain on a response with the given header lines, and returns the resulting header.
func respond(chain *Chain, rc *RequestContext, status int, lines ...string) message.Header {
	response := message.Response{Status: status, Header: header(lines...)}
	chain.Response(rc, &response)
	return response.Header
}

func TestRewrite(t *testing.T) {
	// Each case is the pattern, the rewrite's target, the request's target, and the result.
	for _, c := range [][4]string{
		{"^/api(/|$)(.*)", "/{capture_ 2}", "/API/a%20b%3F%23%2F%25%0A%C3%A9?q=1", "/a%20b%3F%23%2F%25%0A%C3%A9?q=1"},
		{"^/api(/|$)(.*)", "/{capture_ 2}", "/api", "/"},
		{"^/api/(.*)", "/v2/{capture_ 1}", "//api%2Fa", "/v2/a"},
		{"^/api(.*)", "{capture_ 1}", "/api/a", "/a"},
		{"^/api/(.*)", "/i?p={capture_ 1}", "/api/a&admin=1+?q", "/i?p=a%26admin%3D1%2B&q"},
		{"^/(..)", "/{capture_ 1}41", "/a%25", "/a%2541"},
		{"", "/i?", "/a?q", "/i"},
		{"^/b", "/i", "/a", "/a"},
		{"^/api(.*)", "/static/{capture_ 1}", "/api../secret", "refused"},
		{"^/api/(.*)", "/static/{capture_ 1}", "/api/..%2Fsecret", "refused"},
		{"^/api/(.*)", "/static/{capture_ 1}", "/api/..;/secret", "refused"},
	} {
		rc, got := get(t, c[2]), "refused"
		if chainOf(t, nil, routing.Filter{Rewrite: &routing.Rewrite{Pattern: c[0], To: template(c[1])}}).Request(rc).Status == 0 {
			got = rc.Request.Path + rc.Request.Query
		}
		if got != c[3] {
			t.Errorf("%q gives %s", c, got)
		}
	}
}

func TestRedirect(t *testing.T) {
	// Each case is the redirect's location, the request's target, and the result.
	for _, c := range [][3]string{
		{"{scheme}://www.{host}{request_uri}", "/a%2F?b=c&d", "http://www.shop.test/a%2F?b=c&d"},
		{"{request_uri}", "//other.test", "/other.test"},
		{"/{capture_ 1}", "/go/%5Cother.test", "/%5Cother.test"},
		{"https://a.test{capture_ 1}", "/go.other.test", "https://a.test/.other.test"},
		{"https://{arg_ to}.a.test/", "/?to=other.test/", "https://other.test%2F.a.test/"},
		{"{arg_ to}", "/?to=https://other.test", "https%3A//other.test"},
		{"/new{uri}{is_args}{args}", "/a%0D%0Ab?c=d&e", "/new/a%0D%0Ab?c=d&e"},
		{"/in?rd={escaped_request_uri}", "/a?b&c", "/in?rd=%2Fa%3Fb%26c"},
	} {
		chain := chainOf(t, nil, routing.Filter{Redirect: &routing.Redirect{Status: 302, Location: template(c[0])}})
		if got := chain.Request(get(t, c[1])).Location; got != c[2] {
			t.Errorf("%q gives %s", c, got)
		}
	}
	toHTTPS := &routing.Redirect{Status: 308, Scheme: "https", Port: 443, OnlyPlain: true, StripSlash: true, SpareSolver: true}
	chain := chainOf(t, nil, routing.Filter{Redirect: toHTTPS})
	for target, want := range map[string]string{
		"/a/":                     "https://shop.test/a",
		"/a/?b":                   "https://shop.test/a/?b",
		routing.SolverPaths + "a": "",
	} {
		if got := chain.Request(get(t, target)).Location; got != want {
			t.Errorf("%s gives %q", target, got)
		}
	}
}

func FuzzExpand(f *testing.F) {
	f.Add("/go/%0d%0a/\\a?to=//b", "@c/\r\n")
	f.Fuzz(func(t *testing.T, target, value string) {
		rc := &RequestContext{Request: &message.Request{Header: message.Header{{Name: "A", Value: value}}}}
		if rc.Request.SetTarget(http.MethodGet, "shop.test", target) != nil {
			return
		}
		chainOf(t, nil, routing.Filter{HashBy: &routing.HashBy{Key: template("{capture_ 1}")}}).Request(rc)
		for _, variable := range []string{"{uri}", "{request_uri}", "{args}", "{capture_ 1}", "{arg_ to}", "{http_ a}"} {
			if got := rc.Expand(template(variable)); !httpguts.ValidHeaderFieldValue(got) {
				t.Errorf("%s gives header %q", variable, got)
			}
			for start, host := range map[string]string{"": "", "/": "", "https://a.test": "a.test"} {
				got, _, _ := strings.Cut(rc.ExpandURL(template(start+variable)), "?")
				if parsed, err := url.Parse(got); err != nil || parsed.Host != host || strings.Contains(got, `\`) {
					t.Errorf("%s%s gives %q: %v", start, variable, got, err)
				}
			}
		}
	})
}

func TestTemplatedHeaders(t *testing.T) {
	chain := chainOf(t, nil, routing.Filter{TemplatedHeaders: &routing.TemplatedHeaders{
		Request: []routing.TemplatedHeader{
			{Name: "X-A"}, {Name: "Host", Value: template("inner")}, {Name: "X-B", Value: template("{http_ x_a} {host}")},
		},
		Response: []routing.TemplatedHeader{
			{Name: "Secure", Value: template("1"), OnlySecure: true}, {Name: "Success", Value: template("1"), OnlySuccess: true},
			{Name: "Kept", Value: template("1"), IfAbsent: true}, {Name: "More", Value: template("1"), Append: true},
		},
	}})
	rc := get(t, "/", "X-A: a", "X_B: forged")
	chain.Request(rc)
	if len(rc.Request.Header) != 1 || rc.Request.Header.Get("X-B") != "a shop.test" || rc.Request.Host != "inner" {
		t.Errorf("%+v", rc.Request)
	}
	if got := respond(chain, get(t, "/"), 404, "Kept: 0", "More: 0"); len(got) != 3 || joinValues(got, "More") != "0, 1" {
		t.Error(got)
	}
}

func TestCORS(t *testing.T) {
	chain := chainOf(t, nil, routing.Filter{CORS: &routing.CORS{IngressNginx: true, Origins: []string{"https://*.a.test"}}})
	for origin, allowed := range map[string]bool{
		"https://B.a.test": true, "https://c.b.a.test": false, "https://.a.test": false, "https://b.a.test.other": false, "": false,
	} {
		rc := get(t, "/", "Origin: "+origin)
		if got := respond(chain, rc, 403); (got.Get("Access-Control-Allow-Origin") != "") != allowed || got.Get("Vary") != "Origin" {
			t.Errorf("%s: %v", origin, got)
		}
		rc.Request.Method = http.MethodOptions
		if (chain.Request(rc).Status == http.StatusNoContent) != allowed {
			t.Errorf("%s: wrong preflight", origin)
		}
	}
}

func TestResponseRewrite(t *testing.T) {
	chain := chainOf(t, nil, routing.Filter{ResponseRewrite: &routing.ResponseRewrite{
		Location:     &routing.Replacement{From: template("http://inner/"), To: template("/")},
		CookieDomain: &routing.Replacement{From: template("inner"), To: template("{host}")},
		CookiePath:   &routing.Replacement{Pattern: "^/v1(.*)", To: template("/api{capture_ 1}")},
	}})
	rc := get(t, "/")
	chain.Request(rc)
	for line, want := range map[string]string{
		"Location: http://inner//other.test": "/other.test", "Refresh: 3; URL=http://inner/a": "3; URL=/a", "Location: /b": "/b",
		"Set-Cookie: path=/v1; domain=.Inner; Path=/v1/a; Secure": "path=/v1; domain=.shop.test; Path=/api/a; Secure",
	} {
		if got := respond(chain, rc, 302, line)[0].Value; got != want {
			t.Errorf("%s gives %s", line, got)
		}
	}
}

func TestAFilterThatDoesNotCompileClosesTheRoute(t *testing.T) {
	deny := routing.Filter{DenyRanges: &routing.DenyRanges{Deny: []netip.Prefix{netip.MustParsePrefix("192.0.2.0/24")}}}
	for _, broken := range []routing.Filter{
		{}, {Authentication: &routing.Authentication{}}, {Authentication: &routing.Authentication{Basic: &routing.BasicAuth{}}},
		{ClientCertificate: &routing.ClientCertificate{}}, {Rewrite: &routing.Rewrite{Pattern: "(", To: template("/")}},
		{Redirect: &routing.Redirect{Status: 302, Location: template("{later}")}},
		{Redirect: &routing.Redirect{Status: 302, Location: template("/\r\n")}},
		{TemplatedHeaders: &routing.TemplatedHeaders{Request: []routing.TemplatedHeader{{Name: "Content-Length"}}}},
	} {
		chain, err := Compile(routing.Route{Filters: []routing.Filter{broken, deny}})
		if err == nil || chain.Admits(netip.MustParseAddr("192.0.2.1")) || !chain.Admits(netip.MustParseAddr("198.51.100.1")) {
			t.Errorf("%s: %v", broken, err)
		}
	}
}

func TestAPlainRouteAllocatesNothing(t *testing.T) {
	chain := chainOf(t, nil, routing.Filter{RequestHeaders: &routing.HeaderChanges{Set: []routing.Header{{Name: "X-A", Value: "a"}}}})
	rc, response := get(t, "/", "X-B: b"), &message.Response{}
	count := testing.AllocsPerRun(100, func() {
		chain.Request(rc)
		chain.Response(rc, response)
		rc.Finish()
	})
	if count != 0 {
		t.Errorf("%v allocations", count)
	}
}
