//go:build e2e

package e2e

import (
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

func TestExamplesAreAccepted(t *testing.T) {
	t.Parallel()
	c := withBerth(t)
	c.installGatewayAPI()
	for _, name := range []string{"shop", "edge", "argocd"} {
		must(t, client.IgnoreAlreadyExists(c.Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}})))
	}
	// A dry run passes validation and admission, and announces none of the examples' addresses.
	args := []string{"apply", "--dry-run=server", "--server-side", "--force-conflicts", "--validate=strict", "--warnings-as-errors"}
	must(t, fs.WalkDir(os.DirFS(repoRoot), "examples", func(path string, entry fs.DirEntry, err error) error {
		if path == "examples/standalone" || path == "examples/api-server" {
			return fs.SkipDir
		}
		if err == nil && !entry.IsDir() && filepath.Ext(path) != ".md" {
			args = append(args, "-f", path)
		}
		return err
	}))
	t.Log(c.kubectl(args...))
}
