//go:build linux

// Command soak is a long-running test. Under traffic, it changes claims, routes, endpoints and certificates, injects
// faults, and checks Berth's invariants. Run it with `make soak`. Start in soak.go. Package schedule decides what
// happens in each round, and package judge checks what was observed.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/go-logr/logr"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/berth-lb/berth/test/onlab"
	"github.com/berth-lb/berth/test/soak/schedule"
)

type options struct {
	seed     uint64
	duration time.Duration
	// faultNames is the value of the -faults flag, and faults is the parsed list.
	faultNames string
	faults     []schedule.Fault
	evidence   string
	printOnly  bool
}

func (o options) String() string {
	command := fmt.Sprintf("make soak SEED=%d DURATION=%s", o.seed, o.duration)
	if o.faultNames != "" {
		command += " FAULTS=" + o.faultNames
	}
	return command
}

func main() {
	var o options
	flag.Uint64Var(&o.seed, "seed", 1, "picks the schedule")
	flag.DurationVar(&o.duration, "duration", time.Hour, "the length of the schedule")
	flag.StringVar(&o.faultNames, "faults", "", "draw only these faults, such as isolate-pods,lose-packets")
	flag.StringVar(&o.evidence, "evidence", "dist/soak", "folder for the cluster's state and logs at a breach")
	flag.BoolVar(&o.printOnly, "print", false, "print the schedule, and run nothing")
	flag.Parse()
	if err := run(o); err != nil {
		fmt.Fprintln(os.Stderr, "soak:", err)
		os.Exit(1)
	}
}

func run(o options) error {
	if o.duration <= 0 || o.duration > 24*time.Hour {
		return fmt.Errorf("the duration is %s; give one above 0 and up to 24h, such as 2m", o.duration)
	}
	var err error
	o.faults, err = schedule.ParseFaults(o.faultNames)
	if err != nil {
		return err
	}
	rounds := schedule.New(o.seed, o.duration, o.faults)
	if o.printOnly {
		fmt.Println("The schedule of", o)
		for _, round := range rounds {
			fmt.Println(round)
		}
		return nil
	}
	if !onlab.Inside() {
		return errors.New("this runs only inside the lab; use make soak")
	}
	log.SetLogger(logr.Discard())
	config, err := onlab.AdminConfig()
	if err != nil {
		return err
	}
	config.Timeout = 10 * time.Second
	api, err := onlab.NewClient(config)
	if err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	s := newSoak(o, api)
	return s.summarize(s.run(ctx, rounds))
}
