// Package manual_test holds the README, the docs and the examples to the tree and the product.
package manual_test

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/google/go-cmp/cmp"
)

const root = "../.."

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// pages has the text of each Markdown file, less its code blocks.
func pages(t *testing.T, tree fs.FS) map[string]string {
	found, block := map[string]string{}, regexp.MustCompile("(?ms)^ *```.*?^ *```")
	check(t, fs.WalkDir(tree, ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && name != "." && (entry.Name()[0] == '.' || name == "bin" || name == "dist"):
			return fs.SkipDir
		case path.Ext(name) != ".md":
			return nil
		}
		text, err := fs.ReadFile(tree, name)
		found[name] = block.ReplaceAllString(string(text), "")
		return err
	}))
	return found
}

// anchors are those that GitHub gives a page's headings.
func anchors(text string) (all []string) {
	seen, punctuation := map[string]int{}, regexp.MustCompile(`[^\pL\pN_ -]`)
	for _, heading := range regexp.MustCompile(`(?m)^#+ (.*)$`).FindAllStringSubmatch(text, -1) {
		anchor := strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(heading[1]), ""), " ", "-")
		seen[anchor]++
		if seen[anchor] > 1 {
			anchor += fmt.Sprint("-", seen[anchor]-1)
		}
		all = append(all, anchor)
	}
	return all
}

type link struct{ file, anchor string }

// links are a page's relative ones, with each file named from the root.
func links(page, text string) (all []link) {
	text = regexp.MustCompile("`[^`\n]*`").ReplaceAllString(text, "")
	for _, match := range regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]*))?\)`).FindAllStringSubmatch(text, -1) {
		file := page
		if match[1] != "" {
			file = path.Join(path.Dir(page), match[1])
		}
		all = append(all, link{file, match[2]})
	}
	return all
}

func brokenLinks(t *testing.T, tree fs.FS) (broken []string) {
	all := pages(t, tree)
	for page, text := range all {
		for _, to := range links(page, text) {
			if _, err := fs.Stat(tree, to.file); err != nil {
				broken = append(broken, fmt.Sprintf("%s links to %s, which does not exist", page, to.file))
			} else if to.anchor != "" && !slices.Contains(anchors(all[to.file]), to.anchor) {
				broken = append(broken, fmt.Sprintf("%s links to #%s, but %s has no such heading", page, to.anchor, to.file))
			}
		}
	}
	slices.Sort(broken)
	return broken
}

func TestLinksResolve(t *testing.T) {
	for _, broken := range brokenLinks(t, os.DirFS(root)) {
		t.Error(broken)
	}
}

func TestBrokenLinksAreFound(t *testing.T) {
	got := brokenLinks(t, fstest.MapFS{
		"README.md": {Data: []byte("[a](docs/a.md#a-nodes-address) [b](docs/b.md) [c](https://example.com/#c) `[d](d)` [e](docs/a.md#comment)")},
		"docs/a.md": {Data: []byte("# A node's `address`\n```sh\n# comment\n```\n## Up\n## Up\n[up](#up-1) [`down`](#down) [top](../README.md)")},
	})
	want := []string{
		"README.md links to #comment, but docs/a.md has no such heading",
		"README.md links to docs/b.md, which does not exist",
		"docs/a.md links to #down, but docs/a.md has no such heading",
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestTheIndexLeadsToEveryPage(t *testing.T) {
	const index = "docs/README.md"
	all := pages(t, os.DirFS(root))
	listed := links(index, all[index])
	for page := range all {
		isListed := slices.ContainsFunc(listed, func(to link) bool { return to.file == page })
		if strings.HasPrefix(page, "docs/") && page != index && !isListed {
			t.Errorf("%s has no link to %s; add one", index, page)
		}
	}
}
