package main

import (
	"strings"
	"testing"

	"github.com/berth-lb/berth/internal/cli"
)

func TestValidateCutsOffALongListOfProblems(t *testing.T) {
	var out strings.Builder
	stdin := strings.NewReader(strings.Repeat("- not an object\n", 30_000))
	code := cli.Main([]string{"validate", "-f", "-"}, stdin, &out, &out)

	const ending = "and 29980 more problems; fix those above to see the rest\n" +
		"left out <stdin>, which is broken\n" +
		"0 claims, 30000 problems\n"
	if lines := strings.Count(out.String(), "\n"); code != 1 || lines != 23 || !strings.HasSuffix(out.String(), ending) {
		t.Errorf("got exit code %d and %d lines, want 1 and 23:\n%.3000s", code, lines, out.String())
	}
}
