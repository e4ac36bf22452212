package supervisor

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// CheckInterval is the time between two checks of an engine.
	CheckInterval = time.Second
	// HungAfter is how many checks in a row an engine may miss. Checks are counted and not timed, so time in which the
	// whole container was throttled does not count.
	HungAfter = 10
	// maxPings is the most pings at a time. With two, one can be stuck in a hung worker while the other is answered.
	// More would only queue up in a busy engine.
	maxPings = 2
)

var (
	errSilent       = errors.New("the engine answers no request")
	errNotAccepting = errors.New("the engine accepts none of the connections that wait on a listener")
)

// watchdog distinguishes an engine that has hung from one that is only busy.
//
// The watchdog's pings go to the engine's private socket. On a listener they would wait behind the clients of an overloaded
// engine, or reach a backend. So the listeners are checked by watching whether real clients are accepted.
type watchdog struct {
	interval time.Duration
	ping     func(context.Context)
	backlogs []*backlog
}

// awaitHang returns why the engine has hung, or nil once done is closed.
func (w watchdog) awaitHang(done <-chan struct{}) error {
	ctx, cancel := context.WithCancel(context.Background())
	var pings sync.WaitGroup
	defer pings.Wait()
	defer cancel()
	ticker := time.NewTicker(w.interval)
	defer ticker.Stop()
	var activePings, missed atomic.Int32
	for {
		select {
		case <-done:
			return nil
		case <-ticker.C:
		}
		if missed.Add(1) > HungAfter {
			return errSilent
		}
		for _, queue := range w.backlogs {
			if queue.stalled() {
				return errNotAccepting
			}
		}
		if activePings.Load() < maxPings {
			activePings.Add(1)
			pings.Go(func() {
				w.ping(ctx)
				missed.Store(0)
				activePings.Add(-1)
			})
		}
	}
}
