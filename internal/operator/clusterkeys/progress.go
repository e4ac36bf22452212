package clusterkeys

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth-lb/berth/internal/control/children"
	"github.com/berth-lb/berth/internal/feed"
)

// ReportPath is where an operator's metrics port serves its Report.
const ReportPath = "/keys"

// Report is one operator's account of who holds which keys.
type Report struct {
	// Own has the keys that the operator serves the feed with, and hands out.
	Own feed.Keys `json:"own"`
	// Pods has the keys of each speaker and proxy that is connected to this operator, by the pod's name.
	Pods map[string]feed.Keys `json:"pods"`
}

// Evidence is what is known of a cluster at one moment.
type Evidence struct {
	Nodes []corev1.Node
	// Pods are those of Berth's namespace.
	Pods []corev1.Pod
	// Reports and Failures have each operator's answer, or why there is none, by its pod's name.
	Reports  map[string]Report
	Failures map[string]error
}

// Cause is why a rotation waits.
type Cause string

// The causes. Each completes a sentence whose subject is a pod, but for CauseNodeDown.
const (
	CauseNodeDown   Cause = "is not Ready, and no speaker reports from it"
	CauseNoAnswer   Cause = "does not answer through the API server"
	CauseNotInTouch Cause = "is not connected to any operator"
	CauseKubelet    Cause = "waits for its kubelet to refresh the ConfigMap " + children.FeedName
	CauseBehind     Cause = "has not loaded the keys of this stage"
)

// Wait is a pod or a node that holds a rotation up.
type Wait struct {
	// Pod is empty for CauseNodeDown.
	Pod, Node string
	Cause     Cause
	// Err is set for CauseNoAnswer.
	Err error
}

func (w Wait) String() string {
	switch {
	case w.Pod == "":
		return fmt.Sprintf("node %s %s", w.Node, w.Cause)
	case w.Err != nil:
		return fmt.Sprintf("pod %s on node %s %s: %v", w.Pod, w.Node, w.Cause, w.Err)
	}
	return fmt.Sprintf("pod %s on node %s %s", w.Pod, w.Node, w.Cause)
}

// OutOfTouch says that the cause may be a node that is down or cut off.
func (w Wait) OutOfTouch() bool {
	return w.Cause == CauseNodeDown || w.Cause == CauseNotInTouch || w.Cause == CauseNoAnswer
}

// IsRunningOperator says that a pod is an operator whose Report is needed.
func IsRunningOperator(pod *corev1.Pod) bool {
	return pod.Labels[children.LabelComponent] == "operator" && isRunning(pod)
}

func isRunning(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.ContainerStatuses, func(status corev1.ContainerStatus) bool { return status.State.Running != nil })
}

// Waits lists all that has not yet shown that it holds exactly the ring's keys, sorted by node.
//
// An operator or a proxy that is not running reads the keys when it starts, so it is not waited for. A tenant's proxy that
// keeps crashing thus cannot block a rotation. A speaker always counts, because it may run on a node that no longer reports.
func (e Evidence) Waits(ring Ring) []Wait {
	want := ring.Fingerprints()
	var waits []Wait
	hasSpeaker := map[string]bool{}
	for i := range e.Pods {
		pod := &e.Pods[i]
		if pod.Spec.NodeName == "" || children.Ended(pod) {
			continue
		}
		var cause Cause
		switch component := pod.Labels[children.LabelComponent]; {
		case IsRunningOperator(pod):
			cause = e.judgeOperator(pod.Name, want)
		case component == "speaker":
			hasSpeaker[pod.Spec.NodeName] = true
			cause = e.judgeReceiver(pod.Name, want)
		case component == "proxy" && isRunning(pod):
			cause = e.judgeReceiver(pod.Name, feed.Keys{Certificates: want.Certificates, Tokens: want.Tokens})
		}
		if cause != "" {
			waits = append(waits, Wait{Pod: pod.Name, Node: pod.Spec.NodeName, Cause: cause, Err: e.Failures[pod.Name]})
		}
	}
	// A speaker whose pod was deleted by force runs on while its kubelet is cut off.
	for _, node := range e.Nodes {
		if !hasSpeaker[node.Name] && !isReady(node) {
			waits = append(waits, Wait{Node: node.Name, Cause: CauseNodeDown})
		}
	}
	slices.SortFunc(waits, func(x, y Wait) int { return cmp.Or(cmp.Compare(x.Node, y.Node), cmp.Compare(x.Pod, y.Pod)) })
	return waits
}

func (e Evidence) judgeOperator(pod string, want feed.Keys) Cause {
	report, answered := e.Reports[pod]
	switch {
	case !answered:
		return CauseNoAnswer
	case report.Own != want:
		return CauseBehind
	}
	return ""
}

// judgeReceiver needs every operator that hears the pod to agree. Two of them hear it for a moment after it has redialled.
func (e Evidence) judgeReceiver(pod string, want feed.Keys) Cause {
	cause := CauseNotInTouch
	for _, report := range e.Reports {
		held, connected := report.Pods[pod]
		switch {
		case !connected:
		case held.Certificates != want.Certificates:
			return CauseKubelet
		case held != want:
			return CauseBehind
		default:
			cause = ""
		}
	}
	return cause
}

func isReady(node corev1.Node) bool {
	return slices.ContainsFunc(node.Status.Conditions, func(condition corev1.NodeCondition) bool {
		return condition.Type == corev1.NodeReady && condition.Status == corev1.ConditionTrue
	})
}
