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

// replacementWait is how long a drain waits for a missing proxy that may yet start.
const replacementWait = time.Minute

// budget lets one proxy be evicted at a time. With minAvailable, the only node of a cluster could not be drained.
func budget(meta metav1.ObjectMeta) *policyv1.PodDisruptionBudget {
	return &policyv1.PodDisruptionBudget{ObjectMeta: meta, Spec: policyv1.PodDisruptionBudgetSpec{
		Selector:                   selector(meta.Name),
		MaxUnavailable:             new(intstr.FromInt32(1)),
		UnhealthyPodEvictionPolicy: new(policyv1.AlwaysAllow),
	}}
}

// ExcuseMissing keeps missing proxies from blocking a drain. Kubernetes counts each one against the budget, and a tenant can keep
// one missing for ever. So the budget grows by the missing ones once a proxy cannot run, or once the Deployment has been short
// for replacementWait. That time is the Deployment's and not a pod's, because a tenant's edits make new pods at will.
// ExcuseMissing returns how soon to call it again, or zero if time alone changes nothing.
func (c Children) ExcuseMissing(live *appsv1.Deployment, proxies []Proxy, now time.Time) time.Duration {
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
		// With no unavailable pod allowed in a rollout, a Deployment is not Available while any of its replicas is missing.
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

// isHealthy is how a disruption budget judges a pod.
func isHealthy(pod *corev1.Pod) bool {
	return pod.DeletionTimestamp == nil && slices.ContainsFunc(pod.Status.Conditions, func(condition corev1.PodCondition) bool {
		return condition.Type == corev1.PodReady && condition.Status == corev1.ConditionTrue
	})
}
