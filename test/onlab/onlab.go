//go:build linux

// Package onlab has helpers for programs that run on the lab's client host: the end-to-end tests, the soak test, the
// conformance tests and the benchmarks. Commands run from the repository's root. Start in onlab.go, which connects to
// the cluster and runs commands. faults.go, partial.go and hangs.go inject faults. arp.go watches ARP and NDP on the
// LAN, and audit.go reads the API server's audit log.
package onlab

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

	"k8s.io/apimachinery/pkg/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
)

// Where Berth is installed, and the client's address on the LAN.
const (
	SystemNamespace = "berth-system"
	ClientAddress   = "198.18.0.1"
)

// Script starts and stops the lab and its hosts.
const Script = "test/lab/lab"

// Inside reports whether this process is on the lab's LAN. Code that injects faults or sends traffic must not run
// anywhere else.
func Inside() bool {
	addresses, err := net.InterfaceAddrs()
	return err == nil && os.Getenv("LAB_DIR") != "" &&
		slices.ContainsFunc(addresses, func(a net.Addr) bool { return a.String() == ClientAddress+"/24" })
}

// File returns the path of a file in the lab's folder.
func File(name string) string { return filepath.Join(os.Getenv("LAB_DIR"), name) }

// AdminConfig returns a client configuration with the admin's credentials and no rate limit.
func AdminConfig() (*rest.Config, error) {
	config, err := clientcmd.BuildConfigFromFlags("", File("kubeconfig"))
	if err != nil {
		return nil, err
	}
	config.QPS = -1
	return config, nil
}

// NewClient returns a client for the kinds of Kubernetes, Berth and Gateway API.
func NewClient(config *rest.Config) (client.WithWatch, error) {
	scheme := runtime.NewScheme()
	if err := errors.Join(clientgoscheme.AddToScheme(scheme), berthv1.AddToScheme(scheme), gatewayv1.Install(scheme)); err != nil {
		return nil, err
	}
	return client.NewWithWatch(config, client.Options{Scheme: scheme})
}

// Run runs a program for three minutes at most. It takes no context, so that cleanups can use it.
func Run(program string, args ...string) (string, error) {
	return RunWithin(context.Background(), 3*time.Minute, program, args...)
}

// RunWithin runs a program with a time limit, and returns its stdout and stderr. An error includes that output too.
func RunWithin(ctx context.Context, limit time.Duration, program string, args ...string) (string, error) {
	root, err := repositoryRoot()
	if err != nil {
		return "", err
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	command := exec.CommandContext(ctx, program, args...)
	command.Dir = root
	command.WaitDelay = time.Second
	output, err := command.CombinedOutput()
	if err != nil {
		err = fmt.Errorf("%s %s: %w\n%s", program, strings.Join(args, " "), err, output)
	}
	return string(output), err
}

func repositoryRoot() (string, error) {
	start, err := os.Getwd()
	if err != nil {
		return "", err
	}
	for dir := start; dir != "/"; dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, Script)); err == nil {
			return dir, nil
		}
	}
	return "", fmt.Errorf("%s is outside Berth's repository; run this from a clone", start)
}

// Lab runs the lab's script with the arguments.
func Lab(args ...string) error {
	_, err := Run(Script, args...)
	return err
}

// Dump describes the cluster, with its latest events and Berth's logs.
func Dump() string {
	const logs = "kubectl logs -n " + SystemNamespace + " --prefix --ignore-errors -l app.kubernetes.io/component="
	var dump strings.Builder
	for _, command := range []string{
		"kubectl get loadbalancerclaims,loadbalancers,loadbalancerclasses,addresspools -A -o wide",
		"kubectl get loadbalancerclaims -A -o yaml | head -n 300",
		"kubectl get pods,ingresses -A -o wide",
		"kubectl get deployments,services,endpointslices -n " + SystemNamespace,
		"kubectl get events -A --sort-by=.lastTimestamp | grep -vE ' (Scheduled|Pulled|Created|Started|MissingClusterDNS) ' | tail -n 60",
		logs + "operator --tail=80",
		logs + "speaker --tail=40",
		logs + "proxy --tail=20",
	} {
		// If a command fails, its error message belongs in the dump.
		output, _ := Run("sh", "-c", command)
		fmt.Fprintf(&dump, "$ %s\n%s\n", command, output)
	}
	return dump.String()
}
