// Package handshake checks whether TCP endpoints can be reached, without the endpoints' programs seeing a connection.
// Proxies use it for their backends, and speakers use it for the pods of Services.
//
// Start with monitor.go, which repeats the checks and sums up their results. One check is Try, in try_linux.go.
//
// An endpoint is reached once several attempts in a row have succeeded, and unreachable once several in a row have
// failed. In both cases it is "settled". Any other endpoint is uncertain, and is tried more often.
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
	// Tick is the time between attempts on an endpoint whose state is uncertain.
	Tick = 250 * time.Millisecond
	// SettledTicks is the number of ticks between attempts on an endpoint that is known to be reachable or unreachable.
	SettledTicks = 4
	// AttemptsPerTick limits a monitor's work. If more endpoints than that are due, each is tried less often.
	AttemptsPerTick = 50
	// successesToSettle is how many attempts in a row must succeed before an endpoint counts as reached.
	successesToSettle = 8
	// failuresToSettle is how many attempts in a row must fail before an endpoint counts as unreachable. With 30%
	// packet loss each way one attempt in four fails, so ten fail in a row about once in a million.
	failuresToSettle = 10
)

// Func makes one attempt to connect, as Try does. It returns reachapi.Unknown if the attempt failed for a local cause.
type Func func(context.Context, netip.AddrPort) reachapi.Outcome

// Monitor tries a set of endpoints again and again, so that a node with no traffic knows as much as a busy one. It
// counts ticks and attempts rather than time. So a process that is short of CPU gets its results later, but gets no
// wrong results.
type Monitor struct {
	try Func

	mu      sync.Mutex
	targets map[netip.AddrPort]*target
}

// target is what the monitor knows of one endpoint.
type target struct {
	address netip.AddrPort
	// successes and failures count the latest attempts in a row that had that outcome. At least one of them is zero.
	successes, failures int
	// lastWasRefusal is true if the last failure was a refusal, which shows that packets reach the pod.
	lastWasRefusal bool
	// inFlight counts the attempts that have not ended yet.
	inFlight int
	// ticksIdle counts the ticks since the last attempt began.
	ticksIdle int
}

func (t *target) isReached() bool     { return t.successes >= successesToSettle }
func (t *target) isUnreachable() bool { return t.failures >= failuresToSettle }

// urgency returns how badly the endpoint needs another attempt. The endpoint is due when the result is at least
// SettledTicks, which takes an uncertain endpoint one tick. A reached endpoint counts as uncertain while an attempt is
// still in flight, because waiting for that attempt's timeout would delay the detection of a failure.
func (t *target) urgency() int {
	settled := t.isUnreachable() || (t.isReached() && t.inFlight == 0)
	if settled {
		return t.ticksIdle
	}
	return t.ticksIdle * SettledTicks
}

func (t *target) record(outcome reachapi.Outcome) {
	switch outcome {
	case reachapi.Unknown:
	case reachapi.Connected:
		t.successes = min(t.successes+1, successesToSettle)
		t.failures = 0
	default:
		t.successes = 0
		t.failures = min(t.failures+1, failuresToSettle)
		t.lastWasRefusal = outcome == reachapi.Refused
	}
}

// NewMonitor returns a monitor that watches nothing yet.
func NewMonitor(try Func) *Monitor { return &Monitor{try: try} }

// Watch replaces the set of endpoints to check. An endpoint that stays in the set keeps its results.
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
				t.inFlight--
				t.record(outcome)
			})
		}
	}
}

// takeDue returns the endpoints to try in this tick, the most urgent first, and counts their attempts as in flight.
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
		t.inFlight++
	}
	return due
}

// Status scores how many of the given endpoints are reached. Each team is worth the same number of points. Each
// argument lists one team's endpoints, and must not be empty. An endpoint that the monitor does not watch counts as
// uncertain.
func (m *Monitor) Status(teams ...[]netip.AddrPort) reachapi.Status {
	m.mu.Lock()
	defer m.mu.Unlock()
	status := reachapi.Status{Score: reachapi.Score{Teams: uint8(len(teams))}, CutOff: len(teams) > 0}
	for _, team := range teams {
		var atLeast, atMost int
		for _, address := range team {
			t := cmp.Or(m.targets[address], &target{})
			if t.isReached() {
				atLeast++
			}
			if !t.isUnreachable() {
				atMost++
			}
			status.CutOff = status.CutOff && t.isUnreachable() && !t.lastWasRefusal
		}
		// The lower bound is rounded down, and the upper bound is rounded up.
		status.AtLeast += uint8(atLeast * reachapi.TeamPoints / len(team))
		status.AtMost += uint8((atMost*reachapi.TeamPoints + len(team) - 1) / len(team))
	}
	return status
}
