package status

import (
	"net/netip"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/control/children"
	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/feed/speakerapi"
)

func TestEvaluate(t *testing.T) {
	ip := netip.MustParseAddr("192.0.2.1")
	setReport := func(o *Observation, node string, state speakerapi.AddressState) {
		o.Speakers[node] = speakerapi.Report{Addresses: map[netip.Addr]speakerapi.AddressState{ip: state}}
	}
	proxy := func(node string) children.Proxy {
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "on-" + node}, Spec: corev1.PodSpec{NodeName: node}}
		return children.Proxy{Serving: true, Pod: pod}
	}
	pending := children.Proxy{Pod: &corev1.Pod{Status: corev1.PodStatus{Conditions: []corev1.PodCondition{
		{Type: corev1.PodScheduled, Reason: corev1.PodReasonUnschedulable, Message: "3 Insufficient cpu. preemption: noise"},
	}}}}
	offNetwork := speakerapi.AddressState{Obstacle: speakerapi.ObstacleOffNetwork, Detail: "no interface"}

	for name, each := range map[string]struct {
		change func(*Observation)
		// ready and single are patterns for Problem and SinglePoint. See matches.
		ready, single, holder string
	}{
		"healthy":             {func(*Observation) {}, "", "", "a"},
		"a standby is behind": {func(o *Observation) { o.OutdatedProxies["on-b"] = "lags" }, "", "", "a"},
		"the holder's proxy is behind": {
			func(o *Observation) { o.OutdatedProxies["on-a"] = "lags" }, "waits RoutesPending~on-a on node a lags", "", "a"},
		"the last holder's report lingers": {
			func(o *Observation) { setReport(o, "b", speakerapi.AddressState{Holding: true, Term: 2}) }, "", "", "b"},
		"the holder cannot serve": {
			func(o *Observation) {
				setReport(o, "a", speakerapi.AddressState{Holding: true, Obstacle: speakerapi.ObstacleNoRules, Detail: "no rules"})
			}, "waits NoHolder~no rules", "waits StandbyNotEligible~only node b can serve. Node a reports NoServiceRules: no rules", "a"},
		"kube-proxy is behind on the standby": {
			func(o *Observation) { setReport(o, "b", speakerapi.AddressState{Obstacle: speakerapi.ObstacleNoRules}) },
			"", "waits StandbyNotEligible~only node a can serve. Node b reports NoServiceRules", "a"},
		"the standby is starting": {
			func(o *Observation) { o.Proxies[1].Serving = false }, "", "waits SinglePointOfFailure~the proxy on node b is not ready", "a"},
		"the standby sends no heartbeats": {
			func(o *Observation) { o.NoHeartbeat = map[string]bool{"b": true} }, "", "waits SinglePointOfFailure~node b is unreachable", "a"},
		"the standby has no pod yet": {
			func(o *Observation) { o.Proxies = o.Proxies[:1] }, "", "waits SinglePointOfFailure~no other node has a proxy yet", "a"},
		"no node is on the network": {
			func(o *Observation) {
				setReport(o, "a", offNetwork)
				setReport(o, "b", offNetwork)
			}, "stalled NoNodeOnNetwork~b: no interface", "waits NotServing~", ""},
		"the standby is off the network": {
			func(o *Observation) { setReport(o, "b", offNetwork) }, "", "waits StandbyNotEligible~Node b reports OffNetwork: no interface", "a"},
		"no proxy fits": {
			func(o *Observation) { o.Proxies, o.Speakers = []children.Proxy{pending}, nil },
			"stalled Unschedulable~Insufficient cpu; change", "waits NotServing~", ""},
		"one proxy does not fit": {
			func(o *Observation) { o.Proxies[1] = pending }, "", "waits SinglePointOfFailure~Insufficient cpu", "a"},
		"an edit does not fit": {
			func(o *Observation) { o.Proxies, o.Deployment.Status.Replicas = append(o.Proxies, pending), 3 },
			"stalled Unschedulable~earlier settings keep serving", "", "a"},
		"the last proxy is stopping": {
			func(o *Observation) { o.Proxies[0].DeletionTimestamp, o.Proxies[1] = &metav1.Time{}, pending },
			"", "waits SinglePointOfFailure~the last proxy, on node a, is stopping, and no other serves: no node can take a proxy", "a"},
		"the last proxy is stopping, and is behind": {
			func(o *Observation) {
				o.Proxies, o.OutdatedProxies["on-a"] = o.Proxies[:1], "lags"
				o.Proxies[0].DeletionTimestamp = &metav1.Time{}
			}, "waits ProxyStarting~", "waits SinglePointOfFailure~is stopping", "a"},
		"the last proxy has closed its liveness stream": {
			func(o *Observation) {
				o.Proxies[0].DeletionTimestamp, o.Proxies[1] = &metav1.Time{}, pending
				setReport(o, "a", speakerapi.AddressState{Holding: true, Obstacle: speakerapi.ObstacleNoProxy})
			}, "stalled Unschedulable~Insufficient cpu; change", "waits NotServing~", "a"},
		"the last proxy is gone": {
			func(o *Observation) { o.Proxies = []children.Proxy{pending} },
			"stalled Unschedulable~Insufficient cpu; change", "waits NotServing~", "a"},
		"a replaced proxy is behind": {
			func(o *Observation) {
				old := proxy("a")
				old.Name, old.DeletionTimestamp, o.OutdatedProxies["old"] = "old", &metav1.Time{}, "lags"
				o.Proxies = append(o.Proxies, old)
			}, "", "", "a"},
		"one node": {
			func(o *Observation) { o.Proxies, *o.Deployment.Spec.Replicas = o.Proxies[:1], 1 }, "", "waits SinglePointOfFailure~add a node", "a"},
	} {
		o := Observation{
			Serving: &plan.Serving{Addresses: []plan.Address{{IP: ip}}, Settings: berthv1.Settings{Replicas: new(int32(2))}},
			Deployment: &appsv1.Deployment{
				Spec:   appsv1.DeploymentSpec{Replicas: new(int32(2))},
				Status: appsv1.DeploymentStatus{Replicas: 2, UpdatedReplicas: 2},
			},
			Proxies: []children.Proxy{proxy("a"), proxy("b")}, OutdatedProxies: map[string]string{}, Speakers: map[string]speakerapi.Report{},
		}
		setReport(&o, "a", speakerapi.AddressState{Holding: true, Term: 1})
		each.change(&o)
		health := Evaluate(o)
		holder := ""
		if len(health.Placement.Holders) > 0 {
			holder = health.Placement.Holders[0].Node
		}
		if !matches(health.Problem, each.ready) || !matches(health.SinglePoint, each.single) || holder != each.holder {
			t.Errorf("%s: holder %q, problem %+v, single point %+v", name, holder, health.Problem, health.SinglePoint)
		}
	}
}

// matches checks a fault against a pattern of the form "waits REASON~TEXT" or "stalled REASON~TEXT".
// The fault's message must contain TEXT. An empty pattern matches only a nil fault.
func matches(problem *fault.Fault, want string) bool {
	if problem == nil {
		return want == ""
	}
	state := "stalled "
	if problem.Waiting {
		state = "waits "
	}
	start, text, _ := strings.Cut(want, "~")
	return start == state+problem.Reason && strings.Contains(problem.Message(), text)
}

func TestTransitionTimeMovesOnlyWhenTheStatusFlips(t *testing.T) {
	class := plan.Class{Stored: &berthv1.LoadBalancerClass{}}
	for i, step := range []struct {
		problem *fault.Fault
		want    int64
	}{{nil, 0}, {nil, 0}, {&fault.Fault{Reason: "A"}, 2}, {&fault.Fault{Reason: "B", Cause: strings.Repeat("é", maxMessage)}, 2}, {nil, 4}} {
		class.Problem = step.problem
		class.Stored.Status = OfClass(class, time.Unix(int64(i), 0))
		if ready := class.Stored.Status.Conditions[0]; ready.LastTransitionTime.Unix() != step.want || len(ready.Message) > maxMessage {
			t.Errorf("step %d: %+v", i, ready)
		}
	}
}
