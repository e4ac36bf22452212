package pod

import (
	"slices"
	"time"
)

// This file decides the steps of a drain, and stop.go carries them out. A stopping proxy alternates between accepting
// new clients and pausing them, until its requests have ended. It then leaves: the address moves to another node.

const (
	// maxPause is the longest that new clients go unanswered, and the shortest time between two pauses. A client
	// resends its SYN after 1 s and after 3 s, so one of those gets through.
	maxPause = 2500 * time.Millisecond
	// minDrainTimeout lets ordinary requests finish even with a drainTimeout of zero.
	minDrainTimeout = 600 * time.Millisecond
)

// drainStep is what a stopping proxy does with new clients.
type drainStep int

const (
	// accept serves new clients.
	accept drainStep = iota
	// pause leaves new clients unanswered, so that the active requests can finish.
	pause
	// leave ends the liveness stream. The address then moves, which cuts the remaining connections.
	leave
)

// activeWork is what a proxy is serving at one moment.
type activeWork struct {
	// startTimes holds the time at which each request or stream began.
	startTimes []time.Time
	// udpActive is true if a UDP listener received a datagram recently. A UDP session has no end to wait for, so the
	// drain waits for silence.
	udpActive bool
}

// drain decides when a stopping proxy gives up its address. It does no I/O and reads no clock.
//
// The address stays on the node during the drain, so the proxy must keep accepting. The proxy leaves once every
// request has ended or has run for the whole timeout. A steady stream of long connections would delay that for ever, so
// there is also a deadline, at twice the timeout.
type drain struct {
	timeout  time.Duration
	deadline time.Time
	step     drainStep
	// since is when the current step began.
	since time.Time
}

func newDrain(timeout time.Duration, now time.Time) *drain {
	return &drain{timeout: max(timeout, minDrainTimeout), deadline: now.Add(2 * timeout), since: now}
}

// next returns the step that the proxy should be in from now on.
func (d *drain) next(now time.Time, active activeWork) drainStep {
	step := d.choose(now, active)
	if step != d.step {
		d.step = step
		d.since = now
	}
	return step
}

func (d *drain) choose(now time.Time, active activeWork) drainStep {
	// Requests that have run for the whole timeout are no longer waited for.
	awaited := slices.DeleteFunc(slices.Clone(active.startTimes), func(began time.Time) bool { return now.Sub(began) >= d.timeout })
	overdue := !now.Before(d.deadline)
	stepAge := now.Sub(d.since)
	if d.step == pause {
		switch {
		case len(awaited) == 0:
			return leave
		case stepAge < maxPause:
			return pause
		case overdue:
			return leave
		}
		return accept
	}
	// A busy proxy is never idle unless it pauses. A pause is useless while some request has already run for longer
	// than a pause lasts.
	hasLongRequest := slices.ContainsFunc(awaited, func(began time.Time) bool { return now.Sub(began) >= maxPause })
	worthPausing := len(awaited) == 0 || !hasLongRequest && stepAge >= maxPause
	if overdue || worthPausing && !active.udpActive {
		return pause
	}
	return accept
}
