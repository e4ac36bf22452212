// Command greedy shows what one namespace can cost its neighbour. It fills that namespace with the costliest objects that the
// limits allow and keeps changing them, while it times the neighbour's endpoint changes. It runs the real operator on a real
// API server, with no kubelet. Run it from the repository's root.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/go-logr/logr"
	controllerlog "sigs.k8s.io/controller-runtime/pkg/log"
)

type options struct {
	operator, gatewayCRDs string
	fills                 []fill
	changes               int
	every                 time.Duration
	shared                bool
}

func main() {
	var o options
	flag.StringVar(&o.operator, "operator", "bin/berth-operator", "the operator's binary")
	flag.StringVar(&o.gatewayCRDs, "gateway-crds", "", "the folder with Gateway API's CRDs")
	flag.IntVar(&o.changes, "changes", 100, "the neighbour's endpoint changes to time for each fill")
	flag.DurationVar(&o.every, "every", 200*time.Millisecond, "the greedy team's pause between its changes")
	flag.BoolVar(&o.shared, "shared", false, "put the greedy team's routes on the neighbour's claim")
	names := flag.String("fills", "expressions,ranges,paths,httproutes", "what to fill the namespace with; there is also ingresses")
	flag.Parse()
	controllerlog.SetLogger(logr.Discard())
	if err := run(o, *names); err != nil {
		fmt.Fprintln(os.Stderr, "greedy:", err)
		os.Exit(1)
	}
}

func run(o options, names string) error {
	all := fills()
	for name := range strings.SplitSeq(names, ",") {
		i := slices.IndexFunc(all, func(each fill) bool { return each.name == name })
		if i < 0 {
			return fmt.Errorf("-fills has %q; list expressions, ranges, paths, httproutes or ingresses", name)
		}
		o.fills = append(o.fills, all[i])
	}
	if o.changes < 2 {
		return fmt.Errorf("-changes is %d; give at least 2", o.changes)
	}
	if os.Getenv("KUBEBUILDER_ASSETS") == "" || o.gatewayCRDs == "" {
		return errors.New("KUBEBUILDER_ASSETS or -gateway-crds is not set; run make bench ONLY=greedy, which sets both")
	}
	if _, err := os.Stat(o.operator); err != nil {
		return fmt.Errorf("%w; run make build, or set -operator", err)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	measured, err := measure(ctx, o)
	if err != nil {
		return err
	}
	fmt.Print(measured.table())
	return measured.judge()
}
