//go:build e2e

package clients

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/berth-lb/berth/internal/cli"
)

// This file runs `berth run --dashboard` on loopback, and writes the manifests that it serves.

// startBerth runs a command of the CLI until the test ends, and returns the link to its dashboard.
func startBerth(t *testing.T, args ...string) (link string) {
	output, outputWriter := io.Pipe()
	root := cli.Root()
	root.SetArgs(args)
	root.SetOut(outputWriter)
	root.SetErr(io.Discard)
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	running.Go(func() { outputWriter.CloseWithError(root.ExecuteContext(t.Context())) })
	lines := bufio.NewReader(output)
	line, err := lines.ReadString('\n')
	running.Go(func() { _, _ = io.Copy(io.Discard, lines) })
	check(t, err)
	return strings.TrimSpace(strings.TrimPrefix(line, "dashboard:"))
}

// berthRun is `berth run --dashboard`, with the claim shop/web.
type berthRun struct {
	t          *testing.T
	file, link string
	// port is that of the claim's HTTP listener, and moreListeners has its other listeners in YAML.
	port          int
	moreListeners []string
}

func startBerthRun(t *testing.T, manifests string, moreListeners ...string) *berthRun {
	r := &berthRun{t: t, file: filepath.Join(t.TempDir(), "shop.yaml"), port: freePort(), moreListeners: moreListeners}
	r.write(manifests)
	r.link = startBerth(t, "run", "-f", r.file, "--dashboard")
	return r
}

// write replaces everything but the claim.
func (r *berthRun) write(manifests string) {
	claim := fmt.Sprintf(`{apiVersion: berth.dev/v1, kind: LoadBalancerClaim, metadata: {name: web, namespace: shop},
  spec: {addresses: [127.0.0.1], listeners: [{name: http, protocol: HTTP, port: %d}, %s]}}`, r.port, strings.Join(r.moreListeners, ", "))
	check(r.t, os.WriteFile(r.file+".new", []byte(claim+manifests), 0o600))
	check(r.t, os.Rename(r.file+".new", r.file))
}

// get sends a request through the proxy, and returns its status, or 0 if there was no response. It follows no redirect.
func (r *berthRun) get(ctx context.Context, host, path string) int {
	request := must(http.NewRequestWithContext(ctx, http.MethodGet, fmt.Sprintf("http://127.0.0.1:%d%s", r.port, path), nil))
	request.Host = host
	response, err := http.DefaultTransport.RoundTrip(request)
	if err != nil {
		return 0
	}
	defer response.Body.Close()
	_, _ = io.Copy(io.Discard, response.Body)
	return response.StatusCode
}

// awaitStatus sends requests until one gets a status.
func (r *berthRun) awaitStatus(host string, want int) {
	r.t.Helper()
	ctx := timeoutContext(r.t)
	for got := r.get(ctx, host, "/"); got != want; got = r.get(ctx, host, "/") {
		if ctx.Err() != nil {
			r.t.Fatalf("%s never got %d", host, want)
		}
		time.Sleep(20 * time.Millisecond)
	}
}

// keepAsking sends requests until the test ends. It calls pause for the time between two of them.
func (r *berthRun) keepAsking(host, path string, pause func() time.Duration) {
	var asking sync.WaitGroup
	r.t.Cleanup(asking.Wait)
	asking.Go(func() {
		for ctx := r.t.Context(); ctx.Err() == nil; time.Sleep(pause()) {
			r.get(ctx, host, path)
		}
	})
}

func steadily() time.Duration { return 100 * time.Millisecond }

func portOf(socket net.Listener) int { return socket.Addr().(*net.TCPAddr).Port }

// freePort returns a port on which nothing listens.
func freePort() int {
	socket := listen()
	defer socket.Close()
	return portOf(socket)
}

// startServer serves HTTP until the test ends, and returns its port.
func startServer(t *testing.T, handler http.HandlerFunc) int {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return portOf(server.Listener)
}

func answering(status int) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(status) }
}

// serviceAt is a Service with a pod for each port of 127.0.0.1. The pods are called NAME-0, NAME-1 and so on.
func serviceAt(name string, ports ...int) string {
	var manifests strings.Builder
	fmt.Fprintf(&manifests, `
---
{apiVersion: v1, kind: Service, metadata: {name: %s, namespace: shop}, spec: {ports: [{name: http, port: 80}]}}`, name)
	for i, port := range ports {
		fmt.Fprintf(&manifests, `
---
{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice,
  metadata: {name: %[1]s-%[2]d, namespace: shop, labels: {kubernetes.io/service-name: %[1]s}}, addressType: IPv4,
  ports: [{name: http, port: %[3]d}], endpoints: [{addresses: [127.0.0.1], targetRef: {kind: Pod, name: %[1]s-%[2]d}}]}`, name, i, port)
	}
	return manifests.String()
}

// ingressTo is an Ingress with one path. Each annotation is one of ingress-nginx's, in YAML and without its prefix.
func ingressTo(name, host, path, service string, annotations ...string) string {
	var full []string
	for _, annotation := range annotations {
		full = append(full, "nginx.ingress.kubernetes.io/"+annotation)
	}
	return fmt.Sprintf(`
---
{apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {name: %s, namespace: shop, annotations: {%s}},
  spec: {ingressClassName: shop.web,
    rules: [{host: %q, http: {paths: [{path: %s, pathType: Prefix, backend: {service: {name: %s, port: {number: 80}}}}]}}]}}`,
		name, strings.Join(full, ", "), host, path, service)
}

func canaryTo(name, host, path, service string, weight int) string {
	return ingressTo(name, host, path, service, `canary: "true"`, fmt.Sprintf(`canary-weight: "%d"`, weight))
}

// gatewayOn is the Gateway front, which shares the claim. It has an HTTP listener called pPORT for each port.
func gatewayOn(ports ...int) string {
	var listeners []string
	for _, port := range ports {
		listeners = append(listeners, fmt.Sprintf("{name: p%[1]d, protocol: HTTP, port: %[1]d}", port))
	}
	return fmt.Sprintf(`
---
{apiVersion: gateway.networking.k8s.io/v1, kind: GatewayClass, metadata: {name: berth}, spec: {controllerName: berth.dev/gateway}}
---
{apiVersion: gateway.networking.k8s.io/v1, kind: Gateway, metadata: {name: front, namespace: shop}, spec: {gatewayClassName: berth,
  infrastructure: {parametersRef: {group: berth.dev, kind: LoadBalancerClaim, name: web}},
  listeners: [%s]}}`, strings.Join(listeners, ", "))
}

// httpRouteTo is an HTTPRoute on one listener of gatewayOn. Its backends are in YAML.
func httpRouteTo(name, host string, port int, backends string) string {
	return fmt.Sprintf(`
---
{apiVersion: gateway.networking.k8s.io/v1, kind: HTTPRoute, metadata: {name: %s, namespace: shop},
  spec: {parentRefs: [{name: front, sectionName: p%d}], hostnames: [%s], rules: [{backendRefs: [%s]}]}}`, name, port, host, backends)
}
