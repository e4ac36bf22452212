//go:build linux

// Command scale measures how fast changes are served beside Traefik, what the operator and proxies need with many
// routes and claims, and how soon a claim answers. It runs as a client on a fresh lab, from the repository's root;
// docs/performance.md gives the method.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"strings"
	"syscall"
	"time"

	"github.com/berth-lb/berth/test/bench/rig"
)

// options are the sizes of a run. The targets are for their defaults.
type options struct {
	parts, diagnosis string
	withTraefik      bool

	few, many, samples       int
	pause, seriesTime        time.Duration
	teams, teamRoutes        int
	unrelated, starts        int
	rounds, claims, replicas int
}

func (o *options) declare(flags *flag.FlagSet) {
	flags.StringVar(&o.parts, "parts", "changes", "changes, limits, unrelated, provision or claims; several, with commas, share the lab")
	flags.StringVar(&o.diagnosis, "diagnosis", "", "file for the cluster's state and logs, if a part cannot finish")
	flags.BoolVar(&o.withTraefik, "traefik", true, "changes: measure Traefik too")
	flags.IntVar(&o.few, "few", 50, "changes: the smaller number of Ingresses")
	flags.IntVar(&o.many, "many", 5000, "changes: the larger number of Ingresses")
	flags.IntVar(&o.samples, "samples", 40, "changes: the most changes in a series")
	flags.DurationVar(&o.pause, "pause", 200*time.Millisecond, "the time from one change's answer to the next change")
	flags.DurationVar(&o.seriesTime, "series-time", 15*time.Second, fmt.Sprintf("ends a series early, once it has %d changes", fewestSamples))
	flags.IntVar(&o.teams, "teams", 20, "limits, unrelated: how many claims")
	flags.IntVar(&o.teamRoutes, "team-routes", 50, "limits, unrelated: the Ingresses of each claim")
	flags.IntVar(&o.unrelated, "unrelated", 10000, "unrelated: how many Secrets, and how many pods")
	flags.IntVar(&o.starts, "starts", 3, "unrelated: how often to start the operators, without those and with them")
	flags.IntVar(&o.rounds, "rounds", 11, "provision: how many claims, and Deployments of each kind")
	flags.IntVar(&o.claims, "claims", 100, "claims: how many")
	flags.IntVar(&o.replicas, "replicas", 2, "claims: the proxies of each")
}

func (o *options) check() error {
	switch {
	case min(o.few, o.samples, o.teams, o.teamRoutes, o.unrelated, o.starts, o.rounds, o.claims, o.replicas) < 1:
		return errors.New("a count is below 1; -h lists them")
	case o.many <= o.few:
		return fmt.Errorf("-many is %d; give more than -few, which is %d", o.many, o.few)
	case o.claims+o.teams+2*o.rounds >= poolSize:
		return fmt.Errorf("-claims, -teams and twice -rounds add up to %d; give fewer than the pool's %d addresses",
			o.claims+o.teams+2*o.rounds, poolSize)
	}
	for name := range strings.SplitSeq(o.parts, ",") {
		if parts()[name] == nil {
			return fmt.Errorf("-parts has %q; give changes, limits, unrelated, provision or claims", name)
		}
	}
	return nil
}

// parts returns the benchmark's parts by name.
// A part returns an error only if it cannot finish, and passes its results to judge.
func parts() map[string]func(*bench, context.Context) error {
	return map[string]func(*bench, context.Context) error{
		"changes":   (*bench).measureChanges,
		"limits":    (*bench).measureLimits,
		"unrelated": (*bench).measureUnrelated,
		"provision": (*bench).measureProvisioning,
		"claims":    (*bench).measureClaims,
	}
}

// bench is one run.
type bench struct {
	*rig.Lab
	options
	factory *routeFactory
	// tenants are made once, for the parts limits and unrelated.
	tenants []*routeSet
	missed  []error
}

func (b *bench) judge(met bool, format string, args ...any) {
	b.missed = append(b.missed, rig.ReportTarget(met, format, args...))
}

func main() {
	var o options
	o.declare(flag.CommandLine)
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, o)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "FAILED:", err)
		os.Exit(1)
	}
	fmt.Printf("Every measured target of %s is met.\n", o.parts)
}

func run(ctx context.Context, o options) error {
	if err := o.check(); err != nil {
		return err
	}
	lab, err := rig.Join()
	if err != nil {
		return err
	}
	stopBackends, err := serveBackends(ctx)
	if err != nil {
		return err
	}
	defer stopBackends()

	b := &bench{Lab: lab, options: o, factory: &routeFactory{api: lab}}
	b.Progress("%d cores; installing Berth", runtime.NumCPU())
	if err := b.install(ctx); err != nil {
		return err
	}
	for name := range strings.SplitSeq(o.parts, ",") {
		fmt.Printf("\n## %s\n\n", name)
		err := parts()[name](b, ctx)
		if err == nil {
			continue
		}
		b.judge(false, "%s did not finish: %v", name, err)
		if o.diagnosis != "" && ctx.Err() == nil {
			b.missed = append(b.missed, b.Diagnose(ctx, o.diagnosis, "kubectl logs -n traefik --prefix --tail=100 -l app=traefik"))
		}
		// The failed part may have left the cluster in any state, so skip the rest.
		break
	}
	return errors.Join(b.missed...)
}
