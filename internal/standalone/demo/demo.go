// Package demo implements `berth demo`, which needs no cluster and no root. Two teams each claim a load balancer, and
// both serve the same host name.
//
// The CLI calls [Run]. Start in demo.go, which prints the numbered steps. The steps write the manifests (team.go), start
// the backends (echo.go) and send requests (request.go).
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

// host is the name that both teams serve. It needs no DNS record, because requests go straight to an address.
const host = "www.example.com"

// Options configure Run.
type Options struct {
	// Dir is the folder for the manifests. The default is a temporary folder, which is removed at the end.
	Dir string
	// Once ends the demo after its own requests.
	Once   bool
	Out    io.Writer
	Logger *slog.Logger
	// OnStatus is called with each status before the status is printed. It may be nil.
	OnStatus func(standalone.Status)
}

// Run runs the steps of the demo. Unless options.Once is set, it then keeps serving until ctx ends.
func Run(ctx context.Context, options Options) error {
	out := options.Out
	folder := options.Dir
	var err error
	if folder == "" {
		folder, err = os.MkdirTemp("", "berth-demo-")
		if err == nil {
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
		if t.existed {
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

	fmt.Fprintf(out, "\n3. Berth gives each claim a load balancer, as with: berth run -f %s\n", shellQuote(folder))
	return serve(ctx, options, folder, teams, ports)
}

// serve serves the folder as `berth run` does. At the first status, it sends the demo's requests and prints the last steps.
func serve(ctx context.Context, options Options, folder string, teams []team, ports reservations) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	out := options.Out
	printer := standalone.NewPrinter(indentWriter{out})
	sentRequests := false
	var demoError error
	onStatus := func(status standalone.Status) {
		if options.OnStatus != nil {
			options.OnStatus(status)
		}
		printer.Print(status)
		if sentRequests {
			return
		}
		sentRequests = true
		requests := requestsFor(status)
		allSucceeded := sendAll(ctx, out, requests)
		if !options.Once {
			printNextSteps(out, requests, teams, options.Dir == "")
			return
		}
		wasInterrupted := ctx.Err() != nil
		if !wasInterrupted && (!allSucceeded || status.ProblemCount() > 0) {
			demoError = errors.New("the demo did not serve as it should; fix the problems above, or start afresh without --dir")
		}
		cancel()
		fmt.Fprintln(out, "\nDone. Without --once the demo keeps serving, and you could try:")
		printCommands(out, requests)
	}
	err := standalone.Run(ctx, standalone.Options{
		Paths:    []string{folder},
		Logger:   options.Logger,
		Listen:   ports.take,
		OnStatus: onStatus,
	})
	return errors.Join(err, demoError)
}

// printNextSteps tells the user what to try while the demo keeps serving.
func printNextSteps(out io.Writer, requests []request, teams []team, folderIsTemporary bool) {
	fmt.Fprintln(out, "\n5. Try it from another terminal (--insecure, since the demo's CA is a throwaway):")
	printCommands(out, requests)
	fmt.Fprintln(out, "\n6. Edit a file and save it: change the host, add a path, or break it on purpose.")
	for _, t := range teams {
		fmt.Fprintln(out, "   "+t.file)
	}
	if folderIsTemporary {
		fmt.Fprintln(out, "   The files are removed when the demo ends; use --dir to keep them.")
	}
	fmt.Fprintln(out, "\nServing. Press Ctrl-C to stop.")
}

func printCommands(out io.Writer, requests []request) {
	for _, r := range requests {
		fmt.Fprintln(out, "   "+r.curlCommand())
	}
}

// indentWriter indents each line, so that it appears under its numbered step. Each write must be whole lines.
type indentWriter struct{ out io.Writer }

func (w indentWriter) Write(text []byte) (int, error) {
	for line := range strings.Lines(string(text)) {
		if _, err := io.WriteString(w.out, "   "+line); err != nil {
			return 0, err
		}
	}
	return len(text), nil
}
