package match

import (
	"fmt"
	"strings"
	"testing"

	"github.com/berth-lb/berth/internal/routing"
)

// matcherOf compiles Ingress routes that are written as "NAME OWNER HOST TYPE [PATH]". A host of * means any host.
func matcherOf(lines ...string) *VirtualHost {
	routes := map[string]routing.Route{}
	for _, line := range lines {
		f := append(strings.Fields(line), "")
		if f[2] == "*" {
			f[2] = ""
		}
		routes[f[0]] = routing.Route{Owner: f[1], Host: f[2], Path: routing.PathMatch{Type: routing.PathType(f[3]), Value: f[4]}}
	}
	return CompileIngress(routes)
}

func TestMatch(t *testing.T) {
	cases := map[string]struct {
		routes []string
		want   map[string]string
	}{
		"paths": {
			[]string{"exact a h Exact /a", "short a h Prefix /a", "long a h Prefix /a/b/", "root a r Prefix /"},
			map[string]string{
				"h /a": "exact", "h /a/": "short", "h /a/bc": "short", "h /a/b": "long", "h /a/b/c/d": "long",
				"h /ab": "", "h /A": "", "h /": "", "h /a%2Fb": "", "r /": "root", "r //x": "root",
			},
		},
		"host spellings": {
			[]string{"exact a a.example Prefix /", "wild a *.example Prefix /"},
			map[string]string{
				"A.Example /": "exact", "a.example:8080 /": "exact", "a.example.:80 /": "exact", "B.EXAMPLE. /": "wild",
				"a.b.example /": "", "example /": "", ".example /": "", "[::1]:80 /": "", " /": "",
				strings.Repeat("a", 300) + ".example /": "",
			},
		},
		"the host counts before the path": {
			[]string{"exact a a.example Prefix /", "wild a *.example Prefix /x", "any a * Exact /x/y", "all a * Fallback"},
			map[string]string{"a.example /x/y": "exact", "b.example /x/y": "wild", "other /x/y": "any", "b.example /": "all", "[::1] /": "all"},
		},
		"a host does not fall to another team's wildcard": {
			[]string{"api b b.example Prefix /api", "wild a *.example Prefix /x", "wildDefault a *.example Fallback", "any edge * Prefix /ping"},
			map[string]string{"b.example /x": "", "b.example /": "", "b.example /ping": "any", "c.example /": "wildDefault"},
		},
		"a solver does not hide its own team's wildcard": {
			[]string{"solver a a.example Exact /.well-known/t", "wild a *.example Prefix /x", "wildDefault a *.example Fallback"},
			map[string]string{"a.example /.well-known/t": "solver", "a.example /x": "wild", "a.example /": "wildDefault"},
		},
		"a fallback yields only to its owner's rules": {
			[]string{
				"aDefault a a.example Fallback", "bDefault b b.example Fallback", "aOnB a b.example Exact /a",
				"wild a *.example Prefix /x", "any a * Prefix /y", "all a * Fallback",
			},
			map[string]string{
				"a.example /x": "wild", "a.example /y": "any", "a.example /": "aDefault",
				"b.example /x": "bDefault", "b.example /y": "bDefault", "b.example /a": "aOnB",
			},
		},
		"a tie goes to the first name": {[]string{"2 a h Prefix /a", "1 a h Prefix /a/"}, map[string]string{"h /a": "1"}},
	}
	for name, c := range cases {
		matcher := matcherOf(c.routes...)
		for request, want := range c.want {
			host, path, _ := strings.Cut(request, " ")
			if got, ok := matcher.Match(host, path); got != want || ok != (want != "") {
				t.Errorf("%s: %q matched %q, %v; want %q", name, request, got, ok, want)
			}
		}
	}
}

func TestTheLongestValueWinsAmongPrefixesAndPatterns(t *testing.T) {
	routes := map[string]routing.Route{}
	for _, path := range []routing.PathMatch{
		{Type: routing.PathPrefix, Value: "/"}, {Type: routing.PathPrefix, Value: "/api/v1/users"},
		{Type: routing.PathExact, Value: "/api"}, {Type: routing.PathBegins, Value: "/img"},
		{Type: routing.PathRegex, Value: "/api(/|$)"}, {Type: routing.PathRegex, Value: "/a|/b"},
		{Type: routing.PathRegex, Value: "/c)|(?:x"},
	} {
		routes[string(path.Type)+" "+path.Value] = routing.Route{Path: path}
	}
	matcher := CompileIngress(routes)
	for path, want := range map[string]string{
		"/api": "Exact /api", "/API": "Regex /api(/|$)", "/api/v1": "Regex /api(/|$)",
		"/api/v1/users/7": "Prefix /api/v1/users", "/apis": "Regex /a|/b",
		"/images": "Prefix /", "/imgs": "Begins /img", "/IMG": "Prefix /", "/x/b": "Prefix /", "/x": "Prefix /",
	} {
		if got, _ := matcher.Match("any.test", path); got != want {
			t.Errorf("%s goes to %q, want %q", path, got, want)
		}
	}
}

func TestMatchDoesNotAllocate(t *testing.T) {
	matcher := matcherOf("wild a *.a-name-of-more-than-thirty-two-bytes.example Prefix /a")
	allocations := testing.AllocsPerRun(100, func() {
		if _, ok := matcher.Match("X.A-Name-Of-More-Than-Thirty-Two-Bytes.Example.:443", routing.PathKey(routing.ResolveDots("/a/b.c/d"))); !ok {
			t.Error("no match")
		}
	})
	if allocations != 0 {
		t.Errorf("%v allocations to a match", allocations)
	}
}

func BenchmarkMatch(b *testing.B) {
	var routes []string
	for i := range 5000 {
		routes = append(routes, fmt.Sprintf("%d a h%d.example.com Prefix /api/v%d", i, i/5, i%5))
	}
	matcher := matcherOf(routes...)
	for b.Loop() {
		matcher.Match("h500.example.com:443", "/api/v3/users/17")
	}
}
