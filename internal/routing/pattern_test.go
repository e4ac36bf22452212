package routing

import (
	"strings"
	"testing"
)

func TestAPatternIsBoundedAndItsErrorHasTheRemedy(t *testing.T) {
	for pattern, want := range map[string]string{
		"/(?!admin)":              "RE2",
		strings.Repeat("a", 1025): "at most 1024",
		"(abc){1000}":             "simpler",
	} {
		if _, err := CompilePath(pattern); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.20s: got %v, want %q", pattern, err, want)
		}
	}
}
