package resolve

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/control/children"
	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/control/snapshot"
)

// This file builds the plan's Allowances. A namespace's allowance is the limits on its proxies, from its annotations
// and its ResourceQuotas, together with what its proxies use now.

// allowances returns each namespace's limits and quotas, with what its proxies use now.
// It reuses the last result if none of the objects that it reads has changed.
func (r *Resolver) allowances(snap *snapshot.Snapshot) map[string]plan.Allowance {
	unchanged := r.previous != nil &&
		slices.Equal(snap.Namespaces, r.previous.Namespaces) &&
		slices.Equal(snap.Quotas, r.previous.Quotas) &&
		slices.Equal(snap.Pods, r.previous.Pods) &&
		slices.Equal(snap.Nodes, r.previous.Nodes)
	if unchanged {
		return r.last.Input.Allowances
	}
	allowances := map[string]plan.Allowance{}
	for _, namespace := range snap.Namespaces {
		if len(namespace.Annotations) > 0 {
			allowances[namespace.Name] = plan.Allowance{Annotations: namespace.Annotations}
		}
	}
	allowances[r.namespace] = plan.Allowance{Exempt: true}
	addProxyUsage(allowances, snap)
	return withQuotas(allowances, snap.Quotas)
}

// addProxyUsage adds the resources of each running proxy to the allowance of its claim's namespace.
// It skips the pods of an unreachable node, because the API server may never see them stop.
func addProxyUsage(allowances map[string]plan.Allowance, snap *snapshot.Snapshot) {
	reachable := map[string]bool{}
	for _, node := range snap.Nodes {
		reachable[node.Name] = !plan.IsNodeUnreachable(node)
	}
	for _, pod := range snap.Pods {
		namespace := pod.Labels[berthv1.LabelClaimNamespace]
		claim := pod.Labels[berthv1.LabelClaimName]
		if namespace == "" || !reachable[pod.Spec.NodeName] || children.HasEnded(pod) || len(pod.Spec.Containers) == 0 {
			continue
		}
		allowance := allowances[namespace]
		usage := plan.UsageOf(1, pod.Spec.Containers[0].Resources)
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

// withQuotas returns a copy of the allowances in which the quotas are replaced by the given ones.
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

// IsUnchangedByQuotas reports whether the resolution would be the same if its snapshot had these ResourceQuotas instead.
func (r *Resolution) IsUnchangedByQuotas(quotas []*corev1.ResourceQuota) bool {
	return r.Plan.IsValidWith(r.Input.Allowances, withQuotas(r.Input.Allowances, quotas))
}
