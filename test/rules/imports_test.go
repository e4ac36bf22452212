// Package rules_test holds the house rules that a test can keep.
package rules_test

import (
	"io/fs"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

const module = "github.com/berth-lb/berth/"

func TestImports(t *testing.T) {
	// go test reuses a result until a file that the test looked at changes, and does not see what "go list" reads.
	if err := filepath.Walk("../../internal", func(_ string, _ fs.FileInfo, err error) error { return err }); err != nil {
		t.Fatal(err)
	}
	const kubernetes, clients = `k8s\.io/`, `k8s\.io/client-go|controller-runtime`
	pure := []string{"internal/certificate", "internal/ipam", "internal/routing", "internal/plan", "internal/limitrange", "internal/translate/...", "internal/lan", "internal/speaker/election", "internal/provider", "internal/provider/pods", "internal/provider/remote", "internal/migrate", "internal/nodes", "internal/operator/status", "internal/shard", "test/soak/schedule"}
	for _, rule := range []struct {
		why, field, forbidden string
		packages              []string
	}{
		{"they hold no Kubernetes client and stay small", "Deps", kubernetes, []string{"cmd/berth-proxy", "cmd/berth-speaker", "internal/routing", "internal/ipam"}},
		{"they are pure", "Deps", clients, pure},
		{"it judges only what it is given", "Deps", clients, []string{"test/soak/judge"}},
		{"they do no I/O", "Imports", `^(os|net|net/http|syscall|log|log/slog|os/.*)$`, pure},
	} {
		arguments := []string{"list", "-f", `{{range .` + rule.field + `}}{{$.ImportPath}} {{.}}{{"\n"}}{{end}}`}
		for _, name := range rule.packages {
			arguments = append(arguments, module+name)
		}
		listed, err := exec.Command("go", arguments...).Output()
		if err != nil || len(listed) == 0 {
			t.Fatalf("go %s: %v", arguments, err)
		}
		forbidden := regexp.MustCompile(rule.forbidden)
		for line := range strings.Lines(string(listed)) {
			if importer, imported, _ := strings.Cut(strings.TrimSpace(line), " "); forbidden.MatchString(imported) {
				t.Errorf("%s imports %s, but %s", importer, imported, rule.why)
			}
		}
	}
}
