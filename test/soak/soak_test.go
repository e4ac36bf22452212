//go:build linux

package main

import (
	"bufio"
	"bytes"
	"net/netip"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-lb/berth/test/apiserver"
	"github.com/berth-lb/berth/test/onlab"
	"github.com/berth-lb/berth/test/soak/judge"
	"github.com/berth-lb/berth/test/soak/schedule"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// This test needs no lab and sends no traffic. It finds a manifest that the API server refuses, before that can end an
// hour's run.
func TestTheAPIServerTakesEveryChangeAndAnotherWriterIsNoticed(t *testing.T) {
	ctx, server := t.Context(), apiserver.Start(t, true)
	server.InstallGatewayAPI(t)
	api, err := onlab.NewClient(server.Admin)
	must(t, err)
	s := newSoak(options{}, api)
	must(t, s.createTenants(ctx))
	rounds := schedule.New(1, 20*time.Minute, nil)
	for _, frontend := range schedule.Lasting(rounds) {
		must(t, s.add(ctx, frontend))
	}
	for _, frontend := range s.frontends {
		frontend.addresses = []netip.Addr{poolAddresses()[1]}
	}
	for _, round := range rounds {
		for _, change := range round.Changes() {
			must(t, s.write(ctx, change))
		}
	}
	must(t, s.checkObjects(ctx))
	if breaches := s.judge.Report(); len(breaches) > 0 {
		t.Fatalf("with no other writer: %v", breaches)
	}

	ingress := &networkingv1.Ingress{ObjectMeta: metav1.ObjectMeta{Namespace: schedule.TenantA, Name: "web-www"}}
	must(t, api.Patch(ctx, ingress, client.RawPatch(types.MergePatchType, []byte(`{"spec":{"ingressClassName":"other"}}`))))
	ingress.Namespace = schedule.TenantB
	must(t, api.Delete(ctx, ingress))
	must(t, s.checkObjects(ctx))
	if breaches := s.judge.Report(); len(breaches) != 2 || breaches[0].Rule != judge.UsersSpec {
		t.Errorf("after an edit and a deletion: %v", breaches)
	}

	for name := range s.frontends {
		must(t, s.remove(ctx, name))
	}
	for key := range s.written {
		if slices.Contains([]string{"LoadBalancerClaim", "Gateway", "Ingress", "HTTPRoute"}, key.kind.Kind) {
			t.Errorf("%s outlives its frontend", key)
		}
	}
}

// The test runs itself as a child process, which starts goroutines and waits for a signal.
func TestGoroutinesAreCountedFromATraceback(t *testing.T) {
	const variable, started = "SOAK_TEST_CHILD", 200
	if os.Getenv(variable) != "" {
		for range started {
			go func() { <-t.Context().Done() }()
		}
		_, _ = os.Stdout.WriteString("started\n")
		_, _ = os.Stdin.Read(make([]byte, 1))
		return
	}
	var log bytes.Buffer
	child := exec.CommandContext(t.Context(), os.Args[0], "-test.run", t.Name())
	child.Env, child.Stderr = append(os.Environ(), variable+"=1"), &log
	_, err := child.StdinPipe()
	must(t, err)
	output, err := child.StdoutPipe()
	must(t, err)
	must(t, child.Start())
	_, err = bufio.NewReader(output).ReadString('\n')
	must(t, err)
	must(t, child.Process.Signal(syscall.SIGQUIT))
	_ = child.Wait() // it fails, as it should

	// A container runtime puts this before each line.
	stored := strings.ReplaceAll(log.String(), "\n", "\n2026-01-01T00:00:00Z stderr F ")
	count, err := goroutinesIn(stored)
	must(t, err)
	if count < started || count >= 2*started {
		t.Errorf("counted %d goroutines, want %d and the runtime's own", count, started)
	}
	if count, err := goroutinesIn(stored[:len(stored)/2]); err == nil {
		t.Errorf("counted %d in half a traceback", count)
	}
}
