package manual_test

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"maps"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/google/go-cmp/cmp"
	"sigs.k8s.io/yaml"
)

const (
	reasonsPage   = "docs/reference/status-reasons.md"
	alertsPage    = "docs/reference/alerts.md"
	doctorPage    = "docs/reference/doctor.md"
	alertRules    = "deploy/chart/files/monitoring/alerts.yaml"
	repositoryURL = "https://github.com/berth-lb/berth/blob/main/"
)

// isShown reports whether a user can meet a reason in Berth's output.
func isShown(reason string) bool {
	switch reason {
	case "EvictionByEvictionAPI": // Kubernetes writes this on a pod, and Berth only reads it.
		return false
	case "client": // The proxy neither logs nor counts a failure that the client caused.
		return false
	}
	return true
}

// reasonOf returns the reason that the constant at an index of a declaration stands for.
// It returns "" if the constant is no reason, or only repeats another constant.
func reasonOf(spec *ast.ValueSpec, index int) string {
	name := regexp.MustCompile(`^[Rr]eason([A-Z]\w*)?$`).FindStringSubmatch(spec.Names[index].Name)
	if name == nil {
		return ""
	}
	if index < len(spec.Values) {
		switch value := spec.Values[index].(type) {
		case *ast.BasicLit:
			if text, err := strconv.Unquote(value.Value); err == nil {
				return text
			}
		case *ast.SelectorExpr:
			return ""
		case *ast.Ident:
			if value.Name != "iota" {
				return ""
			}
		}
	}
	// The proxy numbers its reasons, and logs reasonNoEndpoint as no_endpoint.
	return strings.ToLower(regexp.MustCompile(`\B[A-Z]`).ReplaceAllString(name[1], "_$0"))
}

// declaredReasons maps the value of each constant named Reason* or reason* to the file that declares it.
func declaredReasons(t *testing.T, tree fs.FS) map[string]string {
	files := map[string]string{}
	readFile := func(name string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(name, ".go") || strings.HasSuffix(name, "_test.go") {
			return err
		}
		source, err := fs.ReadFile(tree, name)
		if err != nil {
			return err
		}
		syntax, err := parser.ParseFile(token.NewFileSet(), name, source, parser.SkipObjectResolution)
		if err != nil {
			return err
		}
		for node := range ast.Preorder(syntax) {
			declaration, isDeclaration := node.(*ast.GenDecl)
			if !isDeclaration || declaration.Tok != token.CONST {
				continue
			}
			for _, spec := range declaration.Specs {
				constants := spec.(*ast.ValueSpec)
				for i := range constants.Names {
					if reason := reasonOf(constants, i); reason != "" {
						files[reason] = name
					}
				}
			}
		}
		return nil
	}
	check(t, fs.WalkDir(tree, "api", readFile))
	check(t, fs.WalkDir(tree, "internal", readFile))
	return files
}

// tableRow is a row of a Markdown table. Its name is the first cell, without backticks.
type tableRow struct{ name, text string }

// tableRows returns the rows of every table in a text, without the header rows.
func tableRows(text string) (rows []tableRow) {
	body := regexp.MustCompile(`(?m)^\|---.*\n((?:\|.*\n?)*)`)
	for _, table := range body.FindAllStringSubmatch(text, -1) {
		for line := range strings.Lines(table[1]) {
			rows = append(rows, tableRow{name: strings.Trim(strings.Split(line, "|")[1], " `"), text: line})
		}
	}
	return rows
}

// isTroubleshootingHeading reports whether a link leads to a heading that exists on a troubleshooting page.
func isTroubleshootingHeading(all map[string]string, to link) bool {
	return strings.HasPrefix(to.file, "docs/troubleshooting/") && slices.Contains(anchors(all[to.file]), to.anchor)
}

// unlistedReasons names the reasons in the source that have no row in the manual.
func unlistedReasons(t *testing.T, tree fs.FS) (problems []string) {
	rows := tableRows(pages(t, tree)[reasonsPage])
	declared := declaredReasons(t, tree)
	if len(declared) == 0 {
		t.Fatal("found no constant named Reason* or reason*")
	}
	for _, reason := range slices.Sorted(maps.Keys(declared)) {
		isListed := slices.ContainsFunc(rows, func(row tableRow) bool { return row.name == reason })
		if !isListed && isShown(reason) {
			problems = append(problems, fmt.Sprintf("%s declares the reason %s; add a row to %s", declared[reason], reason, reasonsPage))
		}
	}
	return problems
}

// unlinkedRows names the reasons, alerts and doctor's checks whose rows do not link to a troubleshooting heading.
func unlinkedRows(t *testing.T, tree fs.FS) (problems []string) {
	all := pages(t, tree)
	for _, page := range []string{reasonsPage, alertsPage, doctorPage} {
		text := all[page]
		if page == doctorPage {
			_, text, _ = strings.Cut(text, "## Checks\n")
			text, _, _ = strings.Cut(text, "\n#")
		}
		rows := tableRows(text)
		if len(rows) == 0 {
			t.Fatalf("found no table in %s", page)
		}
		for _, row := range rows {
			if !slices.ContainsFunc(links(page, row.text), func(to link) bool { return isTroubleshootingHeading(all, to) }) {
				problems = append(problems, fmt.Sprintf("%s: link %s to a heading in docs/troubleshooting", page, row.name))
			}
		}
	}
	return problems
}

// brokenRunbooks names the alerts whose runbook_url is not a troubleshooting heading, or differs from the link in the manual.
func brokenRunbooks(t *testing.T, tree fs.FS) (problems []string) {
	var rules struct {
		Groups []struct {
			Rules []struct {
				Alert       string
				Annotations map[string]string
			}
		}
	}
	source, err := fs.ReadFile(tree, alertRules)
	check(t, err)
	check(t, yaml.Unmarshal(source, &rules))
	all := pages(t, tree)
	linksOf := map[string][]link{}
	for _, row := range tableRows(all[alertsPage]) {
		linksOf[row.name] = links(alertsPage, row.text)
	}
	for _, group := range rules.Groups {
		for _, rule := range group.Rules {
			target, inRepository := strings.CutPrefix(rule.Annotations["runbook_url"], repositoryURL)
			file, anchor, _ := strings.Cut(target, "#")
			runbook := link{file, anchor}
			switch {
			case !inRepository || !isTroubleshootingHeading(all, runbook):
				problems = append(problems, fmt.Sprintf("the runbook_url of %s names no heading in docs/troubleshooting", rule.Alert))
			case !slices.Contains(linksOf[rule.Alert], runbook):
				problems = append(problems, fmt.Sprintf("the runbook_url of %s differs from its link in %s", rule.Alert, alertsPage))
			}
		}
	}
	return problems
}

func troubleshootingGaps(t *testing.T, tree fs.FS) []string {
	return slices.Concat(unlistedReasons(t, tree), unlinkedRows(t, tree), brokenRunbooks(t, tree))
}

func TestTroubleshootingCoversEveryReasonAndAlert(t *testing.T) {
	for _, problem := range troubleshootingGaps(t, os.DirFS(root)) {
		t.Error(problem)
	}
}

func TestTroubleshootingGapsAreFound(t *testing.T) {
	file := func(lines ...string) *fstest.MapFile {
		return &fstest.MapFile{Data: []byte(strings.Join(lines, "\n") + "\n")}
	}
	const (
		header  = "| Name | Fix |\n|---|---|"
		linked  = "[fix](../troubleshooting/a.md#fix) |"
		runbook = repositoryURL + "docs/troubleshooting/a.md"
	)
	got := troubleshootingGaps(t, fstest.MapFS{
		"api/a.go":                  file("package a", `const ReasonListed, ReasonNew, Reasonable = "Listed", "New", "Other"`),
		"internal/b.go":             file("package b", "const ReasonSame = a.ReasonListed", "const (reasonOne = iota; reasonNoRoom)"),
		"docs/troubleshooting/a.md": file("# Symptom", "## Fix"),
		reasonsPage:                 file(header, "| `Listed` | "+linked, "| `one` | [page](../troubleshooting/a.md) |"),
		alertsPage:                  file(header, "| Good | "+linked, "| Differs | "+linked, "| Gone | [fix](../troubleshooting/a.md#gone) |"),
		doctorPage:                  file("## Checks", header, "| `Check` | [here](#checks) |", "## Rights", header, "| `list` | |"),
		alertRules: file(
			"groups:",
			"- rules:",
			"  - {alert: Good, annotations: {runbook_url: '"+runbook+"#fix'}}",
			"  - {alert: Differs, annotations: {runbook_url: '"+runbook+"#symptom'}}",
			"  - {alert: Gone, annotations: {runbook_url: '"+runbook+"#gone'}}",
			"  - {alert: Missing}",
		),
	})
	want := []string{
		"api/a.go declares the reason New; add a row to docs/reference/status-reasons.md",
		"internal/b.go declares the reason no_room; add a row to docs/reference/status-reasons.md",
		"docs/reference/status-reasons.md: link one to a heading in docs/troubleshooting",
		"docs/reference/alerts.md: link Gone to a heading in docs/troubleshooting",
		"docs/reference/doctor.md: link Check to a heading in docs/troubleshooting",
		"the runbook_url of Differs differs from its link in docs/reference/alerts.md",
		"the runbook_url of Gone names no heading in docs/troubleshooting",
		"the runbook_url of Missing names no heading in docs/troubleshooting",
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}
