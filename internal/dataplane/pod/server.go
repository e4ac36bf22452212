package pod

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"runtime/debug"
	"time"

	"github.com/berth-lb/berth/internal/dataplane/builtin"
	"github.com/berth-lb/berth/internal/dataplane/stock"
	"github.com/berth-lb/berth/internal/dataplane/supervisor"
	"github.com/berth-lb/berth/internal/feed/trafficapi"
	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/capability"
)

// server is the builtin proxy, or a supervised nginx or Traefik.
type server interface {
	Update(delta routing.Delta) error
	// Retire makes the server close each connection after its next response. The server keeps accepting.
	Retire()
	// FollowRequests returns a function that lists the start times of the active requests.
	FollowRequests() func(now time.Time) []time.Time
	Shutdown(ctx context.Context) error
	AdminHandler() http.Handler
	// Traffic returns what the server has counted since the last call.
	Traffic(ctx context.Context) trafficapi.Report
	// Accepted grows whenever clients have connected.
	Accepted() uint64
}

type builtinServer struct {
	*builtin.Proxy
	listeners *listenerSet
	// hasMemoryLimit is true if the Go runtime has a memory limit, which Update adjusts to the table's size.
	hasMemoryLimit bool
}

func (b builtinServer) Update(delta routing.Delta) error {
	before := b.RuntimeLimit()
	percent := b.GCPercent()
	err := b.Proxy.Update(delta)
	if b.GCPercent() != percent && os.Getenv("GOGC") == "" {
		debug.SetGCPercent(b.GCPercent())
	}
	// Setting the limit pauses all goroutines, so it is set only when it crosses a multiple of 256 KiB.
	if after := b.RuntimeLimit(); b.hasMemoryLimit && after>>18 != before>>18 {
		debug.SetMemoryLimit(after)
	}
	return err
}

func (b builtinServer) Accepted() uint64 { return b.listeners.accepted.Load() }

// supervised adapts a supervisor, which takes whole tables, to the server interface.
type supervised struct {
	*supervisor.Supervisor
	provider capability.Provider
	table    *routing.Table
}

// Update applies a change, restricted to what this provider supports. The operator restricts tables too, but while a
// claim changes provider it does so for the new provider.
func (s *supervised) Update(delta routing.Delta) error {
	s.table = s.table.With(delta)
	restricted, _ := s.provider.Restrict(s.table)
	return s.Apply(restricted)
}

func newServer(options Options, listeners *listenerSet) (server, error) {
	if options.Provider == "builtin" || options.Provider == "" {
		proxy := builtin.New(builtin.Options{
			Logger:      options.Logger,
			Listen:      listeners.listen,
			ListenUDP:   listeners.listenUDP,
			MemoryLimit: options.MemoryLimit,
		})
		return builtinServer{Proxy: proxy, listeners: listeners, hasMemoryLimit: options.MemoryLimit > 0}, nil
	}
	capabilities, known := capability.Named(options.Provider)
	if !known {
		return nil, fmt.Errorf("provider %q is unknown; use builtin, nginx or traefik", options.Provider)
	}
	// A container that was killed leaves its engine's files behind, so remove them.
	dir := filepath.Join(options.StateDir, "engine")
	if err := os.RemoveAll(dir); err != nil {
		return nil, err
	}
	if err := os.Mkdir(dir, 0o700); err != nil {
		return nil, err
	}
	return &supervised{supervisor.New(supervisor.Options{
		Driver:    stock.Driver(options.Provider, options.EngineSettings),
		Logger:    options.Logger,
		Dir:       dir,
		Listen:    listeners.listen,
		ListenUDP: listeners.listenUDP,
	}), capabilities, &routing.Table{}}, nil
}
