package nginx

import (
	"context"
	"syscall"

	"github.com/berth-lb/berth/internal/base/wait"
	"github.com/berth-lb/berth/internal/dataplane/supervisor"
)

// A request cannot be sent to a chosen worker, so a worker that hangs beside healthy ones is found in another way.
// A worker that gets the signal to reopen its logs writes rollCallAnswer to the log, once its event loop comes round.
const rollCallAnswer = "reopening logs"

// watch kills each worker that has hung, until the context ends. nginx starts another in its place.
func (w *workers) watch(ctx context.Context, master *supervisor.Process) {
	for wait.For(ctx, supervisor.CheckInterval) {
		called, hung := w.rollCall()
		for _, pid := range called {
			master.SignalChild(pid, syscall.SIGUSR1)
		}
		for _, pid := range hung {
			w.log.Error("an nginx worker has hung; killing it", "pid", pid)
			master.SignalChild(pid, syscall.SIGKILL)
		}
	}
}

// rollCall counts a call for every worker. A worker has hung only if another that accepts connections answered the last call.
// If none did, they may all be starved or wait for the same lock, and the supervisor judges nginx as a whole.
func (w *workers) rollCall() (called, hung []int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	missed := map[int]int{}
	anyServes := false
	for _, each := range w.generations {
		for pid, accepting := range each.accepting {
			count, known := w.missed[pid]
			anyServes = anyServes || accepting && known && count == 0
			missed[pid] = count + 1
		}
	}
	for pid, count := range missed {
		if anyServes && count > supervisor.HungAfter {
			hung = append(hung, pid)
			missed[pid] = 1
		} else {
			called = append(called, pid)
		}
	}
	w.missed = missed
	return called, hung
}
