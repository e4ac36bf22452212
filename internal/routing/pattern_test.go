package routing

import (
	"strings"
	"testing"
)

func TestTheLongestValueWinsAmongPrefixesAndPatterns(t *testing.T) {
	routes := map[string]Route{}
	for _, path := range []PathMatch{
		{PathPrefix, "/"}, {PathPrefix, "/api/v1/users"}, {PathExact, "/api"}, {PathBegins, "/img"}, {PathRegex, "/api(/|$)"}, {PathRegex, "/a|/b"}, {PathRegex, "/c)|(?:x"},
	} {
		routes[string(path.Type)+" "+path.Value] = Route{Path: path}
	}
	matcher := Compile(routes)
	for path, want := range map[string]string{
		"/api": "Exact /api", "/API": "Regex /api(/|$)", "/api/v1": "Regex /api(/|$)", "/api/v1/users/7": "Prefix /api/v1/users", "/apis": "Regex /a|/b",
		"/images": "Prefix /", "/imgs": "Begins /img", "/IMG": "Prefix /", "/x/b": "Prefix /", "/x": "Prefix /",
	} {
		if got, _ := matcher.Match("any.test", path); got != want {
			t.Errorf("%s goes to %q, want %q", path, got, want)
		}
	}
}

func TestAPatternIsBoundedAndItsErrorHasTheRemedy(t *testing.T) {
	for pattern, want := range map[string]string{"/(?!admin)": "RE2", strings.Repeat("a", 1025): "at most 1024", "(abc){1000}": "simpler"} {
		if _, err := CompilePath(pattern); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.20s: got %v, want %q", pattern, err, want)
		}
	}
}
