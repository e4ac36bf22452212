//go:build e2e

package e2e

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/berth-lb/berth/test/guides"
)

func TestTheTutorial(t *testing.T) {
	withoutBerth(t).followPage(readPage(t, "docs/get-started/tutorial.md"))
}

func readPage(t *testing.T, name string) guides.Page {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(repoRoot, name))
	must(t, err)
	return guides.Read(guides.OnLab(string(text)))
}

// followPage runs a page's commands as a reader would, in one terminal. Each must succeed and print what the page shows.
func (c *cluster) followPage(page guides.Page) {
	c.t.Helper()
	for _, namespace := range page.Namespaces() {
		c.kubectl("delete", "namespace", namespace, "--ignore-not-found")
	}
	shell := newTerminal(c.t)
	follow := func(cleansUp bool) {
		for _, step := range page.Steps {
			if step.Runs() && step.CleansUp == cleansUp {
				shell.follow(step)
			}
		}
	}
	c.t.Cleanup(func() {
		c.dumpIfFailed()
		follow(true)
	})
	follow(false)
}

// terminal runs shell blocks in a folder that looks like a clone. Variables last from one block to the next.
type terminal struct {
	t      *testing.T
	folder string
	path   string
}

func newTerminal(t *testing.T) terminal {
	t.Helper()
	root, err := filepath.Abs(repoRoot)
	must(t, err)
	folder := t.TempDir()
	for _, name := range []string{"deploy", "examples"} {
		must(t, os.Symlink(filepath.Join(root, name), filepath.Join(folder, name)))
	}
	must(t, os.WriteFile(filepath.Join(folder, ".variables"), nil, 0o600))
	return terminal{t: t, folder: folder, path: filepath.Dir(filepath.Join(root, berthProgram)) + ":" + os.Getenv("PATH")}
}

// follow runs a step once if the page shows no output for it. Otherwise it repeats the step until the output is the one shown,
// as a reader does who types more slowly than a test.
func (s terminal) follow(step guides.Step) {
	s.t.Helper()
	var firstFailure error
	try := func() error {
		output, err := s.run(step.Commands)
		if err == nil && (step.Output == "" || guides.Matches(step.Output, output)) {
			return nil
		}
		err = fmt.Errorf("line %d:\n%sexited with %d, and printed:\n%s", step.Line, step.Commands, exitCode(err), output)
		if firstFailure == nil {
			firstFailure = err
			s.t.Log("at the first try, ", err)
		}
		return err
	}
	if step.Output == "" {
		must(s.t, try())
		return
	}
	eventually(s.t, "the output\n"+step.Output, try)
}

func (s terminal) run(commands string) (string, error) {
	// The test's own context has ended by the time that the page cleans up.
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	// A pipe would stay open while a command that the page started in the background runs.
	output, err := os.CreateTemp(s.folder, ".output")
	must(s.t, err)
	defer output.Close()
	script := "source ./.variables\nset -aeo pipefail\n" + commands + "export -p >.variables\n"
	shell := exec.CommandContext(ctx, "bash", "-c", script)
	shell.Dir = s.folder
	shell.Env = append(os.Environ(), "PATH="+s.path)
	shell.Stdout = output
	shell.Stderr = output
	runErr := shell.Run()
	printed, err := os.ReadFile(output.Name())
	must(s.t, err)
	return string(printed), runErr
}
