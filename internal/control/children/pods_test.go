package children

import (
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/control/plan"
)

func TestReplicasAreCappedByTheNodesThatFit(t *testing.T) {
	node := func(name, role, taint string) *corev1.Node {
		made := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"role": role}}}
		if taint != "" {
			made.Spec.Taints = []corev1.Taint{{Key: taint, Effect: corev1.TaintEffectNoSchedule}}
		}
		return made
	}
	nodes := []*corev1.Node{
		node("a", "edge", ""),
		node("b", "edge", corev1.TaintNodeUnschedulable),
		node("c", "work", ""),
		node("d", "work", "control-plane"),
	}
	controlPlane := []corev1.Toleration{{Key: "control-plane", Operator: corev1.TolerationOpExists}}
	gpu := map[string]string{"role": "gpu"}
	onB := []Proxy{{Pod: &corev1.Pod{Spec: corev1.PodSpec{NodeName: "b"}}}}
	edge := map[string]string{"role": "edge"}
	inEdgePool := []plan.Address{{NodeSelector: &metav1.LabelSelector{MatchLabels: edge}}}
	for name, each := range map[string]struct {
		serving plan.Serving
		proxies []Proxy
		want    int32
	}{
		"untainted nodes":                {want: 2},
		"a cordoned node with a proxy":   {proxies: onB, want: 3},
		"a tolerated node":               {serving: plan.Serving{Settings: berthv1.Settings{Tolerations: controlPlane}}, want: 3},
		"the claim's selector":           {serving: plan.Serving{Settings: berthv1.Settings{NodeSelector: edge}}, want: 1},
		"the pool's selector":            {serving: plan.Serving{Addresses: inEdgePool}, want: 1},
		"none, so the scheduler can say": {serving: plan.Serving{Settings: berthv1.Settings{NodeSelector: gpu}}, want: 5},
	} {
		each.serving.Settings.Replicas = new(int32(5))
		if got := Replicas(&each.serving, each.proxies, FindCandidates(&each.serving, nodes, nil, nil)); got != each.want {
			t.Errorf("%s: %d replicas, want %d", name, got, each.want)
		}
	}
}

func TestLosingANodeStopsNoRunningProxy(t *testing.T) {
	running := Proxy{Pod: &corev1.Pod{Spec: corev1.PodSpec{NodeName: "a"}}}
	evicted := Proxy{Pod: &corev1.Pod{ObjectMeta: metav1.ObjectMeta{DeletionTimestamp: &metav1.Time{}}, Spec: running.Spec}}
	stuck := Proxy{Pod: &corev1.Pod{Status: corev1.PodStatus{Conditions: []corev1.PodCondition{
		{Type: corev1.PodScheduled, Reason: corev1.PodReasonUnschedulable},
	}}}}
	for name, each := range map[string]struct {
		proxies                []Proxy
		asked, live, old, want int32
	}{
		"both still run":           {proxies: []Proxy{running, running}, asked: 2, live: 2, want: 2},
		"one was evicted":          {proxies: []Proxy{running, evicted, stuck}, asked: 2, live: 2, want: 1},
		"the claim asks for fewer": {proxies: []Proxy{running, running}, asked: 1, live: 2, want: 1},
		"a surge is not kept":      {proxies: []Proxy{running, running}, asked: 2, live: 1, old: 1, want: 1},
		"a rollout that is stuck":  {proxies: []Proxy{running, running, stuck}, asked: 2, live: 2, old: 1, want: 0},
	} {
		live := &appsv1.Deployment{
			Spec:   appsv1.DeploymentSpec{Replicas: &each.live},
			Status: appsv1.DeploymentStatus{Replicas: each.live + each.old, UpdatedReplicas: each.live},
		}
		if got := ReplicasToKeep(&plan.Serving{Settings: berthv1.Settings{Replicas: &each.asked}}, each.proxies, live); got != each.want {
			t.Errorf("%s: keeps %d, want %d", name, got, each.want)
		}
	}
}

func TestAProxyOnAnUnreachableNodeStillServes(t *testing.T) {
	pod := &corev1.Pod{Status: corev1.PodStatus{
		PodIPs:            []corev1.PodIP{{IP: "10.244.1.5"}},
		Conditions:        []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionFalse}},
		ContainerStatuses: []corev1.ContainerStatus{{Ready: true}},
	}}
	if !Serves(pod, false) {
		t.Error("the Ready condition was believed over the kubelet")
	}
	pod.Status.ContainerStatuses[0].Ready = false
	if Serves(pod, false) || !Serves(pod, true) {
		t.Error("while the kubelet reports no ready container, the proxy's acknowledgement should decide")
	}
}

func TestDiagnoseNamesTheRemedy(t *testing.T) {
	for reason, want := range map[string]string{
		"ImagePullBackOff":  "cannot get image berth:1",
		"CrashLoopBackOff":  "raise resources.limits.memory",
		"ContainerCreating": "",
	} {
		problem := Diagnose(nil, []Proxy{{Pod: &corev1.Pod{
			Spec: corev1.PodSpec{Containers: []corev1.Container{{}}},
			Status: corev1.PodStatus{ContainerStatuses: []corev1.ContainerStatus{{
				Image:                "berth:1",
				State:                corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: reason}},
				LastTerminationState: corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{Reason: "OOMKilled"}},
			}}},
		}}})
		if (problem == nil) != (want == "") || problem != nil && !strings.Contains(problem.Message(), want) {
			t.Errorf("%s gave %+v, want %q", reason, problem, want)
		}
	}
}
