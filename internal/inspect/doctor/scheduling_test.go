package doctor

import (
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/control/children"
)

const (
	controlPlaneTaint = "node-role.kubernetes.io/control-plane"
	// taintMessage is in the words of a recent scheduler, which names no taint.
	taintMessage = "0/2 nodes are available: 2 node(s) had untolerated taint(s). no new claims to deallocate, " +
		"preemption: 0/2 nodes are available: 2 Preemption is not helpful for scheduling."
	taintEvidence = "the taint " + controlPlaneTaint + ":NoSchedule of nodes node1, node2"
)

func (c cluster) taintAllNodes() {
	for _, node := range c.Nodes {
		node.Spec.Taints = []corev1.Taint{
			{Key: controlPlaneTaint, Effect: corev1.TaintEffectNoSchedule},
			{Key: "spare", Effect: corev1.TaintEffectPreferNoSchedule},
		}
	}
}

func markUnschedulable(pod *corev1.Pod, message string) {
	pod.Spec.NodeName = ""
	pod.Status = corev1.PodStatus{Phase: corev1.PodPending, Conditions: []corev1.PodCondition{
		{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Reason: corev1.PodReasonUnschedulable, Message: message},
	}}
}

// unscheduleProxy leaves the claim's proxy without a node, and stores the condition that the operator would write.
func (c cluster) unscheduleProxy(message string) *corev1.Pod {
	proxy := c.Pods[len(c.Pods)-1]
	markUnschedulable(proxy, message)
	problem := children.Diagnose(nil, []children.Proxy{{Pod: proxy}})
	c.setFalseCondition(berthv1.ConditionReady, problem.Reason, time.Hour)
	c.Claims[0].Status.Conditions[0].Message = problem.Message()
	return proxy
}

func TestAnUnschedulablePodIsShownWithTheWholeCauseAndTheTaint(t *testing.T) {
	for name, test := range map[string]struct {
		check  string
		change func(cluster)
	}{
		"the only proxy": {ClaimNotReady, func(c cluster) { c.unscheduleProxy(taintMessage) }},
		"a standby proxy": {SinglePointOfFailure, func(c cluster) {
			markUnschedulable(c.Pods[len(c.Pods)-1], taintMessage)
			c.setFalseCondition(berthv1.ConditionHighlyAvailable, "SinglePointOfFailure", time.Hour)
		}},
		"the operator": {OperatorDown, func(c cluster) {
			c.Deployments[0].Status.ReadyReplicas = 0
			addYAML(c.t, &c.allPods, `metadata: {name: operator, namespace: berth-system, labels: {app.kubernetes.io/component: operator}}`)
			markUnschedulable(c.allPods[1], taintMessage)
		}},
		"a backend's pod": {NoReadyEndpoint, func(c cluster) {
			c.EndpointSlices = nil
			markUnschedulable(c.allPods[0], taintMessage)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			c := healthyCluster(t)
			c.taintAllNodes()
			test.change(c)
			c.expect(test.check, taintMessage, taintEvidence)
			text := fmt.Sprint(c.report())
			if strings.Count(text, "untolerated taint(s)") != 1 || strings.Contains(text, "spare") {
				t.Errorf("the report repeats the scheduler's message, or names a taint that keeps no pod out: %s", text)
			}
		})
	}
}

func TestTheRemedyForATaintedClusterNamesTheGrant(t *testing.T) {
	c := healthyCluster(t)
	c.taintAllNodes()
	c.unscheduleProxy(taintMessage)
	c.expectOnlyFinding(ClaimNotReady, Problem, "LoadBalancerClaim shop/web", "spec.tolerations", "allowedTolerations", "builtin")
}

func TestATaintIsNamedOnlyIfItKeepsTheProxyOut(t *testing.T) {
	const message = "0/2 nodes are available: 2 Insufficient cpu."
	for name, change := range map[string]func(*corev1.PodSpec){
		"the proxy tolerates the taint": func(spec *corev1.PodSpec) {
			spec.Tolerations = []corev1.Toleration{{Key: controlPlaneTaint, Operator: corev1.TolerationOpExists}}
		},
		"the proxy selects other nodes": func(spec *corev1.PodSpec) { spec.NodeSelector = map[string]string{"role": "edge"} },
	} {
		t.Run(name, func(t *testing.T) {
			c := healthyCluster(t)
			c.taintAllNodes()
			change(&c.unscheduleProxy(message).Spec)
			c.expect(ClaimNotReady, message)
			if text := fmt.Sprint(c.report()); strings.Contains(text, "taint") {
				t.Errorf("the report blames a taint: %s", text)
			}
		})
	}
}
