package contract

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/berth-lb/berth/internal/routing"
)

func responseCases() []testCase {
	return []testCase{
		{"NoRoute", noRoute}, {"ClosedRoutes", closedRoutes}, {"RoundRobin", roundRobin}, {"LastResort", lastResort},
	}
}

func noRoute(s *fixture) check {
	s.route("some.test", "/some")
	return func(t *testing.T) {
		for _, secure := range []bool{false, true} {
			s.expect(t, http.StatusNotFound, request{host: "nobody.test", secure: secure})
			s.expect(t, http.StatusNotFound, request{host: "some.test", target: "/something", secure: secure})
		}
	}
}

// label names a path in characters that every provider can put in a header.
func label(path string) string { return strings.ReplaceAll(url.PathEscape(path), "%", "=") }

// decodedPaths checks that escapes are decoded before matching.
// An engine may refuse a dot segment or an escaped slash, but must not send it to the wrong route.
func decodedPaths(s *fixture) featureUse {
	const host = "odd.test"
	for _, path := range []string{"/", "/cart", "/caf\u00e9", "/a b"} {
		s.route(host, path, routing.Filter{RequestHeaders: set("X-Route", label(path))})
	}
	asSent := func(t *testing.T) {
		for target, want := range map[string]string{"/cart": "/cart", "/%63art": "/"} {
			equal(t, "the route of "+target, s.served(t, request{host: host, target: target}).Header.Get("X-Route"), label(want))
		}
	}
	return featureUse{instead: asSent, works: func(t *testing.T) {
		for target, want := range map[string]string{
			"/%63art":      "/cart",
			"/caf%C3%a9/1": "/caf\u00e9",
			"/a%20b":       "/a b",
			"/a+b":         "/",
			"/%2563art":    "/",
		} {
			equal(t, "the route of "+target, s.served(t, request{host: host, target: target}).Header.Get("X-Route"), label(want))
		}
		for target, want := range map[string]string{"/cart%2F1": "/", "/x/../cart": "/cart", "/cart/%2e%2e/x": "/", "/cart/./1": "/cart"} {
			if got := s.send(t, request{host: host, target: target}); got.status != http.StatusBadRequest {
				equal(t, "the route of "+target, got.seen.Header.Get("X-Route"), label(want))
			}
		}
	}}
}

func closedRoutes(s *fixture) check {
	const host = "closed.test"
	s.route(host, "/")
	s.draft.Backends["empty"] = routing.Backend{}
	s.add(routing.Route{Host: host, Path: prefix("/no-endpoint"), Backends: to("empty")})
	s.add(routing.Route{Host: host, Path: prefix("/no-backend")})
	s.add(routing.Route{Host: host, Path: prefix("/absent-backend"), Backends: to("absent")})
	s.add(routing.Route{Host: host, Path: prefix("/no-weight"), Backends: []routing.WeightedBackend{{Name: "echo"}}})
	// An unknown filter may be an access rule.
	// A provider that does not decode paths then closes other routes to the same backend, so this route gets its own.
	s.draft.Backends["unknown"] = s.draft.Backends["echo"]
	s.add(routing.Route{Host: host, Path: prefix("/unknown-filter"), Backends: to("unknown"), Filters: []routing.Filter{{}}})
	return func(t *testing.T) {
		for _, path := range []string{"/no-endpoint", "/no-backend", "/absent-backend", "/no-weight", "/unknown-filter"} {
			s.expect(t, http.StatusServiceUnavailable, request{host: host, target: path + "/x"})
		}
		s.served(t, request{host: host, target: "/other"})
	}
}

func roundRobin(s *fixture) check {
	s.host("turns.test", join(s.echo("a"), s.echo("b"), s.echo("c")))
	return func(t *testing.T) {
		// The bound is loose, because each of an engine's workers may keep its own order or pick at random.
		if counts := s.countByBackend(t, 150, request{host: "turns.test"}); min(counts["a"], counts["b"], counts["c"]) < 20 {
			t.Errorf("three endpoints got %v", counts)
		}
	}
}

func weights(s *fixture) check {
	s.draft.Backends["heavy"], s.draft.Backends["never"] = s.echo("heavy"), s.echo("never")
	s.draft.Backends["light"] = join(s.echo("light"), s.echo("light"), s.echo("light"))
	s.add(routing.Route{
		Host:     "weights.test",
		Path:     prefix("/"),
		Backends: []routing.WeightedBackend{{Name: "never"}, {Name: "heavy", Weight: 3}, {Name: "light", Weight: 1}},
	})
	return func(t *testing.T) {
		// The bounds are more than five standard deviations from the mean of a random split.
		counts := s.countByBackend(t, 400, request{host: "weights.test"})
		if counts["never"] > 0 || counts["light"] < 52 || counts["light"] > 148 {
			t.Errorf("weights of 0, 3 and 1 gave %v", counts)
		}
	}
}

func retryRefused(s *fixture) featureUse {
	s.host("half-up.test", join(s.refusingBackend(), s.echo("up"), s.refusingBackend()))
	s.host("half-up-post.test", join(s.refusingBackend(), s.echo("up"), s.refusingBackend()))
	s.host("down.test", s.refusingBackend())
	checked := func(t *testing.T) {
		t.Parallel()
		inARow := 0
		s.await(t, "the endpoints that refuse to be taken out", func() bool {
			inARow++
			if succeeded(s.try(request{host: "half-up.test"})) != nil {
				inARow = 0
			}
			return inARow == 20
		})
		s.expectFailure(t, request{host: "down.test"})
	}
	return featureUse{instead: checked, works: func(t *testing.T) {
		for range 8 {
			s.served(t, request{host: "half-up.test"})
			equal(t, "the body", s.served(t, request{method: "POST", host: "half-up-post.test", body: "order"}).Body, "order")
		}
		s.expectFailure(t, request{host: "down.test"})
	}}
}

func lastResort(s *fixture) check {
	spare := s.echo("spare")
	spare.Endpoints[0].LastResort = true
	s.host("spared.test", join(spare, s.echo("ready")))
	s.host("only-spare.test", spare)
	return func(t *testing.T) {
		equal(t, "beside a ready endpoint", fmt.Sprint(s.countByBackend(t, 12, request{host: "spared.test"})), "map[ready:12]")
		equal(t, "alone", fmt.Sprint(s.countByBackend(t, 4, request{host: "only-spare.test"})), "map[spare:4]")
	}
}

func lastResortOnFailure(s *fixture) featureUse {
	spare := s.echo("spare")
	spare.Endpoints[0].LastResort = true
	s.host("needs-spare.test", join(s.refusingBackend(), spare))
	return featureUse{works: func(t *testing.T) {
		equal(t, "beside one that refuses", fmt.Sprint(s.countByBackend(t, 4, request{host: "needs-spare.test"})), "map[spare:4]")
	}, instead: func(t *testing.T) { s.expectFailure(t, request{host: "needs-spare.test"}) }}
}

func idleTimeout(s *fixture) check {
	s.draft.Backends["silent"] = s.web(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
	s.draft.Backends["trickle"] = s.web(func(w http.ResponseWriter, _ *http.Request) {
		tick := time.NewTicker(100 * time.Millisecond)
		defer tick.Stop()
		for range 25 {
			fmt.Fprint(w, ".")
			_ = http.NewResponseController(w).Flush()
			<-tick.C
		}
	})
	s.add(routing.Route{Host: "idle.test", Path: prefix("/silent"), Backends: to("silent"), IdleTimeout: time.Second})
	s.add(routing.Route{Host: "idle.test", Path: prefix("/trickle"), Backends: to("trickle"), IdleTimeout: 2 * time.Second})
	return func(t *testing.T) {
		t.Parallel()
		moving := s.sendInBackground(t, request{host: "idle.test", target: "/trickle"})
		s.expect(t, http.StatusGatewayTimeout, request{host: "idle.test", target: "/silent"})
		equal(t, "the length of a response that keeps moving", len(moving().body), 25)
	}
}
