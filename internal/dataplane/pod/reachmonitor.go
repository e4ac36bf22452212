package pod

import (
	"context"
	"slices"
	"sync"

	"github.com/berth-lb/berth/internal/feed/handshake"
	"github.com/berth-lb/berth/internal/feed/reachapi"
)

// This file keeps testing whether this pod can connect to a sample of its endpoints. The result goes to the node's
// speaker on the liveness stream, the response to /pulse. Time is counted in ticks of handshake.Tick.

// idleTicks is for how many ticks the checks continue after the liveness stream was last read. A proxy that no speaker
// watches checks nothing.
const idleTicks = 60

// reachMonitor checks a sample of the table's endpoints for as long as a speaker reads the liveness stream.
type reachMonitor struct {
	endpoints *endpointIndex
	checks    *handshake.Monitor

	mu     sync.Mutex
	sample sample
	// ticksLeft counts down to when checks pause.
	ticksLeft int
}

func newReachMonitor(endpoints *endpointIndex, try handshake.Func) *reachMonitor {
	return &reachMonitor{endpoints: endpoints, checks: handshake.NewMonitor(try)}
}

// run checks endpoints until the context ends.
func (m *reachMonitor) run(ctx context.Context) {
	tick := 0
	m.checks.Run(ctx, func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		if tick%handshake.SettledTicks == 0 {
			m.resample()
		}
		tick++
		m.ticksLeft = max(m.ticksLeft-1, 0)
	})
}

func (m *reachMonitor) resample() {
	m.sample = nil
	if m.ticksLeft > 0 {
		m.sample = m.endpoints.sample()
	}
	m.checks.Watch(slices.Concat(m.sample...))
}

// current returns the next message of the liveness stream. Each call keeps the checks running for idleTicks more.
func (m *reachMonitor) current() reachapi.Status {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.ticksLeft = idleTicks
	return m.checks.Status(m.sample...)
}
