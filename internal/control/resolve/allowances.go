package resolve

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/control/children"
	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/control/snapshot"
)

// allowances gathers what bounds each namespace.
func (r *Resolver) allowances(world *snapshot.World) map[string]plan.Allowance {
	last := r.world
	if last != nil && slices.Equal(world.Namespaces, last.Namespaces) && slices.Equal(world.Quotas, last.Quotas) &&
		slices.Equal(world.Pods, last.Pods) && slices.Equal(world.Nodes, last.Nodes) {
		return r.last.Input.Allowances
	}
	allowances := map[string]plan.Allowance{}
	for _, namespace := range world.Namespaces {
		if len(namespace.Annotations) > 0 {
			allowances[namespace.Name] = plan.Allowance{Annotations: namespace.Annotations}
		}
	}
	allowances[r.namespace] = plan.Allowance{Exempt: true}
	addProxies(allowances, world)
	return withQuotas(allowances, world.Quotas)
}

// addProxies leaves out the pods of a node that is out of touch, which may never be seen to stop.
func addProxies(allowances map[string]plan.Allowance, world *snapshot.World) {
	inTouch := map[string]bool{}
	for _, node := range world.Nodes {
		inTouch[node.Name] = !plan.OutOfTouch(node)
	}
	for _, pod := range world.Pods {
		namespace, claim := pod.Labels[berthv1.LabelClaimNamespace], pod.Labels[berthv1.LabelClaimName]
		if namespace == "" || !inTouch[pod.Spec.NodeName] || children.Ended(pod) || len(pod.Spec.Containers) == 0 {
			continue
		}
		allowance, usage := allowances[namespace], plan.UsageOf(1, pod.Spec.Containers[0].Resources)
		if allowance.Running == nil {
			allowance.Running = map[string]plan.Usage{}
		}
		allowance.Running[claim] = allowance.Running[claim].Plus(usage)
		if pod.DeletionTimestamp != nil {
			allowance.Stopping = allowance.Stopping.Plus(usage)
		}
		allowances[namespace] = allowance
	}
}

// withQuotas is a copy of the allowances that has these quotas in place of their own.
func withQuotas(allowances map[string]plan.Allowance, quotas []*corev1.ResourceQuota) map[string]plan.Allowance {
	next := make(map[string]plan.Allowance, len(allowances))
	for namespace, allowance := range allowances {
		allowance.Quotas = nil
		next[namespace] = allowance
	}
	for _, quota := range quotas {
		allowance := next[quota.Namespace]
		allowance.Quotas = append(allowance.Quotas, quota)
		next[quota.Namespace] = allowance
	}
	return next
}

// StandsWithQuotas says whether the resolution would be the same with these ResourceQuotas in place of its world's.
func (r *Resolution) StandsWithQuotas(quotas []*corev1.ResourceQuota) bool {
	return r.Plan.StandsWith(r.Input.Allowances, withQuotas(r.Input.Allowances, quotas))
}
