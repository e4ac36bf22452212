package match

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/berth-lb/berth/internal/routing"
)

func TestFlattenAgreesWithTheRouter(t *testing.T) {
	hosts := []string{"", "a.test", "x.a.test", "*.test", "*.a.test"}
	paths := []string{"/", "/a", "/a/", "/a/b", "/ab"}
	for seed := range uint64(1000) {
		random := rand.New(rand.NewPCG(seed, 0))
		pick := func(from ...string) string { return from[random.IntN(len(from))] }
		listener := routing.Listener{Protocol: routing.HTTP, Port: 80, OnlyVirtualHosts: random.IntN(4) == 0}
		table := &routing.Table{
			Frontend: routing.Frontend{Listeners: []routing.Listener{listener}},
			Routes:   map[string]routing.Route{},
			VirtualHosts: map[string]routing.VirtualHost{
				"a": {Port: 80, Protocol: routing.HTTP, Host: pick(hosts...)},
				"b": {Port: 80, Protocol: routing.HTTP, Host: pick(hosts...)},
				"c": {Port: 81, Protocol: routing.HTTP},
			},
		}
		for i := range random.IntN(10) {
			table.Routes[fmt.Sprint(i)] = routing.Route{
				VirtualHost: pick("", "a", "b", "c"),
				Host:        pick(hosts...),
				Path:        routing.PathMatch{Type: routing.PathType(pick("Exact", "Prefix")), Value: pick(paths...)},
			}
		}
		router := Compile(table)
		entries := DropRedundant(router.Flatten(table, listener))
		for _, host := range []string{"a.test", "b.test", "x.a.test", "y.a.test", "z.x.a.test", "y.b.test", "other"} {
			entry := entries[slices.IndexFunc(entries, func(s HostRules) bool { return s.Host == host || s.Covers(HostRules{Host: host}) })]
			gateway := router.Find(80, routing.HTTP, host)
			usesIngress := gateway.IsIngress()
			if entry.UsesIngress != usesIngress {
				t.Fatalf("seed %d: %s has entry %v, want UsesIngress to be %t", seed, host, entry, usesIngress)
			}
			if usesIngress {
				continue
			}
			for _, path := range append(paths, "/a/x", "/x", "/a/b/c") {
				want := ""
				if gateway != nil {
					want, _ = gateway.Match(host, path)
				}
				matchesPath := func(r Rule) bool { return path == r.Path || !r.Exact && strings.HasPrefix(path, r.Path+"/") }
				rule := entry.Rules[slices.IndexFunc(entry.Rules, matchesPath)]
				if rule.Route != want {
					t.Fatalf("seed %d: %s%s goes to %q, want %q, in %v", seed, host, path, rule.Route, want, entry)
				}
			}
		}
	}
}
