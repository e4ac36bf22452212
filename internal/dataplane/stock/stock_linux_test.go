package stock

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/berth-lb/berth/internal/dataplane/supervisor"
	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/test/contract"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func listen(t testing.TB) (net.Listener, uint16) {
	var config net.ListenConfig
	config.SetMultipathTCP(false)
	socket, err := config.Listen(t.Context(), "tcp4", "127.0.0.1:0")
	must(t, err)
	return socket, netip.MustParseAddrPort(socket.Addr().String()).Port()
}

func TestTheDashboardOutlivesAChangeThatTakesANewTraefik(t *testing.T) {
	t.Setenv("PATH", filepath.Dir(contract.Program(t, "traefik")))
	web, webPort := listen(t)
	free, dashboard := listen(t)
	must(t, free.Close())
	dir := t.TempDir()
	supervisor := supervisor.New(supervisor.Options{
		Driver: Driver("traefik", fmt.Sprintf(`{"dashboardPort":%d}`, dashboard)),
		Dir:    dir,
		Logger: slog.New(slog.NewTextHandler(t.Output(), nil)),
		Listen: func(routing.Listener) ([]net.Listener, error) { return []net.Listener{web}, nil },
	})
	t.Cleanup(func() { _ = supervisor.Shutdown(t.Context()) }) // That has ended, so this cuts.
	for _, name := range []string{"first", "second"} {
		must(t, supervisor.Apply(&routing.Table{
			Frontend: routing.Frontend{Listeners: []routing.Listener{{Name: name, Protocol: routing.HTTP, Port: webPort}}},
		}))
	}
	// The first Traefik's folder goes when it has exited.
	tick := time.NewTicker(10 * time.Millisecond)
	defer tick.Stop()
	for deadline := time.Now().Add(2 * time.Minute); ; <-tick.C {
		folders, err := os.ReadDir(dir)
		must(t, err)
		if len(folders) == 1 {
			break
		} else if time.Now().After(deadline) {
			t.Fatalf("the folders are %v, want one", folders)
		}
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, fmt.Sprintf("http://127.0.0.1:%d/dashboard/", dashboard), nil)
	must(t, err)
	response, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request)
	must(t, err)
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		t.Errorf("the dashboard answered %s", response.Status)
	}
}
