package judge

import (
	"net/netip"
	"time"
)

const (
	// MaxDark is how long a claim may stay Ready while its address is dark. It has no Slack, and no fault extends it.
	MaxDark = 15 * time.Second
	// leadsFor is how long one renewal of the lease shows that an operator can write status. The leader renews it every 2 s.
	leadsFor = 3 * time.Second
)

// Statuses is what one reading of the API server showed.
type Statuses struct {
	At time.Time
	// Ready names the claim or the Gateway that is Ready at each address.
	Ready map[netip.Addr]string
	// LeaseRenewed is when the leading operator last wrote to its lease.
	LeaseRenewed time.Time
}

// darkness is how long an address has been both Ready and unanswered.
type darkness struct {
	owner string
	since time.Time
	// counted is the part of that time in which an operator could have changed the status.
	counted time.Duration
}

// Reached notes that a backend answered a request to an address, which is therefore not dark.
func (j *Judge) Reached(address netip.Addr, at time.Time) {
	dark, ready := j.dark[address]
	if ready {
		j.dark[address] = darkness{owner: dark.owner, since: at}
	}
}

// Statuses judges a reading. Requests must go to an address for as long as readings show it Ready.
//
// No status can change while the API server is down or no operator leads. The lease shows both, since only a leader that
// reaches the API server renews it. So the count stops when renewals stop, and goes on from there when they resume.
func (j *Judge) Statuses(now Statuses) {
	before, wasDark := j.statuses, j.dark
	j.statuses, j.dark = now, map[netip.Addr]darkness{}
	led := Span{before.At, before.LeaseRenewed.Add(leadsFor)}
	for address, owner := range now.Ready {
		dark := wasDark[address]
		if dark.owner != owner {
			dark = darkness{owner: owner, since: now.At}
		}
		dark.counted += led.shared(Span{dark.since, now.At})
		j.dark[address] = dark
		if dark.counted > MaxDark {
			j.Broke(NotDark, now.At, owner+" at "+address.String(), "it is Ready, and no request has been answered since %s; the faults were %q",
				dark.since.Format(time.TimeOnly), j.faultsIn(Span{dark.since, now.At}))
		}
	}
}

// shared is the length of the time that is in both spans.
func (s Span) shared(other Span) time.Duration {
	if other.From.After(s.From) {
		s.From = other.From
	}
	if other.To.Before(s.To) {
		s.To = other.To
	}
	return max(0, s.To.Sub(s.From))
}
