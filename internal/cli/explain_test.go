package cli

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/berth-lb/berth/internal/manifest"
	"github.com/berth-lb/berth/internal/proxy"
	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/standalone"
)

func explainMust(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// explainExpect runs berth in this process, and matches all that it prints.
func explainExpect(t *testing.T, code int, pattern string, args ...string) {
	t.Helper()
	var out bytes.Buffer
	if got := Main(args, nil, &out, &out); got != code || !regexp.MustCompile("(?s)"+pattern).Match(out.Bytes()) {
		t.Errorf("berth %v: exit code %d, want %d and %s in:\n%s", args, got, code, pattern, &out)
	}
}

// explainDNS answers every name with one address.
func explainDNS(t *testing.T, address [4]byte) string {
	socket, err := net.ListenPacket("udp", "127.0.0.1:0")
	explainMust(t, err)
	var serving sync.WaitGroup
	t.Cleanup(func() { socket.Close(); serving.Wait() })
	serving.Go(func() {
		for buffer := make([]byte, 1500); ; {
			var message dnsmessage.Message
			n, client, err := socket.ReadFrom(buffer)
			if err != nil || message.Unpack(buffer[:n]) != nil {
				return
			}
			message.Response, message.Authoritative = true, true
			if q := message.Questions[0]; q.Type == dnsmessage.TypeA {
				message.Answers = []dnsmessage.Resource{{Header: dnsmessage.ResourceHeader{Name: q.Name, Class: q.Class}, Body: &dnsmessage.AResource{A: address}}}
			}
			packed, _ := message.Pack()
			_, _ = socket.WriteTo(packed, client)
		}
	})
	return socket.LocalAddr().String()
}

func TestExplainProbeNamesTheFirstHopThatFails(t *testing.T) {
	var requests atomic.Int32
	backend := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		requests.Add(1)
		http.Redirect(w, r, "/again", http.StatusFound)
	}))
	defer backend.Close()
	port := func(socket net.Listener) string { return fmt.Sprint(socket.Addr().(*net.TCPAddr).Port) }
	plain, err := net.Listen("tcp", "127.0.0.1:0")
	explainMust(t, err)
	secure, err := net.Listen("tcp", "127.0.0.1:0")
	explainMust(t, err)
	dir, edit := t.TempDir(), strings.NewReplacer("8080", port(plain), "8443", port(secure), "8000", port(backend.Listener), "  addresses: [127.0.0.1]\n  listeners", "  addresses: [127.0.0.1]\n  certificateNames: [lb.test]\n  listeners")
	examples, _ := filepath.Glob("../../examples/standalone/*.yaml")
	for _, path := range examples {
		text, err := os.ReadFile(path)
		explainMust(t, err)
		explainMust(t, os.WriteFile(filepath.Join(dir, filepath.Base(path)), []byte(edit.Replace(string(text))), 0o600))
	}
	set, err := manifest.Load([]string{dir}, nil)
	explainMust(t, err)
	_, resolution := standalone.Resolve(set)
	served := proxy.New(proxy.Options{Logger: slog.New(slog.DiscardHandler), Listen: func(spec routing.Listener) ([]net.Listener, error) {
		return []net.Listener{map[string]net.Listener{"http": plain, "https": secure}[spec.Name]}, nil
	}})
	table := resolution.Routes.Tables[resolution.Plan.Claims[0].Key()]
	explainMust(t, served.Apply(table))
	right, wrong, url := explainDNS(t, [4]byte{127, 0, 0, 1}), explainDNS(t, [4]byte{127, 0, 0, 2}), "http://shop.example.com:"+port(plain)
	expect := func(code int, pattern, server string, args ...string) {
		t.Helper()
		explainExpect(t, code, pattern, append([]string{"explain", "-f", dir, "--probe", "--dns-server", server}, args...)...)
	}

	expect(0, "dns ok.*claim ok.*tcp ok.*endpoints ok.*request ok: GET answered 302 Found to /again", right, url)
	if requests.Load() != 1 {
		t.Errorf("the backend got %d requests, want 1", requests.Load())
	}
	expect(1, `resolves to \[127.0.0.2\].*connected to 127.0.0.1.*request ok.*fails at +dns`, wrong, url)
	expect(0, "tls ok.*does not trust.*request ok", right, "https://lb.test:"+port(secure), "-H", "Host: shop.example.com")
	expect(1, "fails at +tls", right, "https://shop.example.com:"+port(secure))
	explainMust(t, served.Apply(&routing.Table{Frontend: table.Frontend}))
	expect(1, "404 Not Found, but the objects say: forwarded.*fails at +request", right, url)
	backend.Close()
	expect(1, `\(connection refused\).*fails at +endpoints`, right, url)
	stopped, stop := context.WithCancel(t.Context())
	stop()
	_ = served.Shutdown(stopped)
	expect(1, "request not tried.*fails at +tcp.*start `berth run`", right, url)
}
