package gcp

import (
	"bytes"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/control/remoteapi"
	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/test/certtest"
)

func checkRefused(t *testing.T, result remoteapi.Result, source, words string) {
	t.Helper()
	if !slices.ContainsFunc(result.Refusals, func(r fault.Fault) bool {
		return r.Object.String() == source && strings.Contains(r.Message(), words)
	}) {
		t.Errorf("no refusal of %q has the words %q: %.600v", source, words, fmt.Sprint(result.Refusals))
	}
	for _, refusal := range result.Refusals {
		if refusal.Remedy == "" {
			t.Errorf("the refusal %q has no remedy apart from its cause", refusal.Cause)
		}
	}
}

// To accept a change, run the test with UPDATE=1.
func TestGolden(t *testing.T) {
	desired := shop(t)
	desired.Table.Backends["api"] = routing.Backend{
		Endpoints: backend(7).Endpoints,
		HTTP2:     true,
		Check:     &routing.HealthCheck{Path: "/healthz"},
	}
	addRoute(desired, "shop.test", "/api", "api", routing.Filter{Redirect: routing.ToHTTPS(443)}, routing.Filter{
		ReplacePrefix: &routing.ReplacePrefix{With: "/v2"},
	})
	desired.Table.Routes["split"] = routing.Route{
		Host: "*.shop.test", Path: routing.PathMatch{Type: routing.PathExact, Value: "/split"},
		Backends: []routing.WeightedBackend{{Name: "web", Weight: 9000}, {Name: "api", Weight: 1}},
	}
	requests, _, err := DryRun(berthv1.GCP{Project: "shop", HybridZone: "europe-west1-b"}, desired)
	must(t, err)
	var text strings.Builder
	for _, request := range requests {
		fmt.Fprintf(&text, "%s %s\n%s\n\n", request.Method, request.URL, request.Body)
	}
	chain := string(desired.Table.Certificates["default"].Chain)
	got := strings.NewReplacer(
		strings.ReplaceAll(chain, "\n", `\n`), "CHAIN", digest(chain), "DIGEST", markOf(owner()), "MARK",
		"https://www.googleapis.com/compute/v1/projects/shop/", "", `{"matchRules"`, "\n  "+`{"matchRules"`,
	).Replace(text.String())
	const file = "testdata/shop.txt"
	if os.Getenv("UPDATE") != "" {
		must(t, os.WriteFile(file, []byte(got), 0o600))
	}
	want, err := os.ReadFile(file)
	must(t, err)
	if got != string(want) {
		t.Errorf("the rendering differs from %s:\n%s", file, got)
	}
	// Changing the mark or the names would orphan the resources of existing load balancers.
	checkEqual(t, "the mark", []string{markOf(owner())}, []string{
		"Managed by Berth. cluster=east loadbalancer=loadbalancerclaim.shop.web",
	})
}

func TestCertificatesPastLimits(t *testing.T) {
	f, desired := start(t), shop(t)
	pairs, long := desired.Table.Certificates, newPair(t)
	for i := range 15 {
		pairs[fmt.Sprintf("shop/n%02d", i)] = newPair(t)
	}
	long.Chain = bytes.Repeat(long.Chain, 6)
	chain, key := certtest.New(t, "edwards.test")
	pairs["shop/long"] = long
	pairs["shop/edwards"] = routing.Certificate{Chain: chain, Key: key}
	pairs["shop/same"] = pairs["default"]
	result := f.sync(desired)
	checkRefused(t, result, "", "shop/n14 is left out: Google Cloud allows 15")
	checkRefused(t, result, "", "shop/long is left out: Google Cloud takes a chain")
	checkRefused(t, result, "", "shop/edwards is left out: Google Cloud takes only RSA-2048")
	checkEqual(t, "the numbers of refusals and certificates", []int{len(result.Refusals), len(f.all(certificates))}, []int{3, 15})

	desired.Table.Certificates = map[string]routing.Certificate{"default": pairs["shop/edwards"]}
	checkRefused(t, f.sync(desired), "", "HTTPS listeners are closed")
	checkEqual(t, "the forwarding rules", f.all(rules), []string{resourcePath(rules, "ipv4-18080")})
}

// The simulator would refuse the whole URL map for any one of these.
func TestRoutesPastLimits(t *testing.T) {
	f, desired := start(t), shop(t)
	desired.Table.Listeners = desired.Table.Listeners[:1]
	desired.Table.Backends["query"] = routing.Backend{Endpoints: backend(1).Endpoints, Check: &routing.HealthCheck{Path: "/?a"}}
	desired.Table.Backends["tls"] = routing.Backend{
		Endpoints: backend(1).Endpoints,
		Check:     &routing.HealthCheck{Path: "/", TLS: &routing.BackendTLS{}},
	}
	addRoute(desired, "reserved.test", "/", "web", setHeaderFilter("X-Goog-User", "a"))
	addRoute(desired, "blank.test", "/", "web", setHeaderFilter("X-Blank", ""))
	addRoute(desired, "host.test", "/", "web", setHeaderFilter("Host", strings.Repeat("a", 256)))
	addRoute(desired, "query.test", "/", "query")
	addRoute(desired, "tls.test", "/", "tls")
	addRoute(desired, "long.test", "/"+strings.Repeat("a", 1023), "web")
	addRoute(desired, "rewrite.test", "/", "web", routing.Filter{
		ReplacePrefix: &routing.ReplacePrefix{With: "/" + strings.Repeat("a", 1024)},
	})
	for i := range 501 {
		addRoute(desired, "many.test", fmt.Sprint("/", i), "web")
	}
	for i := range 3 * 130 {
		addRoute(desired, fmt.Sprintf("heavy%d.test", i%3), fmt.Sprint("/", i), "web",
			setHeaderFilter("X-Text", strings.Repeat("v", 4000)))
	}
	result := f.sync(desired)
	for host, words := range map[string]string{
		"reserved": "reserves header", "blank": "header to a blank value",
		"host": "255 bytes", "query": "no query", "tls": "over TLS",
		"long":    "1,024 bytes",
		"rewrite": "limits a rewritten path to",
		"many":    "1,000 paths",
		"heavy0":  "475 kB",
		"heavy2":  "host heavy2.test is left out",
	} {
		checkRefused(t, result, "Ingress shop/"+host+".test", words)
	}
	if slices.ContainsFunc(result.Refusals, func(r fault.Fault) bool { return r.Object.String() == "Ingress shop/shop.test" }) {
		t.Error("a route within the limits is refused")
	}

	clear(desired.Table.Routes)
	for i := range 1000 {
		addRoute(desired, fmt.Sprintf("h%03d.test", i), "/", "web")
	}
	checkRefused(t, f.sync(desired), "Ingress shop/h999.test", "1,000 hosts")
}

func TestAFilterThatTheDriverDoesNotKnowClosesItsRoute(t *testing.T) {
	desired := shop(t)
	addRoute(desired, "shop.test", "/staff", "web", routing.Filter{
		Authentication: &routing.Authentication{Basic: &routing.BasicAuth{}},
	})
	_, refusals, err := DryRun(berthv1.GCP{Project: "shop", HybridZone: "europe-west1-b"}, desired)
	must(t, err)
	checkRefused(t, remoteapi.Result{Refusals: refusals}, "Ingress shop/shop.test",
		"is closed: provider gcp cannot apply filter authentication")
}
