package status

import (
	"net/netip"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/lan"
	"github.com/berth-lb/berth/internal/plan"
	"github.com/berth-lb/berth/internal/provider/pods"
)

func TestStatusFollowsWhatTheSpeakersHearAndReach(t *testing.T) {
	ip := netip.MustParseAddr("192.0.2.1")
	report := func(state lan.AddressState, silent ...string) lan.Report {
		return lan.Report{Addresses: map[netip.Addr]lan.AddressState{ip: state}, Silent: silent}
	}
	standby, holding, holdingLater := lan.AddressState{}, lan.AddressState{Holding: true, Term: 1}, lan.AddressState{Holding: true, Term: 2}
	for name, each := range map[string]struct {
		a, b                   lan.Report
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
			report(holding), report(lan.AddressState{Obstacle: lan.ObstacleFewerBackends}),
			"", "waits StandbyNotEligible~b reports FewerBackends", "a"},
		"the address is on an interface of the standby": {
			report(holding), report(lan.AddressState{Obstacle: lan.ObstacleForeign}),
			"", "waits StandbyNotEligible~b reports ForeignMachine", "a"},
		"the holder reaches no backend": {
			report(lan.AddressState{Holding: true, CutOff: true}), report(standby), "waits BackendsUnreachable~node a holds", "", "a"},
	} {
		addresses, speakers := []plan.Address{{IP: ip}}, map[string]lan.Report{"a": each.a, "b": each.b}
		claim := Observation{
			Serving: &plan.Serving{Addresses: addresses, Settings: berthv1.Settings{Replicas: new(int32(2))}}, Speakers: speakers,
		}
		for _, node := range []string{"a", "b"} {
			claim.Proxies = append(claim.Proxies, pods.Proxy{Serving: true, Pod: &corev1.Pod{Spec: corev1.PodSpec{NodeName: node}}})
		}
		for kind, health := range map[string]Health{"claim": Judge(claim), "Service": JudgeService(addresses, policyCluster, speakers)} {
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
