package doctor

import (
	"fmt"
	"slices"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
)

// schedulingFailure explains why the scheduler has found no node for some pods. It is empty if every pod has a node.
type schedulingFailure struct {
	// messages has a line for each different message of the scheduler, which is quoted in full.
	messages []string
	// taints has a line for each taint that keeps the pods off a node.
	// Recent schedulers do not name the taints in their messages, so the doctor reads them from the Nodes.
	taints []string
}

func (f schedulingFailure) evidence() []string { return slices.Concat(f.messages, f.taints) }

// explainScheduling collects the scheduler's messages and the untolerated taints for each pod that is unschedulable.
func (e *examination) explainScheduling(pods []*corev1.Pod) schedulingFailure {
	podsByMessage, nodesByTaint := map[string][]string{}, map[string][]string{}
	for _, pod := range pods {
		message, isUnschedulable := schedulerMessage(pod)
		if !isUnschedulable {
			continue
		}
		podsByMessage[message] = append(podsByMessage[message], pod.Name)
		for _, node := range e.nodesSelectedBy(pod) {
			for _, taint := range untoleratedTaints(pod, node) {
				nodesByTaint[taint] = append(nodesByTaint[taint], node.Name)
			}
		}
	}
	var failure schedulingFailure
	for _, message := range sortedKeys(podsByMessage) {
		failure.messages = append(failure.messages,
			fmt.Sprintf("the scheduler finds no node for %s: %s", nounAndNames("pod", podsByMessage[message]), message))
	}
	for _, taint := range sortedKeys(nodesByTaint) {
		failure.taints = append(failure.taints,
			fmt.Sprintf("the taint %s of %s is not tolerated", taint, nounAndNames("node", nodesByTaint[taint])))
	}
	return failure
}

func schedulerMessage(pod *corev1.Pod) (message string, isUnschedulable bool) {
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodScheduled && condition.Reason == corev1.PodReasonUnschedulable {
			return condition.Message, true
		}
	}
	return "", false
}

// nodesSelectedBy lists the nodes that match a pod's nodeSelector and required node affinity.
func (e *examination) nodesSelectedBy(pod *corev1.Pod) []*corev1.Node {
	required := nodeaffinity.GetRequiredNodeAffinity(pod)
	return slices.DeleteFunc(slices.Clone(e.Nodes), func(node *corev1.Node) bool {
		matches, _ := required.Match(node) // An invalid term matches no node.
		return !matches
	})
}

// untoleratedTaints lists the taints that keep a pod off a node, each as KEY=VALUE:EFFECT.
func untoleratedTaints(pod *corev1.Pod, node *corev1.Node) (taints []string) {
	const allowComparisonOperators = true
	for _, taint := range node.Spec.Taints {
		tolerated := corev1helpers.TolerationsTolerateTaint(logr.Discard(), pod.Spec.Tolerations, &taint, allowComparisonOperators)
		if !tolerated && taint.Effect != corev1.TaintEffectPreferNoSchedule {
			taints = append(taints, taint.ToString())
		}
	}
	return taints
}
