//go:build linux

// Command proxy measures berth-proxy beside nginx, HAProxy and Traefik. It runs
// in a fresh network namespace; docs/performance.md gives the method.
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
)

type options struct {
	berth, nginx, traefik string
	contenders, scenarios string
	rounds                int
	duration              time.Duration
	plot, profile         string
	oneRoute              bool
}

func main() {
	var o options
	flag.StringVar(&o.berth, "berth", "bin/berth-proxy", "the berth-proxy program")
	flag.StringVar(&o.nginx, "nginx", "", "the nginx program, as test/tool prints it")
	flag.StringVar(&o.traefik, "traefik", "", "the traefik program")
	flag.StringVar(&o.contenders, "contenders", keys(contenders()), "which proxies to measure")
	flag.StringVar(&o.scenarios, "scenarios", keys(scenarios()), "what to measure")
	flag.IntVar(&o.rounds, "rounds", 5, "how often to measure each load")
	flag.DurationVar(&o.duration, "duration", 3*time.Second, "how long each measurement lasts, in whole seconds")
	flag.StringVar(&o.plot, "plot", "", "file for the SVG plot")
	flag.StringVar(&o.profile, "profile", "", "folder for a CPU profile of Berth under each load, taken in an extra round")
	flag.BoolVar(&o.oneRoute, "one-route", false, "serve one route (one host, one path) in place of 1,000, and judge no target")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, o)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "FAILED:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, o options) error {
	if o.rounds < 1 || o.duration < time.Second || o.duration%time.Second != 0 {
		return fmt.Errorf("-rounds is %d and -duration is %s; give at least 1, and whole seconds", o.rounds, o.duration)
	}
	entered, contendersErr := choose("-contenders", o.contenders, contenders())
	chosen, scenariosErr := choose("-scenarios", o.scenarios, scenarios())
	if err := errors.Join(contendersErr, scenariosErr); err != nil {
		return err
	}
	b, err := newBench(ctx, o, chosen)
	if err != nil {
		return err
	}
	defer b.close()
	r := &results{contenders: entered, scenarios: chosen, samples: map[cell][]sample{}}
	if err := b.measure(ctx, r); err != nil {
		return err
	}
	fmt.Printf("\n%s\n", r.tables())
	if o.plot != "" {
		if err := os.WriteFile(o.plot, []byte(r.plot()), 0o644); err != nil {
			return err
		}
	}
	if o.oneRoute {
		fmt.Println("No target is judged, because the targets are for 1,000 routes.")
		return nil
	}
	return r.judge(os.Stdout)
}

// named has a key for flags and a title for readers.
type named struct{ key, title string }

func (n named) name() named { return n }

type hasName interface{ name() named }

func keys[T hasName](all []T) string {
	var list []string
	for _, each := range all {
		list = append(list, each.name().key)
	}
	return strings.Join(list, ",")
}

// choose keeps those whose keys are in a list with commas.
func choose[T hasName](flagName, list string, all []T) ([]T, error) {
	wanted := strings.Split(list, ",")
	for _, key := range wanted {
		if !slices.ContainsFunc(all, func(each T) bool { return each.name().key == key }) {
			return nil, fmt.Errorf("%s has %q; choose from %s", flagName, key, keys(all))
		}
	}
	return slices.DeleteFunc(all, func(each T) bool { return !slices.Contains(wanted, each.name().key) }), nil
}
