package contract

import (
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/features"
)

func textCases() []testCase {
	return []testCase{{"Paths", textInPaths}, {"HeaderValues", textInHeaders}, {"HeaderNames", textInNames}, {"Rewrites", textInRewrites}}
}

// texts returns strings that have a special meaning in some engine's configuration.
func texts() []string {
	return []string{
		"$host", "${host}", "$1", "$", "{{ 1 }}", "{{", "}", "`", "a`) || Path(`b", `"`, `'`, `a"; return 418; #`, "a;b", `\`, `\"`, `a\nb`,
		"#a", ".*", "(a|b", "[a", "a+", "%s", "a: b", "tcl:1", "~a", "\u00e9",
	}
}

// expectLiteralText checks that a tenant's text arrives unchanged.
// A 503 with no fault fails the check, because that is how wrong escaping shows.
func (s *fixture) expectLiteralText(t *testing.T, text string, r request, arrived func(response) string, want string) {
	t.Helper()
	got := s.send(t, r)
	// A provider without the feature AnyText may close the route or leave out its path, but must report a fault.
	withheld := !s.provider.Has(features.UnusualCharacters) &&
		(got.status == http.StatusServiceUnavailable || got.status == http.StatusOK && arrived(got) == "") &&
		slices.ContainsFunc(s.refusals, func(refusal fault.Fault) bool { return refusal.Object == sourceOf(r.host) })
	if !withheld {
		equal(t, fmt.Sprintf("%q in %s", text, r.host), fmt.Sprint(got.status, " ", arrived(got)), "200 "+want)
	}
	neighbour := s.served(t, request{host: r.host, target: "/neighbour"})
	equal(t, "the neighbour's request", neighbour.Target+neighbour.Header.Get("X-Text"), "/neighbour")
}

func textOf(got response) string { return got.seen.Header.Get("X-Text") }

func textInPaths(s *fixture) check {
	hosts := map[routing.PathType]string{routing.PathPrefix: "prefixes.test", routing.PathExact: "exact.test"}
	all := append(texts(), "a\nb", "a b", "a?b")
	escaped := func(i int) string { return fmt.Sprintf("/%d-%s", i, url.PathEscape(all[i])) }
	for kind, host := range hosts {
		s.route(host, "/")
		for i := range all {
			s.add(routing.Route{
				Host: host, Path: routing.PathMatch{Type: kind, Value: routing.PathKey(escaped(i))},
				Backends: to("echo"), Filters: []routing.Filter{{RequestHeaders: set("X-Text", fmt.Sprint(i))}},
			})
		}
	}
	return func(t *testing.T) {
		for _, host := range hosts {
			for i, text := range all {
				s.expectLiteralText(t, text, request{host: host, target: escaped(i)}, textOf, fmt.Sprint(i))
				equal(t, "the route of a path that is not "+text,
					s.served(t, request{host: host, target: fmt.Sprintf("/%d-aa", i)}).Header.Get("X-Text"), "")
			}
		}
	}
}

func textInHeaders(s *fixture) check {
	const host = "values.test"
	s.route(host, "/")
	for i, text := range texts() {
		s.route(host, fmt.Sprint("/", i), routing.Filter{RequestHeaders: set("X-Text", text)},
			routing.Filter{ResponseHeaders: set("X-Text", text)})
	}
	return func(t *testing.T) {
		for i, text := range texts() {
			s.expectLiteralText(t, text, request{host: host, target: fmt.Sprint("/", i)}, func(got response) string {
				return textOf(got) + " and " + got.header.Get("X-Text")
			}, text+" and "+text)
		}
	}
}

func textInNames(s *fixture) check {
	const host = "names.test"
	names := []string{"X-$host", "X-`a", "X-'a", "#a", "X-a.b", "X-*"}
	s.route(host, "/")
	for i, name := range names {
		must(s.t, routing.CheckHeader(name, "set"))
		s.route(host, fmt.Sprint("/", i), routing.Filter{RequestHeaders: set(name, "in")}, routing.Filter{ResponseHeaders: set(name, "out")})
	}
	return func(t *testing.T) {
		for i, name := range names {
			s.expectLiteralText(t, name, request{host: host, target: fmt.Sprint("/", i)}, func(got response) string {
				return got.seen.Header.Get(name) + got.header.Get(name)
			}, "inout")
		}
	}
}

func textInRewrites(s *fixture) check {
	const host = "rewrites.test"
	// A replacement is an escaped path, in which these may stand as they are.
	all := []string{"$host", "$1", "$$", "a;b", "'", "(a", "a&b=c", "*"}
	for _, text := range texts() {
		all = append(all, url.PathEscape(text))
	}
	s.route(host, "/")
	for i, text := range all {
		s.route(host, fmt.Sprint("/", i), replace("/to-"+text))
	}
	// Backends decode escapes, so an engine may send a character either escaped or plain.
	return func(t *testing.T) {
		for i, text := range all {
			s.expectLiteralText(t, text, request{host: host, target: fmt.Sprintf("/%d/rest", i)}, func(got response) string {
				return routing.PathKey(got.seen.Target)
			}, routing.PathKey("/to-"+text+"/rest"))
		}
	}
}

// anyText tests the feature with one unusual value. The TenantText group tries many more characters.
func anyText(s *fixture) featureUse {
	const host = "unusual.test"
	s.route(host, "/", routing.Filter{RequestHeaders: set("X-Text", "[a]")})
	return featureUse{
		hosts: []string{host},
		works: func(t *testing.T) { equal(t, "X-Text", textOf(s.expect(t, http.StatusOK, request{host: host})), "[a]") },
	}
}

func longPaths(s *fixture) featureUse {
	const host = "long-path.test"
	// An asterisk is the character that takes the most space in an engine's pattern.
	longest, long := "/"+strings.Repeat("*", 199), "/"+strings.Repeat("a", 200)
	if !s.provider.Has(features.UnusualCharacters) {
		longest = long[:200]
	}
	s.route(host, long)
	s.route("longest-path.test", longest)
	fits := func(t *testing.T) { s.served(t, request{host: "longest-path.test", target: longest}) }
	return featureUse{
		hosts:  []string{host},
		target: long,
		always: fits,
		works:  func(t *testing.T) { s.served(t, request{host: host, target: long}) },
	}
}

func longHeaders(s *fixture) featureUse {
	name, value := strings.Repeat("N", 46), strings.Repeat("v", 4000)
	headers := map[string]routing.Header{
		"long-name.test":  {Name: name + "n", Value: "v"},
		"long-value.test": {Name: "X-Text", Value: value + "v"},
		"longest.test":    {Name: name, Value: value},
	}
	for host, header := range headers {
		s.route(host, "/", routing.Filter{RequestHeaders: set(header.Name, header.Value)})
	}
	arrive := func(hosts ...string) check {
		return func(t *testing.T) {
			for _, host := range hosts {
				equal(t, "the header of "+host, s.served(t, request{host: host}).Header.Get(headers[host].Name), headers[host].Value)
			}
		}
	}
	over := []string{"long-name.test", "long-value.test"}
	return featureUse{hosts: over, always: arrive("longest.test"), works: arrive(over...)}
}
