package cache

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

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
