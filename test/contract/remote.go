package contract

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"net/http"
	"net/netip"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/berth-lb/berth/internal/control/remoteapi"
	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/capability"
	"github.com/berth-lb/berth/internal/routing/keyring"
)

// Remote is an F5 device or a cloud project, real or simulated.
type Remote struct {
	Driver remoteapi.Driver
	// Address is the IPv4 address to ask for. It is zero for a provider that gives its own.
	Address netip.Addr
	// Machine is the VM that the tests run on, if members must be VMs.
	Machine remoteapi.Machine
	// Real is set for a provider that is not simulated. Each change may then take minutes.
	Real bool
}

// backendAddressVariable is the environment variable that holds the address at which a real provider reaches this machine.
const backendAddressVariable = "BERTH_TEST_BACKEND_ADDRESS"

// RunRemote checks the whole contract of a provider outside the cluster. It connects once for each group, and removes what it has made.
func RunRemote(t *testing.T, p capability.Provider, connect func(*testing.T) Remote) {
	for _, each := range commonGroups() {
		t.Run(each.name, func(t *testing.T) { each.run(t, newRemoteFixture(t, p, connect(t)).fixture) })
	}
	t.Run("Recycling", func(t *testing.T) { removal(t, newRemoteFixture(t, p, connect(t))) })
}

type remoteFixture struct {
	*fixture
	Remote
	owner remoteapi.Owner
	keys  keyring.Keyring
	// version counts the tables that have been sent.
	version int
}

func newRemoteFixture(t *testing.T, p capability.Provider, there Remote) *remoteFixture {
	backendHost := anyone
	if there.Real {
		backendHost = os.Getenv(backendAddressVariable)
		if backendHost == "" {
			t.Fatalf("%s is not set; give the IPv4 address of this machine that the provider can reach", backendAddressVariable)
		}
	}
	s := &remoteFixture{fixture: newFixture(t, p, backendHost), Remote: there}
	s.owner = remoteapi.Owner{Cluster: "contract", LoadBalancer: "loadbalancerclaim.test." + strings.ToLower(rand.Text()[:8])}
	s.serve = s.sync
	if there.Real {
		s.waitLimit = 15 * time.Minute
	}
	t.Cleanup(func() { must(t, s.remove()) })
	return s
}

func (s *remoteFixture) remove() error {
	ctx, cancel := context.WithTimeout(context.Background(), 6*s.waitLimit)
	defer cancel()
	return s.Driver.Remove(ctx, s.owner)
}

// sync sends a table to the provider and waits until it is served, which may be some time after it is accepted.
// A marker route with a version number shows which table is being served.
func (s *remoteFixture) sync(table *routing.Table) error {
	s.version++
	marker := routing.Route{
		Host:     "marker.test",
		Path:     prefix("/"),
		Backends: to("marker"),
		Filters:  []routing.Filter{{RequestHeaders: set("X-Version", fmt.Sprint(s.version))}},
	}
	table.Routes[marker.Key()], table.Backends["marker"] = marker, s.draft.Backends["echo"]
	complete, err := s.keys.Complete(table, slog.New(slog.DiscardHandler))
	if err != nil {
		return err
	}
	desired := remoteapi.Desired{
		Owner:    s.owner,
		IPv4:     true,
		Table:    complete,
		Machines: map[netip.Addr]remoteapi.Machine{netip.MustParseAddr(s.backendHost): s.Machine},
	}
	if s.Address.IsValid() {
		desired.Addresses = []netip.Addr{s.Address}
	}
	ctx, cancel := context.WithTimeout(context.Background(), 6*s.waitLimit)
	defer cancel()
	result, err := s.Driver.Sync(ctx, desired)
	if err != nil {
		return err
	}
	if len(result.Addresses) != 1 || result.Addresses[0] != cmp.Or(s.address, s.Address, result.Addresses[0]) {
		return fmt.Errorf("the addresses are %v; want one that never changes, and is the one asked for", result.Addresses)
	}
	if !s.address.IsValid() {
		s.address = result.Addresses[0]
	}
	s.refusals = append(s.refusals, result.Refusals...)
	for _, secure := range []bool{false, true} {
		for deadline := time.Now().Add(s.waitLimit); ; <-time.After(10 * time.Millisecond) {
			got, err := s.try(request{host: marker.Host, secure: secure})
			if got.seen.Header.Get("X-Version") == fmt.Sprint(s.version) {
				break
			}
			if time.Now().After(deadline) {
				return fmt.Errorf("the table was taken but is not served: status %d, error %w", got.status, err)
			}
		}
	}
	return nil
}

// removal checks that Remove succeeds when nothing exists, and that it closes the ports of a load balancer.
func removal(t *testing.T, s *remoteFixture) {
	must(t, s.remove()) // There is nothing yet.
	s.route("recycled.test", "/")
	s.apply(t)
	s.expect(t, http.StatusOK, request{host: "recycled.test"})
	must(t, s.remove())
	s.awaitRefusal(t, s.plain)
	s.awaitRefusal(t, s.secure)
}
