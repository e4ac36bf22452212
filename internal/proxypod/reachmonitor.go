package proxypod

import (
	"context"
	"net/netip"
	"sync"
	"time"

	"github.com/berth-lb/berth/internal/reach"
)

const (
	// An endpoint in doubt is tried at every tick, and any other at every settledTicks.
	reachTick    = 250 * time.Millisecond
	settledTicks = 4
	// These are how many attempts in a row settle that an endpoint is reached, or is not.
	// With 30% loss each way one attempt in four fails, and so ten in a row about once in a million.
	successesToSettle = 8
	failuresToSettle  = 10
	// idleTicks is how long checks go on after the last pulse. A proxy that no speaker watches checks nothing.
	idleTicks = 60
)

// reachMonitor keeps trying a sample of the table's endpoints, so that an idle proxy knows as much as a busy one.
// It counts ticks and attempts, never time, so a proxy that is starved only learns later.
type reachMonitor struct {
	endpoints *endpointIndex
	// try returns reach.Unknown if the attempt failed for a local cause.
	try func(context.Context, netip.AddrPort) reach.Outcome

	mu      sync.Mutex
	sample  sample
	targets map[netip.AddrPort]*target
	// ticksLeft counts down to when checks pause.
	ticksLeft int
}

// target is what is known of one endpoint.
type target struct {
	// successes and failures count the latest attempts that ended alike, so one of them is zero.
	successes, failures int
	refuses             bool
	underWay, ticksIdle int
}

func (t *target) reached() bool     { return t.successes >= successesToSettle }
func (t *target) unreachable() bool { return t.failures >= failuresToSettle }

// due also holds for an endpoint whose last attempt is late, since waiting for its timeout would delay the verdict.
func (t *target) due() bool {
	settled := t.unreachable() || t.reached() && t.underWay == 0
	return !settled || t.ticksIdle >= settledTicks
}

func (t *target) note(outcome reach.Outcome) {
	switch outcome {
	case reach.Unknown:
	case reach.Connected:
		t.successes, t.failures = min(t.successes+1, successesToSettle), 0
	default:
		t.successes, t.failures = 0, min(t.failures+1, failuresToSettle)
		t.refuses = outcome == reach.Refused
	}
}

func newReachMonitor(endpoints *endpointIndex, try func(context.Context, netip.AddrPort) reach.Outcome) *reachMonitor {
	return &reachMonitor{endpoints: endpoints, try: try}
}

// run checks endpoints until the context ends.
func (m *reachMonitor) run(ctx context.Context) {
	var attempts sync.WaitGroup
	defer attempts.Wait()
	ticker := time.NewTicker(reachTick)
	defer ticker.Stop()
	for tick := 0; ; tick++ {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		if tick%settledTicks == 0 {
			m.resample()
		}
		for address, t := range m.takeDue() {
			attempts.Go(func() {
				outcome := m.try(ctx, address)
				m.mu.Lock()
				defer m.mu.Unlock()
				t.underWay--
				t.note(outcome)
			})
		}
	}
}

// resample keeps what is known of the endpoints that stay in the sample.
func (m *reachMonitor) resample() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.sample = nil
	if m.ticksLeft > 0 {
		m.sample = m.endpoints.sample()
	}
	before := m.targets
	m.targets = map[netip.AddrPort]*target{}
	for _, team := range m.sample {
		for _, address := range team {
			m.targets[address] = before[address]
			if before[address] == nil {
				m.targets[address] = &target{}
			}
		}
	}
}

func (m *reachMonitor) takeDue() map[netip.AddrPort]*target {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.ticksLeft = max(m.ticksLeft-1, 0)
	due := map[netip.AddrPort]*target{}
	for address, t := range m.targets {
		t.ticksIdle++
		if t.due() {
			t.ticksIdle = 0
			t.underWay++
			due[address] = t
		}
	}
	return due
}

// current is what the next beat of the pulse says. Asking for it keeps the checks going.
func (m *reachMonitor) current() reach.Pulse {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.ticksLeft = idleTicks
	pulse := reach.Pulse{Figure: reach.Figure{Teams: uint8(len(m.sample))}, CutOff: len(m.sample) > 0}
	for _, team := range m.sample {
		var atLeast, atMost int
		for _, address := range team {
			t := m.targets[address]
			if t.reached() {
				atLeast++
			}
			if !t.unreachable() {
				atMost++
			}
			pulse.CutOff = pulse.CutOff && t.unreachable() && !t.refuses
		}
		pulse.AtLeast += uint8(atLeast * reach.TeamPoints / len(team))
		pulse.AtMost += uint8((atMost*reach.TeamPoints + len(team) - 1) / len(team))
	}
	return pulse
}
