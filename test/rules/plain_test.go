package rules_test

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
	"unicode/utf8"

	"github.com/google/go-cmp/cmp"
)

const maxLineLength = 140

// sourceFile is a Go file that a person wrote.
type sourceFile struct {
	name      string
	text      string
	syntax    *ast.File
	positions *token.FileSet
}

func (f sourceFile) isTest() bool { return strings.HasSuffix(f.name, "_test.go") }

func (f sourceFile) line(position token.Pos) int { return f.positions.Position(position).Line }

// sourceFiles reads the Go files of a tree. It leaves out generated files and build output.
func sourceFiles(t *testing.T, tree fs.FS) []sourceFile {
	var files []sourceFile
	err := fs.WalkDir(tree, ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case slices.Contains([]string{".git", "bin", "dist"}, name) && entry.IsDir():
			return fs.SkipDir
		case path.Ext(name) != ".go":
			return nil
		}
		text, err := fs.ReadFile(tree, name)
		if err != nil {
			return err
		}
		positions := token.NewFileSet()
		syntax, err := parser.ParseFile(positions, name, text, parser.ParseComments)
		if err == nil && !ast.IsGenerated(syntax) {
			files = append(files, sourceFile{name: name, text: string(text), syntax: syntax, positions: positions})
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return files
}

// reportLine records that a line of a file breaks a rule.
type reportLine func(line int, problem string)

// reportLongLines allows kubebuilder's markers, which cannot be wrapped.
func reportLongLines(file sourceFile, report reportLine) {
	for i, line := range strings.Split(file.text, "\n") {
		isMarker := strings.HasPrefix(strings.TrimSpace(line), "// +")
		if utf8.RuneCountInString(line) > maxLineLength && !isMarker {
			report(i+1, fmt.Sprintf("the line is over %d characters", maxLineLength))
		}
	}
}

// reportDenseStatements finds lines that do the work of several statements.
func reportDenseStatements(file sourceFile, report reportLine) {
	checkHeader := func(init ast.Stmt) {
		assignment, isAssignment := init.(*ast.AssignStmt)
		declares := isAssignment && assignment.Tok == token.DEFINE
		if init != nil && !declares {
			report(file.line(init.Pos()), "the header hides a statement; put that on a line of its own")
		}
	}
	ast.Inspect(file.syntax, func(node ast.Node) bool {
		switch n := node.(type) {
		case *ast.IfStmt:
			checkHeader(n.Init)
		case *ast.SwitchStmt:
			checkHeader(n.Init)
		case *ast.AssignStmt:
			if len(n.Rhs) > 2 && !file.isTest() {
				report(file.line(n.Pos()), "the line assigns more than two values")
			}
		case *ast.BlockStmt:
			if len(n.List) > 1 && file.line(n.List[0].Pos()) == file.line(n.List[1].Pos()) {
				report(file.line(n.Pos()), "the line has several statements")
			}
		}
		return true
	})
}

// reportUnclearNames finds names with a word that means nothing to a reader who knows Kubernetes and proxies.
func reportUnclearNames(file sourceFile, report reportLine) {
	word := regexp.MustCompile(`SameSite|[A-Z]?[a-z]+`)
	unclear := regexp.MustCompile(`(?i)^(debt|dog|door|duel|hush|knock|land|lesson|site|stance|standing|verdict)s?$`)
	seen := map[string]bool{}
	ast.Inspect(file.syntax, func(node ast.Node) bool {
		name, isName := node.(*ast.Ident)
		if !isName || seen[name.Name] {
			return true
		}
		seen[name.Name] = true
		if slices.ContainsFunc(word.FindAllString(name.Name, -1), unclear.MatchString) {
			report(file.line(name.Pos()), "the name "+name.Name+" does not say what the thing is")
		}
		return true
	})
}

// unguidedPackages lists the packages of the product whose comment names none of their files to start reading in.
func unguidedPackages(files []sourceFile) []string {
	comments := map[string]string{}
	names := map[string][]string{}
	for _, file := range files {
		if folder := path.Dir(file.name); strings.HasPrefix(folder, "internal/") && !file.isTest() {
			comments[folder] += file.syntax.Doc.Text()
			names[folder] = append(names[folder], path.Base(file.name))
		}
	}
	var problems []string
	for folder, comment := range comments {
		isNamed := func(name string) bool { return strings.Contains(comment, name) }
		if comment == "" || len(names[folder]) > 1 && !slices.ContainsFunc(names[folder], isNamed) {
			problems = append(problems, folder+": the package comment must say which file to read first")
		}
	}
	return problems
}

func plainnessProblems(t *testing.T, tree fs.FS) []string {
	files := sourceFiles(t, tree)
	problems := unguidedPackages(files)
	for _, file := range files {
		report := func(line int, problem string) {
			problems = append(problems, fmt.Sprintf("%s:%d: %s", file.name, line, problem))
		}
		reportLongLines(file, report)
		reportDenseStatements(file, report)
		reportUnclearNames(file, report)
	}
	slices.Sort(problems)
	return problems
}

func TestTheCodeIsPlain(t *testing.T) {
	for _, problem := range plainnessProblems(t, os.DirFS("../..")) {
		t.Error(problem)
	}
}

func TestDenseCodeIsFound(t *testing.T) {
	dense := strings.Join([]string{
		"// Package a is dense.",
		"package a",
		"func f(frontDoor, instance, SameSite int) {",
		"	if instance = g(); instance > 0 {}",
		"	if n := g(); n > 0 { g(); g() }",
		"	a, b, c := 1, 2, 3",
		"	// " + strings.Repeat("x", maxLineLength),
		"	// +kubebuilder:" + strings.Repeat("x", maxLineLength),
		"}",
	}, "\n")
	got := plainnessProblems(t, fstest.MapFS{
		"internal/a/a.go": {Data: []byte(dense)},
		"internal/a/g.go": {Data: []byte("package a")},
		"internal/b/b.go": {Data: []byte("// Package b is plain. Start in c.go.\npackage b")},
		"internal/b/c.go": {Data: []byte("package b")},
	})
	want := []string{
		"internal/a/a.go:3: the name frontDoor does not say what the thing is",
		"internal/a/a.go:4: the header hides a statement; put that on a line of its own",
		"internal/a/a.go:5: the line has several statements",
		"internal/a/a.go:6: the line assigns more than two values",
		"internal/a/a.go:7: the line is over 140 characters",
		"internal/a: the package comment must say which file to read first",
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}
