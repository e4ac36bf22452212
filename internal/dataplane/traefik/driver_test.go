package traefik

import (
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/berth-lb/berth/internal/dataplane/supervisor"
	"github.com/berth-lb/berth/internal/routing"
)

func TestNothingIsSentToTraefiksMakers(t *testing.T) {
	// This is checked before Traefik runs, so that even a failing test sends nothing out.
	text, err := json.Marshal(renderStatic(layout{}, routing.Frontend{}))
	must(t, err)
	if !strings.Contains(string(text), `"global":{"checkNewVersion":false,"sendAnonymousUsage":false}`) {
		t.Fatalf("the static configuration leaves one on: %s", text)
	}
	r := newRig(t, Settings{LogLevel: "info"})
	must(t, r.Apply(tableOf(echo(t))))
	if log := r.logged(); !strings.Contains(log, "Stats collection is disabled") || strings.Contains(log, "Version check is enabled") {
		t.Error("Traefik does not say that both are off")
	}
}

func TestOnlyBerthConfiguresTraefikAndNoKeyIsWritten(t *testing.T) {
	r := newRig(t, Settings{})
	must(t, r.Apply(tableOf(echo(t))))
	admin := r.current.admin.Address
	if !admin.Addr().IsLoopback() {
		t.Errorf("the admin port is on %s", admin)
	}
	for address, want := range map[string]int{admin.String(): http.StatusUnauthorized, r.addresses[0]: http.StatusNotFound} {
		for path, method := range map[string]string{restPath: http.MethodPut, "/metrics": http.MethodGet} {
			if got, err := fetch(method, address, "localhost", path); err != nil || got.status != want {
				t.Errorf("%s %s%s: %d, %v; want %d", method, address, path, got.status, err, want)
			}
		}
	}
	expect(t, http.StatusNotFound, admin.String(), "localhost", "/api/rawdata")
	files, _ := filepath.Glob(filepath.Join(r.dir, "*", "*"))
	files = slices.DeleteFunc(files, func(file string) bool { // A named pipe stores nothing.
		info, err := os.Stat(file)
		return err == nil && info.Mode().Type() == os.ModeNamedPipe
	})
	if len(files) != 2 {
		t.Errorf("files: %v", files)
	}
	for _, file := range files {
		text, err := os.ReadFile(file)
		must(t, err)
		if strings.Contains(string(text), "PRIVATE KEY") || strings.Contains(string(text), r.current.password) {
			t.Errorf("%s holds a secret", file)
		}
	}
	var metrics strings.Builder
	must(t, r.current.Metrics(t.Context(), &metrics))
	if !strings.Contains(metrics.String(), `traefik_entrypoint_requests_total{code="404",entrypoint="http-80"`) {
		t.Errorf("the requests are not counted:\n%s", &metrics)
	}
}

func TestAReplacementKeepsTheDashboardAndFailsNoRequest(t *testing.T) {
	free := listen(t)
	dashboard := free.Addr().(*net.TCPAddr)
	r, backend := newRig(t, Settings{DashboardPort: dashboard.Port}), echo(t)
	free.Close()
	must(t, r.Apply(tableOf(backend, routeTo("shop.test", routing.PathPrefix, "/"))))

	var stop atomic.Bool
	var clients sync.WaitGroup
	defer clients.Wait()
	defer stop.Store(true)
	for _, address := range r.addresses {
		clients.Go(func() {
			for !stop.Load() {
				if got, err := fetch(http.MethodGet, address, "shop.test", "/"); err != nil || got.status != http.StatusOK {
					t.Errorf("during a replacement: %d, %v", got.status, err)
					return
				}
			}
		})
	}
	for _, accessLog := range []bool{true, false} {
		old, table := r.current, tableOf(backend, routeTo("shop.test", routing.PathPrefix, "/"))
		table.AccessLog = accessLog
		must(t, r.Apply(table))
		if r.current == old {
			t.Fatal("a static change did not replace the program")
		}
		<-old.Done()
		if got := expect(t, http.StatusOK, dashboard.String(), "localhost", "/api/http/routers"); !strings.Contains(got.body, "shop.test") {
			t.Errorf("the dashboard lacks the route: %s", got.body)
		}
	}
	expect(t, http.StatusNotFound, dashboard.String(), "elsewhere.test", "/api/http/routers")
}

func TestATakenDashboardPortCostsOnlyTheDashboard(t *testing.T) {
	r := newRig(t, Settings{DashboardPort: listen(t).Addr().(*net.TCPAddr).Port})
	must(t, r.Apply(tableOf(echo(t), routeTo("", routing.PathPrefix, "/"))))
	expect(t, http.StatusOK, r.addresses[0], "any.test", "/")
	if !strings.Contains(r.logged(), "dashboard is off") {
		t.Error("nothing is logged")
	}
}

func TestARouteThatTraefikRejectsIsClosed(t *testing.T) {
	// Its rewrite counts more segments than a regular expression may.
	deep := strings.Repeat("/a", 1001)
	r := newRig(t, Settings{})
	must(t, r.Apply(tableOf(echo(t),
		routeTo("", routing.PathPrefix, "/"),
		routeTo("", routing.PathPrefix, deep, routing.Filter{ReplacePrefix: &routing.ReplacePrefix{With: "/"}}),
	)))
	expect(t, http.StatusServiceUnavailable, r.addresses[0], "any.test", deep)
	expect(t, http.StatusOK, r.addresses[0], "any.test", "/a")
	if !strings.Contains(r.logged(), "invalid repeat count") {
		t.Error("Traefik's complaint is not logged")
	}
}

func TestOtherSpellingsOfAProtectedPathAreRefused(t *testing.T) {
	allow := func(cidr string) routing.Filter {
		return routing.Filter{SourceRanges: &routing.SourceRanges{Allow: []netip.Prefix{netip.MustParsePrefix(cidr)}}}
	}
	r := newRig(t, Settings{})
	must(t, r.Apply(tableOf(echo(t),
		routeTo("", routing.PathPrefix, "/"),
		routeTo("", routing.PathPrefix, "/admin", allow("192.0.2.0/24")),
		routeTo("", routing.PathPrefix, "/ours", allow("127.0.0.0/8")),
	)))
	for _, path := range []string{
		"/admin",
		"//admin",
		"/%61dmin",
		"/x/%2e%2e/admin",
		"/admin;a",
		"/admin%2fx",
		"/;a/admin",
		"/x%5C..%5Cadmin",
		"/x/..;/admin",
	} {
		expect(t, http.StatusForbidden, r.addresses[0], "any.test", path)
	}
	for _, path := range []string{"/admins;a", "/x%2Fadmin", "/ours;a"} {
		expect(t, http.StatusOK, r.addresses[0], "any.test", path)
	}
}

func TestAFailedStartSaysWhy(t *testing.T) {
	failing := filepath.Join(t.TempDir(), "traefik")
	must(t, os.WriteFile(failing, []byte("#!/bin/sh\necho wrong architecture >&2\n"), 0o700))
	for want, driver := range map[string]supervisor.Driver{
		"wrong architecture":            Driver(failing, Settings{}),
		"install Traefik":               Driver(failing+"-missing", Settings{}),
		`logLevel "loud"`:               Driver(failing, Settings{LogLevel: "loud"}),
		"dashboardPort 70000":           Driver(failing, Settings{DashboardPort: 70000}),
		"keepAliveSeconds -1":           Driver(failing, Settings{KeepAliveSeconds: -1}),
		"idleConnectionsPerEndpoint -1": Driver(failing, Settings{IdleConnectionsPerEndpoint: -1}),
	} {
		supervisor := supervisor.New(supervisor.Options{Driver: driver, Dir: t.TempDir()})
		if err := supervisor.Apply(&routing.Table{}); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %q", err, want)
		}
		must(t, supervisor.Shutdown(t.Context()))
	}
}
