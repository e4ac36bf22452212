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
	// allowance is what a round is given besides its hold and its rest.
	allowance = 15 * time.Second
	briefHold = 5 * time.Second
	// longHold outlasts the time after which Kubernetes marks a silent node and its pods not ready.
	longHold = 75 * time.Second
	rest     = 30 * time.Second
	// maxPassing bounds the sites that come and go, since each runs two proxies.
	maxPassing = 2
)

// New draws a schedule. Faults come in passes, each of which has every chosen kind.
// With none chosen, the first pass has those that need no long hold, so that it fits in two minutes, and later ones have all.
func New(seed uint64, duration time.Duration, chosen []Fault) []Round {
	d := &dealer{random: rand.New(rand.NewPCG(seed, 0)), values: map[string]string{}}
	var rounds []Round
	var pass [][]kind
	first := true
	for at := time.Duration(0); at < duration; {
		round := Round{At: at}
		if len(rounds) > 0 && rounds[len(rounds)-1].Rest > 0 {
			round.Calm = append(round.Calm, d.change(Roll))
		}
		round.Calm = append(round.Calm, d.changes(3)...)
		if IsCalm(at, duration) {
			round.Calm = append(round.Calm, d.changes(5)...)
		} else {
			if len(pass) == 0 {
				pass = d.pass(chosen, first)
			}
			d.addFaults(&round, pass[0], first)
			pass = pass[1:]
			// Every run ends with a rest of its own.
			if len(pass) == 0 && at+allowance+round.Hold+rest < duration {
				round.Rest = rest
			}
			first = first && len(pass) > 0
		}
		rounds = append(rounds, round)
		at += allowance + round.Hold + round.Rest
	}
	return rounds
}

// IsCalm says that it is too late for faults. A run of ten minutes or more has none in its last sixth, since a restart would hide a leak.
func IsCalm(at, duration time.Duration) bool {
	return duration >= 10*time.Minute && at >= duration-duration/6
}

// dealer remembers what it has dealt, so that every change changes something.
type dealer struct {
	random  *rand.Rand
	actions []Action
	passing []Site
	values  map[string]string
	count   int
}

func pick[T Site | time.Duration | string](d *dealer, among []T) T {
	return among[d.random.IntN(len(among))]
}

func shuffled[S ~[]E, E kind | Action | []kind](d *dealer, deck S) S {
	d.random.Shuffle(len(deck), func(i, j int) { deck[i], deck[j] = deck[j], deck[i] })
	return deck
}

// pass pairs faults of the control plane with those of nodes, since failover must not need the former. The first pass pairs all that it can.
func (d *dealer) pass(chosen []Fault, first bool) [][]kind {
	var control, ofNodes []kind
	for _, k := range kindsOf(chosen) {
		switch {
		case first && len(chosen) == 0 && k.shortestHold > briefHold:
		case k.layer == ofControlPlane:
			control = append(control, k)
		default:
			ofNodes = append(ofNodes, k)
		}
	}
	control = shuffled(d, control)
	var rounds [][]kind
	for _, k := range shuffled(d, ofNodes) {
		if len(control) > 0 && k.layer == ofNode && (first || d.random.IntN(2) == 0) {
			rounds, control = append(rounds, []kind{control[0], k}), control[1:]
		} else {
			rounds = append(rounds, []kind{k})
		}
	}
	for _, k := range control {
		rounds = append(rounds, []kind{k})
	}
	return shuffled(d, rounds)
}

// addFaults gives a round its faults, with their target, their hold and the changes that they meet.
func (d *dealer) addFaults(round *Round, faults []kind, first bool) {
	round.Target, round.Hold = pick(d, Steady()), briefHold
	if !first {
		round.Hold = pick(d, []time.Duration{briefHold, briefHold, briefHold, 20 * time.Second, 20 * time.Second, longHold})
	}
	for _, k := range faults {
		round.Faults = append(round.Faults, k.fault)
		round.Hold = max(round.Hold, k.shortestHold)
		if k.provider != "" {
			round.Target = engineSite(k.provider)
		}
		if k.atOnce == AddClaim && len(d.passing) == maxPassing {
			round.Calm = append(round.Calm, d.removeOldest())
		}
		if k.atOnce != "" {
			round.AtOnce = append(round.AtOnce, d.change(k.atOnce))
		}
		if k.atOnce == Roll {
			round.Target = round.AtOnce[0].Site
		}
	}
	// A later change could undo the one that the fault needs.
	if len(round.AtOnce) == 0 && !slices.Contains(round.Faults, KillAPI) {
		round.During = d.changes(2)
	}
}

func (d *dealer) removeOldest() Change {
	oldest := d.passing[0]
	d.passing = d.passing[1:]
	return Change{Action: Remove, Site: oldest}
}

func (d *dealer) changes(count int) []Change {
	var changes []Change
	for range count {
		if len(d.actions) == 0 {
			d.actions = shuffled(d, []Action{AddClaim, AddGateway, Route, Route, Route, Route, Endpoints, Endpoints, Certificate, Certificate, BadRule, Intrude, EditPool})
		}
		action := d.actions[0]
		if (action == AddClaim || action == AddGateway) && len(d.passing) == maxPassing {
			changes = append(changes, d.removeOldest())
			continue
		}
		changes, d.actions = append(changes, d.change(action)), d.actions[1:]
	}
	return changes
}

func (d *dealer) change(action Action) Change {
	d.count++
	change := Change{Action: action, Site: pick(d, slices.DeleteFunc(Steady(), func(s Site) bool { return s.Gateway }))}
	var values []string
	switch action {
	case AddClaim, AddGateway:
		change.Site = Site{Tenant: change.Site.Tenant, Name: fmt.Sprint("passing-", d.count), Gateway: action == AddGateway}
		d.passing = append(d.passing, change.Site)
		return change
	case Route:
		change.Site = pick(d, append(Steady(), d.passing...))
		values = []string{Absent, strconv.Itoa(reply.FirstPort + 1), strconv.Itoa(reply.FirstPort + 2), strconv.Itoa(reply.FirstPort + 3)}
	case Endpoints:
		values = []string{Blue, Green}
	case Certificate:
		values = []string{strconv.Itoa(d.count + 1)}
	case EditPool:
		values = []string{Whole, Split}
	case Roll:
		values = []string{"60s", "50s"}
	default:
		values = []string{Absent, Present}
	}
	now := cmp.Or(d.values[change.Subject()], Initial(action))
	change.Value = pick(d, slices.DeleteFunc(values, func(value string) bool { return value == now }))
	d.values[change.Subject()] = change.Value
	return change
}
