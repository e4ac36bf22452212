package supervisor

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// CheckInterval is the time between two checks of a program.
	CheckInterval = time.Second
	// HungAfter is how many checks in a row a program may miss. Checks are counted and not timed,
	// so time in which the whole container was throttled is not held against the program.
	HungAfter = 10
	// maxPings lets one request be lost in a hung worker while another is answered. More would only queue up in a busy program.
	maxPings = 2
)

var (
	errSilent       = errors.New("it answers no request")
	errNotAccepting = errors.New("it accepts none of the clients that wait on a listener")
)

// watchdog tells a program that has hung from one that is only busy.
//
// Its requests go to the program's private socket. On a listener they would wait behind all the clients of an
// overloaded program, or reach a backend. The listeners are judged by the clients that really come.
type watchdog struct {
	interval time.Duration
	ping     func(context.Context)
	backlogs []*backlog
}

// awaitHang returns why the program has hung, or nil once done is closed.
func (w watchdog) awaitHang(done <-chan struct{}) error {
	ctx, cancel := context.WithCancel(context.Background())
	var pings sync.WaitGroup
	defer pings.Wait()
	defer cancel()
	ticker := time.NewTicker(w.interval)
	defer ticker.Stop()
	var underWay, missed atomic.Int32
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
		if underWay.Load() < maxPings {
			underWay.Add(1)
			pings.Go(func() {
				w.ping(ctx)
				missed.Store(0)
				underWay.Add(-1)
			})
		}
	}
}
