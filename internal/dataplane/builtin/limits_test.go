package builtin

import (
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/berth-lb/berth/internal/routing"
)

const shortTimeout = 250 * time.Millisecond

func TestSlowClients(t *testing.T) {
	const post = "POST / HTTP/1.1\r\nHost: app.test\r\n"
	for name, c := range map[string]struct {
		timeouts   Timeouts
		port       uint16
		sent, want string
	}{
		"says nothing":      {Timeouts{Head: shortTimeout}, 80, "", ""},
		"half a hello":      {Timeouts{Head: shortTimeout}, 443, "\x16\x03\x01", ""},
		"half a head":       {Timeouts{Head: 4 * shortTimeout}, 80, "GET / HTTP/1.1\r\nHo", "HTTP/1.1 408"},
		"idle":              {Timeouts{Idle: shortTimeout}, 80, plainGet, "HTTP/1.1 200"},
		"half a small body": {Timeouts{Request: 4 * shortTimeout}, 80, post + "Content-Length: 9\r\n\r\nx", "HTTP/1.1 408"},
		"half a large body": {Timeouts{Request: 4 * shortTimeout}, 80, post + "Content-Length: 99999\r\n\r\nx", "HTTP/1.1 408"},
		"posing as gRPC": {
			Timeouts{Request: 4 * shortTimeout},
			80,
			post + "Content-Type: application/grpc\r\nContent-Length: 9\r\n\r\nx",
			"HTTP/1.1 408",
		},
		"a silent WebSocket": {
			Timeouts{Stream: shortTimeout},
			80,
			"GET / HTTP/1.1\r\nHost: app.test\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n",
			"HTTP/1.1 101",
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRigWith(t, tableTo(echo(t, "app")), Options{Timeouts: c.timeouts})
			if got := r.sendTo(c.port, c.sent).readToEnd(); got[:min(len(got), 12)] != c.want || r.logs.String() != "" {
				t.Errorf("got %q, and logged %q", got, r.logs.String())
			}
		})
	}
}

func TestATrickleDoesNotExtendTheTimeForAHead(t *testing.T) {
	r := newRigWith(t, tableTo(), Options{Timeouts: Timeouts{Head: 4 * shortTimeout}})
	w := r.send("GET / HTTP/1.1\r\nX: ")
	eventually(t, "the proxy hung up", func() bool {
		_, err := io.WriteString(w, "x")
		return err != nil
	})
	r.awaitMetric(`berth_proxy_requests_total{code="4xx",route="none",source=""} 1`)
}

func TestAClientThatStopsReadingIsDropped(t *testing.T) {
	for _, url := range bothURLs() {
		ended := make(chan struct{}, 1)
		r := newRigWith(t, tableTo(endpointOf(t, func(w http.ResponseWriter, _ *http.Request) {
			for block, err := make([]byte, 1<<16), error(nil); err == nil; {
				_, err = w.Write(block)
			}
			ended <- struct{}{}
		})), Options{Timeouts: Timeouts{Request: 4 * shortTimeout}})
		response := must(r.client.Get(url)) //nolint:bodyclose // It is closed below.
		eventually(t, "the backend was let go", func() bool { return len(ended) > 0 })
		r.awaitMetric(`berth_proxy_requests_total{code="2xx",route="all",source=""} 1`)
		if _, err := io.Copy(io.Discard, response.Body); err == nil {
			t.Errorf("%s: the response passed for whole", url)
		}
		_ = response.Body.Close()
	}
}

func TestASilentBackendGives504(t *testing.T) {
	for _, protocol := range []string{"http1", "h2c"} {
		table := tableServing(t, protocol, func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
		r := newRig(t, editRoute(table, func(route *routing.Route) { route.IdleTimeout = shortTimeout }))
		for _, url := range bothURLs() {
			if got := r.get(url); got.status != http.StatusGatewayTimeout || !strings.Contains(r.logs.String(), "within the timeout") {
				t.Errorf("%s to %s: got %d, and logged:\n%s", url, protocol, got.status, r.logs.String())
			}
		}
	}
}

func TestExcessConnectionsAreShed(t *testing.T) {
	r := newRigWith(t, tableTo(echo(t, "app")), Options{MemoryLimit: 1})
	var kept []rawConn
	for {
		w := r.send(plainGet)
		if got := w.reply(); got.status != http.StatusOK {
			if got.status != http.StatusServiceUnavailable || got.header.Get("Retry-After") == "" {
				t.Fatalf("the refusal was %d %v", got.status, got.header)
			}
			break
		}
		kept = append(kept, w)
		if len(kept) > 1000 {
			t.Fatal("none was refused")
		}
	}
	for _, w := range kept {
		w.writeText(plainGet)
		if w.reply().status != http.StatusOK {
			t.Fatal("a connection that was let in is no longer served")
		}
		_ = w.Close()
	}
	r.awaitMetric(`berth_proxy_connections{listener="http"} 0`)
	r.awaitMetric(`berth_proxy_connections_shed_total{listener="http"} 1`)
	if got := r.get("https://app.test/"); got.status != http.StatusOK || !strings.Contains(r.logs.String(), "raise the claim's memory limit") {
		t.Errorf("afterwards: %d, and logged:\n%s", got.status, r.logs.String())
	}
}

func TestExcessRequestsAreShed(t *testing.T) {
	r := newRig(t, tableTo(echo(t, "app")))
	for _, url := range bothURLs() {
		r.get(url)
		r.budget.Force(r.budget.Size())
		got := r.get(url)
		r.budget.Return(r.budget.Size())
		if after := r.get(url); got.status != http.StatusServiceUnavailable || after.status != http.StatusOK {
			t.Errorf("%s: got %d, then %d", url, got.status, after.status)
		}
	}
}

func TestAStalledBodyCanBeEvicted(t *testing.T) {
	t.Parallel()
	r := newRig(t, tableTo(echo(t, "app")))
	const post = "POST / HTTP/1.1\r\nHost: app.test\r\nContent-Length: "
	stalled := []rawConn{r.send(post + "9\r\n\r\nx"), r.send(post + "99999\r\n\r\nx")}
	for range stalled {
		eventually(t, "one was evicted", r.monitor.Evict)
	}
	for _, w := range stalled {
		if got := w.readToEnd(); !strings.HasPrefix(got, "HTTP/1.1 503") {
			t.Errorf("a stalled client got %q", got)
		}
	}
}
