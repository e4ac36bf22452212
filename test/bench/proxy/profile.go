//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
)

// recordProfile keeps perf's samples of one load, and a list of the costliest functions.
func (b *bench) recordProfile(ctx context.Context, r *running, s scenario) error {
	data, text := filepath.Join(b.profile, s.key+".data"), filepath.Join(b.profile, s.key+".txt")
	err := underPerf(ctx, r.command.Process.Pid, data, func() error {
		_, err := b.measureLoad(ctx, r, s, b.duration)
		return err
	})
	if err != nil {
		return fmt.Errorf("profile %s: %w", s.title, err)
	}
	report, err := output(ctx, "perf", "report", "-i", data, "--stdio", "--children",
		"-g", "none", "--sort", "symbol", "--percent-limit", "0.2")
	if err != nil {
		return err
	}
	var tidy strings.Builder
	tidy.WriteString("     Total      Self  Function\n")
	for line := range strings.Lines(report) {
		line = strings.TrimRight(line, " -\n")
		if line != "" && line[0] != '#' {
			tidy.WriteString(line + "\n")
		}
	}
	fmt.Println("Wrote", text, "and", data)
	return os.WriteFile(text, []byte(tidy.String()), 0o644)
}

// underPerf calls load while perf records a process.
// perf runs cat: its first echo shows that recording has begun, and closing its input ends the recording.
func underPerf(ctx context.Context, pid int, file string, load func() error) error {
	perf := exec.CommandContext(ctx, "perf", "record", "--quiet", "-e", "cpu-clock", "-F", "2000",
		"-g", "--no-buildid-cache", "-o", file, "-p", strconv.Itoa(pid), "--", "cat")
	perf.Stderr = os.Stderr
	in, inErr := perf.StdinPipe()
	out, outErr := perf.StdoutPipe()
	if err := errors.Join(inErr, outErr); err != nil {
		return err
	}
	if err := perf.Start(); err != nil {
		return err
	}
	_, _ = io.WriteString(in, ".")
	_, err := out.Read(make([]byte, 1))
	if err == nil {
		err = load()
	}
	return errors.Join(err, in.Close(), perf.Wait())
}
