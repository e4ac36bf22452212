package gcp

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/control/remoteapi"
	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/test/certtest"
	"github.com/berth-lb/berth/test/gce"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func checkEqual[T comparable](t *testing.T, what string, got, want []T) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Errorf("%s:\n got %v\nwant %v", what, got, want)
	}
}

// checkFault checks an error's reason and words, and that it holds no secret.
func checkFault(t *testing.T, err error, reason, words string) {
	t.Helper()
	var shown *fault.Fault
	if !errors.As(err, &shown) || shown.Reason != reason || !strings.Contains(shown.Message(), words) ||
		!strings.Contains(shown.Message(), "; ") {
		t.Fatalf("got %#v, want reason %s, the words %q and a remedy", err, reason, words)
	}
	for _, secret := range []string{gce.TokenPrefix, "PRIVATE KEY", "eyJ", "hunter2"} {
		if strings.Contains(shown.Message(), secret) {
			t.Fatalf("the error holds a secret: %s", shown.Message())
		}
	}
}

// fixture is a project and a driver that never waits.
type fixture struct {
	*gce.Project
	t      *testing.T
	driver *Driver
}

func start(t *testing.T) *fixture {
	t.Parallel()
	f := &fixture{Project: gce.Start(t), t: t}
	f.restart()
	return f
}

func (f *fixture) restart() {
	d, err := New(f.Settings("east"), f.Credentials())
	must(f.t, err)
	f.t.Cleanup(d.Close)
	d.pause = func(ctx context.Context, _ time.Duration) bool { return ctx.Err() == nil }
	f.driver = d
}

func (f *fixture) sync(desired remoteapi.Desired) remoteapi.Result {
	f.t.Helper()
	result, err := f.driver.Sync(f.t.Context(), desired)
	must(f.t, err)
	return result
}

// writes runs action and returns the API methods of the writes that it caused.
func (f *fixture) writes(action func()) (methods []string) {
	before := len(f.Calls())
	action()
	for _, call := range f.Calls()[before:] {
		if call.Write {
			methods = append(methods, strings.TrimPrefix(call.ID, "compute."))
		}
	}
	return methods
}

// checkConverged checks that the project has exactly the desired resources, and that another Sync writes nothing.
func (f *fixture) checkConverged(desired remoteapi.Desired) {
	f.t.Helper()
	r, err := render(f.driver.settings, desired)
	must(f.t, err)
	var want []string
	for at, wanted := range r.objects {
		want = append(want, string(at))
		var members []string
		for _, each := range wanted.members {
			members = append(members, fmt.Sprint(each.address, ":", each.port))
		}
		slices.Sort(members)
		checkEqual(f.t, "the members of "+string(at), f.Endpoints(string(at)), members)
	}
	slices.Sort(want)
	checkEqual(f.t, "the resources", f.Resources(), want)
	checkEqual(f.t, "the writes of another Sync", f.writes(func() { f.sync(desired) }), nil)
}

func (f *fixture) all(k kind) []string {
	return slices.DeleteFunc(f.Resources(), func(each string) bool { return ref(each).kind() != k })
}

func owner() remoteapi.Owner {
	return remoteapi.Owner{Cluster: "east", LoadBalancer: "loadbalancerclaim.shop.web"}
}

func resourcePath(k kind, role string) string { return string(global(k, prefixOf(owner())+role)) }

func newPair(t *testing.T) routing.Certificate {
	made := certtest.NewCA(t, "shop", nil, nil)
	return routing.Certificate{Chain: made.Certificate, Key: made.Key}
}

// backend returns a backend with addresses in 192.0.2.0/24, to which the simulator sends nothing.
func backend(hosts ...byte) (b routing.Backend) {
	for _, host := range hosts {
		b.Endpoints = append(b.Endpoints, routing.Endpoint{
			Address: netip.AddrPortFrom(netip.AddrFrom4([4]byte{192, 0, 2, host}), 8080),
		})
	}
	return b
}

func addRoute(desired remoteapi.Desired, host, path, to string, filters ...routing.Filter) {
	r := routing.Route{
		Host: host, Path: routing.PathMatch{Type: routing.PathPrefix, Value: path}, Filters: filters,
		Backends: []routing.WeightedBackend{{Name: to, Weight: 1}},
		Source:   objectref.Ref{Kind: objectref.Ingress, Namespace: "shop", Name: host},
	}
	desired.Table.Routes[r.Key()] = r
}

func setHeaderFilter(name, value string) routing.Filter {
	return routing.Filter{RequestHeaders: &routing.HeaderChanges{Set: []routing.Header{{Name: name, Value: value}}}}
}

func shop(t *testing.T) remoteapi.Desired {
	desired := remoteapi.Desired{Owner: owner(), IPv4: true, Table: &routing.Table{
		Frontend: routing.Frontend{
			Listeners: []routing.Listener{
				{Name: "http", Protocol: routing.HTTP, Port: 18080},
				{Name: "https", Protocol: routing.HTTPS, Port: 18443},
			},
		},
		Routes:       map[string]routing.Route{},
		Backends:     map[string]routing.Backend{"web": backend(1, 2, 3)},
		Certificates: map[string]routing.Certificate{routing.DefaultCertificate: newPair(t)},
	}}
	addRoute(desired, "shop.test", "/", "web", setHeaderFilter("X-Token", "hunter2"))
	return desired
}

// changedShop differs in its endpoints, check, routes, certificate and listeners.
func changedShop(t *testing.T) remoteapi.Desired {
	desired, web := shop(t), backend(3, 4)
	web.Check = &routing.HealthCheck{Path: "/healthz", Interval: 10 * time.Second}
	desired.Table.Backends["web"] = web
	desired.Table.Listeners = []routing.Listener{{Name: "https", Protocol: routing.HTTPS, Port: 18080}}
	addRoute(desired, "shop.test", "/api", "web", routing.Filter{ReplacePrefix: &routing.ReplacePrefix{With: "/"}})
	return desired
}

func reasonOf(t *testing.T, err error) string {
	t.Helper()
	shown, typed := errors.AsType[*fault.Fault](err)
	if !typed {
		t.Fatalf("got %#v, want a fault", err)
	}
	return shown.Reason
}
