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

// watchIdle is how long the watches keep running after the last read.
const watchIdle = time.Minute

// watchingReader serves the dashboard's repeated reads of a cluster from watches. That spares the API server a
// list of every object for each read.
type watchingReader struct {
	mu      sync.Mutex
	current *watches
}

// watches is a running cache of the cluster.
type watches struct {
	cache *cache.Cache
	// synced is true once the cache has caught up with the cluster.
	synced atomic.Bool
	// idle cancels the watches when nobody has read for watchIdle.
	idle    *time.Timer
	cancel  context.CancelFunc
	running sync.WaitGroup
}

// read returns a snapshot of the cluster, and starts the watches if they are not running. Until the watches have
// caught up, it lists the objects directly. A list returns an error if it is forbidden, whereas a watch would only
// keep retrying.
func (w *watchingReader) read(ctx context.Context, api client.WithWatch, namespace string) (*snapshot.Snapshot, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.current != nil && !w.current.idle.Reset(watchIdle) {
		w.stopLocked() // The idle timer has fired and cancelled the watches, so the cache is out of date.
	}
	if w.current != nil && w.current.synced.Load() {
		return w.current.cache.Snapshot(), nil
	}
	objects, err := cache.Read(ctx, api, namespace)
	if err == nil && w.current == nil {
		ctx, cancel := context.WithCancel(logr.NewContext(context.WithoutCancel(ctx), logr.Discard()))
		started := &watches{cache: cache.New(api, namespace, func() {}), idle: time.AfterFunc(watchIdle, cancel), cancel: cancel}
		started.running.Go(func() { started.cache.Run(ctx) })
		started.running.Go(func() { started.synced.Store(started.cache.WaitForSync(ctx)) })
		w.current = started
	}
	return objects, err
}

// stop ends the watches. The next read lists again.
func (w *watchingReader) stop() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.stopLocked()
}

// stopLocked ends the watches and waits for them. The caller holds w.mu.
func (w *watchingReader) stopLocked() {
	if w.current != nil {
		w.current.idle.Stop()
		w.current.cancel()
		w.current.running.Wait()
		w.current = nil
	}
}
