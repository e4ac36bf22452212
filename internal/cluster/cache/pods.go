package cache

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-lb/berth/internal/control/snapshot"
)

// followPodAddresses watches every pod, because nothing else says whose an address is. A tenant may be able to write
// EndpointSlices, a pod need be in no Service, and some CNIs give pods addresses from the same subnet as other machines.
func (m *Cache) followPodAddresses() {
	// A pod that has ended still shows its address, which another pod may have by now.
	// One that has none is left out too, because nothing bounds how many pods a team leaves pending.
	running := client.ListOptions{FieldSelector: fields.ParseSelectorOrDie("status.phase!=Succeeded,status.phase!=Failed,status.podIP!=")}
	follow(m, &corev1.PodList{}, running, func(w *snapshot.World) *[]*corev1.Pod { return &w.PodAddresses })
}

// trimPod keeps only the name and addresses of a pod outside Berth's namespace, so no other change of it makes a snapshot.
// A pod that is being evicted also keeps its node and the condition that says so.
func (m *Cache) trimPod(pod *corev1.Pod) {
	if pod.Namespace == m.namespace {
		return
	}
	node, evicted := pod.Spec.NodeName, IsEvicted(pod)
	*pod = corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name, ResourceVersion: pod.ResourceVersion},
		Status:     corev1.PodStatus{PodIP: pod.Status.PodIP, PodIPs: pod.Status.PodIPs},
	}
	if evicted {
		pod.Spec.NodeName = node
		pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.DisruptionTarget, Status: corev1.ConditionTrue, Reason: reasonEvicted}}
	}
}

// reasonEvicted is the reason that the API server gives when it accepts an eviction.
const reasonEvicted = "EvictionByEvictionAPI"

// IsEvicted says that a pod is stopping because of an eviction, which is how kubectl drain removes pods.
func IsEvicted(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(condition corev1.PodCondition) bool {
		return condition.Type == corev1.DisruptionTarget && condition.Status == corev1.ConditionTrue && condition.Reason == reasonEvicted
	})
}
