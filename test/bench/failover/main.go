//go:build linux

// Command failover measures Berth's outage after a power cut beside keepalived's,
// whether load moves an address, and the speaker's memory. It runs as a client on
// a fresh lab, from the repository's root; docs/performance.md gives the method.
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

	"github.com/berth-lb/berth/test/bench/rig"
)

func main() {
	cuts := flag.Int("cuts", 10, "how many power cuts to measure")
	saturation := flag.Duration("saturate", 10*time.Minute, "how long to saturate the machine")
	diagnosis := flag.String("diagnosis", "", "file for the cluster's state and logs, if the run fails")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, *cuts, *saturation, *diagnosis)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "FAILED:", err)
		os.Exit(1)
	}
	fmt.Println("Every target is met.")
}

func run(ctx context.Context, cuts int, saturation time.Duration, diagnosis string) error {
	if cuts < 1 || saturation < time.Second {
		return fmt.Errorf("-cuts is %d and -saturate is %s; give at least 1 and 1s", cuts, saturation)
	}
	l, err := rig.Join()
	if err != nil {
		return err
	}
	b := &bench{Lab: l, cases: addressCases()}
	err = b.setUp(ctx)
	if err == nil {
		// Each section prints its own result, and one that fails does not stop the next.
		err = errors.Join(b.measureCuts(ctx, cuts), b.measureSaturation(ctx, saturation), b.reportMemory(ctx))
	}
	if err != nil && diagnosis != "" && ctx.Err() == nil {
		err = errors.Join(err, l.Diagnose(ctx, diagnosis, `tail -n 30 "$LAB_DIR"/node*/keepalived-*.log`))
	}
	return err
}

// bench is one run.
type bench struct {
	*rig.Lab
	cases []addressCase
	// speakerPeak is the highest peak RSS, in bytes, of any speaker so far.
	speakerPeak int64
}
