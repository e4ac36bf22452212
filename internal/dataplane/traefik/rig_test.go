package traefik

import (
	"context"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/berth-lb/berth/internal/dataplane/supervisor"
	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/test/contract"
)

// rig is real Traefik with one HTTP listener, which has two sockets.
type rig struct {
	*supervisor.Supervisor
	dir       string
	addresses []string

	mu      sync.Mutex
	log     strings.Builder
	current *instance
}

func newRig(t *testing.T, settings Settings) *rig {
	r := &rig{dir: t.TempDir()}
	start := Driver(contract.Program(t, "traefik"), settings)
	sockets := []net.Listener{listen(t), listen(t)}
	r.addresses = []string{sockets[0].Addr().String(), sockets[1].Addr().String()}
	r.Supervisor = supervisor.New(supervisor.Options{
		Dir: r.dir, Logger: slog.New(slog.NewTextHandler(r, nil)), AccessLog: io.Discard,
		Listen: func(routing.Listener) ([]net.Listener, error) { return sockets, nil },
		Driver: func(ctx context.Context, launch supervisor.Launch, table *routing.Table) (supervisor.Instance, error) {
			started, err := start(ctx, launch, table)
			r.current, _ = started.(*instance)
			return started, err
		},
	})
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), 20*time.Second)
		defer cancel()
		must(t, r.Shutdown(ctx))
		if log := r.logged(); t.Failed() {
			t.Log(log[max(0, len(log)-4000):])
		}
	})
	return r
}

func (r *rig) Write(p []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.log.Write(p)
}

func (r *rig) logged() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.log.String()
}

func listen(t *testing.T) net.Listener {
	var config net.ListenConfig
	config.SetMultipathTCP(false) // As in a pod: such a socket takes no filter.
	listener, err := config.Listen(t.Context(), "tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { listener.Close() })
	return listener
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// echo answers with the path and one header that it got.
func echo(t *testing.T) routing.Backend {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Seen-Path", r.RequestURI)
		w.Header()["Seen-Text"] = r.Header["Text"]
	}))
	t.Cleanup(server.Close)
	return routing.Backend{Endpoints: []routing.Endpoint{{Address: netip.MustParseAddrPort(server.Listener.Addr().String())}}}
}

func tableOf(backend routing.Backend, routes ...routing.Route) *routing.Table {
	table := &routing.Table{Routes: map[string]routing.Route{}, Backends: map[string]routing.Backend{"echo": backend}}
	table.Listeners = []routing.Listener{{Name: "http", Protocol: routing.HTTP, Port: 80}}
	for _, route := range routes {
		table.Routes[route.Key()] = route
	}
	return table
}

func routeTo(host string, kind routing.PathType, path string, filters ...routing.Filter) routing.Route {
	return routing.Route{
		Host:     host,
		Path:     routing.PathMatch{Type: kind, Value: path},
		Backends: []routing.WeightedBackend{{Name: "echo", Weight: 1}},
		Filters:  filters,
	}
}

type answer struct {
	status int
	header http.Header
	body   string
}

// fetch uses a new connection, and never a second.
func fetch(method, address, host, path string) (answer, error) {
	request, err := http.NewRequest(method, "http://"+address+path, nil)
	if err != nil {
		return answer{}, err
	}
	request.Host = host
	response, err := (&http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: time.Minute}).Do(request)
	if err != nil {
		return answer{}, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return answer{response.StatusCode, response.Header, string(body)}, err
}

func expect(t *testing.T, status int, address, host, path string) answer {
	t.Helper()
	got, err := fetch(http.MethodGet, address, host, path)
	must(t, err)
	if got.status != status {
		t.Errorf("%s%s: status %d, want %d", host, path, got.status, status)
	}
	return got
}
