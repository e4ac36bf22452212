package standalone

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// eventually waits up to a minute for condition to be true.
func eventually(t *testing.T, condition func() bool, failureMessage func() string) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !condition(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal(failureMessage())
		}
	}
}

// rig runs Run on a temporary folder of manifests, and records what `berth run` would print.
type rig struct {
	t             *testing.T
	folder, state string
	listen        ListenFunc
	lookUp        LookUpFunc
	group         Group
	metrics       MetricsPort
	stop          func()

	mu     sync.Mutex
	output strings.Builder
	// matched is the number of bytes of the output that expect has passed.
	matched int
	// realAddresses maps each address and port that a claim asked for to the one that was really opened.
	realAddresses map[string]string
}

func newRig(t *testing.T) *rig {
	r := &rig{t: t, folder: t.TempDir(), realAddresses: map[string]string{}}
	r.listen = r.listenOnFreePort
	return r
}

// listenOnFreePort opens a free port on 127.0.0.1 in place of the one that was asked for, so that tests can run in
// parallel.
func (r *rig) listenOnFreePort(address netip.AddrPort) (net.Listener, error) {
	listener, err := Listen(netip.MustParseAddrPort("127.0.0.1:0"))
	if err == nil {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.realAddresses[address.String()] = listener.Addr().String()
	}
	return listener, err
}

// write creates or replaces a file in the rig's folder, atomically.
func (r *rig) write(name, content string) {
	r.t.Helper()
	path := filepath.Join(r.folder, name)
	check(r.t, os.MkdirAll(filepath.Dir(path), 0o755))
	check(r.t, os.WriteFile(path+".tmp", []byte(content), 0o644))
	check(r.t, os.Rename(path+".tmp", path))
}

func (r *rig) remove(name string) { check(r.t, os.Remove(filepath.Join(r.folder, name))) }

func (r *rig) start() {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	printer := NewPrinter(&r.output)
	options := Options{
		Paths:    []string{r.folder},
		StateDir: r.state,
		Listen:   r.listen,
		LookUp:   r.lookUp,
		Group:    r.group,
		Metrics:  r.metrics,
		OnStatus: func(status Status) {
			r.mu.Lock()
			defer r.mu.Unlock()
			printer.Print(status)
		},
	}
	go func() {
		defer close(done)
		if err := Run(ctx, options); err != nil {
			r.t.Errorf("Run: %v", err)
		}
	}()
	r.stop = func() {
		cancel()
		<-done
	}
	r.t.Cleanup(r.stop)
}

// printed returns the output so far, with paths relative to the rig's folder.
func (r *rig) printed() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return strings.ReplaceAll(r.output.String(), r.folder+string(filepath.Separator), "")
}

// expect waits for each text to be printed, in order, after the last one expected.
func (r *rig) expect(texts ...string) {
	r.t.Helper()
	for _, text := range texts {
		eventually(r.t, func() bool { return strings.Contains(r.printed()[r.matched:], text) },
			func() string { return fmt.Sprintf("no %q after byte %d of:\n%s", text, r.matched, r.printed()) })
		r.matched += strings.Index(r.printed()[r.matched:], text) + len(text)
	}
}

// get sends a GET request, and returns the status code and the body, or the error's text.
func (r *rig) get(address, host string) string {
	r.mu.Lock()
	if listening := r.realAddresses[address]; listening != "" {
		address = listening
	}
	r.mu.Unlock()
	request, err := http.NewRequest(http.MethodGet, "http://"+address, nil)
	if err != nil {
		return err.Error()
	}
	request.Host = host
	response, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body)
	return fmt.Sprintf("%d %s", response.StatusCode, body)
}

func (r *rig) wantAnswer(address, host, want string) {
	r.t.Helper()
	if got := r.get(address, host); !strings.Contains(got, want) {
		r.t.Fatalf("%s at %s answered %q, want %q\n%s", host, address, got, want, r.printed())
	}
}

// startBackend starts an HTTP server on 127.0.0.1, and returns its port.
func startBackend(t *testing.T, handler http.HandlerFunc) int {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.Listener.Addr().(*net.TCPAddr).Port
}

// startTextBackend starts a backend that answers every request with text, and returns its port.
func startTextBackend(t *testing.T, text string) int {
	return startBackend(t, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, text) })
}

func claimYAML(namespace, spec string) string {
	return fmt.Sprintf("---\n{apiVersion: berth.dev/v1, kind: LoadBalancerClaim, metadata: {name: web, namespace: %s}, spec: {%s}}\n",
		namespace, spec)
}

func poolYAML(addresses string) string {
	return fmt.Sprintf("---\n{apiVersion: berth.dev/v1, kind: AddressPool, metadata: {name: lan}, spec: {addresses: [%s]}}\n", addresses)
}

// ingressYAML returns an Ingress for the claim web, and its Service, whose endpoint is this port of 127.0.0.1.
func ingressYAML(namespace, host string, port int) string {
	return fmt.Sprintf(`---
{apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {name: site, namespace: %[1]s}, spec: {ingressClassName: %[1]s.web,
  rules: [{host: %[2]s, http: {paths: [{path: /, pathType: Prefix, backend: {service: {name: app, port: {number: 80}}}}]}}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: app, namespace: %[1]s}, spec: {ports: [{port: 80}]}}
---
{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, metadata: {name: app, namespace: %[1]s, labels: {kubernetes.io/service-name: app}},
  addressType: IPv4, ports: [{port: %[3]d}], endpoints: [{addresses: [127.0.0.1]}]}
`, namespace, host, port)
}
