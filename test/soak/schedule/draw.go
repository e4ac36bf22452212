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

// New draws a schedule. Faults come in passes, each of which has every kind; the first fits in two minutes.
func New(seed uint64, duration time.Duration) []Round {
	d := &dealer{random: rand.New(rand.NewPCG(seed, 0)), values: map[string]string{}}
	var rounds []Round
	var pass [][]Fault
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
				pass = d.pass(first)
			}
			round.Faults, pass = pass[0], pass[1:]
			round.Target, round.Hold = pick(d, Steady()), briefHold
			if !first {
				round.Hold = pick(d, []time.Duration{briefHold, briefHold, briefHold, 20 * time.Second, 20 * time.Second, longHold})
			}
			if !slices.Contains(round.Faults, KillAPI) {
				round.During = d.changes(2)
			}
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

func shuffled[S ~[]E, E Fault | Action | []Fault](d *dealer, deck S) S {
	d.random.Shuffle(len(deck), func(i, j int) { deck[i], deck[j] = deck[j], deck[i] })
	return deck
}

// pass pairs faults of the control plane with those of nodes, since failover must not need the former. The first pass pairs all that it can.
func (d *dealer) pass(first bool) [][]Fault {
	control := shuffled(d, controlFaults())
	var rounds [][]Fault
	for _, fault := range shuffled(d, nodeFaults()) {
		if len(control) > 0 && (first || d.random.IntN(2) == 0) {
			rounds, control = append(rounds, []Fault{control[0], fault}), control[1:]
		} else {
			rounds = append(rounds, []Fault{fault})
		}
	}
	for _, fault := range control {
		rounds = append(rounds, []Fault{fault})
	}
	return shuffled(d, rounds)
}

func (d *dealer) changes(count int) []Change {
	var changes []Change
	for range count {
		if len(d.actions) == 0 {
			d.actions = shuffled(d, []Action{AddClaim, AddGateway, Route, Route, Route, Route, Endpoints, Endpoints, Certificate, Certificate, BadRule, Intrude, EditPool})
		}
		action := d.actions[0]
		if (action == AddClaim || action == AddGateway) && len(d.passing) == maxPassing {
			changes, d.passing = append(changes, Change{Action: Remove, Site: d.passing[0]}), d.passing[1:]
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
