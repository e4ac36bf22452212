package gcp

import (
	"fmt"
	"strings"
	"testing"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/control/remoteapi"
	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/test/gce"
)

// matcher is a host's rules in the URL map for HTTP, as text.
func (f *fixture) matcher(host string) string {
	matchers, _ := f.Get(named(urlMaps, "http"))["pathMatchers"].([]any)
	for _, each := range matchers {
		if matcher := each.(gce.Resource); matcher["name"] == "host-"+digest(host) {
			return fmt.Sprint(matcher["routeRules"])
		}
	}
	return ""
}

func TestUnmadeServiceHarmsOnlyItsRoutes(t *testing.T) {
	f, desired := start(t), shop(t)
	f.sync(desired)
	f.SetQuota("backendServices", len(f.all(services)))
	desired.Table.Backends["api"] = backend(8)
	route(desired, "api.test", "/", "api")
	route(desired, "new.test", "/", "web")
	desired.Table.Routes["split"] = routing.Route{
		Host: "split.test", Path: routing.PathMatch{Type: routing.PathPrefix, Value: "/"}, Backends: []routing.WeightedBackend{{Name: "web", Weight: 1}, {Name: "api", Weight: 1}},
	}
	try := func() {
		result, err := f.driver.Sync(t.Context(), desired)
		fails(t, err, remoteapi.ReasonQuota, "backendServices/")
		refused(t, result, "Ingress shop/api.test", "backend api gets no requests")
	}
	try()
	for host, want := range map[string]string{"api.test": "httpStatus:503", "new.test": digest("web"), "split.test": digest("web")} {
		if got := f.matcher(host); !strings.Contains(got, want) {
			t.Errorf("the rules of %s lack %s: %s", host, want, got)
		}
	}
	same(t, "the writes of another try", f.writes(try), []string{"backendServices.insert"})

	// A route that goes frees the quota.
	clear(desired.Table.Routes)
	route(desired, "api.test", "/", "api")
	try()
	f.sync(desired)
	f.settled(desired)
}

func TestEmptyServiceGetsTheQuotaFirst(t *testing.T) {
	f, desired := start(t), shop(t)
	f.SetQuota("backendServices", 1)
	_, err := f.driver.Sync(t.Context(), desired)
	fails(t, err, remoteapi.ReasonQuota, "backendServices/")
	same(t, "the forwarding rules", f.all(rules), []string{named(rules, "ipv4-18080"), named(rules, "ipv4-18443")})
}

func TestUnmadeCertificateHarmsOnlyItself(t *testing.T) {
	f, desired := start(t), shop(t)
	pairs := desired.Table.Certificates
	link := func(name string) any { return linkTo(named(certificates, "cert-"+digest(string(pairs[name].Chain)))) }
	try := func(bad string, want ...any) {
		t.Helper()
		f.SetFaults(func(call gce.Call) gce.Fault {
			if call.Write && strings.Contains(string(call.Body), digest(string(pairs[bad].Chain))) && call.ID == "compute.sslCertificates.insert" {
				return gce.Fault{Failure: gce.PolicyViolated}
			}
			return gce.Fault{}
		})
		_, err := f.driver.Sync(t.Context(), desired)
		fails(t, err, remoteapi.ReasonRefused, "sslCertificates/")
		served, _ := f.Get(named(httpsProxies, "https"))["sslCertificates"].([]any)
		same(t, "the certificates without "+bad, served, want)
	}
	pairs["a/tls"], pairs["b/tls"] = pair(t), pair(t)
	try("a/tls", link("default"), link("b/tls"))

	old := link("b/tls")
	pairs["b/tls"] = pair(t)
	try("b/tls", link("default"), link("a/tls"), old)

	oldDefault := link("default")
	pairs["default"] = pair(t)
	try("default", oldDefault, link("a/tls"), link("b/tls"), old)

	f.SetFaults(nil)
	f.sync(desired)
	f.settled(desired)
}

func TestOneTeamCannotTakeAllCertificates(t *testing.T) {
	desired := shop(t)
	for i := range maxCertificates {
		desired.Table.Certificates[fmt.Sprint("a/tls", i)] = pair(t)
	}
	neighbour := pair(t)
	desired.Table.Certificates["z/tls"] = neighbour
	r, err := render(berthv1.GCP{Project: "shop", HybridZone: gce.Zone}, desired)
	must(t, err)
	if r.objects[r.global(certificates, "cert-"+digest(string(neighbour.Chain)))] == nil {
		t.Error("the neighbour's one certificate is left out")
	}
	refused(t, remoteapi.Result{Refusals: r.Faults}, "", "a/tls9 is left out")
}
