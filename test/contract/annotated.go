package contract

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/features"
)

// annotationHost is the host on which one annotation feature is tested. The host and its backend have the same name.
type annotationHost struct {
	*fixture
	name string
}

// annotationCase tests one feature that annotations turn on. Its routes must match /app/1.
type annotationCase struct {
	feature features.Feature
	prepare func(annotationHost) check
	// after lists the other features that the routes need, in the order in which a provider reports them missing.
	after []features.Feature
}

func annotationUses() map[features.Feature]func(*fixture) featureUse {
	uses := map[features.Feature]func(*fixture) featureUse{features.IngressNginx: ingressNginx}
	for i, each := range slices.Concat(pathCases(), accessCases(), changeCases(), deliveryCases()) {
		uses[each.feature] = func(s *fixture) featureUse {
			on := annotationHost{s, fmt.Sprintf("annotated%d.test", i)}
			s.draft.Backends[on.name] = s.draft.Backends["echo"]
			return featureUse{works: each.prepare(on), instead: func(t *testing.T) { on.expectUnsupported(t, append(each.after, each.feature)) }}
		}
	}
	return uses
}

// expectUnsupported checks that a fault names the first missing feature.
// The route must be closed, unless the feature only tunes it.
func (on annotationHost) expectUnsupported(t *testing.T, needs []features.Feature) {
	feature := needs[slices.IndexFunc(needs, func(f features.Feature) bool { return !on.provider.Has(f) })]
	on.expectFault(t, sourceOf(on.name), "", feature)
	status, host := http.StatusServiceUnavailable, on.name
	if feature.IsOptional() {
		status = http.StatusOK
	} else if slices.Contains(needs, features.WidePatterns) {
		host = "a." + host
	}
	on.expect(t, status, request{host: host, target: "/app/1", secure: true})
}

func (on annotationHost) rule(kind routing.PathType, path string, filters ...routing.Filter) {
	on.add(routing.Route{Host: on.name, Path: routing.PathMatch{Type: kind, Value: path}, Backends: to(on.name), Filters: filters})
}

// app adds a route for the prefix /app.
func (on annotationHost) app(filters ...routing.Filter) {
	on.rule(routing.PathPrefix, "/app", filters...)
}

func (on annotationHost) get(target string, header ...string) request {
	return request{host: on.name, target: target, header: header}
}

// filtered returns a prepare function that puts filters on /app and then checks them with works.
func filtered(works func(*testing.T, annotationHost), filters ...routing.Filter) func(annotationHost) check {
	return func(on annotationHost) check {
		on.app(filters...)
		return func(t *testing.T) { works(t, on) }
	}
}

// template builds a routing.Template from text. A variable is written between bars, as |variable| or |variable:name|.
func template(text string) routing.Template {
	var parts routing.Template
	for i, part := range strings.Split(text, "|") {
		if variable, name, _ := strings.Cut(part, ":"); i%2 == 1 {
			parts = append(parts, routing.Part{Variable: routing.Variable(variable), Name: name})
		} else if part != "" {
			parts = append(parts, routing.Part{Text: part})
		}
	}
	return parts
}

func ingressNginx(s *fixture) featureUse {
	const host = "compatible.test"
	s.route(host, "/")
	scheme := func(t *testing.T) string { return s.served(t, request{host: host}).Header.Get("X-Scheme") }
	off := func(t *testing.T) { equal(t, "X-Scheme", scheme(t), "") }
	return featureUse{instead: off, works: func(t *testing.T) {
		off(t)
		s.draft.IngressNginx = true
		s.apply(t)
		equal(t, "X-Scheme with compatibility", scheme(t), "http")
		s.draft.IngressNginx = false
		s.apply(t)
	}}
}

func pathCases() []annotationCase {
	regex, rewriting := []features.Feature{features.RegexPaths}, []features.Feature{features.Rewrite}
	return []annotationCase{
		{features.BeginsPaths, func(on annotationHost) check {
			return on.checkPathChoice(map[string]string{"Begins": "/ap", "Prefix": "/app/long", "Exact": "/ape"},
				map[string]string{
					"/app/1":      "Begins",
					"/%61px":      "Begins",
					"/app/long/1": "Prefix",
					"/app/longer": "Begins",
					"/ape":        "Exact",
					"/Ap":         "root",
					"/a":          "root",
				})
		}, nil},
		{features.RegexPaths, func(on annotationHost) check {
			return on.checkPathChoice(map[string]string{"Regex": `/app/([0-9]+|a.b)$`, "Prefix": "/app", "Exact": "/app/7"}, map[string]string{
				"/app/1":        "Regex",
				"/APP/%312?x":   "Regex",
				"/app/a%C3%A9b": "Regex",
				"/app/a%20b":    "Regex",
				"/app/1x":       "Prefix",
				"/app/7":        "Exact",
				"/x/app/1":      "root",
			})
		}, nil},
		{features.IntricatePatterns, func(on annotationHost) check {
			return on.checkPathChoice(map[string]string{"Regex": `/app/\d\b`}, map[string]string{"/app/1": "Regex", "/app/12": "root"})
		}, regex},
		{features.WidePatterns, func(on annotationHost) check {
			on.add(routing.Route{Host: "*." + on.name, Path: routing.PathMatch{Type: routing.PathRegex, Value: "/a.p"}, Backends: to(on.name)})
			return func(t *testing.T) { on.served(t, request{host: "a." + on.name, target: "/app/1"}) }
		}, regex},
		{features.Rewrite, rewrites, nil},
		{features.RewriteVariables, filtered(func(t *testing.T, on annotationHost) {
			equal(t, "the target", on.served(t, on.get("/app/1?b")).Target, "/GET?a&b")
		}, routing.Filter{Rewrite: &routing.Rewrite{To: template("/|request_method|?a")}}), rewriting},
	}
}

// checkPathChoice adds a route for / and one route for each path type in rules.
// Its check compares the route that serves each target with want.
func (on annotationHost) checkPathChoice(rules, want map[string]string) check {
	on.rule(routing.PathPrefix, "/", routing.Filter{RequestHeaders: set("X-Rule", "root")})
	for kind, path := range rules {
		on.rule(routing.PathType(kind), path, routing.Filter{RequestHeaders: set("X-Rule", kind)})
	}
	return func(t *testing.T) {
		for target, rule := range want {
			equal(t, "the rule for "+target, on.served(t, on.get(target)).Header.Get("X-Rule"), rule)
		}
	}
}

func rewrites(on annotationHost) check {
	rewrite := func(pattern, to string) routing.Filter {
		return routing.Filter{Rewrite: &routing.Rewrite{Pattern: pattern, To: template(to)}}
	}
	on.app(rewrite(`^/app(/|$)(.*)`, "/v2/|capture_:2|"))
	on.rule(routing.PathPrefix, "/all", rewrite("", "/"))
	on.rule(routing.PathPrefix, "/some", rewrite(`/x(.*)y`, "/files/|capture_:1|/z"))
	want := map[string]string{
		"/app": "/v2/", "/app/1?a=%2F": "/v2/1?a=%2F", "/%61pp/a%20b%3Fc%2Fd": "/v2/a%20b%3Fc%2Fd", "/app/a%0D%0Ab": "/v2/a%0D%0Ab",
		"/all/1?a": "/?a", "/some/XaY/b": "/files/a/z", "/some/other": "/some/other",
	}
	if on.provider.Has(features.RegexPaths) {
		on.rule(routing.PathRegex, `/own/(\w+)/(\w+)`, rewrite("", "/|capture_:2|/|capture_:1|"))
		want["/own/a/b/c"] = "/b/a"
	}
	return func(t *testing.T) {
		for target, rewritten := range want {
			equal(t, target, on.served(t, on.get(target)).Target, rewritten)
		}
		for _, target := range []string{"/some/x..y", "/some/x%2e%2Ey", "/app/..%2Fa"} {
			if got := on.send(t, on.get(target)).seen; got.Backend != "" && got.Target != "/files/" && got.Target != "/v2/" {
				t.Errorf("%s reached the backend as %s", target, got.Target)
			}
		}
	}
}

func changeCases() []annotationCase {
	headers := func(request, response []routing.TemplatedHeader) routing.Filter {
		return routing.Filter{TemplatedHeaders: &routing.TemplatedHeaders{Request: request, Response: response}}
	}
	return []annotationCase{
		{features.Redirect, func(on annotationHost) check {
			on.app(routing.Filter{Redirect: &routing.Redirect{Status: 301, Location: template(`|scheme|://www.|host|/$a;|request_uri|`)}})
			on.rule(routing.PathPrefix, "/", routing.Filter{Redirect: &routing.Redirect{Status: 302, Location: template("/start"), OnlyPath: "/"}})
			return func(t *testing.T) {
				equal(t, "Location", on.expect(t, 301, on.get("/app/a%20b?c")).header.Get("Location"), "http://www."+on.name+"/$a;/app/a%20b?c")
				equal(t, "Location of the root", on.expect(t, 302, on.get("/")).header.Get("Location"), "/start")
				on.served(t, on.get("/start"))
			}
		}, nil},
		{features.RequestTemplates, filtered(func(t *testing.T, on annotationHost) {
			got := on.served(t, on.get("/app/1?a=1", "X-In: in", "X-List: one", "X-Kept: own", "X-Gone: own", "Cookie: c=2")).Header
			for name, want := range map[string]string{
				"X-Made": `"$host"; in GET 1 2 ` + anyone, "X-List": "one, two", "X-Kept": "own", "X-New": "new", "X-Gone": "", "X-Secure": "",
			} {
				equal(t, name, strings.Join(got.Values(name), ", "), want)
			}
		}, headers([]routing.TemplatedHeader{
			{Name: "X-Made", Value: template(`"$host"; |http_:x-in| |request_method| |arg_:a| |cookie_:c| |remote_addr|`)},
			{Name: "X-List", Value: template("two"), Append: true}, {Name: "X-Gone", Value: template("|http_:x-absent|")},
			{Name: "X-Kept", Value: template("new"), IfAbsent: true}, {Name: "X-New", Value: template("new"), IfAbsent: true},
			{Name: "X-Secure", Value: template("yes"), OnlySecure: true},
		}, nil)), nil},
		{features.RareVariables, filtered(func(t *testing.T, on annotationHost) {
			equal(t, "X-Path", on.served(t, on.get("/app/1?a")).Header.Get("X-Path"), "/app/1")
		}, headers([]routing.TemplatedHeader{{Name: "X-Path", Value: template("|uri|")}}, nil)), []features.Feature{features.RequestTemplates}},
		{features.ResponseTemplates, filtered(func(t *testing.T, on annotationHost) {
			for secure, want := range map[bool]string{
				false: "[http] [echo more] [application/json] []",
				true:  "[https] [echo more] [application/json] [yes]",
			} {
				got := on.expect(t, http.StatusOK, request{host: on.name, target: "/app", secure: secure}).header
				equal(t, "the headers",
					fmt.Sprint(got["X-Backend"], slices.Sorted(slices.Values(got["X-Powered-By"])), got["Content-Type"], got["X-Secure"]), want)
			}
		}, headers(nil, []routing.TemplatedHeader{
			{Name: "X-Backend", Value: template("|scheme|"), OnlySuccess: true}, {Name: "X-Powered-By", Value: template("more"), Append: true},
			{Name: "Content-Type", Value: template("text/plain"), IfAbsent: true}, {Name: "X-Secure", Value: template("yes"), OnlySecure: true},
		})), nil},
		{features.CORS, filtered(func(t *testing.T, on annotationHost) {
			preflight := on.get("/app", "Origin: https://a.shop.test")
			preflight.method = http.MethodOptions
			got := on.expect(t, http.StatusNoContent, preflight).header
			for name, want := range map[string]string{
				"Allow-Origin":      "https://a.shop.test",
				"Allow-Methods":     "GET, PUT",
				"Allow-Credentials": "true",
				"Max-Age":           "60",
			} {
				equal(t, name, got.Get("Access-Control-"+name), want)
			}
			for origin, want := range map[string]string{
				"https://b.shop.test":            "https://b.shop.test",
				"https://a.b.shop.test":          "",
				"https://a.shop.test.other.test": "",
			} {
				got := on.expect(t, http.StatusOK, on.get("/app", "Origin: "+origin)).header
				equal(t, "the allowed origin and Vary", got.Get("Access-Control-Allow-Origin")+" "+got.Get("Vary"), want+" Origin")
			}
		}, routing.Filter{
			CORS: &routing.CORS{
				IngressNginx: true,
				Origins:      []string{"https://*.shop.test"},
				Methods:      []string{"GET", "PUT"},
				Credentials:  true,
				MaxAge:       60e9,
			},
		}), nil},
		{features.ResponseRewrite, rewritesLocation(routing.Replacement{
			From: template("http://inner/"),
			To:   template("https://outer.test/"),
		}), nil},
		{features.ResponsePatterns, rewritesLocation(routing.Replacement{
			Pattern: "^http://[a-z]+/(.*)",
			To:      template("https://outer.test/|capture_:1|"),
		}), []features.Feature{features.ResponseRewrite}},
		{features.RedirectOptions, filtered(func(t *testing.T, on annotationHost) {
			equal(t, "Location", on.expect(t, http.StatusPermanentRedirect, on.get("/app/")).header.Get("Location"), "https://"+on.name+"/app")
		}, routing.Filter{Redirect: &routing.Redirect{Status: 308, Scheme: "https", Port: 443, OnlyPlain: true, StripSlash: true}}), nil},
	}
}

func rewritesLocation(location routing.Replacement) func(annotationHost) check {
	return func(on annotationHost) check {
		on.draft.Backends[on.name] = on.web(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Location", "http://inner/next")
			w.Header().Set("Set-Cookie", "a=1; Domain=inner; Path=/in/side")
		})
		on.app(routing.Filter{ResponseRewrite: &routing.ResponseRewrite{
			Location: &location, CookieDomain: &routing.Replacement{From: template("inner"), To: template("outer.test")},
			CookiePath: &routing.Replacement{From: template("/in/"), To: template("/out/")},
		}})
		return func(t *testing.T) {
			got := on.expect(t, http.StatusOK, on.get("/app")).header
			equal(t, "Location and the cookie", got.Get("Location")+" "+got.Get("Set-Cookie"),
				"https://outer.test/next a=1; Domain=outer.test; Path=/out/side")
		}
	}
}
