package routing

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

func TestOutlineAgreesWithTheDoors(t *testing.T) {
	hosts := []string{"", "a.test", "x.a.test", "*.test", "*.a.test"}
	paths := []string{"/", "/a", "/a/", "/a/b", "/ab"}
	for seed := range uint64(1000) {
		random := rand.New(rand.NewPCG(seed, 0))
		pick := func(from ...string) string { return from[random.IntN(len(from))] }
		listener := Listener{Protocol: HTTP, Port: 80, OnlyVirtualHosts: random.IntN(4) == 0}
		table := &Table{Frontend: Frontend{Listeners: []Listener{listener}}, Routes: map[string]Route{}, VirtualHosts: map[string]VirtualHost{
			"a": {Port: 80, Protocol: HTTP, Host: pick(hosts...)}, "b": {Port: 80, Protocol: HTTP, Host: pick(hosts...)}, "c": {Port: 81, Protocol: HTTP},
		}}
		for i := range random.IntN(10) {
			table.Routes[fmt.Sprint(i)] = Route{VirtualHost: pick("", "a", "b", "c"), Host: pick(hosts...), Path: PathMatch{PathType(pick("Exact", "Prefix")), pick(paths...)}}
		}
		doors := CompileDoors(table, Compile(table.Routes))
		sites := Shorten(doors.Outline(table, listener))
		for _, host := range []string{"a.test", "b.test", "x.a.test", "y.a.test", "z.x.a.test", "y.b.test", "other"} {
			site := sites[slices.IndexFunc(sites, func(s Site) bool { return s.Host == host || s.Covers(Site{Host: host}) })]
			door, plain := doors.Find(80, HTTP, host)
			if site.Plain != plain {
				t.Fatalf("seed %d: %s has site %v, want plain to be %t", seed, host, site, plain)
			}
			if plain {
				continue
			}
			for _, path := range append(paths, "/a/x", "/x", "/a/b/c") {
				want := ""
				if door != nil {
					want, _ = door.Match(&Request{Host: host, Path: path})
				}
				rule := site.Rules[slices.IndexFunc(site.Rules, func(r Rule) bool { return path == r.Path || !r.Exact && strings.HasPrefix(path, r.Path+"/") })]
				if rule.Route != want {
					t.Fatalf("seed %d: %s%s goes to %q, want %q, in %v", seed, host, path, rule.Route, want, site)
				}
			}
		}
	}
}
