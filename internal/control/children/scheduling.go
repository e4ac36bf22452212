package children

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	scheduling "k8s.io/component-helpers/scheduling/corev1"

	"github.com/berth-lb/berth/internal/base/fault"
)

// This file explains why the scheduler finds no node for a proxy, and which taints are in the way. The candidates are
// the nodes that the load balancer selects.

// maxNamed is how many taints a message names, and how many nodes it names for each taint.
const maxNamed = 3

// schedulerMessage reports whether the scheduler has found no node for a pod, and returns the scheduler's reasons.
//
// A whole message reads: "0/3 nodes are available: REASONS. no new claims to deallocate, preemption: MORE".
// The last sentence tells how the scheduler tried to free a node. That sentence is long and never helps, so it is dropped.
func schedulerMessage(pod *corev1.Pod) (message string, unschedulable bool) {
	for _, condition := range pod.Status.Conditions {
		if condition.Type != corev1.PodScheduled || condition.Reason != corev1.PodReasonUnschedulable {
			continue
		}
		reasons, _, found := strings.Cut(condition.Message, "preemption:")
		if end := strings.LastIndex(reasons, ". "); found && end >= 0 {
			reasons = reasons[:end]
		}
		return strings.TrimRight(reasons, "., "), true
	}
	return "", false
}

// unschedulableFault explains why no node takes a pod. Recent schedulers do not name the taints that keep a pod off
// the nodes, so the fault adds them from the candidates.
func unschedulableFault(pod *corev1.Pod, schedulerReasons string, candidates []Candidate) *fault.Fault {
	// An off-network node would get no proxy even without its taints, unless every node is off the network. See Render.
	if !AllOffNetwork(candidates) {
		candidates = slices.DeleteFunc(slices.Clone(candidates), Candidate.IsOffNetwork)
	}
	nodesByTaint := map[string][]string{}
	var taints []corev1.Taint
	everyNodeIsTainted := len(candidates) > 0
	for _, candidate := range candidates {
		nodeTaints := untoleratedTaints(pod.Spec.Tolerations, candidate.Node)
		everyNodeIsTainted = everyNodeIsTainted && len(nodeTaints) > 0
		for _, taint := range nodeTaints {
			nodesByTaint[taint.ToString()] = append(nodesByTaint[taint.ToString()], candidate.Name)
		}
		taints = append(taints, nodeTaints...)
	}

	cause := withDetail("no node can take a proxy", schedulerReasons)
	if len(taints) > 0 {
		cause += ". The proxy does not tolerate " + describeTaints(nodesByTaint)
	}
	remedy := "change nodeSelector, tolerations or resources, or add a node"
	if everyNodeIsTainted {
		remedy = taintRemedy(taints...)
	}
	return fault.New(ReasonUnschedulable, "%s", cause).WithRemedy("%s", remedy)
}

// describeTaints names the first few taints, each with the first few nodes that have it.
func describeTaints(nodesByTaint map[string][]string) string {
	var described []string
	for _, taint := range slices.Sorted(maps.Keys(nodesByTaint)) {
		described = append(described, fmt.Sprintf("the taint %s (on %s)", taint, joinFirstFew(nodesByTaint[taint], ", ")))
	}
	return joinFirstFew(described, " or ")
}

// joinFirstFew joins the first maxNamed items, and ends with a count of the others.
func joinFirstFew(items []string, separator string) string {
	if len(items) > maxNamed {
		return fmt.Sprintf("%s and %d more", strings.Join(items[:maxNamed], separator), len(items)-maxNamed)
	}
	return strings.Join(items, separator)
}

// taintFault is the fault of a node that cannot run a proxy on the host network because of a taint.
func taintFault(node string, taint *corev1.Taint) *fault.Fault {
	return fault.New(ReasonTainted, "node %s has the taint %s", node, taint.ToString()).
		WithRemedy("%s, or leave the node out with nodeSelector", taintRemedy(*taint))
}

// taintRemedy tells how to get a proxy onto nodes that have these taints.
// Kubernetes itself taints a node that is cordoned or unhealthy, and a toleration is the wrong answer to such a taint.
func taintRemedy(taints ...corev1.Taint) string {
	var hasNodeCondition, hasOther bool
	for _, taint := range taints {
		if strings.HasPrefix(taint.Key, "node.kubernetes.io/") {
			hasNodeCondition = true
		} else {
			hasOther = true
		}
	}
	const tolerate = "add the taint to the claim's tolerations (the class's allowedTolerations must allow it)"
	switch {
	case !hasOther:
		return "ask an admin to uncordon or repair the node"
	case hasNodeCondition:
		return "ask an admin to uncordon or repair the nodes with a node.kubernetes.io taint. For another taint, " + tolerate
	}
	return tolerate + ", or ask an admin to remove it"
}

// untoleratedTaints returns the taints that keep a new pod with these tolerations off a node.
func untoleratedTaints(tolerations []corev1.Toleration, node *corev1.Node) []corev1.Taint {
	var taints []corev1.Taint
	for _, taint := range node.Spec.Taints {
		// The last argument enables the toleration operators Lt and Gt.
		tolerated := scheduling.TolerationsTolerateTaint(logr.Discard(), tolerations, &taint, true)
		if !tolerated && taint.Effect != corev1.TaintEffectPreferNoSchedule {
			taints = append(taints, taint)
		}
	}
	return taints
}

// firstUntoleratedTaint returns the first of untoleratedTaints, or nil if there is none.
func firstUntoleratedTaint(tolerations []corev1.Toleration, node *corev1.Node) *corev1.Taint {
	taints := untoleratedTaints(tolerations, node)
	if len(taints) == 0 {
		return nil
	}
	return &taints[0]
}
