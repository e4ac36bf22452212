package judge

import (
	"net/netip"
	"time"
)

const (
	// MaxReadyOutage is how long a claim may stay Ready while its address answers no request. Neither Slack nor a fault
	// extends it.
	MaxReadyOutage = 15 * time.Second
	// renewalValidFor is how long after a renewal of the lease an operator is assumed able to write status. The leader
	// renews the lease every 2 s.
	renewalValidFor = 3 * time.Second
)

// Statuses is what one reading of the API server showed.
type Statuses struct {
	At time.Time
	// Ready names the claim or the Gateway that is Ready at each address.
	Ready map[netip.Addr]string
	// LeaseRenewed is when the leading operator last wrote to its lease.
	LeaseRenewed time.Time
}

// outage tracks how long an address has been Ready without answering a request.
type outage struct {
	owner string
	since time.Time
	// counted is the part of that time in which an operator could have changed the status.
	counted time.Duration
}

// RecordSuccess records that a backend answered a request to an address, which ends the address's outage.
func (j *Judge) RecordSuccess(address netip.Addr, at time.Time) {
	current, ready := j.outages[address]
	if ready {
		j.outages[address] = outage{owner: current.owner, since: at}
	}
}

// CheckStatuses records a breach for each address that has been Ready but unanswered for longer than MaxReadyOutage.
// The caller must send requests to an address for as long as it is Ready.
//
// No status can change while the API server is down or no operator leads. The lease shows both, since only a leader
// that reaches the API server renews it. So an outage's clock pauses when renewals stop, and continues when they
// resume.
func (j *Judge) CheckStatuses(now Statuses) {
	before, previous := j.statuses, j.outages
	j.statuses, j.outages = now, map[netip.Addr]outage{}
	leaderActive := Span{before.At, before.LeaseRenewed.Add(renewalValidFor)}
	for address, owner := range now.Ready {
		current := previous[address]
		if current.owner != owner {
			current = outage{owner: owner, since: now.At}
		}
		current.counted += leaderActive.overlapLength(Span{current.since, now.At})
		j.outages[address] = current
		if current.counted > MaxReadyOutage {
			j.RecordBreach(NoReadyOutage, now.At, owner+" at "+address.String(),
				"it is Ready, and no request has been answered since %s; the faults were %q",
				current.since.Format(time.TimeOnly), j.faultsIn(Span{current.since, now.At}))
		}
	}
}

// overlapLength returns the length of the time that is in both spans.
func (s Span) overlapLength(other Span) time.Duration {
	if other.From.After(s.From) {
		s.From = other.From
	}
	if other.To.Before(s.To) {
		s.To = other.To
	}
	return max(0, s.To.Sub(s.From))
}
