// Package demo shows the main job with no cluster and no root: two teams claim
// a load balancer each, and serve the same host name.
package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"strings"

	"github.com/berth-lb/berth/internal/standalone"
)

// host is the name that both teams serve. It is never looked up.
const host = "www.example.com"

// Options configure Run.
type Options struct {
	// Dir keeps the manifests. Default: a temporary folder, removed at the end.
	Dir string
	// Once ends the demo after its own requests.
	Once   bool
	Out    io.Writer
	Logger *slog.Logger
	// OnStatus, if set, gets each status too.
	OnStatus func(standalone.Status)
}

// Run gives the demo, and then serves until ctx ends.
func Run(ctx context.Context, options Options) error {
	folder, out := options.Dir, options.Out
	var err error
	if folder == "" {
		if folder, err = os.MkdirTemp("", "berth-demo-"); err == nil {
			defer os.RemoveAll(folder)
		}
	} else {
		err = os.MkdirAll(folder, 0o755)
	}
	if err != nil {
		return fmt.Errorf("cannot make a folder for the manifests: %w; name one that you may write to with --dir", err)
	}
	ports := reservations{}
	defer ports.release()

	fmt.Fprintf(out, "1. Two teams each write a claim, and an Ingress for the same host name, %s.\n", host)
	teams, err := prepareTeams(folder, ports)
	if err != nil {
		return err
	}
	for _, t := range teams {
		verb := "wrote"
		if t.kept {
			verb = "kept"
		}
		fmt.Fprintf(out, "   %s %s\n", verb, t.file)
	}

	fmt.Fprintln(out, "\n2. Each team starts a backend.")
	for _, t := range teams {
		stop, err := startEcho(t, ports)
		if err != nil {
			fmt.Fprintf(out, "   %s: not started: %v\n", t.Name, err)
			continue
		}
		defer stop()
		fmt.Fprintf(out, "   %s: listening on %s\n", t.Name, t.Backend)
	}

	fmt.Fprintf(out, "\n3. Berth gives each claim a load balancer, as with: berth run -f %s\n", shellWord(folder))
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	printer, toured := standalone.NewPrinter(indented{out}), false
	var tourError error
	err = standalone.Run(ctx, standalone.Options{Paths: []string{folder}, Logger: options.Logger, Listen: ports.take, OnStatus: func(status standalone.Status) {
		if options.OnStatus != nil {
			options.OnStatus(status)
		}
		printer.Print(status)
		if toured {
			return
		}
		toured = true
		requests := requestsFor(status)
		answered := sendAll(ctx, out, requests)
		if !options.Once {
			invite(out, requests, teams, options.Dir == "")
			return
		}
		if ctx.Err() == nil && (!answered || status.Problems() > 0) {
			tourError = errors.New("the demo did not serve as it should; mend the problems above, or start afresh without --dir")
		}
		cancel()
		fmt.Fprintln(out, "\nDone. Without --once the demo keeps serving, and you could try:")
		printCommands(out, requests)
	}})
	return errors.Join(err, tourError)
}

func invite(out io.Writer, requests []request, teams []team, temporary bool) {
	fmt.Fprintln(out, "\n5. Try it from another terminal (--insecure, since the demo's CA is a throwaway):")
	printCommands(out, requests)
	fmt.Fprintln(out, "\n6. Edit a file and save it: change the host, add a path, or break it on purpose.")
	for _, t := range teams {
		fmt.Fprintln(out, "   "+t.file)
	}
	if temporary {
		fmt.Fprintln(out, "   They are removed when the demo ends; use --dir to keep them.")
	}
	fmt.Fprintln(out, "\nServing. Press Ctrl-C to stop.")
}

func printCommands(out io.Writer, requests []request) {
	for _, r := range requests {
		fmt.Fprintln(out, "   "+r.curl())
	}
}

// indented sets whole lines under their step.
type indented struct{ out io.Writer }

func (w indented) Write(text []byte) (int, error) {
	for line := range strings.Lines(string(text)) {
		if _, err := io.WriteString(w.out, "   "+line); err != nil {
			return 0, err
		}
	}
	return len(text), nil
}
