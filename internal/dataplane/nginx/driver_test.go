package nginx

import (
	"bufio"
	"context"
	"crypto/tls"
	"encoding/pem"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/berth-lb/berth/internal/dataplane/supervisor"
	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/test/certtest"
	"github.com/berth-lb/berth/test/contract"
	"github.com/berth-lb/berth/test/monitoring/catalogue"
)

// rig is nginx with one HTTPS listener, and the draft of its next table.
type rig struct {
	*testing.T
	routing.Table
	supervisor *supervisor.Supervisor
	address    string
	dir        string
}

func newRig(t *testing.T) *rig {
	t.Parallel()
	var config net.ListenConfig
	config.SetMultipathTCP(false)
	socket, err := config.Listen(t.Context(), "tcp4", "127.0.0.1:0")
	must(t, err)
	r := &rig{T: t, address: socket.Addr().String(), dir: t.TempDir()}
	r.Listeners = []routing.Listener{{Name: "https", Protocol: routing.HTTPS, Port: netip.MustParseAddrPort(r.address).Port()}}
	r.Routes, r.Backends, r.Certificates = map[string]routing.Route{}, map[string]routing.Backend{}, map[string]routing.Certificate{}
	r.Backends["app"] = routing.Backend{Endpoints: []routing.Endpoint{r.endpoint("first")}}
	r.route("a.test")
	r.supervisor = supervisor.New(supervisor.Options{
		Driver: Driver(contract.Program(t, "nginx"), Settings{Workers: 2}),
		Dir:    r.dir,
		Logger: slog.New(slog.NewTextHandler(t.Output(), nil)),
		Listen: func(routing.Listener) ([]net.Listener, error) { return []net.Listener{socket}, nil },
	})
	t.Cleanup(func() { _ = r.supervisor.Shutdown(t.Context()) }) // That has ended, so this cuts.
	return r
}

// endpoint answers with its name. For /hold it then keeps the response open.
func (r *rig) endpoint(name string) routing.Endpoint {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		fmt.Fprintln(w, name)
		if request.URL.Path == "/hold" {
			_ = http.NewResponseController(w).Flush()
			<-request.Context().Done()
		}
	}))
	r.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	return routing.Endpoint{Address: netip.MustParseAddrPort(server.Listener.Addr().String())}
}

func (r *rig) route(host string, filters ...routing.Filter) {
	r.Routes[host] = routing.Route{
		Host:     host,
		Path:     routing.PathMatch{Type: routing.PathPrefix, Value: "/"},
		Filters:  filters,
		Backends: []routing.WeightedBackend{{Name: "app", Weight: 1}},
	}
}

func (r *rig) apply() {
	r.Helper()
	table := r.Table
	table.Routes, table.Backends, table.Certificates = maps.Clone(r.Routes), maps.Clone(r.Backends), maps.Clone(r.Certificates)
	must(r.T, r.supervisor.Apply(&table))
}

// get returns the status and first line, the certificate, and the rest of the body.
func (r *rig) get(host, path string) (string, []byte, io.Reader) {
	r.Helper()
	ctx, cancel := context.WithTimeout(r.Context(), 2*time.Minute)
	r.Cleanup(cancel)
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://"+r.address+path, nil)
	must(r.T, err)
	request.Host, request.Close = host, true
	response, err := (&http.Transport{TLSClientConfig: &tls.Config{ServerName: host, InsecureSkipVerify: true}}).RoundTrip(request)
	must(r.T, err)
	r.Cleanup(func() { _ = response.Body.Close() })
	body := bufio.NewReader(response.Body)
	line, _ := body.ReadString('\n')
	return fmt.Sprint(response.StatusCode, " ", strings.TrimSpace(line)), response.TLS.PeerCertificates[0].Raw, body
}

func (r *rig) expect(host, want string) {
	r.Helper()
	for range 6 { // Either worker may answer.
		if got, _, _ := r.get(host, "/"); !strings.HasPrefix(got, want) {
			r.Fatalf("%s: got %q, want %q", host, got, want)
		}
	}
}

// accepting asks the kernel for the PIDs of the workers that are not shutting down.
func (r *rig) accepting() (pids []string) {
	entries, err := os.ReadDir("/proc")
	must(r.T, err)
	for _, entry := range entries {
		title, _ := os.ReadFile("/proc/" + entry.Name() + "/cmdline")
		folder, _ := os.Readlink("/proc/" + entry.Name() + "/cwd")
		if strings.HasPrefix(folder, r.dir) && strings.TrimRight(string(title), "\x00 ") == "nginx: worker process" {
			pids = append(pids, entry.Name())
		}
	}
	return pids
}

func (r *rig) awaitWorkers() (pids []string) {
	tick := time.NewTicker(10 * time.Millisecond)
	defer tick.Stop()
	for deadline := time.Now().Add(20 * time.Second); len(pids) != 2; <-tick.C {
		pids = r.accepting()
		if time.Now().After(deadline) {
			r.Fatalf("the workers are %v, want two", pids)
		}
	}
	return pids
}

func TestEndpointsAndCertificatesChangeWithNoReload(t *testing.T) {
	r := newRig(t)
	r.apply()
	before := fmt.Sprint(r.awaitWorkers())
	r.expect("a.test", "200 first")
	// This many endpoints need DNS over TCP. They are never dialled, since a ready endpoint answers.
	many := []routing.Endpoint{r.endpoint("third")}
	for i := range 400 {
		many = append(many, routing.Endpoint{
			Address:    netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 1, byte(i >> 8), byte(i)}), many[0].Address.Port()),
			LastResort: true,
		})
	}
	for _, step := range []struct {
		want      string
		endpoints []routing.Endpoint
	}{{"200 second", []routing.Endpoint{r.endpoint("second")}}, {"503", nil}, {"200 third", many}} {
		r.Backends["app"] = routing.Backend{Endpoints: step.endpoints}
		r.apply()
		r.expect("a.test", step.want)
	}
	for range 3 {
		chain, key := certtest.New(t, "a.test")
		r.Certificates["a"] = routing.Certificate{Hosts: []string{"a.test"}, Chain: chain, Key: key}
		r.apply()
		want, _ := pem.Decode(chain)
		for range 6 {
			if _, got, _ := r.get("a.test", "/"); string(got) != string(want.Bytes) {
				t.Fatal("an earlier certificate is served")
			}
		}
	}
	if after := fmt.Sprint(r.awaitWorkers()); after != before {
		t.Errorf("the workers were %s, and are %s", before, after)
	}
	r.route("b.test")
	r.apply()
	r.expect("b.test", "200 third")
	if after := fmt.Sprint(r.awaitWorkers()); after == before {
		t.Errorf("a new route left the workers %s, so their PIDs prove nothing", after)
	}
}

func TestARouteThatNginxRejectsIsClosedAlone(t *testing.T) {
	r := newRig(t)
	header := func(size int) routing.Filter {
		return routing.Filter{
			RequestHeaders: &routing.HeaderChanges{Set: []routing.Header{{Name: "X-Long", Value: strings.Repeat("x", size)}}},
		}
	}
	r.route("at-start.test", header(5000))
	r.apply()
	r.route("later.test", header(6000))
	r.route("b.test")
	r.apply()
	for host, want := range map[string]string{"a.test": "200", "b.test": "200", "at-start.test": "503", "later.test": "503"} {
		r.expect(host, want)
	}
	r.route("later.test", header(10))
	r.apply()
	r.expect("later.test", "200")
}

func TestTheBroadcastAddressInARangeBlocksNoRoute(t *testing.T) {
	r := newRig(t)
	broadcast, loopback := netip.MustParsePrefix("255.255.255.255/32"), netip.MustParsePrefix("127.0.0.0/8")
	r.TrustedProxies = []netip.Prefix{broadcast}
	r.route("shut.test", routing.Filter{SourceRanges: &routing.SourceRanges{Allow: []netip.Prefix{broadcast}}})
	r.route("open.test", routing.Filter{SourceRanges: &routing.SourceRanges{Allow: []netip.Prefix{broadcast, loopback}}})
	r.apply()
	for host, want := range map[string]string{"a.test": "200", "open.test": "200", "shut.test": "403"} {
		r.expect(host, want)
	}
}

func TestOldWorkersAreBounded(t *testing.T) {
	r := newRig(t)
	r.apply()
	var held []io.Reader
	for i := range maxOldGenerations + 1 {
		_, _, body := r.get("a.test", "/hold")
		held = append(held, body)
		r.route(fmt.Sprint(i, ".test"))
		r.apply()
	}
	if _, err := io.ReadAll(held[0]); err == nil || strings.Contains(err.Error(), "deadline") {
		t.Errorf("the oldest response ended with %v, want it cut", err)
	}
	want, tick := fmt.Sprintf("\nberth_nginx_old_workers %d\n", maxOldGenerations), time.NewTicker(10*time.Millisecond)
	defer tick.Stop()
	for deadline := time.Now().Add(20 * time.Second); ; <-tick.C {
		page := httptest.NewRecorder()
		r.supervisor.AdminHandler().ServeHTTP(page, httptest.NewRequest(http.MethodGet, "/metrics", nil))
		if strings.Contains(page.Body.String(), want) {
			for _, difference := range catalogue.Read(t, "nginx and Traefik").Differences(page.Body.String()) {
				t.Error(difference)
			}
			return
		} else if time.Now().After(deadline) {
			t.Fatalf("no %q in\n%s", want, page.Body)
		}
	}
}

func TestAnExpressionThatBacktracksGivesNoWiderRouteItsRequest(t *testing.T) {
	r := newRig(t)
	wide := r.Routes["a.test"]
	for _, pattern := range []string{`/(a+)+$`, strings.Repeat(`[^/]`, 10) + strings.Repeat("-", 80)} {
		wide.Path = routing.PathMatch{Type: routing.PathRegex, Value: pattern}
		r.Routes[wide.Key()] = wide
	}
	r.apply()
	for path, want := range map[string]string{"/aaa": "200", "/other": "200", "/" + strings.Repeat("a", 60) + "b": "503"} {
		if got, _, _ := r.get("a.test", path); !strings.HasPrefix(got, want) {
			t.Errorf("%s: got %q, want %s", path, got, want)
		}
	}
}
