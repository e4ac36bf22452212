//go:build e2e

// Package e2e tests the shipped image, manifests and RBAC on the lab, as a
// client on its LAN. Run it with `make e2e`.
package e2e

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
)

const (
	repoRoot        = "../.."
	systemNamespace = "berth-system"
	clientAddress   = "198.18.0.1"
	// patience bounds every wait. It is generous, since only a failing test spends it.
	patience = 3 * time.Minute
)

// TestMain refuses to run anywhere but on the lab's LAN: the tests delete things, and send to its addresses.
func TestMain(m *testing.M) {
	addresses, err := net.InterfaceAddrs()
	onLAN := slices.ContainsFunc(addresses, func(a net.Addr) bool { return a.String() == clientAddress+"/24" })
	if err != nil || !onLAN || os.Getenv("LAB_DIR") == "" {
		fmt.Fprintln(os.Stderr, "these tests run only inside the lab; use make e2e")
		os.Exit(1)
	}
	log.SetLogger(logr.Discard())
	os.Exit(m.Run())
}

func labFile(name string) string { return filepath.Join(os.Getenv("LAB_DIR"), name) }

// cluster is the lab as its admin sees it, for the length of one test.
type cluster struct {
	client.WithWatch
	t        *testing.T
	config   *rest.Config
	roleless *spans
	dumped   sync.Once
}

func connect(t *testing.T) *cluster {
	t.Helper()
	config, err := clientcmd.BuildConfigFromFlags("", labFile("kubeconfig"))
	must(t, err)
	config.QPS = -1
	c := &cluster{WithWatch: newClient(t, config), t: t, config: config, roleless: &spans{}}
	t.Cleanup(c.dumpIfFailed)
	return c
}

func newClient(t *testing.T, config *rest.Config) client.WithWatch {
	t.Helper()
	scheme := runtime.NewScheme()
	must(t, clientgoscheme.AddToScheme(scheme))
	must(t, berthv1.AddToScheme(scheme))
	must(t, gatewayv1.Install(scheme))
	api, err := client.NewWithWatch(config, client.Options{Scheme: scheme})
	must(t, err)
	return api
}

// try runs a program from the repository's root. It outlives the test's context, so that cleanups can use it.
func try(program string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	command := exec.CommandContext(ctx, program, args...)
	command.Dir = repoRoot
	command.WaitDelay = time.Second
	output, err := command.CombinedOutput()
	if err != nil {
		err = fmt.Errorf("%s %s: %w\n%s", program, strings.Join(args, " "), err, output)
	}
	return string(output), err
}

func (c *cluster) run(program string, args ...string) string {
	c.t.Helper()
	output, err := try(program, args...)
	must(c.t, err)
	return output
}

func (c *cluster) kubectl(args ...string) string {
	c.t.Helper()
	return c.run("kubectl", args...)
}

// lab runs test/lab/lab, which can also cut a host's power.
func (c *cluster) lab(args ...string) {
	c.t.Helper()
	c.run("test/lab/lab", args...)
}

// dumpIfFailed prints once, so that the first cleanup to run shows the state before any is undone.
func (c *cluster) dumpIfFailed() {
	if !c.t.Failed() {
		return
	}
	c.dumped.Do(func() {
		const logs = "kubectl logs -n " + systemNamespace + " --prefix --ignore-errors -l app.kubernetes.io/component="
		for _, command := range []string{
			"kubectl get loadbalancerclaims,loadbalancers,loadbalancerclasses,addresspools -A -o wide",
			"kubectl get loadbalancerclaims -A -o yaml | head -n 300",
			"kubectl get pods,ingresses -A -o wide",
			"kubectl get deployments,services,endpointslices -n " + systemNamespace,
			"kubectl get events -A --sort-by=.lastTimestamp | grep -vE ' (Scheduled|Pulled|Created|Started|MissingClusterDNS) ' | tail -n 60",
			logs + "operator --tail=80",
			logs + "speaker --tail=40",
			logs + "proxy --tail=20",
		} {
			// A command's failure is in its output, and is part of the picture.
			output, _ := try("sh", "-c", command)
			c.t.Logf("$ %s\n%s", command, output)
		}
	})
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// eventually waits for check to pass, and otherwise fails with its last error.
func eventually(t *testing.T, what string, check func() error) {
	t.Helper()
	start := time.Now()
	for err := check(); err != nil; err = check() {
		if time.Since(start) > patience {
			t.Fatalf("waited %s for %s: %v", patience, what, err)
		}
		time.Sleep(200 * time.Millisecond)
	}
	if waited := time.Since(start); waited > 5*time.Second {
		t.Logf("waited %s for %s", waited.Round(time.Second), what)
	}
}
