package cli

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/berth-lb/berth/internal/dataplane/builtin"
	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/standalone"
	"github.com/berth-lb/berth/internal/standalone/manifest"
)

func TestExplainProbeNamesTheFirstHopThatFails(t *testing.T) {
	var requests atomic.Int32
	backend := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		requests.Add(1)
		http.Redirect(w, r, "/again", http.StatusFound)
	}))
	defer backend.Close()
	port := func(socket net.Listener) string { return fmt.Sprint(socket.Addr().(*net.TCPAddr).Port) }
	plain, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	secure, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	dir := t.TempDir()
	edit := strings.NewReplacer(
		"8080", port(plain),
		"8443", port(secure),
		"8000", port(backend.Listener),
		"  addresses: [127.0.0.1]\n  listeners", "  addresses: [127.0.0.1]\n  certificateNames: [lb.test]\n  listeners",
	)
	examples, _ := filepath.Glob("../../examples/standalone/*.yaml")
	for _, path := range examples {
		text, err := os.ReadFile(path)
		must(t, err)
		must(t, os.WriteFile(filepath.Join(dir, filepath.Base(path)), []byte(edit.Replace(string(text))), 0o600))
	}
	set, err := manifest.Load([]string{dir}, nil)
	must(t, err)
	_, resolution := standalone.Resolve(set)
	served := builtin.New(builtin.Options{Logger: slog.New(slog.DiscardHandler), Listen: func(spec routing.Listener) ([]net.Listener, error) {
		return []net.Listener{map[string]net.Listener{"http": plain, "https": secure}[spec.Name]}, nil
	}})
	table := resolution.Routes.Tables[resolution.Plan.Claims[0].Key()]
	must(t, served.Apply(table))
	right, wrong, url := resolvingTo(t, "127.0.0.1"), resolvingTo(t, "127.0.0.2"), "http://shop.example.com:"+port(plain)
	expect := func(code int, pattern, server string, args ...string) {
		t.Helper()
		expectBerth(t, code, pattern, append([]string{"explain", "-f", dir, "--probe", "--dns-server", server}, args...)...)
	}

	expect(0, "dns ok.*claim ok.*tcp ok.*endpoints ok.*request ok: GET answered 302 Found to /again", right, url)
	if requests.Load() != 1 {
		t.Errorf("the backend got %d requests, want 1", requests.Load())
	}
	expect(1, `resolves to \[127.0.0.2\].*connected to 127.0.0.1.*request ok.*fails at +dns`, wrong, url)
	expect(0, "tls ok.*does not trust.*request ok", right, "https://lb.test:"+port(secure), "-H", "Host: shop.example.com")
	expect(1, "fails at +tls", right, "https://shop.example.com:"+port(secure))
	must(t, served.Apply(&routing.Table{Frontend: table.Frontend}))
	expect(1, "404 Not Found, but the objects say: forwarded.*fails at +request", right, url)
	backend.Close()
	expect(1, `\(connection refused\).*fails at +endpoints`, right, url)
	stopped, stop := context.WithCancel(t.Context())
	stop()
	_ = served.Shutdown(stopped)
	expect(1, "request not tried.*fails at +tcp.*start `berth run`", right, url)
}
