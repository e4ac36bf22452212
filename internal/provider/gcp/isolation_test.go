package gcp

import (
	"crypto/x509"
	"fmt"
	"strings"
	"testing"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/provider/remote"
	"github.com/berth-lb/berth/internal/proxy/certtest"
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
		fails(t, err, remote.ReasonQuota, "backendServices/")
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
	fails(t, err, remote.ReasonQuota, "backendServices/")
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
		fails(t, err, remote.ReasonRefused, "sslCertificates/")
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

func TestCertificateForAnotherTeamsHost(t *testing.T) {
	issue := func(hosts, names string) routing.Certificate {
		made := certtest.NewCA(t, "leaf", nil, func(template *x509.Certificate) { template.DNSNames = strings.Fields(names) })
		return routing.Certificate{Hosts: strings.Fields(hosts), Chain: made.Certificate, Key: made.Key}
	}
	for _, each := range []struct {
		name, second string
		a, b         routing.Certificate
		leftOut      bool
	}{
		{"another's host", "b/tls", issue("a.x.test", "a.x.test"), issue("b.x.test", "b.x.test A.x.test"), true},
		{"a routed host under a wildcard", "b/tls", issue("*.x.test", "*.x.test"), issue("b.x.test", "b.x.test a.x.test"), true},
		{"a spare name under a wildcard", "b/tls", issue("*.x.test", "*.x.test"), issue("b.x.test", "b.x.test www.x.test"), false},
		{"wildcard and exact", "b/tls", issue("a.x.test", "a.x.test"), issue("*.x.test", "*.x.test"), false},
		{"two wildcards", "b/tls", issue("a.x.test", "*.x.test"), issue("b.x.test", "*.x.test"), false},
		{"each other's", "b/tls", issue("a.x.test", "a.x.test b.x.test"), issue("b.x.test", "a.x.test b.x.test"), false},
		{"one team", "a/other", issue("a.x.test", "a.x.test"), issue("b.x.test", "b.x.test a.x.test"), false},
		{"the holder's does not fit", "b/tls", issue("a.x.test", "other.test"), issue("b.x.test", "b.x.test a.x.test"), false},
	} {
		t.Run(each.name, func(t *testing.T) {
			desired := shop(t)
			desired.Table.Routes["a"] = routing.Route{Host: "a.x.test", Path: routing.PathMatch{Type: routing.PathPrefix, Value: "/"}, Owner: "a"}
			desired.Table.Certificates["a/tls"], desired.Table.Certificates[each.second] = each.a, each.b
			r, err := render(berthv1.GCP{Project: "shop", HybridZone: gce.Zone}, desired)
			must(t, err)
			has := func(c routing.Certificate) bool {
				return r.objects[r.global(certificates, "cert-"+digest(string(c.Chain)))] != nil
			}
			same(t, "which are served", []bool{has(each.a), has(each.b)}, []bool{true, !each.leftOut})
			if each.leftOut {
				refused(t, remote.Result{Refusals: r.refusals}, "", "b/tls is left out: it names host a.x.test")
			}
		})
	}
}
