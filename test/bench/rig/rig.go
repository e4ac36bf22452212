//go:build linux

// Package rig holds what the benchmarks that run on the lab share.
// rig.go has the waits, commands and reporting of targets, and proc.go reads CPU and memory use.
package rig

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/go-logr/logr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/berth-lb/berth/test/onlab"
)

// WaitLimit bounds every command, and every wait that names no other bound.
const WaitLimit = 2 * time.Minute

// Lab is the cluster as its admin sees it.
type Lab struct {
	client.Client
	began time.Time
}

// Join connects to the lab's cluster.
// It fails outside the lab, because the benchmarks cut power, overload addresses and fill the cluster.
func Join() (*Lab, error) {
	if !onlab.Inside() {
		return nil, errors.New("this runs only inside the lab; use make bench")
	}
	log.SetLogger(logr.Discard())
	config, err := onlab.AdminConfig()
	if err != nil {
		return nil, err
	}
	config.Timeout = WaitLimit
	api, err := onlab.NewClient(config)
	return &Lab{Client: api, began: time.Now()}, err
}

// Progress prints a line, with the time since the start.
func (l *Lab) Progress(format string, args ...any) {
	fmt.Printf("[%4.0f s] %s\n", time.Since(l.began).Seconds(), fmt.Sprintf(format, args...))
}

// Diagnose saves the cluster's state and logs to file, followed by the output of the shell command more.
func (l *Lab) Diagnose(ctx context.Context, file, more string) error {
	const script = `set -x
kubectl get loadbalancerclaims,loadbalancers,addresspools -A -o wide
kubectl get pods -A -o wide | head -n 300
kubectl get events -A --sort-by=.lastTimestamp | tail -n 100
for component in operator speaker proxy; do
  kubectl logs -n berth-system --prefix --ignore-errors --tail=500 -l app.kubernetes.io/component=$component
done
`
	// A command's failure is in its output, and is part of the picture.
	printed, _ := Output(ctx, "sh", "-c", script+more)
	l.Progress("the cluster's state and logs are in %s", file)
	return os.WriteFile(file, []byte(printed), 0o600)
}

// Output runs a program, and returns all that it printed.
func Output(ctx context.Context, program string, args ...string) (string, error) {
	return onlab.RunWithin(ctx, WaitLimit, program, args...)
}

// Execute runs a program, and shows its output only if it fails.
func Execute(ctx context.Context, program string, args ...string) error {
	_, err := Output(ctx, program, args...)
	return err
}

// Kubectl runs commands in turn, until one fails. No argument may have a space in it.
func Kubectl(ctx context.Context, commands ...string) error {
	for _, command := range commands {
		if err := Execute(ctx, "kubectl", strings.Fields(command)...); err != nil {
			return err
		}
	}
	return nil
}

// Sleep waits for duration or until ctx ends, and returns ctx's error.
func Sleep(ctx context.Context, duration time.Duration) error {
	select {
	case <-ctx.Done():
	case <-time.After(duration):
	}
	return ctx.Err()
}

// Await waits for check to pass, and otherwise returns its last error.
func Await(ctx context.Context, what string, check func() error) error {
	return AwaitWithin(ctx, what, WaitLimit, 500*time.Millisecond, check)
}

// AwaitWithin is like Await, with a given time limit and pause between checks.
func AwaitWithin(ctx context.Context, what string, limit, pause time.Duration, check func() error) error {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	for {
		err := check()
		if err == nil {
			return nil
		}
		if Sleep(ctx, pause) != nil {
			return fmt.Errorf("gave up waiting for %s: %w", what, err)
		}
	}
}

// Median returns the median of values, which must not be empty.
func Median[Number ~int64](values []Number) Number {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

// ReportTarget prints a result as met or missed, and returns an error if it is missed.
func ReportTarget(met bool, format string, args ...any) error {
	result := fmt.Sprintf(format, args...)
	if !met {
		fmt.Printf("MISSED: %s\n\n", result)
		return errors.New(result)
	}
	fmt.Printf("Met: %s\n\n", result)
	return nil
}
