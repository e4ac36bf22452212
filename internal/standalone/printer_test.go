package standalone

import (
	"fmt"
	"strings"
	"testing"

	"github.com/berth-lb/berth/internal/standalone/manifest"
)

// problemsIn returns one problem for each line of a file from first to last.
func problemsIn(file string, first, last int) []Finding {
	var findings []Finding
	for line := first; line <= last; line++ {
		at := manifest.Position{File: file, Line: line}
		findings = append(findings, Finding{Finding: manifest.Finding{At: at, Cause: fmt.Sprintf("mistake %d", line)}})
	}
	return findings
}

// newPrinterCheck returns a function that prints a status, and checks the number of new lines and some of their text.
func newPrinterCheck(t *testing.T) func(status Status, wantLines int, wantTexts ...string) {
	var out strings.Builder
	printer := NewPrinter(&out)
	printer.Print(Status{})
	return func(status Status, wantLines int, wantTexts ...string) {
		t.Helper()
		out.Reset()
		printer.Print(status)
		if lines := strings.Count(out.String(), "\n"); lines != wantLines {
			t.Fatalf("got %d lines, want %d:\n%.1000s", lines, wantLines, out.String())
		}
		for _, text := range wantTexts {
			if !strings.Contains(out.String(), text) {
				t.Errorf("no %q in:\n%s", text, out.String())
			}
		}
	}
}

func TestRunCutsOffALongListOfProblems(t *testing.T) {
	expect := newPrinterCheck(t)
	findings := append(problemsIn("a.yaml", 1, 30_000), problemsIn("b.yaml", 1, 1)...)
	expect(Status{Findings: findings}, 22, "problem: a.yaml:20: ", "problem: b.yaml:1: ", "and 29980 more problems; ")
	expect(Status{Findings: findings}, 0)

	// A new problem is printed even though its file has many others.
	findings = append(findings, problemsIn("a.yaml", 30_001, 30_001)...)
	expect(Status{Findings: findings}, 1, "problem: a.yaml:30001: ")

	// Once the first problems are fixed, the next ones are printed.
	expect(Status{Findings: findings[20:]}, 41, "problem: a.yaml:21: ", "and 29960 more problems; ", "fixed: a.yaml:20 ")
	expect(Status{}, 22, "fixed: b.yaml:1 ", "and 29961 more fixed\n")
}

func TestRunCutsOffALongListOfBrokenFiles(t *testing.T) {
	var status Status
	for i := range 1000 {
		path := fmt.Sprintf("%d.yaml", i)
		status.Files = append(status.Files, manifest.File{Path: path, Broken: true})
		status.Findings = append(status.Findings, problemsIn(path, 1, 1)...)
	}
	newPrinterCheck(t)(status, 202, "and 900 more problems; ", "and 900 more broken files\n")
}

func TestNoticesDoNotCrowdOutAProblem(t *testing.T) {
	findings := problemsIn("a.yaml", 1, 51)
	for i := range 50 {
		findings[i].Notice = true
	}
	newPrinterCheck(t)(Status{Findings: findings}, 21, "problem: a.yaml:51: ", "and 31 more notices; ")
}

func TestAListInsideAMessageIsCutOff(t *testing.T) {
	files := "{apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {name: a, namespace: shop}, spec: {rules: [{}]}}\n"
	for i := range 15 {
		files += strings.Replace(claimYAML("shop", ""), "name: web", fmt.Sprintf("name: web%02d", i), 1)
	}
	const want = "or shop.web09 (and 5 more)"
	if got := Check(load(t, files)).Findings[0].String(); !strings.HasSuffix(got, want) {
		t.Errorf("got %q, want it to end in %q", got, want)
	}
}
