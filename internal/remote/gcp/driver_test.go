package gcp

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/berth-lb/berth/internal/base/wait"
	"github.com/berth-lb/berth/internal/control/remoteapi"
	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/test/gce"
)

// drift is a manual edit of the project. want lists the API methods that must repair it.
type drift struct {
	name string
	edit func(*fixture)
	want string
}

func drifts() []drift {
	set := func(k kind, field string, value any, want string) drift {
		return drift{
			string(k) + "." + field,
			func(f *fixture) { f.Edit(f.all(k)[0], func(r gce.Resource) { r[field] = value }) },
			want,
		}
	}
	const other = "https://www.googleapis.com/compute/v1/projects/simulated/global/"
	return []drift{
		set(checks, "checkIntervalSec", 99, "healthChecks.update"),
		set(services, "timeoutSec", 1, "backendServices.patch"),
		set(services, "enableCDN", true, "backendServices.patch"),
		set(services, "customRequestHeaders", []string{"A: b"}, "backendServices.patch"),
		set(urlMaps, "hostRules", nil, "urlMaps.update"),
		set(urlMaps, "headerAction", gce.Resource{"requestHeadersToRemove": []string{"a"}}, "urlMaps.update"),
		set(policies, "minTlsVersion", "TLS_1_0", "sslPolicies.patch"),
		set(httpProxies, "urlMap", other+"urlMaps/other", "targetHttpProxies.setUrlMap"),
		set(httpsProxies, "urlMap", other+"urlMaps/other", "targetHttpsProxies.setUrlMap"),
		set(httpsProxies, "sslPolicy", nil, "targetHttpsProxies.setSslPolicy"),
		set(httpsProxies, "sslCertificates", []string{other + "sslCertificates/other"}, "targetHttpsProxies.setSslCertificates"),
		set(rules, "target", other+"targetHttpProxies/other", "globalForwardingRules.setTarget"),
		set(rules, "portRange", "81-81", "globalForwardingRules.delete globalForwardingRules.insert"),
		{"members", func(f *fixture) { f.DetachAll(f.all(groups)[0]) }, "networkEndpointGroups.attachNetworkEndpoints"},
		{"deleted", func(f *fixture) { f.Delete(f.all(rules)[0]) }, "globalForwardingRules.insert"},
	}
}

func TestDriftIsRepaired(t *testing.T) {
	f, desired := start(t), shop(t)
	f.sync(desired)
	for _, each := range drifts() {
		each.edit(f)
		checkEqual(t, "the repair of "+each.name, f.writes(func() { f.sync(desired) }), strings.Fields(each.want))
		f.checkConverged(desired)
	}
}

func TestNewDriverAdopts(t *testing.T) {
	f, desired := start(t), shop(t)
	desired.IPv6 = true
	first := f.sync(desired).Addresses
	if len(first) != 2 || !first[0].Is4() || !first[1].Is6() {
		t.Fatalf("got addresses %v, want IPv4 and then IPv6", first)
	}
	f.restart()
	checkEqual(t, "the writes", f.writes(func() { checkEqual(t, "the addresses", f.sync(desired).Addresses, first) }), nil)
	desired.IPv6 = false
	checkEqual(t, "the addresses", f.sync(desired).Addresses, first[:1])
	f.checkConverged(desired)
}

func TestOrderOfChanges(t *testing.T) {
	f, desired := start(t), shop(t)
	f.sync(desired)
	desired.Table.Backends["web"] = backend(4)
	desired.Table.Certificates["default"] = newPair(t)
	checkEqual(t, "the writes", f.writes(func() { f.sync(desired) }), []string{
		"networkEndpointGroups.attachNetworkEndpoints", "networkEndpointGroups.detachNetworkEndpoints",
		"sslCertificates.insert", "targetHttpsProxies.setSslCertificates", "sslCertificates.delete",
	})
	desired.Table.Backends["web"] = backend()
	checkEqual(t, "the writes for no endpoints", f.writes(func() { f.sync(desired) }), []string{
		"networkEndpointGroups.detachNetworkEndpoints", "urlMaps.update", "urlMaps.update",
	})
}

func TestLastHealthyMemberWaitsForItsReplacement(t *testing.T) {
	f, desired := start(t), shop(t)
	serve := func(failures int32) routing.Backend {
		var asked atomic.Int32
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			if asked.Add(1) <= failures {
				w.WriteHeader(http.StatusServiceUnavailable)
			}
		}))
		t.Cleanup(server.Close)
		return routing.Backend{
			Endpoints: []routing.Endpoint{{Address: netip.MustParseAddrPort(server.Listener.Addr().String())}},
			Check:     &routing.HealthCheck{Path: "/", Interval: time.Second},
		}
	}
	desired.Table.Backends["web"] = serve(0)
	f.sync(desired)
	desired.Table.Backends["web"] = serve(3)
	var sizes []int
	f.driver.pause = func(ctx context.Context, _ time.Duration) bool {
		sizes = append(sizes, len(f.Endpoints(f.all(groups)[0])))
		return wait.For(ctx, 11*time.Millisecond) // The simulator caches a probe's result for 10 ms.
	}
	f.sync(desired)
	checkEqual(t, "the group's size at each wait", sizes, []int{2, 2, 2})
	f.checkConverged(desired)
}

func TestOthersAreLeftAlone(t *testing.T) {
	f, desired, west := start(t), shop(t), shop(t)
	west.Cluster = "west"
	f.sync(west)
	// One foreign resource has Berth's name prefix, and the other has a name that Berth needs.
	stray, blocking := resourcePath(checks, "stray"), resourcePath(urlMaps, "http")
	f.Edit(stray, func(r gce.Resource) { r["description"] = markOf(west.Owner) })
	theirs := map[string]string{}
	for _, each := range f.Resources() {
		theirs[each] = fmt.Sprint(f.Get(each))
	}
	f.Edit(blocking, func(gce.Resource) {})
	checkEqual(t, "the writes", f.writes(func() {
		_, err := f.driver.Sync(t.Context(), desired)
		checkFault(t, err, remoteapi.ReasonConflict, blocking)
		must(t, f.driver.Remove(t.Context(), owner()))
	}), nil)
	f.Delete(blocking)
	f.sync(desired)

	f.Edit("global/targetHttpProxies/theirs", func(r gce.Resource) { r["urlMap"] = linkTo(blocking) })
	checkFault(t, f.driver.Remove(t.Context(), owner()), remoteapi.ReasonConflict, "targetHttpProxies/theirs still uses that resource")
	f.Delete("global/targetHttpProxies/theirs")
	must(t, f.driver.Remove(t.Context(), owner()))
	left := f.Resources()
	if len(left) != len(theirs) ||
		slices.ContainsFunc(left, func(each string) bool { return fmt.Sprint(f.Get(each)) != theirs[each] }) {
		t.Errorf("what is left is not just the others', unchanged: %v", left)
	}
}

func linkTo(path string) string {
	return "https://www.googleapis.com/compute/v1/projects/simulated/" + path
}

func TestMachines(t *testing.T) {
	f, desired := start(t), shop(t)
	f.sync(desired)
	f.driver.settings.HybridZone = ""
	desired.Machines = map[netip.Addr]remoteapi.Machine{}
	for i, zone := range []string{"europe-west1-b", "europe-west1-c"} {
		address := desired.Table.Backends["web"].Endpoints[i].Address.Addr()
		desired.Machines[address] = remoteapi.Machine{Project: gce.ProjectID, Zone: zone, Name: "node"}
		f.AddMachine(zone, "node", address)
	}
	checkRefused(t, f.sync(desired), "Ingress shop/shop.test", "192.0.2.3:8080 of backend web is left out: no VM")
	for i, group := range f.all(groups) {
		checkEqual(t, group, f.Endpoints(group), []string{fmt.Sprintf("192.0.2.%d:8080", i+1)})
	}
	if len(f.all(groups)) != 2 {
		t.Errorf("got groups %v, want one in each zone", f.all(groups))
	}
	f.checkConverged(desired)
}

func TestManyMembers(t *testing.T) {
	f, desired := start(t), shop(t)
	for _, network := range []byte{18, 19} {
		var web routing.Backend
		for i := range 1100 {
			web.Endpoints = append(web.Endpoints, routing.Endpoint{
				Address: netip.AddrPortFrom(netip.AddrFrom4([4]byte{198, network, byte(i >> 8), byte(i)}), 80),
			})
		}
		desired.Table.Backends["web"] = web
		f.sync(desired)
		f.checkConverged(desired)
	}
}

func TestCredentials(t *testing.T) {
	f, desired := start(t), shop(t)
	f.sync(desired)
	f.RevokeTokens()
	f.sync(desired)
	f.SetReachable(false)
	_, err := f.driver.Sync(t.Context(), desired)
	checkFault(t, err, remoteapi.ReasonUnreachable, "can reach the API")
	f.restart() // The new driver has no token yet.
	checkFault(t, f.driver.Remove(t.Context(), owner()), remoteapi.ReasonUnreachable, "can reach the API")
	f.SetReachable(true)

	replace := func(old, with string) func(*remoteapi.Credentials) {
		return func(c *remoteapi.Credentials) {
			c.ServiceAccountKey = bytes.Replace(c.ServiceAccountKey, []byte(old), []byte(with), 1)
		}
	}
	for _, each := range []struct {
		edit  func(*remoteapi.Credentials)
		words string
	}{
		{replace("service_account", "external_account"), "not a key of type service_account"},
		{replace("https://", "http://"), "https token_uri"},
		{replace("BEGIN", "BEGUN"), "RSA key"},
		{replace("{", "hunter2"), "not a key"},
		{replace("berth@", "other@"), "no access token"},
		{func(c *remoteapi.Credentials) { c.ServiceAccountKey = nil }, "not a key"},
		{func(c *remoteapi.Credentials) { c.CA = []byte("hunter2") }, "holds no certificate"},
		{func(c *remoteapi.Credentials) { c.CA = newPair(t).Chain }, "cannot be verified"},
		{func(c *remoteapi.Credentials) { c.CA = nil }, "cannot be verified"},
	} {
		credentials := f.Credentials()
		each.edit(&credentials)
		d, err := New(f.Settings("east"), credentials)
		if err == nil {
			_, err = d.Sync(t.Context(), desired)
			d.Close()
		}
		checkFault(t, err, remoteapi.ReasonCredentials, each.words)
	}
	settings := f.Settings("east")
	settings.Endpoint = strings.Replace(settings.Endpoint, "https", "http", 1)
	_, err = New(settings, f.Credentials())
	checkFault(t, err, remoteapi.ReasonRefused, "https URL")
}

func TestDryRunIsWhatSyncSends(t *testing.T) {
	f, desired := start(t), shop(t)
	desired.IPv6 = true
	requests, _, err := DryRun(f.driver.settings, desired)
	must(t, err)
	f.sync(desired)
	key, err := json.Marshal(string(desired.Table.Certificates["default"].Key))
	must(t, err)
	var printed, sent []string
	for _, request := range requests {
		printed = append(printed, fmt.Sprintf("%s %s %s", request.Method, request.URL, request.Body))
	}
	for _, call := range f.Calls() {
		if call.Write {
			body := bytes.Replace(bytes.TrimSpace(call.Body), key, []byte(`"[redacted]"`), 1)
			sent = append(sent, fmt.Sprintf("%s %s%s %s", call.Method,
				strings.TrimSuffix(f.driver.settings.Endpoint, "/compute/v1/"), call.Path, body))
		}
	}
	checkEqual(t, "the requests", printed, sent)
}

// This test skips the use and useReadOnly permissions. Google requires those for references between resources and not
// for API methods, so the simulator's calls do not show them.
func TestDocsListThePermissions(t *testing.T) {
	f, desired := start(t), shop(t)
	f.sync(desired)
	for _, each := range drifts() {
		each.edit(f)
		f.sync(desired)
	}
	f.sync(changedShop(t))
	must(t, f.driver.Remove(t.Context(), owner()))
	permission := strings.NewReplacer(".insert", ".create", ".patch", ".update", ".wait", ".get", ".aggregatedList", ".list",
		".listNetworkEndpoints", ".get")
	var needed, listed []string
	for _, call := range f.Calls() {
		needed = append(needed, permission.Replace(call.ID))
	}
	page, err := os.ReadFile("../../../docs/reference/gcp.md")
	must(t, err)
	for _, row := range regexp.MustCompile("(?m)^\\| `(compute\\.\\w+)` \\| ([\\w, ]+) \\|$").FindAllStringSubmatch(string(page), -1) {
		for verb := range strings.SplitSeq(row[2], ", ") {
			if !strings.HasPrefix(verb, "use") {
				listed = append(listed, row[1]+"."+verb)
			}
		}
	}
	slices.Sort(needed)
	slices.Sort(listed)
	checkEqual(t, "the permissions in docs/reference/gcp.md", listed, slices.Compact(needed))
}
