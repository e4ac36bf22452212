package f5

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/control/remoteapi"
	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/test/bigip"
)

// checkFault checks an error's reason and a fragment of its message, and that it has a separate remedy.
func checkFault(t *testing.T, err error, reason, words string) {
	t.Helper()
	if got, typed := errors.AsType[*fault.Fault](err); !typed || got.Reason != reason || !strings.Contains(got.Message(), words) {
		t.Errorf("got %#v, want %s with %q", err, reason, words)
	} else if got.Remedy == "" || strings.Contains(got.Cause, "; ") {
		t.Errorf("the cause %q and the remedy %q are not apart", got.Cause, got.Remedy)
	}
}

func checkEqual[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

// fixture is a simulated device, a driver for it, and a load balancer to sync.
type fixture struct {
	*bigip.Device
	driver  *Driver
	desired remoteapi.Desired
}

func TestDriver(t *testing.T) {
	t.Parallel()
	schema, pair := bigip.LoadSchema(t), newPair(t)
	for name, test := range map[string]func(*testing.T, fixture){
		"DriftAndAdoption":   testDriftAndAdoption,
		"ForeignTenants":     testForeignTenants,
		"Conflicts":          testConflicts,
		"Tokens":             testTokens,
		"OneWriter":          testOneWriterAtATime,
		"Access":             testAccessErrors,
		"InvalidTenantNames": testInvalidTenantNames,
		"LongestNames":       testLongestNames,
		"DeviceGroup":        testDeviceGroup,
		"EveryItem":          testEveryItemIsAccepted,
		"Keywords":           testKeywordNames, "Reasons": testFaultReasons,
	} {
		t.Run(name, func(t *testing.T) {
			device := bigip.StartWith(t, schema)
			test(t, fixture{device, connect(t, device), shop(pair, "shop.test")})
		})
	}
}

func testDriftAndAdoption(t *testing.T, r fixture) {
	must(t, syncTo(t.Context(), r.driver, r.desired))
	name := r.Tenants()[0]
	r.Drift(name)
	checkEqual(t, "drifted", r.Drifted(name), true)
	must(t, syncTo(t.Context(), connect(t, r.Device), r.desired))
	checkEqual(t, "drifted after a new driver's sync", r.Drifted(name), false)
	checkEqual(t, "tenants", len(r.Tenants()), 1)
	for range 2 {
		must(t, connect(t, r.Device).Remove(t.Context(), r.desired.Owner))
	}
	checkEqual(t, "tenants, and writes", fmt.Sprint(r.Tenants(), r.Writes()), "[] 3")
}

func testForeignTenants(t *testing.T, r fixture) {
	west := r.desired
	west.Cluster = "west"
	west.Addresses = []netip.Addr{netip.MustParseAddr("192.0.2.2")}
	must(t, syncTo(t.Context(), r.driver, west))
	theirs := r.Tenants()[0]
	before := r.Declaration(theirs)
	must(t, syncTo(t.Context(), r.driver, r.desired))
	must(t, r.driver.Remove(t.Context(), r.desired.Owner))
	checkEqual(t, "the other cluster's tenant", r.Declaration(theirs), before)

	ours, err := tenantOf(r.desired.Owner)
	must(t, err)
	for _, content := range []string{
		foreignTenant,
		`{"class":"Tenant","constants":{"class":"Constants","berthCluster":"west","berthLoadBalancer":"shop.web"},` +
			`"app":{"class":"Application"}}`,
		`{"class":"Tenant","constants":{"class":"Constants","berthCluster":"east","berthLoadBalancer":"blog.web"},` +
			`"app":{"class":"Application"}}`,
	} {
		r.Declare(t, ours.name, content)
		checkFault(t, syncTo(t.Context(), r.driver, r.desired), remoteapi.ReasonConflict, ours.name)
		checkFault(t, r.driver.Remove(t.Context(), r.desired.Owner), remoteapi.ReasonConflict, ours.name)
		checkEqual(t, "the unmarked tenant", r.Declaration(ours.name), content)
	}
}

func testConflicts(t *testing.T, r fixture) {
	for words, item := range map[string]string{
		"/Common": `{"class":"Pool","slowRampTime":0,"members":[{"servicePort":80,"serverAddresses":["198.51.100.1"]}]}`,
		"in use":  `{"class":"Service_TCP","virtualAddresses":["192.0.2.1"],"virtualPort":22,"persistenceMethods":[]}`,
	} {
		r.Declare(t, "Foreign", `{"class":"Tenant","app":{"class":"Application","item":`+item+`}}`)
		checkFault(t, syncTo(t.Context(), r.driver, r.desired), remoteapi.ReasonConflict, words)
	}
}

func testTokens(t *testing.T, r fixture) {
	sync := func(what string, wantTokens int) (requests int) {
		before := r.Requests()
		must(t, syncTo(t.Context(), r.driver, r.desired))
		checkEqual(t, "tokens "+what, len(r.Tokens()), wantTokens)
		return r.Requests() - before
	}
	sync("at first", 1)
	usual := sync("while it is fresh", 1)
	r.driver.client.now = func() time.Time { return time.Now().Add(1190 * time.Second) }
	checkEqual(t, "requests with a renewal", sync("near its end", 2), usual+1)
	r.Advance(time.Hour)
	checkEqual(t, "requests with a replay", sync("after it has ended early", 3), usual+2)
	for range 99 {
		must(t, connect(t, r.Device).checkAS3(t.Context()))
	}
	checkFault(t, syncTo(t.Context(), connect(t, r.Device), r.desired), remoteapi.ReasonQuota, "100 login tokens")
}

func testOneWriterAtATime(t *testing.T, r fixture) {
	const owners = 8
	var calls sync.WaitGroup
	r.driver.Pace.Retry = time.Hour // The test would time out if a write found AS3 locked.
	r.driver.Pace.Call = time.Minute
	for i := range byte(owners) {
		desired := r.desired
		desired.LoadBalancer = fmt.Sprint("shop.web", i)
		desired.Addresses = []netip.Addr{netip.AddrFrom4([4]byte{192, 0, 2, i + 1})}
		calls.Go(func() {
			if err := syncTo(t.Context(), r.driver, desired); err != nil {
				t.Error(err)
			}
		})
	}
	calls.Wait()
	checkEqual(t, "tenants, writes and tokens", fmt.Sprint(len(r.Tenants()), r.Writes(), len(r.Tokens())),
		fmt.Sprint(owners, owners, 1))
}

func testAccessErrors(t *testing.T, r fixture) {
	try := func(url string, edit func(*remoteapi.Credentials)) error {
		settings, credentials := r.Settings("east"), r.Credentials()
		settings.URL = url
		edit(&credentials)
		driver, err := New(settings, credentials)
		if err != nil {
			return err
		}
		defer driver.Close()
		return syncTo(t.Context(), driver, r.desired)
	}
	good := r.Settings("east").URL
	for _, url := range []string{
		"",
		strings.Replace(good, "https", "http", 1),
		strings.Replace(good, "//", "//admin:hunter2@", 1),
		good + "/mgmt",
		good + "?a",
	} {
		err := try(url, func(*remoteapi.Credentials) {})
		checkFault(t, err, remoteapi.ReasonRefused, "f5.url")
		checkEqual(t, "the error has the URL's password", strings.Contains(fmt.Sprint(err), "hunter2"), false)
	}
	checkFault(t, try(good, func(c *remoteapi.Credentials) { c.Password = nil }), remoteapi.ReasonCredentials, "lacks")
	checkFault(t, try(good, func(c *remoteapi.Credentials) { c.CA = []byte("text") }), remoteapi.ReasonCredentials, "PEM")
	checkFault(t, try(good, func(c *remoteapi.Credentials) { c.CA = newPair(t).Chain }), remoteapi.ReasonCredentials,
		"cannot be verified")
	checkFault(t, try(good, func(c *remoteapi.Credentials) { c.CA = nil }), remoteapi.ReasonCredentials, "cannot be verified")
	checkEqual(t, "requests so far", r.Requests(), 0)
	checkFault(t, try(good, func(c *remoteapi.Credentials) {
		c.Password = []byte("wrong")
	}), remoteapi.ReasonCredentials, "refused the login")
	r.Inject(bigip.Fault{Kind: bigip.Redirect, Step: 2})
	checkFault(t, syncTo(t.Context(), r.driver, r.desired), remoteapi.ReasonRefused, "redirect")
	checkEqual(t, "requests, with none to where the redirect led", r.Requests(), 3)
	r.SetReachable(false)
	checkFault(t, r.driver.Remove(t.Context(), r.desired.Owner), remoteapi.ReasonUnreachable, "cannot be reached")
	r.SetReachable(true)
	r.Inject(bigip.Fault{Kind: bigip.Hang, Step: 1})
	r.driver.Pace.Request = 50 * time.Millisecond
	checkFault(t, syncTo(t.Context(), r.driver, r.desired), remoteapi.ReasonUnreachable, "in time")
}

func testInvalidTenantNames(t *testing.T, r fixture) {
	for _, name := range []string{"", "*", "a,b", "../a", "a?b", "a\n", strings.Repeat("a", 254)} {
		for _, owner := range []remoteapi.Owner{{Cluster: name, LoadBalancer: "web"}, {Cluster: "east", LoadBalancer: name}} {
			checkFault(t, r.driver.Remove(t.Context(), owner), remoteapi.ReasonRefused, "cannot name")
		}
	}
	checkFault(t, r.driver.deploy(t.Context(), tenant{}, nil), remoteapi.ReasonRefused, "no tenant")
	checkEqual(t, "requests", r.Requests(), 0)
}

func testLongestNames(t *testing.T, r fixture) {
	long := strings.Repeat("a", 252)
	r.desired.Cluster = long[:32]
	r.desired.Table.Backends[long] = routing.Backend{
		Check: &routing.HealthCheck{Path: "/", Interval: time.Hour, TLS: &routing.BackendTLS{}},
	}
	r.desired.Table.Listeners = append(r.desired.Table.Listeners, routing.Listener{
		Name:     long,
		Protocol: routing.TCP,
		Port:     65535,
		Backend:  long,
	})
	for i, first := range []string{"x", "y"} {
		r.desired.LoadBalancer = first + long
		r.desired.Addresses = []netip.Addr{netip.AddrFrom4([4]byte{192, 0, 2, byte(i + 1)})}
		must(t, syncTo(t.Context(), r.driver, r.desired))
	}
	checkEqual(t, "tenants", len(r.Tenants()), 2)
}

func testDeviceGroup(t *testing.T, r fixture) {
	settings := r.Settings("east")
	settings.SyncToGroup = "/Common/failover"
	driver, err := New(settings, r.Credentials())
	must(t, err)
	defer driver.Close()
	must(t, syncTo(t.Context(), driver, r.desired))
	must(t, driver.Remove(t.Context(), r.desired.Owner))
	checkEqual(t, "changes copied to the group", r.Syncs(settings.SyncToGroup), 2)
}

func testEveryItemIsAccepted(t *testing.T, r fixture) {
	desired := withEveryItem(t)
	result, err := r.driver.Sync(t.Context(), desired)
	if err != nil {
		t.Fatal(err, r.Refusals())
	}
	slices.Reverse(desired.Addresses)
	checkEqual(t, "the addresses", fmt.Sprint(result.Addresses), fmt.Sprint(desired.Addresses))
}

func testKeywordNames(t *testing.T, r fixture) {
	changes := &routing.HeaderChanges{Set: []routing.Header{{Name: "cache", Value: "nosniff"}}, Remove: []string{"log"}}
	r.desired.Table.Routes["words"] = routing.Route{
		Host: "tcp", Path: routing.PathMatch{Type: routing.PathFallback},
		Backends: []routing.WeightedBackend{{Name: "web", Weight: 1}}, Filters: []routing.Filter{{RequestHeaders: changes}},
	}
	if err := syncTo(t.Context(), r.driver, r.desired); err != nil {
		t.Fatal(err, r.Refusals())
	}
}

func testFaultReasons(t *testing.T, r fixture) {
	must(t, syncTo(t.Context(), r.driver, r.desired))
	for kind, want := range map[bigip.Kind][2]string{
		bigip.Rejected: {remoteapi.ReasonRefused, "invalid"}, bigip.Invalid: {remoteapi.ReasonRefused, "invalid"},
		bigip.Multi: {remoteapi.ReasonRefused, "could not apply"}, bigip.Failed: {remoteapi.ReasonRefused, "could not apply"},
		bigip.Gateway: {remoteapi.ReasonUnreachable, "HTTP 502"}, bigip.Starting: {remoteapi.ReasonUnreachable, "no AS3"},
		bigip.Cut:     {remoteapi.ReasonUnreachable, "connection failed"},
		bigip.Garbled: {remoteapi.ReasonUnreachable, "connection failed"},
	} {
		r.Inject(bigip.Fault{Kind: kind, Step: 2}) // Request 1 reads the ownership mark, and request 2 writes.
		checkFault(t, syncTo(t.Context(), r.driver, r.desired), want[0], want[1])
	}
	r.Inject(bigip.Fault{Kind: bigip.Busy, Step: 2})
	must(t, syncTo(t.Context(), r.driver, r.desired))
}
