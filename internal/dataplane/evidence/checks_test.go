package evidence

import (
	"net/netip"
	"testing"

	"github.com/berth-lb/berth/internal/feed/reachapi"
	"github.com/berth-lb/berth/internal/feed/trafficapi"
)

func addresses(count int) (list []netip.AddrPort) {
	for i := range count {
		list = append(list, netip.AddrPortFrom(netip.IPv6Loopback(), uint16(i+1)))
	}
	return list
}

// runTicks runs the schedule, and counts each endpoint's checks.
func runTicks(t *testing.T, c *checks, ticks int, outcome func(netip.AddrPort) reachapi.Outcome) map[netip.AddrPort]int {
	counts := map[netip.AddrPort]int{}
	for range ticks {
		due := c.nextTick()
		if len(due) > checksPerTick {
			t.Fatalf("%d checks in one tick", len(due))
		}
		for _, address := range due {
			counts[address]++
			c.record(address, outcome(address))
		}
	}
	return counts
}

func always(outcome reachapi.Outcome) func(netip.AddrPort) reachapi.Outcome {
	return func(netip.AddrPort) reachapi.Outcome { return outcome }
}

func TestOneFailedCheckIsNotReported(t *testing.T) {
	c, endpoint := &checks{}, addresses(1)
	c.watch(endpoint)
	runTicks(t, c, 1, always(reachapi.Silent))
	if results := c.takeResults(); len(results) > 0 {
		t.Errorf("after one failure: %v", results)
	}
	runTicks(t, c, 1, always(reachapi.Silent))
	if results := c.takeResults(); results[endpoint[0]] != reachapi.Silent {
		t.Errorf("after two failures: %v", results)
	}
	runTicks(t, c, failingTicks, always(reachapi.Connected))
	if results := c.takeResults(); results[endpoint[0]] != reachapi.Connected {
		t.Errorf("after it has recovered: %v", results)
	}
}

func TestManyFailingEndpointsStarveNoOther(t *testing.T) {
	c, all := &checks{}, addresses(2000)
	c.watch(all)
	counts := runTicks(t, c, 600, func(address netip.AddrPort) reachapi.Outcome {
		if address == all[0] {
			return reachapi.Connected
		}
		return reachapi.Refused
	})
	if counts[all[0]] < 3 || len(counts) != len(all) {
		t.Errorf("the working endpoint had %d checks, and %d endpoints had any", counts[all[0]], len(counts))
	}
}

func TestAFailedRequestBringsTheNextCheckForward(t *testing.T) {
	c, endpoint := &checks{}, addresses(1)
	c.watch(endpoint)
	if counts := runTicks(t, c, 10, always(reachapi.Connected)); counts[endpoint[0]] != 1 {
		t.Fatalf("a working endpoint had %v checks", counts)
	}
	c.repeatAfterFailures(map[trafficapi.RouteID]trafficapi.Sample{1: {Failure: &trafficapi.Failure{Endpoint: endpoint[0]}}})
	if due := c.nextTick(); len(due) != 1 {
		t.Errorf("due: %v", due)
	}
}
