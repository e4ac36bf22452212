package routing

import (
	"regexp"
	"regexp/syntax"
	"runtime"
	"strings"
	"testing"
)

func samplePatterns() []string {
	return []string{
		"/api(/|$)(.*)", "/s1/[a-z0-9]{1,900}", "/s1/[a-z0-9]{1,300}", `/\pL{200}$`, "/v[12]/users/[0-9]+$",
		"(?:)", "(a*)*", "/a{2,}b{0}", `/\Qa.b`,
		"(?i)/Shop", "/(ab)+c", "/a|/b", "(", "(?=a)", "(a{100}){10}b{1000}", "/[α-ω]+", `/[\x{4e00}-\x{9fff}]+`, strings.Repeat("/long", 100),
	}
}

func FuzzCheckingAgreesWithCompiling(f *testing.F) {
	for _, pattern := range samplePatterns() {
		f.Add(pattern)
	}
	f.Fuzz(func(t *testing.T, pattern string) {
		if CheckAnchored(pattern) != nil {
			return
		}
		parsed, _ := syntax.Parse(pattern, syntax.Perl)
		program, err := syntax.Compile(parsed.Simplify())
		if err != nil || int64(len(program.Inst)) > sizeOfProgram(parsed).instructions {
			t.Fatalf("%q has %d steps, but %d were counted: %v", pattern, len(program.Inst), sizeOfProgram(parsed).instructions, err)
		}
		if _, err := CompilePath(pattern); err != nil {
			t.Fatalf("%q passes the check, but does not compile as a path: %v", pattern, err)
		}
		if _, err := CompileWhole(pattern); err != nil {
			t.Fatalf("%q passes the check, but does not compile whole: %v", pattern, err)
		}
	})
}

func TestLiteralPrefix(t *testing.T) {
	for pattern, want := range map[string]string{
		"/api(/|$)(.*)": "/api", "/s1/[a-z]{1,900}": "/s1/", "/(ab)+c": "/ab", "/ab?": "/a", "/a|/b": "/", "(?i)/1x": "/1", ".*": "", "(": "",
		"/a(?:)(?:)b": "/ab",
	} {
		if got := LiteralPrefix(pattern); got != want {
			t.Errorf("the prefix of %q is %q, want %q", pattern, got, want)
		}
	}
}

func TestCheckingAnExpressionDoesNotCompileIt(t *testing.T) {
	allocations := testing.AllocsPerRun(10, func() {
		if err := CheckAnchored("/s1/[a-z0-9]{1,900}"); err != nil {
			t.Fatal(err)
		}
	})
	if allocations > 30 {
		t.Errorf("the check made %.0f allocations; the program alone has 1,800 steps", allocations)
	}
}

func TestPatternBytesIsAtLeastTheRealMemory(t *testing.T) {
	heap := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	for _, pattern := range samplePatterns() {
		if CheckAnchored(pattern) != nil {
			continue
		}
		kept := make([]*regexp.Regexp, 50)
		before := heap()
		for i := range kept {
			kept[i], _ = CompileWhole(pattern)
		}
		each := (heap() - before) / int64(len(kept))
		runtime.KeepAlive(kept)
		t.Logf("%.30q keeps %d bytes, and is estimated at %d", pattern, each, PatternBytes(pattern))
		if each > PatternBytes(pattern) {
			t.Errorf("%.30q keeps more than its estimate", pattern)
		}
	}
}
