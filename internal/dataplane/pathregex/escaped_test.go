package pathregex

import (
	"net/url"
	"regexp"
	"strings"
	"testing"

	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/capability"
)

func FuzzPath(f *testing.F) {
	for _, pattern := range []string{`/api(/|$)(.*)`, `/v[0-9]{1,2}/[^/]+$`, `/a.b`, `.*0$`, `/(x|yz)+?\.js`, "/`\";\\$"} {
		for _, path := range []string{"/API/a b", "/apix", "/v12/é", "/v123/a", "/aéb", "/a ", "/a0", "/xyz.js", "/`\";$"} {
			f.Add(pattern, path)
		}
	}
	dialect := Dialect{NonASCII: `%[c-f].(?:%[89ab].)+`, Group: func(int) string { return "(" }}
	traefik, _ := capability.Named("traefik")
	f.Fuzz(func(t *testing.T, pattern, path string) {
		route := routing.Route{Host: "a.test", Path: routing.PathMatch{Type: routing.PathRegex, Value: pattern}}
		restated, err := dialect.Path(route.Path)
		if err != nil {
			return
		}
		if strings.ContainsAny(restated, "`\"'; \n$") {
			t.Fatalf("%q became %q, which could end a string", pattern, restated)
		}
		// Only a few letters outside ASCII are the other case of one inside it, and docs/reference/providers.md has the percent sign.
		if traefik.Check(route, &routing.Table{}) != nil ||
			strings.ContainsFunc(path, func(c rune) bool { return c == '%' || c > 0x7f && c != 'é' }) {
			return
		}
		original, err := routing.CompilePath(pattern)
		expression, tooLarge := regexp.Compile(restated)
		if err != nil || tooLarge != nil {
			return
		}
		sent := (&url.URL{Path: path}).EscapedPath()
		for _, sent := range []string{sent, strings.ReplaceAll(sent, "a", "%61")} {
			if got, want := expression.MatchString(sent), original.MatchString(path); got != want {
				t.Errorf("%q on %q: got %t, want %t", pattern, sent, got, want)
			}
		}
	})
}
