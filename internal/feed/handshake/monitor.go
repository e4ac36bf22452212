// Package handshake checks the path to TCP endpoints, without their programs seeing a connection.
// Proxies use it for their backends, and speakers for the pods of Services. Start with Monitor.
package handshake

import (
	"cmp"
	"context"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/berth-lb/berth/internal/feed/reachapi"
)

const (
	// Tick is the time between attempts on an endpoint that is in doubt.
	Tick = 250 * time.Millisecond
	// SettledTicks is the number of ticks between attempts on any other endpoint.
	SettledTicks = 4
	// AttemptsPerTick bounds a monitor's work. With more endpoints than that, each is tried less often.
	AttemptsPerTick = 50
	// These are how many attempts in a row settle that an endpoint is reached, or is not.
	// With 30% loss each way one attempt in four fails, and so ten in a row about once in a million.
	successesToSettle = 8
	failuresToSettle  = 10
)

// Func makes one attempt, as Try does. It returns reach.Unknown if the attempt failed for a local cause.
type Func func(context.Context, netip.AddrPort) reachapi.Outcome

// Monitor keeps trying some endpoints, so that an idle node knows as much as a busy one.
// It counts ticks and attempts, never time, so a process that is starved only learns later.
type Monitor struct {
	try Func

	mu      sync.Mutex
	targets map[netip.AddrPort]*target
}

// target is what is known of one endpoint.
type target struct {
	address netip.AddrPort
	// successes and failures count the latest attempts that ended alike, so one of them is zero.
	successes, failures int
	refuses             bool
	underWay, ticksIdle int
}

func (t *target) reached() bool     { return t.successes >= successesToSettle }
func (t *target) unreachable() bool { return t.failures >= failuresToSettle }

// urgency reaches SettledTicks when the endpoint is due. An endpoint whose last attempt
// is late counts as in doubt, since waiting for its timeout would delay the verdict.
func (t *target) urgency() int {
	if t.unreachable() || t.reached() && t.underWay == 0 {
		return t.ticksIdle
	}
	return t.ticksIdle * SettledTicks
}

func (t *target) note(outcome reachapi.Outcome) {
	switch outcome {
	case reachapi.Unknown:
	case reachapi.Connected:
		t.successes, t.failures = min(t.successes+1, successesToSettle), 0
	default:
		t.successes, t.failures = 0, min(t.failures+1, failuresToSettle)
		t.refuses = outcome == reachapi.Refused
	}
}

// NewMonitor returns a monitor that watches nothing yet.
func NewMonitor(try Func) *Monitor { return &Monitor{try: try} }

// Watch replaces the endpoints. The monitor keeps what it knows of those that stay.
func (m *Monitor) Watch(endpoints []netip.AddrPort) {
	m.mu.Lock()
	defer m.mu.Unlock()
	before := m.targets
	m.targets = make(map[netip.AddrPort]*target, len(endpoints))
	for _, address := range endpoints {
		m.targets[address] = cmp.Or(before[address], &target{address: address})
	}
}

// Run checks the endpoints until the context ends. It calls onTick before each round of attempts.
func (m *Monitor) Run(ctx context.Context, onTick func()) {
	var attempts sync.WaitGroup
	defer attempts.Wait()
	ticker := time.NewTicker(Tick)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		onTick()
		for _, t := range m.takeDue() {
			attempts.Go(func() {
				outcome := m.try(ctx, t.address)
				m.mu.Lock()
				defer m.mu.Unlock()
				t.underWay--
				t.note(outcome)
			})
		}
	}
}

func (m *Monitor) takeDue() []*target {
	m.mu.Lock()
	defer m.mu.Unlock()
	var due []*target
	for _, t := range m.targets {
		t.ticksIdle++
		if t.urgency() >= SettledTicks {
			due = append(due, t)
		}
	}
	slices.SortFunc(due, func(a, b *target) int { return cmp.Compare(b.urgency(), a.urgency()) })
	due = due[:min(len(due), AttemptsPerTick)]
	for _, t := range due {
		t.ticksIdle = 0
		t.underWay++
	}
	return due
}

// Judge says how much of a sample is reached. The sample has at least one endpoint for each of its teams.
// An endpoint that the monitor does not watch is in doubt.
func (m *Monitor) Judge(teams ...[]netip.AddrPort) reachapi.Pulse {
	m.mu.Lock()
	defer m.mu.Unlock()
	pulse := reachapi.Pulse{Figure: reachapi.Figure{Teams: uint8(len(teams))}, CutOff: len(teams) > 0}
	for _, team := range teams {
		var atLeast, atMost int
		for _, address := range team {
			t := cmp.Or(m.targets[address], &target{})
			if t.reached() {
				atLeast++
			}
			if !t.unreachable() {
				atMost++
			}
			pulse.CutOff = pulse.CutOff && t.unreachable() && !t.refuses
		}
		pulse.AtLeast += uint8(atLeast * reachapi.TeamPoints / len(team))
		pulse.AtMost += uint8((atMost*reachapi.TeamPoints + len(team) - 1) / len(team))
	}
	return pulse
}
