package status

import (
	"net/netip"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/control/children"
	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/feed/speakerapi"
)

func TestStatusFollowsTheSpeakersHeartbeatsAndReach(t *testing.T) {
	ip := netip.MustParseAddr("192.0.2.1")
	report := func(state speakerapi.AddressState, silent ...string) speakerapi.Report {
		return speakerapi.Report{Addresses: map[netip.Addr]speakerapi.AddressState{ip: state}, Silent: silent}
	}
	standby := speakerapi.AddressState{}
	holding := speakerapi.AddressState{Holding: true, Term: 1}
	holdingLater := speakerapi.AddressState{Holding: true, Term: 2}
	for name, each := range map[string]struct {
		a, b                   speakerapi.Report
		ready, single, holders string
	}{
		"they hear each other": {report(holding), report(standby), "", "", "a"},
		"both hold": {
			report(holding, "b"), report(holdingLater, "a"), "", "waits SeveralHolders~nodes b and a each hold address 192.0.2.1", "b a"},
		"the standby does not hear the holder": {
			report(holding, "b"), report(standby, "a"), "", "waits HeartbeatsBlocked~node b does not hear node a", "a"},
		"only the standby says so": {
			report(holding), report(standby, "a"), "", "waits StandbyNotEligible~Node b does not hear the holder", "a"},
		"a dead standby's report lingers": {
			report(holding, "b"), report(standby), "", "waits StandbyNotEligible~node a, does not hear node b", "a"},
		"a dead holder's report lingers": {
			report(holding), report(holdingLater, "a"), "", "waits StandbyNotEligible~node b, does not hear node a", "b"},
		"the standby reaches fewer backends": {
			report(holding), report(speakerapi.AddressState{Obstacle: speakerapi.ObstacleFewerBackends}),
			"", "waits StandbyNotEligible~b reports FewerBackends", "a"},
		"the address is on an interface of the standby": {
			report(holding), report(speakerapi.AddressState{Obstacle: speakerapi.ObstacleForeign}),
			"", "waits StandbyNotEligible~b reports ForeignMachine", "a"},
		"the holder reaches no backend": {
			report(speakerapi.AddressState{Holding: true, CutOff: true}), report(standby), "waits BackendsUnreachable~node a holds", "", "a"},
	} {
		addresses, speakers := []plan.Address{{IP: ip}}, map[string]speakerapi.Report{"a": each.a, "b": each.b}
		claim := Observation{
			Serving: &plan.Serving{Addresses: addresses, Settings: berthv1.Settings{Replicas: new(int32(2))}}, Speakers: speakers,
		}
		for _, node := range []string{"a", "b"} {
			claim.Proxies = append(claim.Proxies, children.Proxy{Serving: true, Pod: &corev1.Pod{Spec: corev1.PodSpec{NodeName: node}}})
		}
		for kind, health := range map[string]Health{"claim": Evaluate(claim), "Service": EvaluateService(addresses, policyCluster, speakers)} {
			var holders []string
			for _, holder := range health.Placement.Holders {
				holders = append(holders, holder.Node)
			}
			if !matches(health.Problem, each.ready) || !matches(health.SinglePoint, each.single) || strings.Join(holders, " ") != each.holders {
				t.Errorf("%s, for a %s: holders %v, problem %+v, single point %+v", name, kind, holders, health.Problem, health.SinglePoint)
			}
		}
	}
}
