package supervisor

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
)

func TestALogPipeGivesEveryWholeLineOfEachWriter(t *testing.T) {
	const linesEach = 50_000 // More than the pipe holds.
	path := filepath.Join(t.TempDir(), "log")
	read := 0
	pipe, err := OpenLogPipe(path, func(line []byte) {
		if want := fmt.Sprintln("line", read); string(line) != want && !t.Failed() {
			t.Errorf("got %q, want %q", line, want)
		}
		read++
	})
	if err != nil {
		t.Fatal(err)
	}
	// An engine closes and opens its log at a reload. The second writer is killed in the middle of a line.
	for writer, end := range []string{"", "li"} {
		var text []byte
		for i := range linesEach {
			text = fmt.Appendln(text, "line", writer*linesEach+i)
		}
		if err := os.WriteFile(path, append(text, end...), 0); err != nil {
			t.Error(err)
		}
	}
	pipe.Close()
	pipe.Close()
	if read != 2*linesEach {
		t.Errorf("got %d lines, want %d", read, 2*linesEach)
	}
}
