package nginx

import (
	"context"
	"syscall"

	"github.com/berth-lb/berth/internal/base/wait"
	"github.com/berth-lb/berth/internal/dataplane/supervisor"
)

// This file finds single workers that have hung. The supervisor's watchdog would miss them, because any other worker
// can answer its pings.

// livenessReply is what a worker logs when its event loop handles SIGUSR1, the signal to reopen logs. That signal
// serves as a liveness check, because a request cannot be sent to a chosen worker.
const livenessReply = "reopening logs"

// killHungWorkers checks the workers until ctx ends, and kills each one that has hung. nginx starts a replacement.
func (w *workers) killHungWorkers(ctx context.Context, master *supervisor.Process) {
	for wait.For(ctx, supervisor.CheckInterval) {
		toSignal, hung := w.beginLivenessCheck()
		for _, pid := range toSignal {
			master.SignalChild(pid, syscall.SIGUSR1)
		}
		for _, pid := range hung {
			w.log.Error("an nginx worker has hung; killing it", "pid", pid)
			master.SignalChild(pid, syscall.SIGKILL)
		}
	}
}

// beginLivenessCheck counts one more unanswered check for every worker, and returns the workers to signal and to kill.
// A worker counts as hung only if another worker that accepts connections answered the last check. If none did, all may
// be short of CPU or waiting for one lock, and the supervisor checks nginx as a whole.
func (w *workers) beginLivenessCheck() (toSignal, hung []int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	missed := map[int]int{}
	anotherAnswered := false
	for _, each := range w.generations {
		for pid, accepting := range each.accepting {
			count, known := w.missed[pid]
			anotherAnswered = anotherAnswered || accepting && known && count == 0
			missed[pid] = count + 1
		}
	}
	for pid, count := range missed {
		if anotherAnswered && count > supervisor.HungAfter {
			hung = append(hung, pid)
			missed[pid] = 1
		} else {
			toSignal = append(toSignal, pid)
		}
	}
	w.missed = missed
	return toSignal, hung
}
