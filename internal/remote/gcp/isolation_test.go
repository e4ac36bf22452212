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

// matcher returns a host's rules in the URL map for HTTP, as text.
func (f *fixture) matcher(host string) string {
	matchers, _ := f.Get(resourcePath(urlMaps, "http"))["pathMatchers"].([]any)
	for _, each := range matchers {
		if matcher := each.(gce.Resource); matcher["name"] == "host-"+digest(host) {
			return fmt.Sprint(matcher["routeRules"])
		}
	}
	return ""
}

func TestFailedServiceHarmsOnlyItsRoutes(t *testing.T) {
	f, desired := start(t), shop(t)
	f.sync(desired)
	f.SetQuota("backendServices", len(f.all(services)))
	desired.Table.Backends["api"] = backend(8)
	addRoute(desired, "api.test", "/", "api")
	addRoute(desired, "new.test", "/", "web")
	desired.Table.Routes["split"] = routing.Route{
		Host:     "split.test",
		Path:     routing.PathMatch{Type: routing.PathPrefix, Value: "/"},
		Backends: []routing.WeightedBackend{{Name: "web", Weight: 1}, {Name: "api", Weight: 1}},
	}
	try := func() {
		result, err := f.driver.Sync(t.Context(), desired)
		checkFault(t, err, remoteapi.ReasonQuota, "backendServices/")
		checkRefused(t, result, "Ingress shop/api.test", "backend api gets no requests")
	}
	try()
	for host, want := range map[string]string{
		"api.test":   "httpStatus:503",
		"new.test":   digest("web"),
		"split.test": digest("web"),
	} {
		if got := f.matcher(host); !strings.Contains(got, want) {
			t.Errorf("the rules of %s lack %s: %s", host, want, got)
		}
	}
	checkEqual(t, "the writes of another try", f.writes(try), []string{"backendServices.insert"})

	// Deleting a route frees the quota.
	clear(desired.Table.Routes)
	addRoute(desired, "api.test", "/", "api")
	try()
	f.sync(desired)
	f.checkConverged(desired)
}

func TestEmptyServiceGetsTheQuotaFirst(t *testing.T) {
	f, desired := start(t), shop(t)
	f.SetQuota("backendServices", 1)
	_, err := f.driver.Sync(t.Context(), desired)
	checkFault(t, err, remoteapi.ReasonQuota, "backendServices/")
	checkEqual(t, "the forwarding rules", f.all(rules), []string{
		resourcePath(rules, "ipv4-18080"), resourcePath(rules, "ipv4-18443"),
	})
}

func TestFailedCertificateHarmsOnlyItself(t *testing.T) {
	f, desired := start(t), shop(t)
	pairs := desired.Table.Certificates
	link := func(name string) any {
		return linkTo(resourcePath(certificates, "cert-"+digest(string(pairs[name].Chain))))
	}
	try := func(bad string, want ...any) {
		t.Helper()
		f.SetFaults(func(call gce.Call) gce.Fault {
			if call.Write && strings.Contains(string(call.Body), digest(string(pairs[bad].Chain))) &&
				call.ID == "compute.sslCertificates.insert" {
				return gce.Fault{Failure: gce.PolicyViolated}
			}
			return gce.Fault{}
		})
		_, err := f.driver.Sync(t.Context(), desired)
		checkFault(t, err, remoteapi.ReasonRefused, "sslCertificates/")
		served, _ := f.Get(resourcePath(httpsProxies, "https"))["sslCertificates"].([]any)
		checkEqual(t, "the certificates without "+bad, served, want)
	}
	pairs["a/tls"], pairs["b/tls"] = newPair(t), newPair(t)
	try("a/tls", link("default"), link("b/tls"))

	old := link("b/tls")
	pairs["b/tls"] = newPair(t)
	try("b/tls", link("default"), link("a/tls"), old)

	oldDefault := link("default")
	pairs["default"] = newPair(t)
	try("default", oldDefault, link("a/tls"), link("b/tls"), old)

	f.SetFaults(nil)
	f.sync(desired)
	f.checkConverged(desired)
}

func TestOneTeamCannotTakeAllCertificates(t *testing.T) {
	desired := shop(t)
	for i := range maxCertificates {
		desired.Table.Certificates[fmt.Sprint("a/tls", i)] = newPair(t)
	}
	neighbour := newPair(t)
	desired.Table.Certificates["z/tls"] = neighbour
	r, err := render(berthv1.GCP{Project: "shop", HybridZone: gce.Zone}, desired)
	must(t, err)
	if r.objects[r.globalRef(certificates, "cert-"+digest(string(neighbour.Chain)))] == nil {
		t.Error("the neighbour's one certificate is left out")
	}
	checkRefused(t, remoteapi.Result{Refusals: r.Faults}, "", "a/tls9 is left out")
}
