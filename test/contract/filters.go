package contract

import (
	"fmt"
	"net/http"
	"net/url"
	"path"
	"strings"
	"testing"

	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/features"
)

func filterCases() []testCase {
	return []testCase{
		{"Redirect", redirect}, {"HeaderChanges", headerChanges}, {"PathsPastARange", pathsPastARange},
		{"GuardedPatterns", protectedPatterns}, {"NeighboursPatterns", neighboursPatterns},
		{"GuardsStayOnTheirHosts", accessRulesStayOnTheirHosts}, {"CostlyPaths", costlyPaths},
	}
}

func (s *fixture) expectRedirect(t *testing.T, host, target, want string) {
	for _, method := range []string{"PUT", "POST"} {
		got := s.expect(t, http.StatusPermanentRedirect, request{method: method, host: s.withPort(host, false), target: target})
		equal(t, "Location", got.header.Get("Location"), want)
	}
}

func redirect(s *fixture) check {
	const host = "redirect.test"
	s.route(host, "/", routing.Filter{Redirect: routing.ToHTTPS(443)})
	return func(t *testing.T) {
		s.expectRedirect(t, host, "/a%20b?c=d&e", "https://redirect.test/a%20b?c=d&e")
		s.served(t, request{host: host, secure: true})
		s.expect(t, http.StatusPermanentRedirect, request{method: "POST", host: host, header: []string{"X-Forwarded-Proto: https"}})
	}
}

func redirectPort(s *fixture) check {
	s.route("high.test", "/", routing.Filter{Redirect: routing.ToHTTPS(8443)})
	return func(t *testing.T) { s.expectRedirect(t, "high.test", "/high", "https://high.test:8443/high") }
}

func trustedProxies(s *fixture) featureUse {
	s.route("outer.test", "/", routing.Filter{Redirect: routing.ToHTTPS(443)})
	answers := func(status int) check {
		return func(t *testing.T) {
			s.expect(t, status, request{method: "POST", host: "outer.test", header: []string{"X-Forwarded-Proto: https"}, from: trusted})
		}
	}
	return featureUse{works: answers(http.StatusOK), instead: answers(http.StatusPermanentRedirect)}
}

func redirectKeepsGET(s *fixture) featureUse {
	s.route("moved.test", "/", routing.Filter{Redirect: routing.ToHTTPS(443)})
	answers := func(status int) check {
		return func(t *testing.T) {
			got := s.expect(t, status, request{host: s.withPort("moved.test", false), target: "/a%20b?c=d&e"})
			equal(t, "Location", got.header.Get("Location"), "https://moved.test/a%20b?c=d&e")
		}
	}
	return featureUse{works: answers(http.StatusPermanentRedirect), instead: answers(http.StatusMovedPermanently)}
}

func replacePrefix(s *fixture) check {
	const host = "rewrite.test"
	s.route(host, "/api", replace("/v2"))
	s.route(host, "/strip/", replace("/"))
	s.route(host, "/", replace("/root/"))
	s.add(routing.Route{
		Host:     host,
		Path:     routing.PathMatch{Type: routing.PathExact, Value: "/old"},
		Backends: to("echo"),
		Filters:  []routing.Filter{replace("/new")},
	})
	return func(t *testing.T) {
		for target, want := range map[string]string{
			"/api": "/v2", "/api/": "/v2/", "/api/cart": "/v2/cart", "/api/api?a=1&b=%2F": "/v2/api?a=1&b=%2F", "/api?a": "/v2?a",
			"/api/a%20b%3Fc": "/v2/a%20b%3Fc", "/strip": "/", "/strip/": "/", "/strip/a/?b": "/a/?b", "/other": "/root/other", "/old?a": "/new?a",
		} {
			equal(t, target, s.served(t, request{host: host, target: target}).Target, want)
		}
	}
}

func headerChanges(s *fixture) check {
	in, out := set("X-Team", "shop"), set("X-Backend", "hidden")
	in.Remove, out.Remove = []string{"x-secret"}, []string{"X-Powered-By"}
	out.Set = append(out.Set, routing.Header{Name: "Strict-Transport-Security", Value: "max-age=60"})
	s.route("headers.test", "/changed", routing.Filter{RequestHeaders: in}, routing.Filter{ResponseHeaders: out})
	s.route("headers.test", "/host", routing.Filter{RequestHeaders: set("Host", "inner.test")})
	s.route("headers.test", "/")
	return func(t *testing.T) {
		sent := []string{"X-Team: one", "X-Team: two", "X-Secret: s"}
		for target, want := range map[string]string{"/changed": "[shop] [] [hidden] [] [max-age=60]", "/": "[one, two] [s] [echo] [echo] []"} {
			got := s.expect(t, http.StatusOK, request{host: "headers.test", target: target, header: sent})
			equal(t, "X-Team, X-Secret, X-Backend, X-Powered-By and Strict-Transport-Security of "+target, fmt.Sprint(
				[]string{strings.Join(got.seen.Header["X-Team"], ", ")}, got.seen.Header["X-Secret"],
				got.header["X-Backend"], got.header["X-Powered-By"], got.header["Strict-Transport-Security"]), want)
			if s.provider.Has(features.ForwardedHeaders) {
				equal(t, "X-Real-IP beside the changes", got.seen.Header.Get("X-Real-IP"), anyone)
			}
		}
		equal(t, "Host", s.served(t, request{host: "headers.test", target: "/host"}).Host, "inner.test")
	}
}

func sourceRanges(s *fixture) featureUse {
	const host = "ranges.test"
	s.draft.Backends[host] = s.echo(host)
	for path, filters := range map[string][]routing.Filter{
		"/":     {allow(insider)},
		"/both": {allow(insider), allow(anyone)},
		"/far":  {allow("192.0.2.7")},
	} {
		s.add(routing.Route{Host: host, Path: prefix(path), Backends: to(host), Filters: filters})
	}
	return featureUse{hosts: []string{host}, works: func(t *testing.T) {
		for _, secure := range []bool{false, true} {
			s.served(t, request{host: host, from: insider, secure: secure})
			s.expect(t, http.StatusForbidden, request{host: host, secure: secure})
		}
		s.expect(t, http.StatusForbidden, request{host: host, target: "/both"})
		s.expect(t, http.StatusForbidden, request{host: host, target: "/both", from: insider})
		s.expect(t, http.StatusForbidden, request{
			host:   host,
			target: "/far",
			header: []string{"X-Forwarded-For: 192.0.2.7", "X-Real-IP: 192.0.2.7"},
		})
		s.served(t, request{host: host, target: "/far", from: trusted, header: []string{"X-Forwarded-For: 192.0.2.8, 192.0.2.7"}})
		s.expect(t, http.StatusForbidden, request{
			host:   host,
			target: "/far",
			from:   trusted,
			header: []string{"X-Forwarded-For: 192.0.2.7, 192.0.2.8"},
		})
	}}
}

// pathsPastARange tries other spellings of a protected path.
// An engine may refuse or clean them, but no backend may receive a path that it could read as /admin.
func pathsPastARange(s *fixture) check {
	const host = "guarded.test"
	s.route(host, "/")
	s.route(host, "/admin", allow(insider))
	s.route(host, "/public", replace("/files"))
	return func(t *testing.T) {
		forbidden := http.StatusServiceUnavailable
		if s.provider.Has(features.SourceRanges) {
			forbidden = http.StatusForbidden
			s.served(t, request{host: host, target: "/admin/users", from: insider})
			s.served(t, request{host: host, target: "/administrator"})
		}
		for _, target := range []string{
			"/admin", "/%61dmin", "/./admin", "/x/../admin", "/x/%2e%2e/admin", "/x/.%2E/admin/", "/../admin", "/admin/x/..", "/public/../admin",
			"//admin", "///admin/users", "/admin//users", "/x//../../admin", "/%2Fadmin", "/admin%2F", "/admin%2fusers", "/x/..%2Fadmin",
			"/x%2F..%2Fadmin", "/public/..%2Fadmin", `/x\..\admin`, "/x%5C..%5Cadmin", "/admin;a", "/x/..;/admin", "http://" + host + "/admin",
		} {
			if got := s.send(t, request{host: host, target: target}); got.seen.Backend != "" && readsAsAdmin(got.seen.Target) {
				t.Errorf("%s reached the backend as %s", target, got.seen.Target)
			}
		}
		for _, authority := range []string{"GUARDED.test", s.withDot(host), s.withPort(host, false)} {
			s.expect(t, forbidden, request{host: authority, target: "/admin"})
		}
	}
}

// readsAsAdmin reports whether the most lenient backend would read target as a path under /admin.
func readsAsAdmin(target string) bool {
	decoded, _ := url.PathUnescape(target) // No backend takes a malformed one.
	segments := strings.Split(strings.ReplaceAll(decoded, `\`, "/"), "/")
	for i := range segments {
		segments[i], _, _ = strings.Cut(segments[i], ";")
	}
	return strings.HasPrefix(path.Join("/", path.Join(segments...))+"/", "/admin/")
}

func forwardedHeaders(s *fixture) featureUse {
	const host = "forwarded.test"
	s.route(host, "/")
	added := func(t *testing.T) {
		for proto, secure := range map[string]bool{"http": false, "https": true} {
			got := s.served(t, request{host: host, from: insider, secure: secure, header: []string{"X-Forwarded-Proto: other"}}).Header
			equal(t, "X-Forwarded-Proto", strings.Join(got.Values("X-Forwarded-Proto"), ", "), proto)
			if chain := got.Get("X-Forwarded-For"); chain == "" || s.address.IsLoopback() && !strings.HasPrefix(chain, insider) {
				t.Errorf("X-Forwarded-For is %q, and does not name the client", chain)
			}
		}
	}
	return featureUse{instead: added, works: func(t *testing.T) {
		claims := []string{
			"X-Forwarded-For: 192.0.2.8, 192.0.2.7", "X-Real-IP: 192.0.2.9", "X-Forwarded-Host: outer.test", "X-Forwarded-Port: 444",
			"X-Forwarded-Proto: https", "Forwarded: for=192.0.2.7", "X-Forwarded-Prefix: /outer",
		}
		has := func(r request, want map[string]string) {
			t.Helper()
			got := s.served(t, r).Header
			for name, value := range want {
				equal(t, name+" from "+r.from, strings.Join(got.Values(name), ", "), value)
			}
		}
		has(request{
			host:   host,
			from:   insider,
			header: append(claims, "X_Forwarded_For: 192.0.2.7", "Proxy: http://outer.test"),
		}, map[string]string{
			"X-Forwarded-For": insider, "X-Real-IP": insider, "X-Forwarded-Host": host, "X-Forwarded-Port": fmt.Sprint(s.plain),
			"X-Forwarded-Proto": "http", "Forwarded": "", "X-Forwarded-Prefix": "", "X_Forwarded_For": "", "Proxy": "",
		})
		has(request{host: host, from: insider, secure: true}, map[string]string{
			"X-Forwarded-Proto": "https",
			"X-Forwarded-Port":  fmt.Sprint(s.secure),
		})
		has(request{host: host, from: trusted, header: claims}, map[string]string{
			"X-Forwarded-For":   "192.0.2.8, 192.0.2.7, " + trusted,
			"X-Forwarded-Host":  "outer.test",
			"X-Forwarded-Port":  "444",
			"X-Forwarded-Proto": "https",
		})
		has(request{host: host, from: trusted}, map[string]string{"X-Forwarded-For": trusted, "X-Real-IP": trusted, "X-Forwarded-Proto": "http"})
	}}
}
