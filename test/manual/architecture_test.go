package manual_test

import (
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

func TestArchitectureNamesEveryPackage(t *testing.T) {
	_, section, _ := strings.Cut(pages(t, os.DirFS(root))["docs/architecture.md"], "\n## Packages\n")
	section, _, _ = strings.Cut(section, "\n## ")
	// The first cell of a row has a package, and then any that are below it.
	named := map[string]bool{}
	for _, row := range regexp.MustCompile("(?m)^\\| (`[^|]*)").FindAllStringSubmatch(section, -1) {
		parent, below, grouped := strings.Cut(row[1], ":")
		if !grouped {
			parent, below = "", parent
		}
		parent = strings.Trim(parent, "`")
		for _, name := range regexp.MustCompile("`([^`]+)`").FindAllStringSubmatch(below, -1) {
			named[path.Join(parent, name[1])] = true
		}
	}
	exist := map[string]bool{}
	check(t, filepath.WalkDir(root+"/internal", func(file string, _ os.DirEntry, err error) error {
		if strings.HasSuffix(file, ".go") && !strings.HasSuffix(file, "_test.go") {
			exist[strings.TrimPrefix(filepath.Dir(file), root+"/internal/")] = true
		}
		return err
	}))
	for name := range exist {
		if !named[name] {
			t.Errorf("docs/architecture.md lacks internal/%s; add it under Packages", name)
		}
	}
	for name := range named {
		if !exist[name] {
			t.Errorf("docs/architecture.md lists internal/%s, which does not exist", name)
		}
	}
}
