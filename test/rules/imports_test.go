// Package rules_test holds the house rules that a test can keep.
package rules_test

import (
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/berth-lb/berth/"

// layers has the folders of internal/. A folder may import only the folders of later rows.
func layers() [][]string {
	return [][]string{
		{"cli"}, {"inspect"}, {"standalone"}, {"operator"}, {"cluster"}, {"remote"},
		{"control", "dataplane", "speaker"},
		{"feed"}, {"routing"}, {"base"},
	}
}

// goPackage is what "go list" says of a package. Deps has its indirect imports too.
type goPackage struct {
	ImportPath    string
	Imports, Deps []string
}

// packages lists the project's packages as they are built for Linux and for macOS, with paths relative to the module.
func packages(t *testing.T) []goPackage {
	t.Helper()
	// go test reuses a result until a file that the test looked at changes, and does not see what "go list" reads.
	for _, root := range []string{"../../internal", "../../cmd"} {
		if err := filepath.Walk(root, func(_ string, _ fs.FileInfo, err error) error { return err }); err != nil {
			t.Fatal(err)
		}
	}
	var found []goPackage
	for _, system := range []string{"linux", "darwin"} {
		list := exec.Command("go", "list", "-e", "-json=ImportPath,Imports,Deps", module+"internal/...", module+"cmd/...", module+"test/soak/...")
		list.Env = append(os.Environ(), "GOOS="+system)
		listed, err := list.Output()
		if err != nil {
			t.Fatalf("go list: %v", err)
		}
		decoder := json.NewDecoder(strings.NewReader(strings.ReplaceAll(string(listed), module, "")))
		for {
			var next goPackage
			if err := decoder.Decode(&next); errors.Is(err, io.EOF) {
				break
			} else if err != nil {
				t.Fatal(err)
			}
			found = append(found, next)
		}
	}
	return found
}

// folderOf gives the folder of internal/ that has a package, and its row in layers. The row is -1 for any other package.
func folderOf(path string) (folder string, row int) {
	inside, isInternal := strings.CutPrefix(path, "internal/")
	folder, _, _ = strings.Cut(inside, "/")
	return folder, slices.IndexFunc(layers(), func(layer []string) bool { return isInternal && slices.Contains(layer, folder) })
}

func TestInternalHasTheTwelveFolders(t *testing.T) {
	entries, err := os.ReadDir("../../internal")
	if err != nil {
		t.Fatal(err)
	}
	var got []string
	for _, entry := range entries {
		got = append(got, entry.Name())
	}
	if want := slices.Sorted(slices.Values(slices.Concat(layers()...))); !slices.Equal(got, want) {
		t.Errorf("internal/ has %v, want %v", got, want)
	}
}

func TestImportsRunOneWay(t *testing.T) {
	for _, importer := range packages(t) {
		from, fromRow := folderOf(importer.ImportPath)
		for _, imported := range importer.Deps {
			if to, toRow := folderOf(imported); fromRow >= 0 && toRow >= 0 && to != from && toRow <= fromRow {
				t.Errorf("%s depends on %s, but %s is not below %s", importer.ImportPath, imported, to, from)
			}
		}
	}
}

func TestPackagesKeepOutWhatTheyMustNotUse(t *testing.T) {
	const (
		kubernetes = `k8s\.io/`
		clients    = `k8s\.io/client-go|controller-runtime`
		inOrOut    = `^(os|net|net/http|syscall|log|log/slog|os/.*)$`
		pure       = `^(internal/(control/.*|routing|routing/capability|speaker/election|cli/migrate)|test/soak/schedule)$`
	)
	all := packages(t)
	indirect := func(p goPackage) []string { return p.Deps }
	// ownImports follows imports through the project's packages, but not through libraries, most of which import os.
	ownImports := func(p goPackage) []string {
		imports := slices.Clone(p.Imports)
		for _, other := range all {
			// A secret imports log/slog only to keep itself out of logs.
			if slices.Contains(p.Deps, other.ImportPath) && other.ImportPath != "internal/base/secret" {
				imports = append(imports, other.Imports...)
			}
		}
		return imports
	}
	for _, rule := range []struct {
		importers, forbidden, why string
		imports                   func(goPackage) []string
	}{
		{
			`^(cmd/berth-(proxy|speaker)|internal/(dataplane|speaker|feed|routing|base)(/.*)?|internal/control/ipam)$`,
			kubernetes, "it must work without Kubernetes", indirect,
		},
		{`^(cmd|internal)/`, `^test/`, "test code stays out of the product", indirect},
		{`^cmd/berth-operator$`, `^internal/(dataplane|speaker)`, "the operator carries no traffic", indirect},
		{`^cmd/berth-(operator|proxy|speaker)$`, `k8s\.io/apiserver/`, "only the CLI validates manifests", indirect},
		{pure + `|^test/soak/judge$`, clients, "it decides only from what it is given", indirect},
		{pure, inOrOut, "it does no I/O", ownImports},
	} {
		importers, forbidden, checked := regexp.MustCompile(rule.importers), regexp.MustCompile(rule.forbidden), 0
		for _, importer := range all {
			if !importers.MatchString(importer.ImportPath) {
				continue
			}
			checked++
			imports := rule.imports(importer)
			if i := slices.IndexFunc(imports, forbidden.MatchString); i >= 0 {
				t.Errorf("%s depends on %s, but %s", importer.ImportPath, imports[i], rule.why)
			}
		}
		if checked == 0 {
			t.Errorf("no package matches %s", rule.importers)
		}
	}
}
