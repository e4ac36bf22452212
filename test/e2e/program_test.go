//go:build e2e

package e2e

import (
	"errors"
	"os/exec"
	"runtime"
	"strings"
	"testing"

	"github.com/berth-lb/berth/test/onlab"
)

const berthProgram = "bin/linux-" + runtime.GOARCH + "/berth"

// berth runs the CLI, and returns all that it printed.
func (c *cluster) berth(wantCode int, args ...string) string {
	c.t.Helper()
	output, err := onlab.Run(berthProgram, args...)
	if code := exitCode(err); code != wantCode {
		c.t.Fatalf("berth %s: exit code %d, want %d:\n%s", strings.Join(args, " "), code, wantCode, output)
	}
	return output
}

func exitCode(err error) int {
	if exit, ran := errors.AsType[*exec.ExitError](err); ran {
		return exit.ExitCode()
	} else if err != nil {
		return -1
	}
	return 0
}

func expectLines(t *testing.T, output string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(strings.Join(strings.Fields(output), " "), part) {
			t.Errorf("the output lacks %q:\n%s", part, output)
		}
	}
}
