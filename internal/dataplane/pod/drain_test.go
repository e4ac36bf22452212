package pod

import (
	"math/rand/v2"
	"testing"
	"time"
)

const forever = 100 * time.Hour

// client is one simulated request: when it arrives after the drain began, and how long it takes.
type client struct{ arrives, needs time.Duration }

type drainOutcome struct {
	left, longestPause time.Duration
	// cut has, for each client that the move cut, when it was accepted.
	cut []time.Duration
}

// simulateDrain runs a drain on a simulated clock. A client that meets a pause is accepted as soon as the pause ends.
func simulateDrain(timeout, datagramsUntil time.Duration, clients []client) drainOutcome {
	start := time.Unix(0, 0)
	plan, acceptedAt := newDrain(timeout, start), map[int]time.Duration{}
	var outcome drainOutcome
	var paused time.Duration
	for step := accept; step != leave; outcome.left += drainPoll {
		now := outcome.left
		underWay := activeWork{udpActive: now < datagramsUntil}
		outcome.cut = nil
		for i, each := range clients {
			at, accepted := acceptedAt[i]
			if !accepted && step == accept && each.arrives <= now {
				at, accepted, acceptedAt[i] = now, true, now
			}
			if accepted && now < at+each.needs {
				underWay.startTimes = append(underWay.startTimes, start.Add(at))
				outcome.cut = append(outcome.cut, at)
			}
		}
		step = plan.next(start.Add(now), underWay)
		paused += drainPoll
		if step != pause {
			paused = 0
		}
		outcome.longestPause = max(outcome.longestPause, paused)
	}
	outcome.left -= drainPoll
	return outcome
}

func steady(every, needs time.Duration) []client {
	var clients []client
	for at := time.Duration(0); at < 3*time.Minute; at += every {
		clients = append(clients, client{at, needs})
	}
	return clients
}

func TestWhenADrainEnds(t *testing.T) {
	const s = time.Second
	for name, each := range map[string]struct {
		timeout, datagramsUntil time.Duration
		clients                 []client
		// leaves is the earliest time at which the drain may end. It must end within a second of that.
		leaves time.Duration
		cuts   int
	}{
		"an idle proxy":               {timeout: 60 * s},
		"steady short requests":       {timeout: 60 * s, clients: steady(drainPoll, 3*drainPoll), leaves: 2 * s},
		"steady requests of 2 s":      {timeout: 60 * s, clients: steady(drainPoll, 2*s), leaves: 4 * s},
		"an endless WebSocket":        {timeout: 60 * s, clients: []client{{0, forever}}, leaves: 60 * s, cuts: 1},
		"an upload late in the drain": {timeout: 60 * s, clients: []client{{0, forever}, {55 * s, 40 * s}}, leaves: 95 * s, cuts: 1},
		"a late WebSocket":            {timeout: 60 * s, clients: []client{{0, 30 * s}, {20 * s, forever}}, leaves: 80 * s, cuts: 1},
		"an upload just before a pause": {
			timeout: 60 * s, clients: append(steady(drainPoll, 3*drainPoll), client{2 * s, 30 * s}), leaves: 32 * s},
		"steady WebSockets":        {timeout: 60 * s, clients: steady(10*s, forever), leaves: 122 * s, cuts: 13},
		"datagrams for some time":  {timeout: 60 * s, datagramsUntil: 70 * s, leaves: 70 * s},
		"datagrams all the time":   {timeout: 60 * s, datagramsUntil: forever, leaves: 120 * s},
		"no timeout":               {datagramsUntil: forever, clients: []client{{0, forever}}, cuts: 1},
		"no timeout, and requests": {clients: steady(drainPoll, 3*drainPoll)},
	} {
		got := simulateDrain(each.timeout, each.datagramsUntil, each.clients)
		if got.left < each.leaves || got.left >= each.leaves+s || len(got.cut) != each.cuts {
			t.Errorf("with %s the drain ended after %s and cut %d, want %s and %d", name, got.left, len(got.cut), each.leaves, each.cuts)
		}
	}
}

func TestADrainKeepsItsPromisesWhateverArrives(t *testing.T) {
	for seed := range uint64(500) {
		random := rand.New(rand.NewPCG(seed, 0))
		upTo := func(most time.Duration) time.Duration { return time.Duration(random.Int64N(int64(most))) }
		timeout := time.Duration(1+random.IntN(30)) * time.Second
		clients := []client{{0, upTo(2 * timeout)}}
		for range random.IntN(30) {
			clients = append(clients, client{upTo(3 * timeout), upTo(time.Second << random.IntN(8))})
		}
		got := simulateDrain(timeout, 0, clients)
		if got.longestPause > maxPause || got.left > 2*timeout+maxPause {
			t.Errorf("seed %d: with a timeout of %s the drain took %s, with a pause of %s", seed, timeout, got.left, got.longestPause)
		}
		for _, acceptedAt := range got.cut {
			if got.left-acceptedAt < timeout && got.left < 2*timeout {
				t.Errorf("seed %d: with a timeout of %s, a client that was accepted at %s was cut at %s", seed, timeout, acceptedAt, got.left)
			}
		}
	}
}
