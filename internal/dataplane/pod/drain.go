package pod

import (
	"slices"
	"time"
)

const (
	// maxPause is the longest that new clients go unanswered, and the least time between two pauses.
	// A client sends its SYN again after 1 s and after 3 s, so one of those gets through.
	maxPause = 2500 * time.Millisecond
	// leastTimeout lets ordinary requests finish even with a drainTimeout of zero.
	leastTimeout = 600 * time.Millisecond
)

// drainStep is what a stopping proxy does with new clients.
type drainStep int

const (
	// accept serves new clients.
	accept drainStep = iota
	// pause leaves new clients unanswered, so that what is under way can run out.
	pause
	// leave ends the pulse, which moves the address and cuts what is left.
	leave
)

// work is what a proxy has under way.
type work struct {
	// begun has the times at which its requests and streams began.
	begun []time.Time
	// datagrams says that a UDP listener is in use. A UDP session has no end to wait for, so silence stands in for one.
	datagrams bool
}

// drain chooses the moment at which a stopping proxy leaves. It does no I/O and reads no clock.
//
// The address stays on the node until then, so the proxy must go on accepting. It leaves once everything under way has ended
// or has had the whole timeout. A steady stream of long connections would put that off for ever, so a second timeout is the limit.
type drain struct {
	timeout  time.Duration
	deadline time.Time
	step     drainStep
	since    time.Time
}

func newDrain(timeout time.Duration, now time.Time) *drain {
	return &drain{timeout: max(timeout, leastTimeout), deadline: now.Add(2 * timeout), since: now}
}

// next says what to do from now on.
func (d *drain) next(now time.Time, underWay work) drainStep {
	step := d.choose(now, underWay)
	if step != d.step {
		d.step, d.since = step, now
	}
	return step
}

func (d *drain) choose(now time.Time, underWay work) drainStep {
	awaited := slices.DeleteFunc(slices.Clone(underWay.begun), func(began time.Time) bool { return now.Sub(began) >= d.timeout })
	overdue, lasted := !now.Before(d.deadline), now.Sub(d.since)
	if d.step == pause {
		switch {
		case len(awaited) == 0:
			return leave
		case lasted < maxPause:
			return pause
		case overdue:
			return leave
		}
		return accept
	}
	// A busy proxy is never idle. A pause makes it so, unless some request is of the kind that lasts longer than a pause.
	long := slices.ContainsFunc(awaited, func(began time.Time) bool { return now.Sub(began) >= maxPause })
	worthPausing := len(awaited) == 0 || !long && lasted >= maxPause
	if overdue || worthPausing && !underWay.datagrams {
		return pause
	}
	return accept
}
