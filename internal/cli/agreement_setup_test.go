package cli

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"sync"
	"testing"

	"github.com/berth-lb/berth/internal/inspect/overview"
	"github.com/berth-lb/berth/test/certtest"
)

// This file builds random set-ups for agreement_test.go, and sends them real requests.

// backendKind is how a Service behaves. It is also the Service's name.
type backendKind string

const (
	works       backendKind = "works"
	refuses     backendKind = "refuses"
	halfRefuses backendKind = "half-refuses"
	hasNoPods   backendKind = "no-pods"
	isMissing   backendKind = "missing"
	answers500  backendKind = "answers-500"
	hangs       backendKind = "hangs"
	disconnects backendKind = "disconnects"
)

// startBackends starts a server for each kind of backend, and returns the manifests of their Services.
func startBackends(t *testing.T) string {
	serve := func(handler http.HandlerFunc) netip.AddrPort {
		server := httptest.NewServer(handler)
		t.Cleanup(server.Close)
		return netip.MustParseAddrPort(server.Listener.Addr().String())
	}
	working := serve(func(http.ResponseWriter, *http.Request) {})
	// The working server listens only on 127.0.0.1, so its port is closed on 127.0.0.2.
	closed := netip.AddrPortFrom(netip.MustParseAddr("127.0.0.2"), working.Port())
	var manifests strings.Builder
	for kind, endpoints := range map[backendKind][]netip.AddrPort{
		works:       {working},
		refuses:     {closed},
		halfRefuses: {working, closed},
		hasNoPods:   nil,
		answers500:  {serve(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusInternalServerError) })},
		hangs:       {serve(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })},
		disconnects: {serve(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })},
	} {
		fmt.Fprintf(&manifests, "---\n{apiVersion: v1, kind: Service, metadata: {name: %s}, spec: {ports: [{port: 80}]}}\n", kind)
		for i, endpoint := range endpoints {
			fmt.Fprintf(&manifests, `---
{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, metadata: {name: %s-%d, labels: {kubernetes.io/service-name: %[1]s}},
 addressType: IPv4, ports: [{port: %[3]d}], endpoints: [{addresses: [%s]}]}
`, kind, i, endpoint.Port(), endpoint.Addr())
		}
	}
	return manifests.String()
}

// The claim has two ports for Ingresses and one for a Gateway. The test maps each to a free port.
const agreementClaim = `
{apiVersion: berth.dev/v1, kind: AddressPool, metadata: {name: local}, spec: {addresses: [127.0.0.1/32]}}
---
{apiVersion: berth.dev/v1, kind: LoadBalancerClaim, metadata: {name: web},
 spec: {listeners: [{name: http, protocol: HTTP, port: 1080}, {name: https, protocol: HTTPS, port: 1443}]}}
---
{apiVersion: gateway.networking.k8s.io/v1, kind: GatewayClass, metadata: {name: berth}, spec: {controllerName: berth.dev/gateway}}
---
{apiVersion: gateway.networking.k8s.io/v1, kind: Gateway, metadata: {name: web}, spec: {gatewayClassName: berth,
 infrastructure: {parametersRef: {group: berth.dev, kind: LoadBalancerClaim, name: web}},
 listeners: [{name: a, protocol: HTTP, port: 2080}]}}
`

// randomRoute is one host with its Ingresses or its HTTPRoute.
type randomRoute struct {
	name, kind, url string
	manifests       string
	// trusted has the host's certificate, if it has one.
	trusted *x509.CertPool
	// hasHiddenFault is true if something is wrong that no request may meet, such as one of two endpoints.
	hasHiddenFault bool
}

func (r randomRoute) host() string { return r.name + ".test" }

// newRandomRoute draws a route's kind, its backends and its faults.
func newRandomRoute(t *testing.T, random *rand.Rand, name string) randomRoute {
	r := randomRoute{name: name, kind: "Ingress", url: "http://" + name + ".test:1080/"}
	timeoutSeconds := 60
	drawBackend := func() backendKind {
		kinds := []backendKind{works, works, works, works, refuses, halfRefuses, hasNoPods, isMissing, answers500, hangs, disconnects}
		kind := kinds[random.IntN(len(kinds))]
		r.hasHiddenFault = r.hasHiddenFault || kind == halfRefuses || kind == isMissing
		if kind == hangs {
			timeoutSeconds = 1
		}
		return kind
	}
	addIngress := func(name, annotations, tls string, backend backendKind) {
		r.manifests += fmt.Sprintf(`---
{apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {name: %s, annotations: {%s ~proxy-read-timeout: "%d"}},
 spec: {ingressClassName: default.web, %s
  rules: [{host: %s, http: {paths: [{path: /, pathType: Prefix, backend: {service: {name: %s, port: {number: 80}}}}]}}]}}
`, name, annotations, timeoutSeconds, tls, r.host(), backend)
		r.manifests = strings.ReplaceAll(r.manifests, "~", "nginx.ingress.kubernetes.io/")
	}

	backend := drawBackend()
	switch random.IntN(8) {
	case 0:
		addIngress(name, "", "", backend)
	case 1:
		addIngress(name, `~permanent-redirect: "https://example.com/",`, "", backend)
	case 2:
		addIngress(name, `~limit-rps: "1",`, "", backend)
	case 3, 4:
		chain, key := [...]func(testing.TB, ...string) ([]byte, []byte){certtest.New, certtest.Expired}[random.IntN(2)](t, r.host())
		r.url = "https://" + r.host() + ":1443/"
		r.trusted = x509.NewCertPool()
		r.trusted.AppendCertsFromPEM(chain)
		const secret = "---\n{apiVersion: v1, kind: Secret, metadata: {name: %s}, stringData: {tls.crt: %q, tls.key: %q}}\n"
		r.manifests = fmt.Sprintf(secret, name, chain, key)
		addIngress(name, "", fmt.Sprintf("tls: [{hosts: [%s], secretName: %s}],", r.host(), name), backend)
	case 5:
		canary := drawBackend()
		addIngress(name, "", "", backend)
		addIngress(name+"-canary", fmt.Sprintf(`~canary: "true", ~canary-weight: "%d",`, 50*random.IntN(3)), "", canary)
	default:
		r.kind, r.url = "HTTPRoute", "http://"+r.host()+":2080/"
		other := drawBackend()
		r.manifests = fmt.Sprintf(`---
{apiVersion: gateway.networking.k8s.io/v1, kind: HTTPRoute, metadata: {name: %s}, spec: {parentRefs: [{name: web}], hostnames: [%s],
 rules: [{timeouts: {request: %ds}, backendRefs: [{name: %s, port: 80, weight: 1}, {name: %s, port: 80, weight: %d}]}]}}
`, name, r.host(), timeoutSeconds, backend, other, random.IntN(2))
	}
	return r
}

// got is what some requests to a route got. It leaves out those that a rate limit refused.
type got struct{ served, failed int }

// send sends a round of requests at once. realPorts maps each port of the claim to the address that really listens.
func (r randomRoute) send(ctx context.Context, realPorts *sync.Map) (result got) {
	client := &http.Client{
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		Transport: &http.Transport{
			TLSClientConfig: &tls.Config{RootCAs: r.trusted, MinVersion: tls.VersionTLS12}, DisableKeepAlives: true,
			DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
				_, port, _ := net.SplitHostPort(address)
				listening, _ := realPorts.Load(port)
				return new(net.Dialer).DialContext(ctx, network, fmt.Sprint(listening))
			},
		},
	}
	var statuses [16]int
	var requests sync.WaitGroup
	for i := range statuses {
		requests.Go(func() {
			request, _ := http.NewRequestWithContext(ctx, http.MethodGet, r.url, nil)
			if response, err := client.Do(request); err == nil {
				statuses[i] = response.StatusCode
				response.Body.Close()
			}
		})
	}
	requests.Wait()
	for _, status := range statuses {
		switch {
		case status > 0 && status < http.StatusBadRequest:
			result.served++
		// A client cannot tell a rate limit's 503 from another. If the route has no backend, none is served, and that counts as failing.
		case status == http.StatusServiceUnavailable && strings.Contains(r.manifests, "limit-rps"):
		default:
			result.failed++
		}
	}
	return result
}

// allowedHealths returns what Berth may say of a route whose requests got this.
func (r randomRoute) allowedHealths(result got) []overview.Health {
	switch {
	case result.served == 0:
		return []overview.Health{overview.Down}
	case result.failed > 0:
		return []overview.Health{overview.Degraded}
	case r.hasHiddenFault:
		return []overview.Health{overview.Healthy, overview.Degraded}
	}
	return []overview.Health{overview.Healthy}
}
