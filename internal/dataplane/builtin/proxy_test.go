package builtin

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/berth-lb/berth/internal/routing"
)

func TestApplyDropsNothing(t *testing.T) {
	var tables []*routing.Table
	for _, name := range []string{"a", "b"} {
		tables = append(tables, &routing.Table{
			Frontend:     frontend(),
			Routes:       map[string]routing.Route{name: routeTo("/", name)},
			Backends:     map[string]routing.Backend{name: {Endpoints: []routing.Endpoint{echo(t, name)}}},
			Certificates: map[string]routing.Certificate{name: labelledCert(t, name, "app.test")},
		})
	}
	tables[1].Listeners[0].Name = "renamed"
	r := newRig(t, tables[0])
	socket, kept := r.webSocket(), r.send("")
	var clients sync.WaitGroup
	var done atomic.Bool
	defer clients.Wait()
	defer done.Store(true)
	for _, url := range bothURLs() {
		clients.Go(func() {
			for !done.Load() {
				if got, err := r.try(http.MethodPost, url, "x"); err != nil || got.echoed.Body != "x" {
					t.Errorf("%s: %d, %v", url, got.status, err)
					return
				}
			}
		})
	}
	for i := range 200 {
		r.apply(tables[i%2])
		must(io.WriteString(kept, "GET / HTTP/1.1\r\nHost: app.test\r\n\r\n"))
		if got := kept.reply().echoed.Name; got != []string{"a", "b"}[i%2] || !socket.echoes() {
			t.Fatalf("change %d: answered by %q, or the WebSocket broke", i, got)
		}
	}
}

func probe(p *Proxy, path string) int {
	recorder := httptest.NewRecorder()
	p.AdminHandler().ServeHTTP(recorder, httptest.NewRequestWithContext(cancelledContext(), http.MethodGet, path, nil))
	return recorder.Code
}

func TestListenerThatFailsIsRetried(t *testing.T) {
	portInUse, plain := listenOnLoopback(t), listenOnLoopback(t)
	address := portInUse.Addr().String()
	p := New(Options{Logger: slog.New(slog.DiscardHandler), Listen: func(spec routing.Listener) ([]net.Listener, error) {
		if spec.Protocol == routing.HTTP {
			return []net.Listener{plain}, nil
		}
		socket, err := net.Listen("tcp", address)
		return []net.Listener{socket}, err
	}})
	defer func() { _ = p.Shutdown(cancelledContext()) }()
	expectProbes := func(ready int) {
		t.Helper()
		if got := [...]int{probe(p, "/healthz"), probe(p, "/readyz"), probe(p, "/pulse")}; got != [...]int{200, ready, ready} {
			t.Errorf("healthz, readyz and pulse are %v", got)
		}
	}
	expectProbes(503)
	table := tableTo(echo(t, "app"))
	if err := p.Apply(table); !errors.Is(err, syscall.EADDRINUSE) || !strings.Contains(err.Error(), "443") {
		t.Errorf("got %v", err)
	}
	expectProbes(503)
	r := &rig{t: t, addresses: map[uint16]string{80: plain.Addr().String()}}
	if got := r.send("GET / HTTP/1.0\r\nHost: app.test\r\n\r\n").reply(); got.echoed.Name != "app" {
		t.Errorf("the other listener answered %d", got.status)
	}
	address = "127.0.0.1:0"
	if err := p.Apply(table); err != nil {
		t.Error(err)
	}
	expectProbes(200)
	_ = p.Shutdown(cancelledContext())
	expectProbes(503)
	if err := p.Apply(table); !errors.Is(err, ErrShutDown) {
		t.Errorf("after Shutdown: %v", err)
	}
}

func TestListenerChangesProtocol(t *testing.T) {
	endpoint := echo(t, "app")
	r := newRig(t, tableTo(endpoint))
	socket, old := r.webSocket(), r.listeners[listenerKey{routing.HTTP, 80}].sockets[0]
	listen := r.listen
	r.listen = func(spec routing.Listener) ([]net.Listener, error) {
		if err := old.Close(); !errors.Is(err, net.ErrClosed) {
			t.Error("the port was still open when its successor was asked for")
		}
		return listen(spec)
	}
	table := tableTo(endpoint)
	table.Listeners[0].Protocol = routing.HTTPS
	r.apply(table)
	if got := r.get("https://app.test:80/"); got.echoed.Name != "app" || !socket.echoes() {
		t.Errorf("got %d, or the old listener's WebSocket broke", got.status)
	}
}

// blockingEndpoint starts an endpoint that signals arrived for each request, and answers once release is closed.
func blockingEndpoint(t *testing.T) (endpoint routing.Endpoint, arrived, release chan struct{}) {
	arrived, release = make(chan struct{}, 2), make(chan struct{})
	return endpointOf(t, func(w http.ResponseWriter, r *http.Request) {
		arrived <- struct{}{}
		select {
		case <-release:
			_, _ = io.WriteString(w, "finished")
		case <-r.Context().Done():
		}
	}), arrived, release
}

func TestShutdown(t *testing.T) {
	for _, mode := range []string{"drains", "cuts"} {
		t.Run(mode, func(t *testing.T) {
			slow, arrived, release := blockingEndpoint(t)
			table := tableTo(echo(t, "app"))
			table.Routes["slow"] = routeTo("/slow", "slow")
			table.Backends["slow"] = routing.Backend{Endpoints: []routing.Endpoint{slow}}
			before := runtime.NumGoroutine()
			r := newRig(t, table)
			socket, texts := r.webSocket(), make(chan string, 2)
			for _, url := range []string{"http://app.test/slow", "https://app.test/slow"} {
				go func() {
					got, err := r.try(http.MethodGet, url, "")
					if err != nil {
						got.text = "cut"
					}
					texts <- got.text
				}()
				<-arrived
			}
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			stopped := make(chan error, 1)
			go func() { stopped <- r.Shutdown(ctx) }()
			eventually(t, "Shutdown began", r.isStopping)

			want, wantErr := "finished", error(nil)
			if mode == "cuts" {
				want, wantErr = "cut", context.Canceled
				cancel()
			} else {
				close(release)
			}
			if a, b := <-texts, <-texts; a != want || b != want {
				t.Errorf("requests ended as %q and %q", a, b)
			}
			if mode == "drains" {
				if !socket.echoes() || len(stopped) > 0 {
					t.Error("Shutdown did not wait for the WebSocket")
				}
				_ = socket.Close()
			}
			if err := <-stopped; !errors.Is(err, wantErr) || socket.echoes() {
				t.Errorf("Shutdown returned %v, or left the WebSocket open", err)
			}
			eventually(t, "no goroutine is left", func() bool { return runtime.NumGoroutine() <= before })
		})
	}
}

func TestTheLivenessStreamEndsAtShutdown(t *testing.T) {
	r := newRig(t, tableTo())
	admin := httptest.NewServer(r.AdminHandler())
	defer admin.Close()
	response, err := (&http.Client{Timeout: hangTimeout}).Get(admin.URL + "/pulse")
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	if _, err := io.ReadFull(response.Body, make([]byte, 2)); err != nil {
		t.Fatal(err)
	}
	if err := r.Shutdown(t.Context()); err != nil {
		t.Fatal(err)
	}
	if _, err := io.ReadAll(response.Body); err != nil {
		t.Errorf("the liveness stream did not end cleanly: %v", err)
	}
}
