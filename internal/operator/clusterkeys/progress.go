package clusterkeys

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth-lb/berth/internal/control/children"
	"github.com/berth-lb/berth/internal/feed"
)

// `berth rotate-keys` moves to the next stage of a rotation only when every pod has loaded the current stage's keys.
// This file finds the pods that have not. Pods report fingerprints, which are hashes of their keys.

// ReportPath is the URL path at which an operator's metrics port serves its Report.
const ReportPath = "/keys"

// Report tells which keys one operator replica, and the pods connected to it, have loaded.
type Report struct {
	// Own has the fingerprints of the keys that the replica uses and hands out.
	Own feed.Keys `json:"own"`
	// Pods has the fingerprints from each speaker and proxy that is connected to the replica, by the pod's name.
	Pods map[string]feed.Keys `json:"pods"`
}

// Observation is what `berth rotate-keys` has read from the cluster at one moment.
type Observation struct {
	Nodes []corev1.Node
	// Pods has the pods of Berth's namespace.
	Pods []corev1.Pod
	// Reports has the report of each operator replica that answered, by the pod's name.
	Reports map[string]Report
	// Failures has the error for each operator replica that did not answer, by the pod's name.
	Failures map[string]error
}

// Cause is the reason why a rotation waits for a pod or a node.
type Cause string

// Each cause completes a sentence. The subject is a node for CauseNodeDown, and a pod for the other causes.
const (
	CauseNodeDown     Cause = "is not Ready, and no speaker reports from it"
	CauseNoAnswer     Cause = "does not answer through the API server"
	CauseNotConnected Cause = "is not connected to any operator"
	CauseKubelet      Cause = "waits for its kubelet to refresh the ConfigMap " + children.FeedName
	CauseBehind       Cause = "has not loaded the keys of this stage"
)

// Wait is a pod or a node that a rotation is waiting for, with the cause.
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

// IsUnreachable reports whether the cause may be that the node is down or cut off from the network.
func (w Wait) IsUnreachable() bool {
	return w.Cause == CauseNodeDown || w.Cause == CauseNotConnected || w.Cause == CauseNoAnswer
}

// IsRunningOperator reports whether a pod is a running operator replica. A rotation needs the Report of every such pod.
func IsRunningOperator(pod *corev1.Pod) bool {
	return pod.Labels[children.LabelComponent] == "operator" && isRunning(pod)
}

func isRunning(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.ContainerStatuses, func(status corev1.ContainerStatus) bool {
		return status.State.Running != nil
	})
}

// Waits returns the pods and nodes that have not yet shown that they have exactly the ring's keys, sorted by node.
//
// An operator or proxy that is not running is left out, because it loads the current keys when it starts. So a tenant's proxy that
// keeps crashing cannot block a rotation. A speaker always counts, because it may be running on a node whose kubelet is cut off.
func (e Observation) Waits(ring Ring) []Wait {
	want := ring.Fingerprints()
	var waits []Wait
	hasSpeaker := map[string]bool{}
	for i := range e.Pods {
		pod := &e.Pods[i]
		if pod.Spec.NodeName == "" || children.HasEnded(pod) {
			continue
		}
		var cause Cause
		switch component := pod.Labels[children.LabelComponent]; {
		case IsRunningOperator(pod):
			cause = e.operatorCause(pod.Name, want)
		case component == "speaker":
			hasSpeaker[pod.Spec.NodeName] = true
			cause = e.receiverCause(pod.Name, want)
		case component == "proxy" && isRunning(pod):
			// A proxy gets no heartbeat key.
			cause = e.receiverCause(pod.Name, feed.Keys{Certificates: want.Certificates, Tokens: want.Tokens})
		}
		if cause != "" {
			waits = append(waits, Wait{Pod: pod.Name, Node: pod.Spec.NodeName, Cause: cause, Err: e.Failures[pod.Name]})
		}
	}
	// A node that is not Ready counts even if it has no speaker pod. A speaker whose pod was force-deleted may still run there.
	for _, node := range e.Nodes {
		if !hasSpeaker[node.Name] && !isReady(node) {
			waits = append(waits, Wait{Node: node.Name, Cause: CauseNodeDown})
		}
	}
	slices.SortFunc(waits, func(x, y Wait) int { return cmp.Or(cmp.Compare(x.Node, y.Node), cmp.Compare(x.Pod, y.Pod)) })
	return waits
}

// operatorCause returns why the rotation must wait for an operator replica, or "" if the replica has the wanted keys.
func (e Observation) operatorCause(pod string, want feed.Keys) Cause {
	report, answered := e.Reports[pod]
	switch {
	case !answered:
		return CauseNoAnswer
	case report.Own != want:
		return CauseBehind
	}
	return ""
}

// receiverCause returns why the rotation must wait for a speaker or proxy, or "" if the pod has the wanted keys.
// Just after a pod reconnects, two replicas may have a report from it. Both reports must then show the wanted keys.
func (e Observation) receiverCause(pod string, want feed.Keys) Cause {
	cause := CauseNotConnected
	for _, report := range e.Reports {
		loaded, connected := report.Pods[pod]
		switch {
		case !connected:
		// Certificates reach a pod through a mounted ConfigMap, and the other keys through the feed.
		case loaded.Certificates != want.Certificates:
			return CauseKubelet
		case loaded != want:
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
