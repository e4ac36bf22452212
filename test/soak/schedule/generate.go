package schedule

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	"github.com/berth-lb/berth/test/echo/reply"
)

const (
	// roundOverhead is the time planned for a round besides its faults and its idle period.
	roundOverhead = 15 * time.Second
	shortFault    = 5 * time.Second
	// longFault is longer than Kubernetes takes to mark an unreachable node and its pods not ready.
	longFault = 75 * time.Second
	idleTime  = 30 * time.Second
	// maxTemporary limits the frontends that are added and removed during a run, since each runs two proxies.
	maxTemporary = 2
)

// New generates a schedule. Faults come in cycles, and each cycle has every chosen fault once. If no fault is chosen,
// the first cycle has only the short faults, so that it fits in two minutes, and later cycles have all faults.
func New(seed uint64, duration time.Duration, chosen []Fault) []Round {
	g := &generator{random: rand.New(rand.NewPCG(seed, 0)), values: map[string]string{}}
	var rounds []Round
	var cycle [][]faultSpec
	first := true
	for at := time.Duration(0); at < duration; {
		round := Round{At: at}
		if len(rounds) > 0 && rounds[len(rounds)-1].IdleTime > 0 {
			round.BeforeFaults = append(round.BeforeFaults, g.change(Roll))
		}
		round.BeforeFaults = append(round.BeforeFaults, g.changes(3)...)
		if IsTooLateForFaults(at, duration) {
			round.BeforeFaults = append(round.BeforeFaults, g.changes(5)...)
		} else {
			if len(cycle) == 0 {
				cycle = g.cycle(chosen, first)
			}
			g.addFaults(&round, cycle[0], first)
			cycle = cycle[1:]
			// Add an idle period after each cycle, unless the run is about to end with its own.
			if len(cycle) == 0 && at+roundOverhead+round.FaultDuration+idleTime < duration {
				round.IdleTime = idleTime
			}
			first = first && len(cycle) > 0
		}
		rounds = append(rounds, round)
		at += roundOverhead + round.FaultDuration + round.IdleTime
	}
	return rounds
}

// IsTooLateForFaults reports whether a round that starts at this time must have no faults. A run of ten minutes or more
// has no faults in its last sixth, since a restart would hide a leak.
func IsTooLateForFaults(at, duration time.Duration) bool {
	return duration >= 10*time.Minute && at >= duration-duration/6
}

// generator picks random changes and faults. It remembers each subject's value, so that every change sets a different
// value.
type generator struct {
	random    *rand.Rand
	actions   []Action
	temporary []Frontend
	values    map[string]string
	count     int
}

func pick[T Frontend | time.Duration | string](g *generator, among []T) T {
	return among[g.random.IntN(len(among))]
}

func shuffled[S ~[]E, E faultSpec | Action | []faultSpec](g *generator, items S) S {
	g.random.Shuffle(len(items), func(i, j int) { items[i], items[j] = items[j], items[i] })
	return items
}

// cycle returns the faults of one cycle, grouped by round. It pairs control plane faults with node faults, because
// failover must work without the control plane. The first cycle makes as many pairs as it can.
func (g *generator) cycle(chosen []Fault, first bool) [][]faultSpec {
	var control, ofNodes []faultSpec
	for _, k := range specsOf(chosen) {
		switch {
		case first && len(chosen) == 0 && k.minDuration > shortFault:
		case k.layer == ofControlPlane:
			control = append(control, k)
		default:
			ofNodes = append(ofNodes, k)
		}
	}
	control = shuffled(g, control)
	var rounds [][]faultSpec
	for _, k := range shuffled(g, ofNodes) {
		if len(control) > 0 && k.layer == ofNode && (first || g.random.IntN(2) == 0) {
			rounds = append(rounds, []faultSpec{control[0], k})
			control = control[1:]
		} else {
			rounds = append(rounds, []faultSpec{k})
		}
	}
	for _, k := range control {
		rounds = append(rounds, []faultSpec{k})
	}
	return shuffled(g, rounds)
}

// addFaults sets a round's faults, their target and duration, and the changes to make while they last.
func (g *generator) addFaults(round *Round, faults []faultSpec, first bool) {
	round.Target, round.FaultDuration = pick(g, Steady()), shortFault
	if !first {
		round.FaultDuration = pick(g, []time.Duration{shortFault, shortFault, shortFault, 20 * time.Second, 20 * time.Second, longFault})
	}
	for _, k := range faults {
		round.Faults = append(round.Faults, k.fault)
		round.FaultDuration = max(round.FaultDuration, k.minDuration)
		if k.provider != "" {
			round.Target = engineFrontend(k.provider)
		}
		if k.atOnce == AddClaim && len(g.temporary) == maxTemporary {
			round.BeforeFaults = append(round.BeforeFaults, g.removeOldest())
		}
		if k.atOnce != "" {
			round.AtOnce = append(round.AtOnce, g.change(k.atOnce))
		}
		if k.atOnce == Roll {
			round.Target = round.AtOnce[0].Frontend
		}
	}
	// A later change could undo the one that the fault needs.
	if len(round.AtOnce) == 0 && !slices.Contains(round.Faults, KillAPI) {
		round.During = g.changes(2)
	}
}

func (g *generator) removeOldest() Change {
	oldest := g.temporary[0]
	g.temporary = g.temporary[1:]
	return Change{Action: Remove, Frontend: oldest}
}

// changes returns count random changes. It takes actions from a shuffled list, so that every action occurs regularly.
func (g *generator) changes(count int) []Change {
	var changes []Change
	for range count {
		if len(g.actions) == 0 {
			g.actions = shuffled(g, []Action{
				AddClaim, AddGateway, Route, Route, Route, Route, Endpoints, Endpoints,
				Certificate, Certificate, BadRule, Intrude, EditPool,
			})
		}
		action := g.actions[0]
		if (action == AddClaim || action == AddGateway) && len(g.temporary) == maxTemporary {
			changes = append(changes, g.removeOldest())
			continue
		}
		changes = append(changes, g.change(action))
		g.actions = g.actions[1:]
	}
	return changes
}

// change picks a frontend and a new value for an action.
func (g *generator) change(action Action) Change {
	g.count++
	change := Change{Action: action, Frontend: pick(g, slices.DeleteFunc(Steady(), func(s Frontend) bool { return s.Gateway }))}
	var values []string
	switch action {
	case AddClaim, AddGateway:
		change.Frontend = Frontend{Tenant: change.Frontend.Tenant, Name: fmt.Sprint("passing-", g.count), Gateway: action == AddGateway}
		g.temporary = append(g.temporary, change.Frontend)
		return change
	case Route:
		change.Frontend = pick(g, append(Steady(), g.temporary...))
		values = []string{Absent, strconv.Itoa(reply.FirstPort + 1), strconv.Itoa(reply.FirstPort + 2), strconv.Itoa(reply.FirstPort + 3)}
	case Endpoints:
		values = []string{Blue, Green}
	case Certificate:
		values = []string{strconv.Itoa(g.count + 1)}
	case EditPool:
		values = []string{Whole, Split}
	case Roll:
		values = []string{"60s", "50s"}
	default:
		values = []string{Absent, Present}
	}
	now := cmp.Or(g.values[change.Subject()], Initial(action))
	change.Value = pick(g, slices.DeleteFunc(values, func(value string) bool { return value == now }))
	g.values[change.Subject()] = change.Value
	return change
}
