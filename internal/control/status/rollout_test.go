package status

import (
	"net/netip"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/control/children"
	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/feed/speakerapi"
)

func TestABlockedRolloutNamesWhatItWaitsFor(t *testing.T) {
	type states = map[string]speakerapi.AddressState
	ip := netip.MustParseAddr("192.0.2.1")
	blocked := &appsv1.Deployment{Spec: appsv1.DeploymentSpec{Replicas: new(int32(1))}}
	children.Children{Deployment: blocked}.BlockRollout()
	proxy := children.Proxy{Serving: true, Pod: &corev1.Pod{Spec: corev1.PodSpec{NodeName: "a"}}}
	for name, each := range map[string]struct {
		states states
		want   string
	}{
		"kube-proxy is behind": {states{"a": {Holding: true, RulesBehind: true}}, "waits StandbyNotEligible~kube-proxy on node a"},
		"there are no rules":   {states{"a": {Obstacle: speakerapi.ObstacleNoRules}}, "waits StandbyNotEligible~kube-proxy on node a"},
		"the link is down": {
			states{"a": {Obstacle: speakerapi.ObstacleLinkDown, Detail: "no carrier"}},
			"waits StandbyNotEligible~Node a reports LinkDown: no carrier",
		},
		"the speaker is gone":      {nil, "waits StandbyNotEligible~no speaker on node a reports"},
		"kube-proxy has caught up": {states{"a": {Holding: true}}, "waits SinglePointOfFailure~replicas is 1"},
	} {
		got := Evaluate(Observation{
			Serving:    &plan.Serving{Addresses: []plan.Address{{IP: ip}}, Settings: berthv1.Settings{Replicas: blocked.Spec.Replicas}},
			Deployment: blocked, Proxies: []children.Proxy{proxy, proxy}, Speakers: reportsOn(ip, each.states),
		}).SinglePoint
		if !matches(got, each.want) {
			t.Errorf("%s: got %+v, want %q", name, got, each.want)
		}
	}
}
