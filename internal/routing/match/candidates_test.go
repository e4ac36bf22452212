package match

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/berth-lb/berth/internal/routing"
)

// Every route other than those for / has its own path.
// So a route is a candidate exactly if one of the paths matches it.
func TestCandidatesIncludeTheRoutesThatAHostCanMatch(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 500 {
		routes, paths := map[string]routing.Route{}, []string{"/other"}
		for _, host := range []string{"a.test", "*.test", ""} {
			for _, path := range []routing.PathMatch{
				{Type: routing.PathPrefix, Value: "/"}, {Type: routing.PathFallback}, {Type: routing.PathExact, Value: "/of" + host},
			} {
				if random.IntN(3) == 0 {
					route := routing.Route{Host: host, Path: path, Owner: []string{"red", "blue"}[random.IntN(2)]}
					routes[route.Key()] = route
				}
			}
			paths = append(paths, "/of"+host)
		}
		matcher := CompileIngress(routes)
		for _, host := range []string{"a.test", "b.test", "other"} {
			for name, route := range routes {
				if !slices.Contains(routing.HostsOver(host), route.Host) {
					continue
				}
				matched := slices.ContainsFunc(paths, func(path string) bool {
					found, _ := matcher.Match(host, path)
					return found == name
				})
				// A default backend counts as a candidate even if a route for / takes all its requests.
				got := matcher.Candidates(host).Includes(&route)
				if got != matched && (matched || route.Path.Type != routing.PathFallback) {
					t.Fatalf("host %s and route %q: got %v among %+v", host, name, got, routes)
				}
			}
		}
	}
}
