package manual_test

import (
	"io/fs"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/berth-lb/berth/test/guides"
)

// testNames has the name of every test in the repository.
func testNames(t *testing.T) map[string]bool {
	names := map[string]bool{}
	declaration := regexp.MustCompile(`(?m)^func (Test\w+)\(`)
	tree := os.DirFS(root)
	for _, folder := range []string{"cmd", "internal", "test"} {
		check(t, fs.WalkDir(tree, folder, func(name string, _ fs.DirEntry, err error) error {
			if err != nil || !strings.HasSuffix(name, "_test.go") {
				return err
			}
			source, err := fs.ReadFile(tree, name)
			for _, match := range declaration.FindAllSubmatch(source, -1) {
				names[string(match[1])] = true
			}
			return err
		}))
	}
	return names
}

func TestEachCommandOfAGuideIsRunOrSaysWhyNot(t *testing.T) {
	tree := os.DirFS(root)
	names, err := fs.Glob(tree, "docs/g[eu]*/*.md")
	check(t, err)
	tests := testNames(t)
	shellBlock := regexp.MustCompile("(?m)^ *```(sh|bash|shell|console)$")
	createdBy := map[string]string{}
	for _, name := range names {
		text, err := fs.ReadFile(tree, name)
		check(t, err)
		page := guides.Read(string(text))
		if blocks := len(shellBlock.FindAll(text, -1)); blocks == 0 || blocks != len(page.Steps) {
			t.Errorf("%s has %d blocks of commands, and tests can read %d; start each with ```sh, not indented", name, blocks, len(page.Steps))
		}
		for _, step := range page.Steps {
			if step.RunBy != "" && !tests[step.RunBy] {
				t.Errorf("%s:%d is said to be run by %s, which does not exist", name, step.Line, step.RunBy)
			}
		}
		if page.Alone || !strings.HasPrefix(name, "docs/guides/") {
			continue
		}
		for _, namespace := range page.Namespaces() {
			if other := createdBy[namespace]; other != "" && other != name {
				t.Errorf("%s and %s both create the namespace %s, and their tests run at once; rename one", other, name, namespace)
			}
			createdBy[namespace] = name
		}
	}
}
