package judge

import (
	"math"
	"net/netip"
	"testing"

	"github.com/berth-lb/berth/test/soak/schedule"
)

// stretch is a time in which nothing changes.
type stretch struct {
	seconds float64
	// owner is the claim that is Ready at the address, if one is.
	owner    string
	answered bool
	// noAPI also means that no status is read, and that no lease is renewed.
	noAPI, noLeader bool
}

// live feeds the stretches to the judge from second 100 on, with a reading twice a second and a lease renewal every 2
// s.
func (s scene) live(stretches []stretch) {
	now, renewed := 100.0, 100.0
	for _, part := range stretches {
		for end := now + part.seconds; now < end; now += 0.5 {
			if part.answered {
				s.RecordSuccess(address(1), at(now))
			}
			if part.noAPI {
				continue
			}
			if !part.noLeader && math.Mod(now, 2) == 0 {
				renewed = now
			}
			// Another claim is Ready and answers throughout.
			ready := map[netip.Addr]string{address(2): "neighbour"}
			if part.owner != "" {
				ready[address(1)] = part.owner
			}
			s.RecordSuccess(address(2), at(now))
			s.CheckStatuses(Statuses{At: at(now), Ready: ready, LeaseRenewed: at(renewed)})
		}
	}
}

func TestReadyButSilent(t *testing.T) {
	answering := stretch{seconds: 10, owner: "web", answered: true}
	silent := func(seconds float64) stretch { return stretch{seconds: seconds, owner: "web"} }
	noAPI, noLeader := stretch{seconds: 60, noAPI: true}, stretch{seconds: 60, owner: "web", noLeader: true}
	for _, test := range []struct {
		name      string
		breach    bool
		stretches []stretch
	}{
		{"always answered", false, []stretch{answering, answering, answering}},
		{"silent for 15 s", false, []stretch{answering, silent(15), answering}},
		{"silent for longer", true, []stretch{answering, silent(15.5), answering}},
		{"never answered since Ready", true, []stretch{{seconds: 10}, silent(16)}},
		{"silent twice", false, []stretch{answering, silent(14), answering, silent(14)}},
		{"no longer Ready", false, []stretch{answering, silent(14), {seconds: 60}}},
		{"silent before Ready", false, []stretch{{seconds: 60}, silent(14), answering}},
		{"a new owner", false, []stretch{silent(10), {seconds: 10, owner: "next"}}},
		{"with no API server", false, []stretch{answering, noAPI, silent(10), answering}},
		{"after the API server's return", true, []stretch{answering, noAPI, silent(16)}},
		{"before and after its outage", true, []stretch{answering, silent(8), noAPI, silent(8)}},
		{"answered during its outage", false, []stretch{answering, silent(10), {seconds: 10, noAPI: true, answered: true}, noAPI, silent(10)}},
		{"with no leader", false, []stretch{answering, noLeader, silent(10), answering}},
		{"before and after an election", true, []stretch{answering, silent(8), noLeader, silent(8)}},
	} {
		t.Run(test.name, func(t *testing.T) {
			s := scene{New([]netip.Addr{address(1), address(2)})}
			// The kind of fault excuses nothing, not even this one.
			s.fault(schedule.KillAPI, 1).live(test.stretches)
			got := s.Report()
			if !test.breach && len(got) > 0 || test.breach && (len(got) != 1 || got[0].Rule != NoReadyOutage) {
				t.Errorf("got %v, want a breach: %t", got, test.breach)
			}
		})
	}
}
