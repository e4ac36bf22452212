// Package judge holds what a soak saw to the invariants of docs/architecture.md. It does no I/O and reads no clock.
package judge

import (
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/berth-lb/berth/test/soak/schedule"
)

// Rule is a promise. The numbers are those of the invariants.
type Rule string

// The promises.
const (
	OneOwner     Rule = "1: an address has one load balancer"
	NoRenumber   Rule = "1: nothing is renumbered"
	ReusedLast   Rule = "1: a released address is reused last"
	OneHolder    Rule = "1: one node answers for an address"
	FaultCost    Rule = "2: a fault costs no more than is documented"
	HolderStays  Rule = "2: an address moves only when its holder fails"
	Recovers     Rule = "2: the cluster recovers"
	ReadyIsTrue  Rule = "3: Ready means served, with the current routes"
	NotDark      Rule = "3: no claim stays Ready for more than 15 s while its address is dark"
	Closed       Rule = "4: a route with a bad access rule is closed"
	AuthorIsTold Rule = "4: a bad object's author is told"
	NoDrop       Rule = "5: a change drops no request or connection"
	Isolation    Rule = "6: a tenant gets nothing of another's"
	UsersSpec    Rule = "7: Berth neither writes nor removes a user's object"
	QuietAtRest  Rule = "7: nothing is written at rest"
	NothingLeft  Rule = "7: what Berth creates it removes"
	NoLeak       Rule = "no goroutine, file or memory leaks"
)

const (
	// Slack is added to every documented time, for a lab that shares two cores and for the time between two looks.
	Slack = 3 * time.Second
	// takeUpdate is how long a proxy may lag while its claim stays Ready.
	takeUpdate = 3 * time.Second
	// Lag is how long a change may take to be served. An operator that is out of touch goes on feeding for 10 s.
	Lag = 10*time.Second + takeUpdate + Slack
)

// Breach is a broken promise. Repeats of it within one report are counted.
type Breach struct {
	Rule              Rule
	Subject, Evidence string
	At, Last          time.Time
	Count             int
}

func (b Breach) String() string {
	const clock = "15:04:05.000"
	text := fmt.Sprintf("%s BREACH of %q by %s: %s", b.At.Format(clock), b.Rule, b.Subject, b.Evidence)
	if b.Count > 1 {
		text += fmt.Sprintf(" (%d times, until %s)", b.Count, b.Last.Format(clock))
	}
	return text
}

// Span is a stretch of time.
type Span struct{ From, To time.Time }

func (s Span) overlaps(other Span) bool { return !s.From.After(other.To) && !other.From.After(s.To) }

func instant(at time.Time) Span { return Span{at, at} }

// Judge must be told of a fault or a change before it is shown what was seen meanwhile. It is shown each kind of sight in order of time.
type Judge struct {
	pool     []netip.Addr
	faults   []Fault
	rolls    map[string][]Span
	versions map[string][]version
	lan      map[netip.Addr]*answering
	numbered map[string][]netip.Addr
	owned    map[netip.Addr]string
	released map[netip.Addr]time.Time
	usual    map[string]Usage
	statuses Statuses
	dark     map[netip.Addr]darkness
	breaches []Breach
}

// New returns a judge of a run whose addresses come from the pool.
func New(pool []netip.Addr) *Judge {
	j := &Judge{
		pool: pool, rolls: map[string][]Span{}, versions: map[string][]version{}, lan: map[netip.Addr]*answering{},
		numbered: map[string][]netip.Addr{}, released: map[netip.Addr]time.Time{}, usual: map[string]Usage{},
	}
	for _, address := range pool {
		j.lan[address] = &answering{}
	}
	return j
}

// Suffered notes a fault.
func (j *Judge) Suffered(fault Fault) { j.faults = append(j.faults, fault) }

// Broke notes a breach.
func (j *Judge) Broke(rule Rule, at time.Time, subject, format string, args ...any) {
	for i := range j.breaches {
		if b := &j.breaches[i]; b.Rule == rule && b.Subject == subject {
			b.Count, b.Last = b.Count+1, at
			return
		}
	}
	j.breaches = append(j.breaches, Breach{Rule: rule, Subject: subject, Evidence: fmt.Sprintf(format, args...), At: at, Last: at, Count: 1})
}

// Report returns the breaches since the last report.
func (j *Judge) Report() []Breach {
	breaches := j.breaches
	j.breaches = nil
	return breaches
}

// excused says whether any fault allows something of an address at some time in a span.
func (j *Judge) excused(allows func(Fault, netip.Addr, Span) bool, address netip.Addr, span Span) bool {
	return slices.ContainsFunc(j.faults, func(f Fault) bool { return allows(f, address, span) })
}

// faultsIn lists the faults from which the cluster had yet to recover.
func (j *Judge) faultsIn(span Span) []schedule.Fault {
	var kinds []schedule.Fault
	for _, fault := range j.faults {
		if fault.whole().overlaps(span) {
			kinds = append(kinds, fault.Kind)
		}
	}
	return kinds
}

// due is when a change that was written at a time must have taken effect. A fault may hold it up until the cluster has recovered.
func (j *Judge) due(written time.Time) time.Time {
	due := written.Add(Lag)
	for _, fault := range j.faults {
		if fault.whole().overlaps(Span{written, written.Add(Lag)}) && fault.Settled.Add(Lag).After(due) {
			due = fault.Settled.Add(Lag)
		}
	}
	return due
}
