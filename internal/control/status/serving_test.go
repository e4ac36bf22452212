package status

import (
	"net/netip"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/control/children"
	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/feed/speakerapi"
)

func TestOnlyAnUnansweredAddressIsAnOutage(t *testing.T) {
	first, second := netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("2001:db8::1")
	pending := children.Proxy{Pod: &corev1.Pod{Status: corev1.PodStatus{Conditions: []corev1.PodCondition{
		{Type: corev1.PodScheduled, Reason: corev1.PodReasonUnschedulable, Message: "3 Insufficient cpu"},
	}}}}
	report := func(ip netip.Addr, state speakerapi.AddressState) func(*Observation) {
		return func(o *Observation) { o.Speakers["a"].Addresses[ip] = state }
	}
	asNodePort := func(o *Observation) {
		o.Serving = &plan.Serving{Direct: &plan.Direct{}, Settings: o.Serving.Settings}
		o.Serving.Settings.Exposure = berthv1.ExposureNodePort
		node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "a"}}
		o.Candidates = []children.Candidate{{Node: node, Addresses: []string{"192.0.2.11"}}}
	}
	oldRoutes := func(o *Observation) { o.OutdatedProxies = map[string]string{"on-a": "lags"} }
	noProxyFits := func(o *Observation) { o.Proxies = []children.Proxy{pending} }
	stuckRollout := func(o *Observation) { o.Proxies, o.Deployment.Status.Replicas = append(o.Proxies, pending), 2 }
	refusedChild := func(o *Observation) { o.ChildProblem = fault.New(ReasonChildRefused, "a webhook says no") }
	foreign := speakerapi.AddressState{Holding: true, Obstacle: speakerapi.ObstacleForeign}

	type changes = []func(*Observation)
	for name, each := range map[string]struct {
		changes changes
		outage  string
	}{
		"old routes":                    {changes{oldRoutes}, ""},
		"a stuck rollout":               {changes{stuckRollout}, ""},
		"a refused child":               {changes{refusedChild}, ""},
		"no backend answers":            {changes{report(first, speakerapi.AddressState{Holding: true, CutOff: true})}, ""},
		"no proxy fits":                 {changes{noProxyFits}, "stalled Unschedulable~Insufficient cpu"},
		"one address has no holder":     {changes{oldRoutes, report(second, speakerapi.AddressState{})}, "waits NoHolder~2001:db8::1"},
		"another machine answers":       {changes{refusedChild, report(first, foreign)}, "stalled AddressAnsweredByOther~"},
		"the holder has no proxy":       {changes{func(o *Observation) { o.Proxies[0].Spec.NodeName = "b" }}, "waits ProxyStarting~node a"},
		"a node port with old routes":   {changes{asNodePort, oldRoutes}, ""},
		"a node port that has no proxy": {changes{asNodePort, noProxyFits}, "stalled Unschedulable~"},
	} {
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "on-a"}, Spec: corev1.PodSpec{NodeName: "a"}}
		held := map[netip.Addr]speakerapi.AddressState{first: {Holding: true}, second: {Holding: true}}
		o := Observation{
			Serving: &plan.Serving{Addresses: []plan.Address{{IP: first}, {IP: second}}, Settings: berthv1.Settings{Replicas: new(int32(1))}},
			Deployment: &appsv1.Deployment{
				Spec:   appsv1.DeploymentSpec{Replicas: new(int32(1))},
				Status: appsv1.DeploymentStatus{Replicas: 1, UpdatedReplicas: 1},
			},
			Proxies:  []children.Proxy{{Pod: pod, Serving: true}},
			Speakers: map[string]speakerapi.Report{"a": {Addresses: held}},
		}
		for _, change := range each.changes {
			change(&o)
		}
		if health := Evaluate(o); health.Problem == nil || !matches(health.Outage, each.outage) {
			t.Errorf("%s: problem %+v, outage %+v", name, health.Problem, health.Outage)
		}
	}
}

func TestServingThroughTheLifeOfAClaimAndAService(t *testing.T) {
	starting, refused := fault.Waitingf(ReasonNoHolder, "no holder"), fault.New(plan.ReasonPoolNotFound, "no pool")
	claim := &plan.Claim{Stored: &berthv1.LoadBalancerClaim{}}
	service := &plan.Service{Stored: &corev1.Service{}}
	describe := func(conditions []metav1.Condition, conditionType string) string {
		if c := meta.FindStatusCondition(conditions, conditionType); c != nil {
			return string(c.Status) + " " + c.Reason
		}
		return "absent"
	}
	for _, step := range []struct {
		name    string
		refusal *fault.Fault
		health  *Health
		want    string
	}{
		{"it never had an address", refused, nil, "absent"},
		{"it starts", nil, &Health{Problem: starting, Outage: starting}, "Unknown NoHolder"},
		{"it still starts", nil, &Health{Problem: starting, Outage: starting}, "Unknown NoHolder"},
		{"it serves", nil, &Health{}, "True Serving"},
		{"an edit is refused", refused, &Health{}, "True Serving"},
		{"it goes dark after that edit", refused, &Health{Problem: starting, Outage: starting}, "False NoHolder"},
		{"it stays dark", nil, &Health{Problem: starting, Outage: starting}, "False NoHolder"},
		{"it loses its load balancer", refused, nil, "False PoolNotFound"},
	} {
		claim.Problem, claim.Balancer = step.refusal, nil
		service.Problem, service.Addresses = step.refusal, nil
		if step.health != nil {
			claim.Balancer = &plan.Balancer{Object: &berthv1.LoadBalancer{}, Serving: &plan.Serving{}}
			service.Addresses = []netip.Addr{netip.MustParseAddr("192.0.2.1")}
		}
		service.Balancer = claim.Balancer
		claim.Stored.Status = OfClaim(claim, step.health, Routes{}, time.Now())
		service.Stored.Status = OfService(service, step.health, true, time.Now())
		for kind, got := range map[string]string{
			"claim":   describe(claim.Stored.Status.Conditions, berthv1.ConditionServing),
			"Gateway": describe(OfGateway(claim.Stored.Status).ExtraConditions, berthv1.ConditionServiceServing),
			"Service": describe(service.Stored.Status.Conditions, berthv1.ConditionServiceServing),
		} {
			if got != step.want {
				t.Errorf("%s: the %s has %s, want %s", step.name, kind, got, step.want)
			}
		}
		wantOutage := strings.HasPrefix(step.want, "False") || strings.HasPrefix(step.want, "Unknown")
		if outage, _ := Outage(claim.Stored.Status); (outage != nil) != wantOutage {
			t.Errorf("%s: the outage is %v", step.name, outage)
		}
	}
	if !ClearService(&service.Stored.Status) || len(service.Stored.Status.Conditions) > 0 {
		t.Errorf("a Service that Berth no longer serves keeps %v", service.Stored.Status.Conditions)
	}
}
