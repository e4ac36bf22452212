package trafficapi

import (
	"encoding/json"
	"math"
	"net/netip"
	"strconv"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/berth-lb/berth/internal/feed/reachapi"
)

func TestAReportIsBoundedAndNoRequestIsLost(t *testing.T) {
	meters := make([]*Meter, 3*MaxRoutes)
	for i := range meters {
		meters[i] = &Meter{ID: IDOfListener(strconv.Itoa(i))}
		meters[i].Count(Forwarded)
		meters[i].CountFailure(Failure{Outcome: BadResponse, Detail: strings.Repeat("é", 10_000)})
	}
	var total uint64
	for range 3 {
		report := Report{Routes: TakeSamples(meters)}
		encoded, err := json.Marshal(report)
		if err != nil || len(report.Routes) != MaxRoutes || len(encoded) > 400<<10 || !utf8.Valid(encoded) {
			t.Fatalf("a report has %d routes in %d bytes: %v", len(report.Routes), len(encoded), err)
		}
		for _, sample := range report.Routes {
			total += sample.Outcomes.Total()
		}
	}
	if left := TakeSamples(meters); total != uint64(2*len(meters)) || len(left) > 0 {
		t.Errorf("%d requests were reported, and %d routes are left", total, len(left))
	}
}

func TestAMeterCountsPast32Bits(t *testing.T) {
	meter := &Meter{}
	meter.outcomes[Forwarded].Store(math.MaxUint32)
	meter.takeSample()
	meter.Count(Forwarded)
	meter.Count(Forwarded)
	if sample := meter.takeSample(); sample.Outcomes[Forwarded] != 2 {
		t.Errorf("got %v", sample.Outcomes)
	}
}

func TestLatencyIsTheMeanAndABoundThatHolds(t *testing.T) {
	meter := &Meter{}
	for range 95 {
		meter.Time(2 * time.Millisecond)
	}
	for range 5 {
		meter.Time(202 * time.Millisecond)
	}
	sample := meter.takeSample()
	if mean, bound := sample.Latency(); mean != 12*time.Millisecond || bound != 5*time.Millisecond {
		t.Errorf("got a mean of %s and a bound of %s", mean, bound)
	}
}

func requests(outcome Outcome, count uint32) map[RouteID]Sample {
	var sample Sample
	sample.Outcomes[outcome] = count
	return map[RouteID]Sample{1: sample}
}

func TestEndpointsAreJudgedByTheProxyThatHasTheTraffic(t *testing.T) {
	endpoint := netip.MustParseAddrPort("10.0.0.1:80")
	checked := func(outcome reachapi.Outcome) map[netip.AddrPort]reachapi.Outcome {
		return map[netip.AddrPort]reachapi.Outcome{endpoint: outcome}
	}
	for _, c := range []struct {
		name            string
		holder, standby Report
		want            reachapi.Outcome
	}{
		{"only the holder fails", Report{Routes: requests(Refused, 1), Checks: checked(reachapi.Refused)},
			Report{Checks: checked(reachapi.Connected)}, reachapi.Refused},
		{"only the standby fails", Report{Routes: requests(Forwarded, 1), Checks: checked(reachapi.Connected)},
			Report{Checks: checked(reachapi.Silent)}, reachapi.Connected},
		{"both are idle", Report{Checks: checked(reachapi.Connected)}, Report{Checks: checked(reachapi.Silent)}, reachapi.Connected},
		{"both have traffic", Report{Routes: requests(Forwarded, 1), Checks: checked(reachapi.Connected)},
			Report{Routes: requests(Unreachable, 1), Checks: checked(reachapi.Silent)}, reachapi.Silent},
	} {
		var history History
		now := time.Unix(1000, 0)
		history.Add("a", c.holder, now)
		history.Add("b", c.standby, now)
		if got := history.Evidence(now).Checks[endpoint].Outcome; got != c.want {
			t.Errorf("%s: got %s, want %s", c.name, got, c.want)
		}
	}
}

func TestOldReportsProveNothing(t *testing.T) {
	var history History
	now := time.Unix(1000, 0)
	history.Add("a", Report{CountsRequests: true, Routes: requests(Forwarded, 20)}, now)
	if got := history.Evidence(now.Add(GraphStep)); !got.CountsRequests || got.Routes[1].Graph[GraphPoints-1].Requests != 20 {
		t.Errorf("after one step: %+v", got)
	}
	if got := history.Evidence(now.Add(time.Minute)); got.CountsRequests || len(got.Routes) > 0 {
		t.Errorf("after a minute with no report: %+v", got)
	}
	if !history.Expire(now.Add(6 * time.Minute)) {
		t.Error("something is kept after six minutes")
	}
}

func TestAProxyCannotFillTheHistory(t *testing.T) {
	var history History
	report := Report{Routes: map[RouteID]Sample{}, Checks: map[netip.AddrPort]reachapi.Outcome{}}
	for i := range 60_000 {
		report.Routes[RouteID(i)] = Sample{}
		report.Checks[netip.AddrPortFrom(netip.IPv6Loopback(), uint16(i))] = reachapi.Connected
	}
	history.Add("a", report, time.Unix(1000, 0))
	if len(history.routes) > maxKeptRoutes || len(history.proxies["a"].checks) > maxKeptChecks {
		t.Errorf("%d routes and %d checks are kept", len(history.routes), len(history.proxies["a"].checks))
	}
	history = History{}
	for range 2 * maxKeptSamples {
		history.Add("b", Report{Routes: requests(Forwarded, 1)}, time.Unix(1000, 0))
	}
	if kept := len(history.routes[1].samples); kept > maxKeptSamples {
		t.Errorf("%d samples are kept", kept)
	}
}

func TestManyQuietRoutesDoNotHideANewOne(t *testing.T) {
	var history History
	now := time.Unix(1000, 0)
	for id := RouteID(2); id < 3*maxKeptRoutes; now = now.Add(Interval) {
		report := Report{Routes: map[RouteID]Sample{}}
		for ; len(report.Routes) < MaxRoutes; id++ {
			report.Routes[id] = requests(Forwarded, 1)[1]
		}
		history.Add("a", report, now)
	}
	history.Add("a", Report{Routes: requests(ServerError, 5)}, now)
	if got := history.Evidence(now).Routes[1]; got.FailuresInARow != 5 {
		t.Errorf("got %+v", got)
	}
}
