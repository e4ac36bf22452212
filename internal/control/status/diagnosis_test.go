package status

import (
	"fmt"
	"net/netip"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/control/children"
	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/feed/speakerapi"
)

// expectShown checks a fault as `berth doctor` sees it: stored in a condition, and split again into cause and remedy.
func expectShown(t *testing.T, problem *fault.Fault, cause, remedy string) {
	t.Helper()
	if problem == nil {
		t.Fatal("there is no problem")
	}
	shown := fault.FromCondition(problem.Reason, Truncate(problem.Message()))
	if shown.Cause != cause {
		t.Errorf("the cause is\n%s\nwant\n%s", shown.Cause, cause)
	}
	if shown.Remedy != remedy {
		t.Errorf("the remedy is\n%s\nwant\n%s", shown.Remedy, remedy)
	}
}

func observationWith(proxy children.Proxy) Observation {
	return Observation{
		Serving: &plan.Serving{
			Addresses: []plan.Address{{IP: netip.MustParseAddr("192.0.2.1")}},
			Settings:  berthv1.Settings{Replicas: new(int32(2))},
		},
		Proxies: []children.Proxy{proxy},
	}
}

func pendingProxy(schedulerMessage string) children.Proxy {
	condition := corev1.PodCondition{Type: corev1.PodScheduled, Reason: corev1.PodReasonUnschedulable, Message: schedulerMessage}
	return children.Proxy{Pod: &corev1.Pod{
		Spec:   corev1.PodSpec{Tolerations: []corev1.Toleration{{Key: "tolerated", Operator: corev1.TolerationOpExists}}},
		Status: corev1.PodStatus{Conditions: []corev1.PodCondition{condition}},
	}}
}

func nodeWithTaints(name string, keys ...string) children.Candidate {
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}}
	for _, key := range keys {
		node.Spec.Taints = append(node.Spec.Taints, corev1.Taint{Key: key, Effect: corev1.TaintEffectNoSchedule})
	}
	return children.Candidate{Node: node}
}

func TestAnUnschedulableProxyNamesItsCauseAndTaints(t *testing.T) {
	const (
		preemption = ". no new claims to deallocate, preemption: 0/2 nodes are available: 2 Preemption is not helpful for scheduling."
		allTainted = "0/2 nodes are available: 2 node(s) had untolerated taint(s)"
		noCPU      = "0/2 nodes are available: 1 Insufficient cpu, 1 node(s) had untolerated taint(s)"
		cordoned   = "0/1 nodes are available: 1 node(s) were unschedulable"

		general  = "change nodeSelector, tolerations or resources, or add a node"
		tolerate = "add the taint to the claim's tolerations (the class's allowedTolerations must allow it), or ask an admin to remove it"
	)
	offNetwork := nodeWithTaints("off", "other")
	offNetwork.Obstacle = &fault.Fault{Reason: children.ReasonOffNetwork}
	var many []children.Candidate
	for i := range 500 {
		many = append(many, nodeWithTaints(fmt.Sprint("n", i), "db"))
	}
	for name, each := range map[string]struct {
		scheduler      string
		nodes          []children.Candidate
		taints, remedy string
	}{
		"every node is tainted": {
			allTainted, []children.Candidate{nodeWithTaints("a", "tolerated", "db"), nodeWithTaints("b", "db", "gpu"), offNetwork},
			". The proxy does not tolerate the taint db:NoSchedule (on a, b) or the taint gpu:NoSchedule (on b)", tolerate,
		},
		"the untainted node is full": {
			noCPU, []children.Candidate{nodeWithTaints("a"), nodeWithTaints("b", "db")},
			". The proxy does not tolerate the taint db:NoSchedule (on b)", general,
		},
		"the only node is cordoned": {
			cordoned, []children.Candidate{nodeWithTaints("a", corev1.TaintNodeUnschedulable)},
			". The proxy does not tolerate the taint node.kubernetes.io/unschedulable:NoSchedule (on a)",
			"ask an admin to uncordon or repair the node",
		},
		"many nodes are tainted": {
			allTainted, many, ". The proxy does not tolerate the taint db:NoSchedule (on n0, n1, n2 and 497 more)", tolerate,
		},
		"no selected node is tainted": {noCPU, []children.Candidate{nodeWithTaints("a", "tolerated")}, "", general},
	} {
		t.Run(name, func(t *testing.T) {
			o := observationWith(pendingProxy(each.scheduler + preemption))
			o.Candidates = each.nodes
			expectShown(t, Evaluate(o).Problem, "no node can take a proxy: "+each.scheduler+each.taints, each.remedy)
		})
	}
}

func TestAnotherProgramsMessageIsShownAsTheCause(t *testing.T) {
	t.Run("the scheduler's, on the host network", func(t *testing.T) {
		const scheduler = "0/2 nodes are available: 1 Insufficient cpu"
		host := children.NodePlan{
			Candidate: nodeWithTaints("a"),
			Proxies:   []children.Proxy{pendingProxy(scheduler + ". no new claims to deallocate, preemption: none")},
		}
		expectShown(t, host.Diagnose(nil, nil),
			"node a cannot take a proxy: "+scheduler, "lower resources, or leave the node out with nodeSelector")
	})
	t.Run("the engine's", func(t *testing.T) {
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "web"}, Spec: corev1.PodSpec{NodeName: "a"}}
		o := observationWith(children.Proxy{Pod: pod, Failure: "no such module; giving up"})
		expectShown(t, Evaluate(o).Problem,
			"proxy web on node a cannot start: no such module, giving up", "ask an admin to check the class's image and settings")
	})
	t.Run("the API server's", func(t *testing.T) {
		o := observationWith(children.Proxy{Pod: &corev1.Pod{}})
		o.Deployment = &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: "berth-system"}}
		o.Deployment.Status.Conditions = []appsv1.DeploymentCondition{
			{Type: appsv1.DeploymentReplicaFailure, Status: corev1.ConditionTrue, Message: "exceeded quota"},
		}
		expectShown(t, Evaluate(o).Problem,
			"Kubernetes refuses to create a proxy: exceeded quota", "ask an admin to check namespace berth-system")
	})
}

func TestAListOfNodesEndsWithACount(t *testing.T) {
	ip := netip.MustParseAddr("192.0.2.1")
	states := map[string]speakerapi.AddressState{}
	for i := range 500 {
		states[fmt.Sprint("n", i)] = speakerapi.AddressState{}
	}
	health := EvaluateService([]plan.Address{{IP: ip}}, policyCluster, reportsOn(ip, states))
	if !matches(health.Problem, "waits NoHolder~about to take the address and 495 more)") {
		t.Errorf("the problem is %.300s", health.Problem.Message())
	}
}
