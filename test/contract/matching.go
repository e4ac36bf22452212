package contract

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/features"
	"github.com/berth-lb/berth/internal/routing/match"
)

// matching compares the server's choice of route with package match, on random tables.
// Each table has several domains, so that a few calls of Apply cover many layouts.
func matching(t *testing.T, s *fixture) {
	const tables, domains = 6, 5
	hosts := []string{"a.%s", "b.%s", "c.%s", "%s", "x.a.%s", "y.x.a.%s", "A.%s:", s.withDot("B.%s"), "xa.%s"}
	targets := []string{"/", "/a", "/a/", "/A", "/ab", "/a/b", "/a/b/", "/a/bc", "/a/b/c?/a", "/a.b", "/axb", "/%61/b", "/z?a"}
	if !s.provider.Has(features.DecodedPaths) {
		targets = slices.DeleteFunc(targets, func(target string) bool { return strings.Contains(target, "%") })
	}
	for seed := range uint64(tables) {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			clear(s.draft.Routes)
			if seed%3 > 0 {
				s.randomRoutes(random, "")
			}
			for domain := range domains {
				for _, host := range []string{"a.%s", "b.%s", "*.%s", "*.a.%s", "%s"} {
					s.randomRoutes(random, fmt.Sprintf(host, domainName(domain)))
				}
			}
			s.apply(t)
			matcher, wrong := match.CompileIngress(s.draft.Routes), 0
			for domain := range domains {
				for _, host := range hosts {
					for _, target := range targets {
						r := request{host: fmt.Sprintf(host, domainName(domain)), target: target, secure: random.IntN(25) == 0}
						if name, hasPort := strings.CutSuffix(r.host, ":"); hasPort {
							r.host = s.withPort(name, r.secure)
						}
						if !s.matches(t, matcher, r) {
							wrong++
							if wrong == 5 {
								t.Fatalf("and perhaps more, in:\n%s", s.describeRoutes(domainName(domain)))
							}
						}
					}
				}
			}
		})
	}
}

func domainName(i int) string { return fmt.Sprintf("d%d.test", i) }

// randomRoutes adds up to four random routes to a host. Each route sends its key to the backend in the header X-Route.
func (s *fixture) randomRoutes(random *rand.Rand, host string) {
	values := []string{"/", "/a", "/a/", "/A", "/a/b", "/a/b/", "/a.b", "/ab"}
	for range random.IntN(5) {
		route := routing.Route{Host: host, Owner: []string{"shop", "blog"}[random.IntN(2)], Backends: to("echo")}
		route.Path.Type = []routing.PathType{
			routing.PathExact, routing.PathExact, routing.PathPrefix, routing.PathPrefix, routing.PathFallback,
		}[random.IntN(5)]
		if route.Path.Type != routing.PathFallback {
			route.Path.Value = values[random.IntN(len(values))]
		}
		route.Filters = []routing.Filter{{RequestHeaders: set("X-Route", route.Key())}}
		s.add(route)
	}
}

func (s *fixture) matches(t *testing.T, matcher *match.VirtualHost, r request) bool {
	t.Helper()
	path, _, _ := strings.Cut(r.target, "?")
	want, found := matcher.Match(s.matchedHost(r.host), routing.PathKey(path))
	status := http.StatusNotFound
	if found {
		status = http.StatusOK
	}
	got := s.send(t, r)
	if route := got.seen.Header.Get("X-Route"); got.status != status || route != want {
		t.Errorf("%s%s (TLS: %t): got %d from %q, want %d from %q", r.host, r.target, r.secure, got.status, route, status, want)
		return false
	}
	return true
}

// matchedHost returns the host whose routes should serve a request.
// If the provider's wildcards match several labels, that may be the nearest wildcard.
func (s *fixture) matchedHost(authority string) string {
	if s.provider.Has(features.OneLabelWildcards) {
		return authority
	}
	host, _, _ := strings.Cut(strings.ToLower(authority), ":")
	for name, more := strings.TrimSuffix(host, "."), true; more; {
		for _, route := range s.draft.Routes {
			if route.Host == name {
				return name
			}
		}
		_, name, more = strings.Cut(strings.TrimPrefix(name, "*."), ".")
		name = "*." + name
	}
	return authority
}

func oneLabelWildcards(s *fixture) featureUse {
	s.route("*.wild.test", "/")
	answers := func(status int) check {
		return func(t *testing.T) {
			s.served(t, request{host: "a.wild.test"})
			s.expect(t, http.StatusNotFound, request{host: "wild.test"})
			s.expect(t, status, request{host: "b.a.wild.test"})
		}
	}
	return featureUse{works: answers(http.StatusNotFound), instead: answers(http.StatusOK)}
}

func anyPortInHost(s *fixture) featureUse {
	s.route("port.test", "/")
	answers := func(status int) check {
		return func(t *testing.T) {
			s.served(t, request{host: fmt.Sprint("port.test:", s.plain)})
			s.expect(t, status, request{host: "port.test:1"})
		}
	}
	return featureUse{works: answers(http.StatusOK), instead: answers(http.StatusNotFound)}
}

func (s *fixture) describeRoutes(domain string) string {
	var lines []string
	for name, route := range s.draft.Routes {
		if route.Host == "" || strings.HasSuffix(route.Host, domain) {
			lines = append(lines, name+" of "+route.Owner)
		}
	}
	slices.Sort(lines)
	return strings.Join(lines, "\n")
}
