//go:build e2e && verify

package e2e

import (
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/berth-lb/berth/test/guides"
)

// TestTheGuides runs the commands of each guide. A guide may count on Berth, the pool lan and Gateway API's CRDs.
func TestTheGuides(t *testing.T) {
	names, err := fs.Glob(os.DirFS(repoRoot), "docs/guides/*.md")
	must(t, err)
	if len(names) == 0 {
		t.Fatal("docs/guides has no page")
	}
	// Earlier tests have released some of the guides' addresses, and Berth keeps those reserved. An uninstall frees them.
	admin := connect(t)
	admin.berth(0, "uninstall", "--force")
	// A guide does not wait for its namespaces to go, and they would disturb the next test.
	deleteNamespaces := []string{"delete", "namespace", "--ignore-not-found"}
	t.Cleanup(func() { admin.kubectl(deleteNamespaces...) })
	for _, name := range names {
		page := readPage(t, name)
		deleteNamespaces = append(deleteNamespaces, page.Namespaces()...)
		if !slices.ContainsFunc(page.Steps, guides.Step.Runs) {
			continue // Other tests run this page's commands, and test/manual checks that they exist.
		}
		t.Run(strings.TrimSuffix(path.Base(name), ".md"), func(t *testing.T) {
			if !page.Alone {
				t.Parallel()
			}
			c := withBerth(t)
			c.installGatewayAPI()
			c.followPage(page)
		})
	}
}
