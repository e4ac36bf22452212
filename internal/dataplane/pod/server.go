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
	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/capability"
)

// server is the builtin proxy, or a stock program under supervision.
type server interface {
	Update(delta routing.Delta) error
	Retire()
	// FollowRequests returns a function that says when the requests under way began.
	FollowRequests() func(now time.Time) []time.Time
	Shutdown(ctx context.Context) error
	AdminHandler() http.Handler
	// Accepted grows whenever clients have connected.
	Accepted() uint64
}

type builtinServer struct {
	*builtin.Proxy
	front *entrance
	// limited means that the runtime has a memory limit, which follows the table.
	limited bool
}

func (b builtinServer) Update(delta routing.Delta) error {
	before, percent := b.RuntimeLimit(), b.GCPercent()
	err := b.Proxy.Update(delta)
	if b.GCPercent() != percent && os.Getenv("GOGC") == "" {
		debug.SetGCPercent(b.GCPercent())
	}
	// Setting it stops the world, so small changes add up first.
	if after := b.RuntimeLimit(); b.limited && after>>18 != before>>18 {
		debug.SetMemoryLimit(after)
	}
	return err
}

func (b builtinServer) Accepted() uint64 { return b.front.accepted.Load() }

type supervised struct {
	*supervisor.Supervisor
	provider capability.Provider
	table    *routing.Table
}

// Update restricts the table again, since it is the next provider's while a claim moves.
func (s *supervised) Update(delta routing.Delta) error {
	s.table = s.table.With(delta)
	restricted, _ := s.provider.Restrict(s.table)
	return s.Apply(restricted)
}

func newServer(options Options, front *entrance) (server, error) {
	if options.Provider == "builtin" || options.Provider == "" {
		return builtinServer{builtin.New(builtin.Options{Logger: options.Logger, Listen: front.listen, ListenUDP: front.listenUDP, MemoryLimit: options.MemoryLimit}), front, options.MemoryLimit > 0}, nil
	}
	capabilities, known := capability.Named(options.Provider)
	if !known {
		return nil, fmt.Errorf("provider %q is unknown; use builtin, nginx or traefik", options.Provider)
	}
	// A container that was killed leaves its engine's files.
	dir := filepath.Join(options.StateDir, "engine")
	if err := os.RemoveAll(dir); err != nil {
		return nil, err
	}
	if err := os.Mkdir(dir, 0o700); err != nil {
		return nil, err
	}
	return &supervised{supervisor.New(supervisor.Options{
		Driver: stock.Driver(options.Provider, options.EngineSettings), Logger: options.Logger, Dir: dir, Listen: front.listen, ListenUDP: front.listenUDP,
	}), capabilities, &routing.Table{}}, nil
}
