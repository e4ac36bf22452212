package clusterkeys

import (
	"errors"
	"reflect"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-lb/berth/internal/control/children"
	"github.com/berth-lb/berth/internal/feed"
)

// clusterWithKeys describes a cluster in which the pods "operator", "speaker" and "proxy" run on node1 and have loaded the keys.
func clusterWithKeys(keys feed.Keys) *Observation {
	node := corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "node1"}}
	node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
	e := &Observation{Nodes: []corev1.Node{node}, Failures: map[string]error{}, Reports: map[string]Report{
		"operator": {Own: keys, Pods: map[string]feed.Keys{"speaker": keys, "proxy": {Certificates: keys.Certificates, Tokens: keys.Tokens}}},
	}}
	running := corev1.ContainerStatus{State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}}
	for _, name := range []string{"operator", "speaker", "proxy"} {
		e.Pods = append(e.Pods, corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{children.LabelComponent: name}},
			Spec:       corev1.PodSpec{NodeName: "node1"},
			Status:     corev1.PodStatus{ContainerStatuses: []corev1.ContainerStatus{running}},
		})
	}
	return e
}

func TestWaits(t *testing.T) {
	idle := must(t, New)
	trust := must(t, idle.Advance)
	use := must(t, trust.Advance)
	hasLoaded := func(pod string, keys feed.Keys) func(*Observation) {
		return func(e *Observation) { e.Reports["operator"].Pods[pod] = keys }
	}
	stopPod := func(e *Observation, pod int) {
		delete(e.Reports["operator"].Pods, e.Pods[pod].Name)
		e.Pods[pod].Status.ContainerStatuses = nil
	}
	for _, test := range []struct {
		name  string
		cause func(*Observation)
		want  []Cause
	}{
		{"all have the keys", func(*Observation) {}, nil},
		{"a speaker signs with the old key", hasLoaded("speaker", trust.Fingerprints()), []Cause{CauseBehind}},
		{"a proxy has the old ConfigMap", hasLoaded("proxy", idle.Fingerprints()), []Cause{CauseKubelet}},
		{"a proxy has reported no keys yet", hasLoaded("proxy", feed.Keys{}), []Cause{CauseKubelet}},
		{"a running proxy is cut off", func(e *Observation) { delete(e.Reports["operator"].Pods, "proxy") }, []Cause{CauseNotConnected}},
		{"a proxy keeps crashing", func(e *Observation) { stopPod(e, 2) }, nil},
		{"a speaker is not known to run", func(e *Observation) { stopPod(e, 1) }, []Cause{CauseNotConnected}},
		{"a dead node's speaker was deleted", func(e *Observation) {
			e.Pods, e.Nodes[0].Status.Conditions = slices.Delete(e.Pods, 1, 2), nil
		}, []Cause{CauseNodeDown}},
		{"a node is not Ready, but its speaker reports", func(e *Observation) { e.Nodes[0].Status.Conditions = nil }, nil},
		{"two operators disagree about a speaker", func(e *Observation) {
			e.Reports["other"] = Report{Pods: map[string]feed.Keys{"speaker": trust.Fingerprints()}}
		}, []Cause{CauseBehind}},
		{"an operator lags", func(e *Observation) {
			e.Reports["operator"] = Report{Own: trust.Fingerprints(), Pods: e.Reports["operator"].Pods}
		}, []Cause{CauseBehind}},
		{"the operator does not answer", func(e *Observation) {
			e.Reports, e.Failures["operator"] = nil, errors.New("timeout")
		}, []Cause{CauseNoAnswer, CauseNotConnected, CauseNotConnected}},
	} {
		t.Run(test.name, func(t *testing.T) {
			e := clusterWithKeys(use.Fingerprints())
			test.cause(e)
			var causes []Cause
			for _, wait := range e.Waits(use) {
				causes = append(causes, wait.Cause)
			}
			if !reflect.DeepEqual(causes, test.want) {
				t.Errorf("got %q, want %q", causes, test.want)
			}
		})
	}
}
