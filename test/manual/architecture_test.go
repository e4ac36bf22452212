package manual_test

import (
	"cmp"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

func TestArchitectureNamesEveryPackage(t *testing.T) {
	text, err := os.ReadFile(root + "/docs/architecture.md")
	check(t, err)
	page := string(text)
	_, section, _ := strings.Cut(page, "\n## Packages\n")
	section, _, _ = strings.Cut(section, "\n## ")
	// A row has a folder, unless that is the one above. Its second cell has packages of that folder, or of a package before a colon.
	named, folders, folder := map[string]bool{}, map[string]bool{}, ""
	for _, row := range regexp.MustCompile("(?m)^\\| (?:`(\\w+)` )?\\| (`[^|]*)").FindAllStringSubmatch(section, -1) {
		folder = cmp.Or(row[1], folder)
		folders[folder] = true
		parent, below, grouped := strings.Cut(row[2], ":")
		if !grouped {
			parent, below = "", parent
		}
		for _, name := range regexp.MustCompile("`([^`]+)`").FindAllStringSubmatch(below, -1) {
			named[path.Join(folder, strings.Trim(parent, "`"), name[1])] = true
		}
	}
	for folder := range folders {
		if !strings.Contains(page, "│ "+folder+" ") {
			t.Errorf("the diagram in docs/architecture.md has no box for internal/%s", folder)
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
		if !named[name] && !folders[name] {
			t.Errorf("docs/architecture.md lacks internal/%s; add it under Packages", name)
		}
	}
	for name := range named {
		if !exist[name] {
			t.Errorf("docs/architecture.md lists internal/%s, which does not exist", name)
		}
	}
}
