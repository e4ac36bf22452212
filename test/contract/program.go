package contract

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// Program returns the path of the real nginx or traefik, which is fetched the first time.
func Program(t testing.TB, name string) string {
	t.Helper()
	root, err := filepath.Abs(".")
	must(t, err)
	// Tests run in their package's folder, and -trimpath hides this file's.
	for ; root != filepath.Dir(root); root = filepath.Dir(root) {
		tool, err := exec.LookPath(filepath.Join(root, "test", "tool"))
		if err != nil {
			continue
		}
		var problem strings.Builder
		command := exec.Command(tool, name)
		command.Stderr = &problem
		path, err := command.Output()
		if err != nil {
			t.Fatalf("test/tool %s: %v\n%s", name, err, &problem)
		}
		return strings.TrimSpace(string(path))
	}
	t.Fatal("no folder above this one has test/tool; run the test in a clone of Berth")
	return ""
}
