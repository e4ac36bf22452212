//go:build linux

// Package rig is what the benchmarks on the lab share.
package rig

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	berthv1 "github.com/berth-lb/berth/api/v1"
)

const (
	// SystemNamespace is where the shipped manifests put Berth.
	SystemNamespace = "berth-system"
	// Patience bounds every command, and every wait that names no other bound.
	Patience = 2 * time.Minute

	clientAddress = "198.18.0.1/24"
)

// Lab is the cluster as its admin sees it.
type Lab struct {
	client.Client
	// Dir holds the lab's state.
	Dir   string
	began time.Time
}

// Join refuses any LAN but the lab's: the benchmarks cut power, overload addresses and fill the cluster.
func Join() (*Lab, error) {
	dir := os.Getenv("LAB_DIR")
	addresses, err := net.InterfaceAddrs()
	if err != nil || dir == "" || !slices.ContainsFunc(addresses, func(a net.Addr) bool { return a.String() == clientAddress }) {
		return nil, errors.New("this runs only inside the lab; use make bench")
	}
	log.SetLogger(logr.Discard())
	config, err := clientcmd.BuildConfigFromFlags("", filepath.Join(dir, "kubeconfig"))
	if err != nil {
		return nil, err
	}
	api, err := NewClient(config)
	return &Lab{Client: api, Dir: dir, began: time.Now()}, err
}

// NewClient knows Berth's kinds, and never holds a request back.
func NewClient(config *rest.Config) (client.Client, error) {
	scheme := runtime.NewScheme()
	if err := errors.Join(clientgoscheme.AddToScheme(scheme), berthv1.AddToScheme(scheme)); err != nil {
		return nil, err
	}
	config = rest.CopyConfig(config)
	config.QPS, config.Timeout = -1, Patience
	return client.New(config, client.Options{Scheme: scheme})
}

// Progress prints a line, with the time since the start.
func (l *Lab) Progress(format string, args ...any) {
	fmt.Printf("[%4.0f s] %s\n", time.Since(l.began).Seconds(), fmt.Sprintf(format, args...))
}

// Diagnose saves what would be lost when the lab goes down, and what one more shell command prints.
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
	ctx, cancel := context.WithTimeout(ctx, Patience)
	defer cancel()
	command := exec.CommandContext(ctx, program, args...)
	command.WaitDelay = time.Second
	printed, err := command.CombinedOutput()
	if err != nil {
		err = fmt.Errorf("%s %s: %w\n%s", program, strings.Join(args, " "), err, printed)
	}
	return string(printed), err
}

// Execute runs a program, and shows its output only if it fails.
func Execute(ctx context.Context, program string, args ...string) error {
	_, err := Output(ctx, program, args...)
	return err
}

// Sleep is an error if the context has ended.
func Sleep(ctx context.Context, duration time.Duration) error {
	select {
	case <-ctx.Done():
	case <-time.After(duration):
	}
	return ctx.Err()
}

// Await waits for check to pass, and otherwise returns its last error.
func Await(ctx context.Context, what string, check func() error) error {
	return AwaitWithin(ctx, what, Patience, 500*time.Millisecond, check)
}

// AwaitWithin is Await for a slow wait, or a costly check.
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

// Median needs at least one value.
func Median[Number ~int64](values []Number) Number {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

// Verdict prints a result, and is an error if that misses its target.
func Verdict(met bool, format string, args ...any) error {
	result := fmt.Sprintf(format, args...)
	if !met {
		fmt.Printf("MISSED: %s\n\n", result)
		return errors.New(result)
	}
	fmt.Printf("Met: %s\n\n", result)
	return nil
}
