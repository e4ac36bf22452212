// Package judge checks what test/soak observed against the invariants of docs/architecture.md. It does no I/O and reads
// no clock. Start in judge.go. faults.go says what each fault excuses, and each other file checks one kind of
// observation.
package judge

import (
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/berth-lb/berth/test/soak/schedule"
)

// Rule is a guarantee that Berth makes. Its text starts with the number of the invariant.
type Rule string

// The rules that the judge checks.
const (
	OneOwner      Rule = "1: an address has one load balancer"
	NoRenumber    Rule = "1: nothing is renumbered"
	ReusedLast    Rule = "1: a released address is reused last"
	OneHolder     Rule = "1: one node answers for an address"
	FaultCost     Rule = "2: a fault costs no more than is documented"
	HolderStays   Rule = "2: an address moves only when its holder fails"
	Recovers      Rule = "2: the cluster recovers"
	ReadyIsTrue   Rule = "3: Ready means served, with the current routes"
	NoReadyOutage Rule = "3: no claim stays Ready for more than 15 s while its address does not answer"
	Closed        Rule = "4: a route with a bad access rule is closed"
	AuthorIsTold  Rule = "4: a bad object's author is told"
	NoDrop        Rule = "5: a change drops no request or connection"
	Isolation     Rule = "6: a tenant gets nothing of another's"
	UsersSpec     Rule = "7: Berth neither writes nor removes a user's object"
	NoIdleWrites  Rule = "7: nothing is written at rest"
	NothingLeft   Rule = "7: what Berth creates it removes"
	NoLeak        Rule = "no goroutine, file or memory leaks"
)

const (
	// Slack is added to every documented time. It allows for a lab that shares two cores, and for the time between
	// observations.
	Slack = 3 * time.Second
	// maxProxyLag is how long a proxy may lag while its claim stays Ready.
	maxProxyLag = 3 * time.Second
	// Lag is how long a change may take to be served. An operator that has lost the API server keeps feeding proxies
	// for 10 s.
	Lag = 10*time.Second + maxProxyLag + Slack
)

// Breach is a violation of a Rule. Repeats for the same rule and subject within one report increase Count.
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

// Judge collects breaches. Record a fault or a change before checking anything that was observed while it lasted. Pass
// each kind of observation in order of time.
type Judge struct {
	pool           []netip.Addr
	faults         []Fault
	rolls          map[string][]Span
	versions       map[string][]version
	lan            map[netip.Addr]*lanState
	addressesByUID map[string][]netip.Addr
	owned          map[netip.Addr]string
	released       map[netip.Addr]time.Time
	baseline       map[string]Usage
	statuses       Statuses
	outages        map[netip.Addr]outage
	breaches       []Breach
}

// New returns a judge of a run whose addresses come from the pool.
func New(pool []netip.Addr) *Judge {
	j := &Judge{
		pool: pool, rolls: map[string][]Span{}, versions: map[string][]version{}, lan: map[netip.Addr]*lanState{},
		addressesByUID: map[string][]netip.Addr{}, released: map[netip.Addr]time.Time{}, baseline: map[string]Usage{},
	}
	for _, address := range pool {
		j.lan[address] = &lanState{}
	}
	return j
}

// RecordFault records a fault that has been injected and repaired.
func (j *Judge) RecordFault(fault Fault) { j.faults = append(j.faults, fault) }

// RecordBreach records a breach, or counts it if it repeats an earlier breach.
func (j *Judge) RecordBreach(rule Rule, at time.Time, subject, format string, args ...any) {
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

// isExcused reports whether allows is true of any recorded fault, for this address and span.
func (j *Judge) isExcused(allows func(Fault, netip.Addr, Span) bool, address netip.Addr, span Span) bool {
	return slices.ContainsFunc(j.faults, func(f Fault) bool { return allows(f, address, span) })
}

// faultsIn lists the faults that were active during a span. A fault is active until the cluster has recovered from it.
func (j *Judge) faultsIn(span Span) []schedule.Fault {
	var kinds []schedule.Fault
	for _, fault := range j.faults {
		if fault.activeSpan().overlaps(span) {
			kinds = append(kinds, fault.Kind)
		}
	}
	return kinds
}

// deadline returns when a change must have taken effect, given when it was written. A fault extends the deadline until
// Lag after the cluster has recovered.
func (j *Judge) deadline(written time.Time) time.Time {
	due := written.Add(Lag)
	for _, fault := range j.faults {
		if fault.activeSpan().overlaps(Span{written, written.Add(Lag)}) && fault.Recovered.Add(Lag).After(due) {
			due = fault.Recovered.Add(Lag)
		}
	}
	return due
}
