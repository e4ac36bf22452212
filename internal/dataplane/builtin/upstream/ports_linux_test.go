//go:build e2e

package upstream

import (
	"log/slog"
	"net"
	"net/netip"
	"os"
	"runtime"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/berth-lb/berth/internal/routing"
)

const localPorts = 10

// withFewPorts moves the test's goroutine into a network namespace that has only loopback, and few local ports.
func withFewPorts(t *testing.T) {
	runtime.LockOSThread() // The thread ends with the test, and takes the namespace with it.
	if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
		t.Fatal(err)
	}
	if err := netlink.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: 1}}); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile("/proc/sys/net/ipv4/ip_local_port_range", []byte("40000 40009"), 0); err != nil {
		t.Fatal(err)
	}
}

func TestEachEndpointHasTheWholeRangeOfPorts(t *testing.T) {
	withFewPorts(t)
	spec := routing.Backend{Check: &routing.HealthCheck{}}
	for _, address := range []string{"127.0.0.1:8001", "127.0.0.1:8002", "127.0.0.1:8003"} {
		listener, err := net.Listen("tcp", address)
		if err != nil {
			t.Fatal(err)
		}
		defer listener.Close()
		spec.Endpoints = append(spec.Endpoints, routing.Endpoint{Address: netip.MustParseAddrPort(address)})
	}
	registry := NewRegistry(t.Context(), Options{Logger: slog.New(slog.DiscardHandler)})
	backends := registry.Update(map[string]*routing.Backend{"app": &spec}, nil)
	backend := backends.Get("app")
	for _, e := range backend.endpoints.Load().all {
		e.checks.record(nil)
		for i := range localPorts {
			conn, err := e.dialTCP(connectTimeout)
			if err != nil {
				t.Fatalf("connection %d to %s: %v", i+1, e.name, err)
			}
			defer conn.Close()
		}
		_, err := e.dialTCP(connectTimeout)
		if err == nil {
			t.Fatalf("%s got more connections than there are ports", e.name)
		}
		e.ejectIfUnreachable(err)
		for range checksToAbortStreams {
			e.runHealthCheck(backend.checker)
		}
		if e.state() != inUse {
			t.Errorf("%s was taken out of use for %v", e.name, err)
		}
	}
}
