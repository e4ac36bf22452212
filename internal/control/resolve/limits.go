package resolve

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/control/children"
	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/control/snapshot"
	"github.com/berth-lb/berth/internal/control/translate/cost"
	"github.com/berth-lb/berth/internal/routing/capability"
)

// This file works out how much memory routes may take in a proxy. There are two limits: a namespace's RouteLimit, from
// its annotation, and a load balancer's capacity, from its proxies' memory limit. The translators refuse routes beyond
// either.

// RouteLimit returns the bytes in a namespace's annotation berth.dev/route-memory.
// It returns false if the annotation is missing, malformed or out of range.
func RouteLimit(namespace *corev1.Namespace) (bytes int64, usable bool) {
	// The minimum catches a missing or mistaken unit, and the maximum keeps sums far from overflowing.
	const minLimit, maxLimit = 1 << 20, 1 << 40
	amount, parsed := plan.ParseAmount(namespace.Annotations[berthv1.AnnotationRouteMemory])
	if !parsed || amount.CmpInt64(minLimit) < 0 || amount.CmpInt64(maxLimit) > 0 {
		return 0, false
	}
	return amount.Value(), true
}

// RouteLimits returns the RouteLimit of each namespace that has a usable one.
func RouteLimits(namespaces []*corev1.Namespace) map[string]int64 {
	limits := map[string]int64{}
	for _, namespace := range namespaces {
		if bytes, usable := RouteLimit(namespace); usable {
			limits[namespace.Name] = bytes
		}
	}
	return limits
}

// capacities returns the capacity for routes of each load balancer whose proxies have a memory limit.
// A raised limit counts only once the proxies with the old limit are gone, because old and new proxies get the same table.
func capacities(planned plan.Plan, snap *snapshot.Snapshot) map[types.NamespacedName]cost.Capacity {
	lowest := lowestMemoryLimits(snap)
	byClaim := map[types.NamespacedName]cost.Capacity{}
	for _, balancer := range planned.Balancers {
		serving := balancer.Serving
		if serving == nil || serving.Remote != nil {
			continue
		}
		var capacity cost.Capacity
		if resources := serving.Settings.Resources; resources != nil {
			if limit, limited := resources.Limits[corev1.ResourceMemory]; limited {
				capacity = cost.CapacityOf(serving.Target.Provider, limit.Value())
			}
		}
		if limit := lowest[plan.ChildName(balancer.Object.Name)]; limit > 0 {
			// The pod may still run an earlier provider. Assume the builtin provider, which needs the least memory.
			running := cost.CapacityOf(capability.Provider{}, limit)
			if capacity == (cost.Capacity{}) || running.Bytes < capacity.Bytes {
				capacity = running
			}
		}
		if capacity != (cost.Capacity{}) {
			byClaim[balancer.Claim.Key()] = capacity
		}
	}
	return byClaim
}

// lowestMemoryLimits returns the lowest memory limit among each load balancer's proxy pods, by plan.ChildName.
func lowestMemoryLimits(snap *snapshot.Snapshot) map[string]int64 {
	unreachable := map[string]bool{}
	for _, node := range snap.Nodes {
		unreachable[node.Name] = plan.IsNodeUnreachable(node)
	}
	lowest := map[string]int64{}
	for _, pod := range snap.Pods {
		child := pod.Labels[berthv1.LabelLoadBalancer]
		// A pod that is deleted from an unreachable node stays in the API until the node returns.
		stuckTerminating := pod.DeletionTimestamp != nil && unreachable[pod.Spec.NodeName]
		if child == "" || children.HasEnded(pod) || len(pod.Spec.Containers) == 0 || stuckTerminating {
			continue
		}
		limit := pod.Spec.Containers[0].Resources.Limits.Memory().Value()
		if limit > 0 && (lowest[child] == 0 || limit < lowest[child]) {
			lowest[child] = limit
		}
	}
	return lowest
}
