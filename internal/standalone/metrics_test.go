package standalone

import (
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/prometheus/client_golang/prometheus/testutil/promlint"

	"github.com/berth-lb/berth/test/certtest"
	"github.com/berth-lb/berth/test/monitoring/catalogue"
)

const metricsAddress = "127.0.0.1:9254"

func newRigWithMetrics(t *testing.T) *rig {
	r := newRig(t)
	r.metrics = MetricsPort{netip.MustParseAddrPort(metricsAddress), filepath.Join(t.TempDir(), "token")}
	check(t, os.WriteFile(r.metrics.TokenFile, []byte("secret\n"), 0o600))
	return r
}

// scrape requests /metrics with an Authorization header.
func (r *rig) scrape(authorization string) (status int, page string) {
	r.t.Helper()
	r.mu.Lock()
	address := r.realAddresses[metricsAddress]
	r.mu.Unlock()
	request, err := http.NewRequestWithContext(r.t.Context(), http.MethodGet, "http://"+address+"/metrics", nil)
	check(r.t, err)
	request.Header.Set("Authorization", authorization)
	response, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request)
	check(r.t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	check(r.t, err)
	return response.StatusCode, string(body)
}

// awaitSeries waits until one scrape has all these lines, and returns that scrape.
func (r *rig) awaitSeries(lines ...string) (scraped string) {
	r.t.Helper()
	var missing string
	eventually(r.t, func() bool {
		_, scraped = r.scrape("Bearer secret")
		for _, missing = range lines {
			if !strings.Contains(scraped, "\n"+missing) {
				return false
			}
		}
		return true
	}, func() string { return fmt.Sprintf("no %s in:\n%s", missing, scraped) })
	return scraped
}

func TestMetricsOfSeveralClaimsInOneProcess(t *testing.T) {
	t.Parallel()
	r := newRigWithMetrics(t)
	shop := ingressYAML("shop", "a.test", startTextBackend(t, "shop"))
	r.write("shop.yaml", claimYAML("shop", "addresses: [127.0.0.1]")+shop)
	broken := startBackend(t, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusInternalServerError) })
	r.write("blog.yaml", claimYAML("blog", "addresses: [127.0.0.2]")+ingressYAML("blog", "a.test", broken))
	r.write("typo.yaml", claimYAML("typo", "addresses: [127.0.0.3]")+
		strings.Replace(ingressYAML("typo", "a.test", broken), "service: {name: app", "service: {name: ap", 1))
	r.write("busy.yaml", claimYAML("busy", "addresses: [127.0.0.4]"))
	r.listen = func(address netip.AddrPort) (net.Listener, error) {
		if address.Addr().String() == "127.0.0.4" {
			return nil, syscall.EADDRINUSE
		}
		return r.listenOnFreePort(address)
	}
	r.start()
	r.expect("claim shop/web: serving")
	r.wantAnswer("127.0.0.1:80", "a.test", "200 shop")
	for range 3 { // A backend is down once three requests in a row have failed.
		r.wantAnswer("127.0.0.2:80", "a.test", "500")
	}

	scraped := r.awaitSeries(
		`berth_proxy_responses_total{address="127.0.0.1",claim="web",claim_namespace="shop",code="200",`,
		`berth_proxy_responses_total{address="127.0.0.2",claim="web",claim_namespace="blog",code="500",`,
		`berth_backend_down{backend="shop/app:80",claim="web",claim_namespace="shop"} 0`,
		`berth_backend_down{backend="blog/app:80",claim="web",claim_namespace="blog"} 1`,
		`berth_route_errors_per_second{claim="web",claim_namespace="shop",source="Ingress shop/site"} 0`+"\n",
		`berth_route_rejected{claim="web",claim_namespace="typo",reason="ServiceNotFound",source="Ingress typo/site"} 1`,
		`berth_claim_condition{claim="web",claim_namespace="shop",condition="Serving"} 1`,
		`berth_claim_condition{claim="web",claim_namespace="busy",condition="Serving"} 0`,
		"go_goroutines ",
	)
	// The linter fails on a page that Prometheus could not parse, such as one that has a metric twice.
	_, err := promlint.New(strings.NewReader(scraped)).Lint()
	check(t, err)
	var ofNoProxy []string
	for line := range strings.Lines(scraped) {
		if strings.HasPrefix(line, "berth_route_") || strings.HasPrefix(line, "berth_backend_") || strings.HasPrefix(line, "berth_run_") {
			ofNoProxy = append(ofNoProxy, line)
		}
	}
	listed := catalogue.Read(t, "Routes and backends", "Standalone mode")
	delete(listed, "berth_route_certificate_expiry_timestamp_seconds") // The next test has it.
	for _, difference := range listed.Differences(strings.Join(ofNoProxy, "")) {
		t.Error(difference)
	}

	r.write("shop.yaml", claimYAML("shop", "addresses: [127.0.0.1], className: nowhere")+shop)
	r.remove("blog.yaml")
	r.expect("claim blog/web: removed")
	scraped = r.awaitSeries(
		`berth_claim_edit_refused{claim="web",claim_namespace="shop"} 1`,
		`berth_claim_condition{claim="web",claim_namespace="shop",condition="Serving"} 1`,
		`berth_claim_condition{claim="web",claim_namespace="shop",condition="Ready"} 0`,
	)
	if strings.Contains(scraped, "blog") {
		t.Errorf("a claim's series outlived it:\n%s", scraped)
	}
}

func TestMetricsShowACertificateThatIsAboutToExpire(t *testing.T) {
	t.Parallel()
	r := newRigWithMetrics(t)
	chain, key := certtest.New(t, "a.test")
	secret := fmt.Sprintf("---\n{apiVersion: v1, kind: Secret, type: kubernetes.io/tls, metadata: {name: tls, namespace: shop}, "+
		"stringData: {tls.crt: %q, tls.key: %q}}\n", chain, key)
	withTLS := strings.Replace(ingressYAML("shop", "a.test", 1), "rules:", "tls: [{hosts: [a.test], secretName: tls}], rules:", 1)
	r.write("shop.yaml", claimYAML("shop", "addresses: [127.0.0.1]")+withTLS+secret)
	r.start()
	r.expect("claim shop/web: serving")
	pair, err := tls.X509KeyPair(chain, key)
	check(t, err)
	r.awaitSeries(fmt.Sprintf(`berth_route_certificate_expiry_timestamp_seconds{certificate="shop/tls",claim="web",claim_namespace="shop"} %g`,
		float64(pair.Leaf.NotAfter.Unix())))
}

func TestMetricsNeedTheirToken(t *testing.T) {
	t.Parallel()
	r := newRigWithMetrics(t)
	r.write("shop.yaml", claimYAML("shop", "addresses: [127.0.0.1]"))
	r.start()
	r.expect("claim shop/web: serving")
	for header, want := range map[string]int{"": 401, "Bearer ": 401, "Bearer guess": 401, "Basic secret": 401, "Bearer secret": 200} {
		if status, _ := r.scrape(header); status != want {
			t.Errorf("%q got %d, want %d", header, status, want)
		}
	}
}

func TestABadMetricsPortStopsTheStart(t *testing.T) {
	t.Parallel()
	address := netip.MustParseAddrPort(metricsAddress)
	isBusy := func(netip.AddrPort) (net.Listener, error) { return nil, syscall.EADDRINUSE }
	for want, port := range map[string]MetricsPort{
		"no effect without --metrics":      {TokenFile: "token"},
		"cannot read --metrics-token-file": {address, filepath.Join(t.TempDir(), "missing")},
		"is empty":                         {address, os.DevNull},
		"address already in use":           {Address: address},
	} {
		err := Run(t.Context(), Options{Paths: []string{t.TempDir()}, Listen: isBusy, Metrics: port})
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v: got %v, want %q", port, err, want)
		}
	}
}
