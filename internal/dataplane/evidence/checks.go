package evidence

import (
	"cmp"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/berth-lb/berth/internal/feed/reachapi"
	"github.com/berth-lb/berth/internal/feed/trafficapi"
)

// This file decides when to check each endpoint. A check is the first half of a TCP handshake, which the endpoint's
// program does not see. Time is counted in ticks.

const (
	tick = 250 * time.Millisecond
	// checksPerTick limits the work, and the size of a report. With more endpoints than that allows, each is checked less often.
	checksPerTick = 25

	// These are the times between two checks of an endpoint that works, and of one that fails.
	workingTicks = int(15 * time.Second / tick)
	failingTicks = int(trafficapi.Interval / tick)
	// failuresToReport is how many checks in a row must fail, so that one lost packet is not reported.
	failuresToReport = 2
)

// checks is the schedule of checks, with the results that have not been reported yet. It is safe for concurrent use.
type checks struct {
	mu sync.Mutex
	// now is the current tick.
	now       int
	watched   []netip.AddrPort
	endpoints map[netip.AddrPort]*schedule
	results   map[netip.AddrPort]reachapi.Outcome
}

// schedule is the state of one endpoint.
type schedule struct {
	// due is the tick from which the next check may begin.
	due      int
	running  bool
	failures int
}

// watch replaces the set of endpoints. An endpoint that stays keeps its schedule.
func (c *checks) watch(addresses []netip.AddrPort) {
	c.mu.Lock()
	defer c.mu.Unlock()
	isSameSlice := len(addresses) == len(c.watched) && (len(addresses) == 0 || &addresses[0] == &c.watched[0])
	if isSameSlice {
		return
	}
	c.watched = addresses
	earlier := c.endpoints
	c.endpoints = make(map[netip.AddrPort]*schedule, len(addresses))
	for _, address := range addresses {
		c.endpoints[address] = earlier[address]
		if c.endpoints[address] == nil {
			// A new endpoint counts as long overdue, so that it goes before most others when many are due.
			c.endpoints[address] = &schedule{due: c.now - workingTicks}
		}
	}
}

// nextTick returns the endpoints to check now, the most overdue first. The caller must call record for each.
func (c *checks) nextTick() []netip.AddrPort {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.now++
	type dueCheck struct {
		address netip.AddrPort
		*schedule
	}
	// Only the first checksPerTick are kept while the loop runs, because thousands may be due.
	var due []dueCheck
	for address, s := range c.endpoints {
		if s.running || s.due > c.now {
			continue
		}
		at, _ := slices.BinarySearchFunc(due, s.due+1, func(each dueCheck, tick int) int { return cmp.Compare(each.due, tick) })
		if at < checksPerTick {
			due = slices.Insert(due, at, dueCheck{address, s})
			due = due[:min(len(due), checksPerTick)]
		}
	}
	var addresses []netip.AddrPort
	for _, each := range due {
		each.running = true
		addresses = append(addresses, each.address)
	}
	return addresses
}

// record stores the result of a check, and schedules the endpoint's next check.
func (c *checks) record(address netip.AddrPort, outcome reachapi.Outcome) {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := c.endpoints[address]
	if s == nil {
		return // The endpoint has left the route table.
	}
	s.running = false
	switch outcome {
	case reachapi.Unknown:
		s.due = c.now + workingTicks
		return
	case reachapi.Connected:
		s.failures = 0
		s.due = c.now + workingTicks
	default:
		s.failures++
		if s.failures < failuresToReport {
			return // The check is still due, so it is repeated at the next tick.
		}
		s.due = c.now + failingTicks
	}
	if c.results == nil {
		c.results = map[netip.AddrPort]reachapi.Outcome{}
	}
	c.results[address] = outcome
}

// takeResults returns the results since the last call.
func (c *checks) takeResults() map[netip.AddrPort]reachapi.Outcome {
	c.mu.Lock()
	defer c.mu.Unlock()
	results := c.results
	c.results = nil
	return results
}

// repeatAfterFailures makes a check due for each endpoint at which a request has just failed.
func (c *checks) repeatAfterFailures(samples map[trafficapi.RouteID]trafficapi.Sample) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, sample := range samples {
		if sample.Failure == nil {
			continue
		}
		if s := c.endpoints[sample.Failure.Endpoint]; s != nil {
			s.due = min(s.due, c.now)
		}
	}
}
