package children

import (
	"net/netip"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/feed/speakerapi"
)

// proxiesInOrder makes a proxy on each node, oldest first. A node may be followed by ":stopping" or ":starting".
func proxiesInOrder(nodes string) []Proxy {
	var proxies []Proxy
	for i, word := range strings.Fields(nodes) {
		node, phase, _ := strings.Cut(word, ":")
		created := metav1.NewTime(time.Unix(int64(i), 0))
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{CreationTimestamp: created}, Spec: corev1.PodSpec{NodeName: node}}
		if phase == "stopping" {
			pod.DeletionTimestamp = &created
		}
		proxies = append(proxies, Proxy{Pod: pod, Serving: phase != "starting"})
	}
	return proxies
}

func TestARolloutIsBlockedOnlyForAProxyThatItsAddressNeeds(t *testing.T) {
	type states = map[string]speakerapi.AddressState
	ip := netip.MustParseAddr("192.0.2.1")
	holds, holdsBehind := speakerapi.AddressState{Holding: true}, speakerapi.AddressState{Holding: true, RulesBehind: true}
	standby, behind := speakerapi.AddressState{}, speakerapi.AddressState{RulesBehind: true}
	noRules := speakerapi.AddressState{Obstacle: speakerapi.ObstacleNoRules}
	noProxy := speakerapi.AddressState{Obstacle: speakerapi.ObstacleNoProxy}
	linkDown := speakerapi.AddressState{Obstacle: speakerapi.ObstacleLinkDown}

	for name, test := range map[string]struct {
		replicas      int32
		proxies       string
		states        states
		blocked, want bool
	}{
		"the only node is behind":               {1, "a a", states{"a": holdsBehind}, false, true},
		"the standby has lost its rules":        {2, "a b a", states{"a": holdsBehind, "b": noRules}, false, true},
		"the holder's proxy already drains":     {2, "a:stopping b a b", states{"a": holdsBehind, "b": behind}, false, true},
		"the new proxy's own node has no rules": {1, "a b", states{"a": holds, "b": noRules}, false, true},
		"the operator has restarted":            {1, "a a", nil, true, true},
		"the speaker has restarted":             {1, "a a", states{"a": noProxy}, true, true},
		"the link is down for a moment":         {1, "a a", states{"a": linkDown}, true, true},
		"a later proxy's node cannot serve":     {2, "a a b", states{"a": holdsBehind, "b": linkDown}, false, true},

		"an ordinary rollout":                {1, "a a", states{"a": holds}, false, false},
		"kube-proxy has caught up":           {1, "a a", states{"a": holds}, true, false},
		"a standby can take over":            {2, "a b a", states{"a": holdsBehind, "b": standby}, false, false},
		"a standby has recovered":            {2, "a b a", states{"a": holdsBehind, "b": standby}, true, false},
		"only the standby is behind":         {2, "a b b", states{"a": holds, "b": behind}, false, false},
		"either old proxy may go":            {2, "a b c", states{"a": holds, "b": standby, "c": noRules}, false, false},
		"only the old proxy's node is stale": {1, "a b", states{"a": noRules, "b": holds}, true, false},
		"the new proxy has not started":      {1, "a a:starting", states{"a": holdsBehind}, false, false},
		"the last proxy is evicted":          {1, "a:stopping b", states{"a": holdsBehind, "b": noRules}, true, false},
		"nobody serves the address":          {1, "a a", states{"a": noRules}, false, false},
		"only a later proxy's node is stale": {2, "a a b", states{"a": holds, "b": noRules}, false, false},
		"no speaker reports":                 {1, "a a", nil, false, false},
	} {
		live := &appsv1.Deployment{Spec: appsv1.DeploymentSpec{Replicas: &test.replicas}}
		if test.blocked {
			Children{Deployment: live}.BlockRollout()
		}
		speakers := map[string]speakerapi.Report{}
		for node, state := range test.states {
			speakers[node] = speakerapi.Report{Addresses: map[netip.Addr]speakerapi.AddressState{ip: state}}
		}
		got := NeedsOldProxy(live, []plan.Address{{IP: ip}}, proxiesInOrder(test.proxies), speakers)
		if got != test.want {
			t.Errorf("%s: the old proxy is needed = %t, want %t", name, got, test.want)
		}
	}
}

func TestTheLingeringReportOfADeadStandbyDoesNotLetARolloutGoOn(t *testing.T) {
	ip := netip.MustParseAddr("192.0.2.1")
	live := &appsv1.Deployment{Spec: appsv1.DeploymentSpec{Replicas: new(int32(2))}}
	speakers := map[string]speakerapi.Report{
		"a": {Addresses: map[netip.Addr]speakerapi.AddressState{ip: {Holding: true, RulesBehind: true}}, Silent: []string{"b"}},
		"b": {Addresses: map[netip.Addr]speakerapi.AddressState{ip: {}}},
	}
	if !NeedsOldProxy(live, []plan.Address{{IP: ip}}, proxiesInOrder("a b a"), speakers) {
		t.Error("the old proxy may go, though the holder does not hear the standby")
	}
}
