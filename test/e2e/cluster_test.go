//go:build e2e

// Package e2e tests the shipped image, manifests and RBAC on the lab, as a
// client on its LAN. Run it with `make e2e`.
package e2e

import (
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/berth-lb/berth/test/onlab"
)

const (
	repoRoot        = "../.."
	systemNamespace = onlab.SystemNamespace
	clientAddress   = onlab.ClientAddress
	// patience is the timeout of every wait. It is generous, since only a failing test waits that long.
	patience = 3 * time.Minute
)

// TestMain refuses to run anywhere but on the lab's LAN: the tests delete things, and send to its addresses.
func TestMain(m *testing.M) {
	if !onlab.Inside() {
		fmt.Fprintln(os.Stderr, "these tests run only inside the lab; use make e2e")
		os.Exit(1)
	}
	log.SetLogger(logr.Discard())
	os.Exit(m.Run())
}

// cluster is the lab as its admin sees it, for the length of one test.
type cluster struct {
	client.WithWatch
	t        *testing.T
	config   *rest.Config
	roleless *timeSpans
	dumped   sync.Once
}

func connect(t *testing.T) *cluster {
	t.Helper()
	config, err := onlab.AdminConfig()
	must(t, err)
	c := &cluster{WithWatch: newClient(t, config), t: t, config: config, roleless: &timeSpans{}}
	t.Cleanup(c.dumpIfFailed)
	return c
}

func newClient(t *testing.T, config *rest.Config) client.WithWatch {
	t.Helper()
	api, err := onlab.NewClient(config)
	must(t, err)
	return api
}

func (c *cluster) run(program string, args ...string) string {
	c.t.Helper()
	output, err := onlab.Run(program, args...)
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
	must(c.t, onlab.Lab(args...))
}

// dumpIfFailed saves the cluster's state to a file if the test has failed. It saves only once, so the file shows the
// state before any cleanup. In the test's log, a dump would bury the line that says what failed.
func (c *cluster) dumpIfFailed() {
	if !c.t.Failed() {
		return
	}
	c.dumped.Do(func() {
		file := "dist/e2e/" + strings.ReplaceAll(c.t.Name(), "/", "-") + ".txt"
		must(c.t, os.MkdirAll(repoRoot+"/dist/e2e", 0o750))
		must(c.t, os.WriteFile(repoRoot+"/"+file, []byte(onlab.Dump()), 0o600))
		c.t.Log("the cluster's state is in " + file)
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

func (c *cluster) portForward(pod corev1.Pod, port int) (local netip.AddrPort, stop func()) {
	c.t.Helper()
	// A proxy can serve before its kubelet reports it as running, and until then kubectl refuses to forward.
	c.kubectl("wait", "--for=jsonpath={.status.phase}=Running", "--timeout="+patience.String(), "--namespace", pod.Namespace, "pod/"+pod.Name)
	command := exec.CommandContext(c.t.Context(), "kubectl", "port-forward", "--address", "127.0.0.1",
		"--namespace", pod.Namespace, pod.Name, fmt.Sprint(":", port))
	output, err := command.StdoutPipe()
	must(c.t, err)
	must(c.t, command.Start())
	var text string
	_, err = fmt.Fscanf(output, "Forwarding from %s", &text)
	must(c.t, err)
	return netip.MustParseAddrPort(text), func() {
		_ = command.Process.Kill()
		_ = command.Wait()
	}
}
