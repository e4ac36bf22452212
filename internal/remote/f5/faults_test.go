package f5

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/control/remoteapi"
	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/test/bigip"
	"github.com/berth-lb/berth/test/certtest"
)

// shop returns a load balancer with one HTTPS route. Its address is not on loopback, so the simulator does not bind
// it.
func shop(pair routing.Certificate, host string) remoteapi.Desired {
	route := routing.Route{
		Host:     host,
		Path:     routing.PathMatch{Type: routing.PathPrefix, Value: "/"},
		Backends: []routing.WeightedBackend{{Name: "web", Weight: 1}},
	}
	return remoteapi.Desired{
		Owner:     remoteapi.Owner{Cluster: "east", LoadBalancer: "shop.web"},
		Addresses: []netip.Addr{netip.MustParseAddr("192.0.2.1")},
		IPv4:      true,
		Table: &routing.Table{
			Frontend: routing.Frontend{Listeners: []routing.Listener{{Name: "https", Protocol: routing.HTTPS, Port: 443}}},
			Routes:   map[string]routing.Route{route.Key(): route},
			Backends: map[string]routing.Backend{
				"web": {Endpoints: []routing.Endpoint{{Address: netip.MustParseAddrPort("198.51.100.1:30080")}}},
			},
			Certificates: map[string]routing.Certificate{routing.DefaultCertificate: pair},
		},
	}
}

func newPair(t *testing.T) routing.Certificate {
	signed := certtest.NewCA(t, "default.test", nil, nil)
	return routing.Certificate{Chain: signed.Certificate, Key: signed.Key}
}

func syncTo(ctx context.Context, driver *Driver, desired remoteapi.Desired) error {
	_, err := driver.Sync(ctx, desired)
	return err
}

const foreignTenant = `{"class":"Tenant","app":{"class":"Application"}}`

// operation changes the host that a device serves. An empty host means that the tenant does not exist.
type operation struct {
	name, from, to string
	pair           routing.Certificate
}

func (o operation) run(ctx context.Context, driver *Driver) error {
	if o.to == "" {
		return driver.Remove(ctx, shop(o.pair, "").Owner)
	}
	return syncTo(ctx, driver, shop(o.pair, o.to))
}

func (o operation) prepare(t *testing.T, device *bigip.Device) {
	device.Inject(bigip.Fault{})
	must(t, operation{to: o.from, pair: o.pair}.run(t.Context(), connect(t, device)))
	device.Advance(time.Hour) // This expires the tokens of earlier drivers.
}

func (o operation) check(t *testing.T, device *bigip.Device) {
	t.Helper()
	device.Settle()
	ours, err := tenantOf(shop(o.pair, "").Owner)
	must(t, err)
	want := "[Foreign]"
	if o.to != "" {
		want = "[Foreign " + ours.name + "]"
	}
	if got := fmt.Sprint(device.Tenants()); got != want || !strings.Contains(device.Declaration(ours.name), o.to) {
		t.Errorf("the tenants are %s; want %s, with host %q", got, want, o.to)
	}
}

// atEachStep runs a test for every request of a creation, an update and a removal, before and after it takes effect.
func atEachStep(
	t *testing.T, schema *bigip.Schema, pair routing.Certificate, test func(*testing.T, *bigip.Device, operation, bigip.Fault),
) {
	device := bigip.StartWith(t, schema)
	device.Declare(t, "Foreign", foreignTenant)
	for _, o := range []operation{
		{"create", "", "old.test", pair},
		{"update", "old.test", "new.test", pair},
		{"remove", "old.test", "", pair},
	} {
		o.prepare(t, device)
		before := device.Requests()
		must(t, o.run(t.Context(), connect(t, device)))
		for step := range device.Requests() - before {
			for _, after := range []bool{false, true} {
				t.Run(fmt.Sprintf("%s/step%d/after=%t", o.name, step+1, after), func(t *testing.T) {
					o.prepare(t, device)
					test(t, device, o, bigip.Fault{Step: step + 1, After: after})
				})
			}
		}
	}
}

// checkHasNoSecret checks that err is a fault with a remedy, and that it reveals no token, password or key.
func checkHasNoSecret(t *testing.T, device *bigip.Device, pair routing.Certificate, err error) {
	t.Helper()
	if _, typed := errors.AsType[*fault.Fault](err); !typed || !strings.Contains(err.Error(), ";") {
		t.Fatalf("got %#v, want a fault with a remedy", err)
	}
	for _, hidden := range append(device.Tokens(), string(device.Credentials().Password),
		strings.Split(string(pair.Key), "\n")[1][:20], "PRIVATE KEY") {
		if strings.Contains(err.Error(), hidden) {
			t.Errorf("the error has a secret: %v", err)
		}
	}
}

func TestFaultsAndCrashes(t *testing.T) {
	t.Parallel()
	schema := bigip.LoadSchema(t)
	pair := newPair(t)
	for _, kind := range bigip.Kinds() {
		t.Run(string(kind), func(t *testing.T) {
			atEachStep(t, schema, pair, func(t *testing.T, device *bigip.Device, o operation, fault bigip.Fault) {
				ctx, giveUp := context.WithCancel(t.Context())
				defer giveUp()
				fault.Kind = kind
				if kind == bigip.Hang {
					fault.Then = giveUp
				}
				device.Inject(fault)
				driver := connect(t, device)
				if err := o.run(ctx, driver); err != nil {
					checkHasNoSecret(t, device, pair, err)
					isTaskFault := kind == bigip.Slow || kind == bigip.Locked || kind == bigip.Cancelled || kind == bigip.Forgotten
					mustRecover := isTaskFault || kind == bigip.LoggedOut && fault.Step > 1
					if mustRecover {
						t.Errorf("the driver did not get past it: %v", err)
					}
					must(t, o.run(t.Context(), driver))
				}
				o.check(t, device)
			})
		})
	}
	// After a crash, the new driver finds the old driver's task still running. The new driver then updates or removes
	// the tenant.
	for _, next := range []string{"newest.test", ""} {
		t.Run("Crash then "+next, func(t *testing.T) {
			atEachStep(t, schema, pair, func(t *testing.T, device *bigip.Device, o operation, fault bigip.Fault) {
				ctx, crash := context.WithCancel(t.Context())
				defer crash()
				fault.Kind, fault.Then = bigip.Hang, crash
				device.Inject(fault)
				if o.run(ctx, connect(t, device)) == nil {
					t.Fatal("the call outlived its crash")
				}
				device.Inject(bigip.Fault{Kind: bigip.Slow, Step: 1})
				o.to = next
				must(t, o.run(t.Context(), connect(t, device)))
				o.check(t, device)
			})
		})
	}
}
