package traefik

import (
	"go/ast"
	"go/parser"
	"go/token"
	"net/http"
	"net/netip"
	"net/url"
	"regexp"
	"strings"
	"testing"
	"unicode/utf8"

	"pgregory.net/rapid"

	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/capability"
	"github.com/berth-lb/berth/internal/routing/match"
	"github.com/berth-lb/berth/test/contract"
)

func seeds() []string {
	return []string{
		"plain", "{{ env `HOME` }}", "`) || PathPrefix(`/", `") || Host("other.test`, "$1", "${1}$$", ".*", "(?i)[a-z]+|", `\Q`, `a\`,
		"a b", "a:b@c", "é世", "%", "%2F", "\xff", "a\nb: c", "\x00", "rest@internal", "/etc/hostname", "#?", "'", "",
	}
}

// hostile puts a text everywhere that a tenant can. Its first route is one that a request can reach.
func hostile(backend routing.Backend, text string) (table *routing.Table, escaped string) {
	escaped = "/t" + strings.ReplaceAll(url.PathEscape(text), "%24", "$")
	filters := []routing.Filter{{ReplacePrefix: &routing.ReplacePrefix{With: "/new" + escaped}}}
	changes := &routing.HeaderChanges{Set: []routing.Header{{Name: "Text", Value: text}}}
	if utf8.ValidString(text) && routing.CheckHeader("Text", text) == nil {
		filters = append(filters, routing.Filter{RequestHeaders: changes})
	}
	protected := routeTo(
		"t"+text+".test",
		routing.PathExact,
		"/"+text,
		routing.Filter{SourceRanges: &routing.SourceRanges{}},
		routing.Filter{ResponseHeaders: changes},
	)
	protected.Backends = []routing.WeightedBackend{{Name: text, Weight: 1}, {Name: "echo", Weight: 1}}
	table = tableOf(backend,
		routeTo("shop.test", routing.PathPrefix, routing.PathKey(escaped), filters...),
		protected,
		routeTo("*.w"+text+".test", routing.PathPrefix, "/"+text, routing.Filter{ReplacePrefix: &routing.ReplacePrefix{With: text}}),
		routeTo("p"+text+".test", routing.PathPassthrough, ""),
	)
	for _, route := range contract.AnnotatedRoutes(text, "echo") {
		if capabilities, _ := capability.Named("traefik"); capabilities.Check(route, table) == nil {
			table.Routes[route.Key()] = route
		}
	}
	table.Backends[text+"-"] = routing.Backend{TLS: &routing.BackendTLS{ServerName: text, CA: []byte(text)}}
	protected.Backends[0].Name += "-"
	return table, escaped
}

func FuzzRender(f *testing.F) {
	for _, seed := range seeds() {
		f.Add(seed)
	}
	name := regexp.MustCompile(`^[\w.-]+$`)
	f.Fuzz(func(t *testing.T, text string) {
		table, escaped := hostile(routing.Backend{Endpoints: []routing.Endpoint{{Address: netip.MustParseAddrPort("127.0.0.1:1")}}}, text)
		table.Listeners[0].Protocol = routing.HTTPS
		out, _ := render(layout{entryPoints: []namedEntryPoint{{"web", "http"}}}, table, false)
		for _, routers := range []map[string]router{out.HTTP.Routers, out.TCP.Routers} {
			for key, each := range routers {
				for _, used := range append([]string{key, each.Service}, each.Middlewares...) {
					if !name.MatchString(used) {
						t.Errorf("the name %q", used)
					}
				}
				if holds(t, each.Rule, "other.test", "/other") && each.Priority > steps {
					t.Errorf("%s takes another host's requests", each.Rule)
				}
			}
		}
		for _, each := range out.HTTP.Transports {
			if len(each.RootCAs) > 0 && !strings.HasPrefix(each.RootCAs[0], "-----BEGIN CERTIFICATE-----\n") {
				t.Errorf("the CA %q could name a file", each.RootCAs[0])
			}
		}
		replace, err := replacePrefix("/old", escaped)
		must(t, err)
		if got := regexp.MustCompile(replace.Regex).ReplaceAllString("/old/rest", replace.Replacement); got != escaped+"/rest" {
			t.Errorf("rewritten to %q, want %q", got, escaped+"/rest")
		}
	})
}

func TestTraefikTakesTheSeedsAsText(t *testing.T) {
	r, backend := newRig(t, Settings{}), echo(t)
	for _, text := range seeds() {
		table, escaped := hostile(backend, text)
		table.Listeners[0].Protocol = routing.HTTP
		must(t, r.Apply(table))
		got := expect(t, http.StatusOK, r.addresses[0], "shop.test", escaped+"/rest")
		if seen := got.header.Get("Seen-Path"); seen != "/new"+escaped+"/rest" {
			t.Errorf("%q: the backend got the path %q", text, seen)
		}
		if seen := got.header["Seen-Text"]; utf8.ValidString(text) && routing.CheckHeader("Text", text) == nil &&
			(len(seen) != 1 || seen[0] != text) {
			t.Errorf("%q: the backend got the header %q", text, seen)
		}
		expect(t, http.StatusNotFound, r.addresses[0], "shop.test", "/t-other")
		expect(t, http.StatusNotFound, r.addresses[1], "other.test", escaped)
	}
	// On HTTPS the passthrough route is rendered too.
	for _, text := range seeds() {
		table, _ := hostile(backend, text)
		table.Listeners[0].Protocol = routing.HTTPS
		must(t, r.Apply(table))
	}
	if strings.Contains(r.logged(), "level=ERROR") {
		t.Error("Traefik rejected something")
	}
}

func TestRoutersDecideAsTheMatcherDoes(t *testing.T) {
	hosts, paths := []string{"", "*.x.test", "a.x.test", "b.x.test", "x.test"}, []string{"/", "/a", "/a/", "/a/b", "/ab", "/a+"}
	kinds := []routing.PathType{routing.PathExact, routing.PathPrefix, routing.PathPrefix, routing.PathFallback, routing.PathPassthrough}
	rapid.Check(t, func(t *rapid.T) {
		table := tableOf(routing.Backend{})
		for range rapid.IntRange(0, 10).Draw(t, "routes") {
			route := routeTo(
				rapid.SampledFrom(hosts).Draw(t, "host"),
				rapid.SampledFrom(kinds).Draw(t, "type"),
				rapid.SampledFrom(paths).Draw(t, "path"),
			)
			route.Owner, route.Backends[0].Name = rapid.SampledFrom([]string{"red", "blue"}).Draw(t, "owner"), route.Key()
			table.Routes[route.Key()] = route
		}
		out, _ := render(layout{entryPoints: []namedEntryPoint{{"web", "http"}}}, table, false)
		matcher := match.CompileIngress(table.Routes)
		for _, host := range []string{"a.x.test", "b.x.test", "c.x.test", "d.a.x.test", "x.test"} {
			for _, path := range append([]string{"/a/b/c", "/a/c", "/c"}, paths...) {
				var best router
				for _, each := range out.HTTP.Routers {
					if each.Priority > best.Priority && holds(t, each.Rule, host, path) {
						best = each
					}
				}
				want := closedService
				if name, found := matcher.Match(host, path); found {
					want = objectName(name)
				}
				if best.Service != want {
					t.Fatalf("%s%s goes to %s, want %s", host, path, best.Service, want)
				}
			}
		}
	})
}

// holds evaluates a rule, which is a Go expression, for a direct client. It fails on any form that the renderer does not write.
func holds(t interface{ Fatalf(string, ...any) }, rule, host, path string) bool {
	var evaluate func(ast.Expr) bool
	evaluate = func(expression ast.Expr) bool {
		switch e := expression.(type) {
		case *ast.ParenExpr:
			return evaluate(e.X)
		case *ast.UnaryExpr:
			return !evaluate(e.X)
		case *ast.BinaryExpr:
			x, y := evaluate(e.X), evaluate(e.Y)
			return x && y || e.Op == token.LOR && (x || y)
		case *ast.CallExpr:
			switch argument := strings.Trim(e.Args[0].(*ast.BasicLit).Value, "`"); e.Fun.(*ast.Ident).Name {
			case "Host":
				return host == argument
			case "HostRegexp", "HostSNIRegexp":
				return regexp.MustCompile(argument).MatchString(host)
			case "Path":
				return path == argument
			case "PathPrefix":
				return strings.HasPrefix(path, argument)
			case "PathRegexp":
				return regexp.MustCompile(argument).MatchString(path)
			case "ClientIP", "HeaderRegexp":
				return false
			}
		}
		t.Fatalf("the rule %s has an unknown part", rule)
		return false
	}
	expression, err := parser.ParseExpr(rule)
	if err != nil {
		t.Fatalf("the rule %s: %v", rule, err)
	}
	return evaluate(expression)
}
