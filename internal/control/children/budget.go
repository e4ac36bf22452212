package children

import (
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// replacementWait is how long a missing proxy that may still start can block the drain of a node.
const replacementWait = time.Minute

// budget returns a PodDisruptionBudget that lets one proxy be evicted at a time.
// It uses maxUnavailable, because minAvailable would block the drain of a cluster's only node.
func budget(meta metav1.ObjectMeta) *policyv1.PodDisruptionBudget {
	return &policyv1.PodDisruptionBudget{ObjectMeta: meta, Spec: policyv1.PodDisruptionBudgetSpec{
		Selector:                   selector(meta.Name),
		MaxUnavailable:             new(intstr.FromInt32(1)),
		UnhealthyPodEvictionPolicy: new(policyv1.AlwaysAllow),
	}}
}

// AllowMissingProxies raises the disruption budget, so that missing proxies do not block the drain of a node.
// Kubernetes counts each missing proxy against the budget, and a tenant could keep a proxy missing for ever.
//
// The budget grows by the number of missing proxies once a proxy cannot run, or once the Deployment has lacked replicas for
// replacementWait. That time is measured on the Deployment and not on a pod, because a tenant's edits can keep making new pods.
//
// The argument live is the stored Deployment, or nil. The result is how soon to call AllowMissingProxies again,
// or zero if only a change of some object can change the budget.
func (c Children) AllowMissingProxies(live *appsv1.Deployment, proxies []Proxy, now time.Time) time.Duration {
	missing := *c.Deployment.Spec.Replicas
	for _, proxy := range proxies {
		if isHealthy(proxy.Pod) {
			missing--
		}
	}
	if live == nil || missing <= 0 {
		return 0
	}
	if Diagnose(live, proxies) == nil {
		// The Deployment's maxUnavailable is 0, so its condition Available is false while any replica is missing.
		i := slices.IndexFunc(live.Status.Conditions, func(condition appsv1.DeploymentCondition) bool {
			return condition.Type == appsv1.DeploymentAvailable && condition.Status == corev1.ConditionFalse
		})
		if i < 0 {
			return 0
		}
		left := live.Status.Conditions[i].LastTransitionTime.Add(replacementWait).Sub(now)
		if left > 0 {
			return left
		}
	}
	c.Budget.Spec.MaxUnavailable = new(intstr.FromInt32(1 + missing))
	return 0
}

// isHealthy reports whether a disruption budget counts a pod as healthy.
func isHealthy(pod *corev1.Pod) bool {
	return pod.DeletionTimestamp == nil && slices.ContainsFunc(pod.Status.Conditions, func(condition corev1.PodCondition) bool {
		return condition.Type == corev1.PodReady && condition.Status == corev1.ConditionTrue
	})
}
