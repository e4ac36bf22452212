package nginx

import (
	"fmt"
	"log/slog"
	"slices"
	"testing"

	"github.com/berth-lb/berth/internal/dataplane/supervisor"
)

func TestAWorkerIsKilledOnlyWhenItAloneIsSilent(t *testing.T) {
	for _, c := range []struct {
		name string
		// answersEvery holds a number n for each of the workers 1 and 2. The worker answers every nth check.
		answersEvery [2]int
		want         []int
	}{
		{"one has hung", [2]int{1, 1000}, []int{2}},
		{"one is busy", [2]int{1, supervisor.HungAfter - 1}, nil},
		{"both are silent", [2]int{1000, 1000}, nil},
	} {
		w := newWorkers(slog.New(slog.DiscardHandler))
		w.generations = []*generation{{accepting: map[int]bool{1: true, 2: true}}}
		var killed []int
		for call := 1; call <= 2*supervisor.HungAfter; call++ {
			called, hung := w.beginLivenessCheck()
			killed = append(killed, hung...)
			for _, pid := range called {
				// The signal's handler writes this line even in a worker that is stuck in a loop.
				w.readLogLine(fmt.Appendf(nil, "2026/01/01 00:00:00 [notice] %d#0: signal 10 (SIGUSR1) received from 7, reopening logs", pid))
				if call%c.answersEvery[pid-1] == 0 {
					w.readLogLine(fmt.Appendf(nil, "2026/01/01 00:00:00 [notice] %d#0: reopening logs", pid))
				}
			}
		}
		if !slices.Equal(killed, c.want) {
			t.Errorf("%s: killed %v, want %v", c.name, killed, c.want)
		}
	}
}
