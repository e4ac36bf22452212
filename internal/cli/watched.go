package cli

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-lb/berth/internal/cluster/cache"
	"github.com/berth-lb/berth/internal/control/snapshot"
)

// watchIdle is how long the watches outlast the last read.
const watchIdle = time.Minute

// watched answers repeated reads of a cluster from watches, which spares the API server a list of everything each time.
type watched struct {
	mu      sync.Mutex
	current *watches
}

type watches struct {
	mirror  *cache.Cache
	full    atomic.Bool
	idle    *time.Timer
	cancel  context.CancelFunc
	running sync.WaitGroup
}

// read lists until the watches have caught up, since a watch that is refused would only wait.
func (w *watched) read(ctx context.Context, api client.WithWatch, namespace string) (*snapshot.World, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.current != nil && !w.current.idle.Reset(watchIdle) {
		w.drop()
	}
	if w.current != nil && w.current.full.Load() {
		return w.current.mirror.Snapshot(), nil
	}
	world, err := cache.Read(ctx, api, namespace)
	if err == nil && w.current == nil {
		ctx, cancel := context.WithCancel(logr.NewContext(context.WithoutCancel(ctx), logr.Discard()))
		started := &watches{mirror: cache.New(api, namespace, func() {}), idle: time.AfterFunc(watchIdle, cancel), cancel: cancel}
		started.running.Go(func() { started.mirror.Run(ctx) })
		started.running.Go(func() { started.full.Store(started.mirror.WaitUntilFull(ctx)) })
		w.current = started
	}
	return world, err
}

// stop ends the watches. The next read lists again.
func (w *watched) stop() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.drop()
}

func (w *watched) drop() {
	if w.current != nil {
		w.current.idle.Stop()
		w.current.cancel()
		w.current.running.Wait()
		w.current = nil
	}
}
