package remoteapi

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/match"
)

func TestHostRulesAgreeWithTheMatcher(t *testing.T) {
	paths := []string{"/", "/a", "/a/", "/a/b", "/a/b/", "/ab", "/a/b/c"}
	for seed := range uint64(500) {
		random := rand.New(rand.NewPCG(seed, 0))
		routes := map[string]routing.Route{}
		pick := func(from ...string) string { return from[random.IntN(len(from))] }
		for range random.IntN(12) {
			route := routing.Route{Host: pick("", "a.test", "b.test", "*.test", "*.a.test"), Owner: pick("shop", "blog")}
			route.Path.Type = routing.PathType(pick("Exact", "Prefix", "Prefix", "Fallback"))
			if route.Path.Type != routing.PathFallback {
				route.Path.Value = pick(paths...)
			}
			routes[route.Key()] = route
		}
		hostRules := ingressHostRules(routes)
		matcher := match.CompileIngress(routes)
		for _, host := range []string{"a.test", "b.test", "c.test", "x.a.test", "other"} {
			_, parent, _ := strings.Cut(host, ".")
			matchesHost := func(h HostRules) bool { return h.Host == host || h.Host == "*."+parent || h.Host == "" }
			entry := hostRules[slices.IndexFunc(hostRules, matchesHost)]
			for _, path := range append(paths, "/a/x", "/x", "/a/b/c/d") {
				matchesPath := func(r Rule) bool { return path == r.Path || !r.Exact && strings.HasPrefix(path, r.Path+"/") }
				rule := entry.Rules[slices.IndexFunc(entry.Rules, matchesPath)]
				if want, _ := matcher.Match(host, path); rule.Route != want {
					t.Fatalf("seed %d: %s%s goes to %q, want %q, in %v", seed, host, path, rule.Route, want, entry)
				}
			}
		}
	}
}
