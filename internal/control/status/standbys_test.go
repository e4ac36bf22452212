package status

import (
	"net/netip"
	"testing"

	corev1 "k8s.io/api/core/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/control/children"
	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/feed/speakerapi"
)

const (
	policyCluster = corev1.ServiceExternalTrafficPolicyCluster
	policyLocal   = corev1.ServiceExternalTrafficPolicyLocal
)

func reportsOn(ip netip.Addr, states map[string]speakerapi.AddressState) map[string]speakerapi.Report {
	speakers := map[string]speakerapi.Report{}
	for node, state := range states {
		speakers[node] = speakerapi.Report{Addresses: map[netip.Addr]speakerapi.AddressState{ip: state}}
	}
	return speakers
}

func TestHighlyAvailableNamesEachNodeAndItsObstacle(t *testing.T) {
	ip := netip.MustParseAddr("192.0.2.1")
	type states = map[string]speakerapi.AddressState
	holding := speakerapi.AddressState{Holding: true}
	hung := speakerapi.AddressState{Obstacle: speakerapi.ObstacleNoRules, Detail: "kube-proxy is behind"}
	const onB = "Node b reports NoServiceRules: kube-proxy is behind"
	for name, each := range map[string]struct {
		states states
		want   string
	}{
		"one standby":   {states{"a": holding, "b": hung}, "waits StandbyNotEligible~only node a can serve. " + onB},
		"every node":    {states{"a": hung, "b": hung}, "waits NotServing~is behind. " + onB},
		"many standbys": {states{"a": holding, "b": hung, "c": hung, "d": hung, "e": hung}, "waits StandbyNotEligible~(and 1 more)"},
	} {
		addresses, speakers := []plan.Address{{IP: ip}}, reportsOn(ip, each.states)
		claim := Observation{
			Serving:  &plan.Serving{Addresses: addresses, Settings: berthv1.Settings{Replicas: new(int32(2))}},
			Speakers: speakers,
		}
		for node := range each.states {
			claim.Proxies = append(claim.Proxies, children.Proxy{Serving: true, Pod: &corev1.Pod{Spec: corev1.PodSpec{NodeName: node}}})
		}
		for kind, health := range map[string]Health{"claim": Evaluate(claim), "Service": EvaluateService(addresses, policyCluster, speakers)} {
			if !matches(health.SinglePoint, each.want) {
				t.Errorf("%s, for a %s: got %+v, want %q", name, kind, health.SinglePoint, each.want)
			}
		}
	}
}

func TestTheAdviceForAServiceOnOneNodeFollowsItsPolicy(t *testing.T) {
	ip := netip.MustParseAddr("192.0.2.1")
	speakers := reportsOn(ip, map[string]speakerapi.AddressState{"a": {Holding: true}})
	for policy, advice := range map[corev1.ServiceExternalTrafficPolicy]string{
		policyLocal:   "run pods on more nodes",
		policyCluster: "add a node",
	} {
		got := EvaluateService([]plan.Address{{IP: ip}}, policy, speakers).SinglePoint
		if !matches(got, "waits SinglePointOfFailure~"+advice) {
			t.Errorf("with the policy %s: got %+v, want %q", policy, got, advice)
		}
	}
}
