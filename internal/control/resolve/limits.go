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

// RouteLimit reads a namespace's annotation berth.dev/route-memory. It is false unless that is set to a usable amount.
func RouteLimit(namespace *corev1.Namespace) (bytes int64, usable bool) {
	// The floor catches a missing or mistaken unit, and the ceiling keeps sums far from overflowing.
	const least, most = 1 << 20, 1 << 40
	amount, parsed := plan.ParseAmount(namespace.Annotations[berthv1.AnnotationRouteMemory])
	if !parsed || amount.CmpInt64(least) < 0 || amount.CmpInt64(most) > 0 {
		return 0, false
	}
	return amount.Value(), true
}

// RouteLimits has the limit of each namespace whose annotation gives one.
func RouteLimits(namespaces []*corev1.Namespace) map[string]int64 {
	limits := map[string]int64{}
	for _, namespace := range namespaces {
		if bytes, usable := RouteLimit(namespace); usable {
			limits[namespace.Name] = bytes
		}
	}
	return limits
}

// rooms has the room for routes of each load balancer whose proxies have a memory limit.
// A raised limit counts only once the proxies with the lower one are gone, since they get the same table until then.
func rooms(planned plan.Plan, world *snapshot.World) map[types.NamespacedName]cost.Room {
	lost := map[string]bool{}
	for _, node := range world.Nodes {
		lost[node.Name] = plan.OutOfTouch(node)
	}
	lowest := map[string]int64{}
	for _, pod := range world.Pods {
		child := pod.Labels[berthv1.LabelLoadBalancer]
		// A pod that is deleted from a lost node stays in the API until the node returns.
		if child == "" || children.Ended(pod) || len(pod.Spec.Containers) == 0 || pod.DeletionTimestamp != nil && lost[pod.Spec.NodeName] {
			continue
		}
		limit := pod.Spec.Containers[0].Resources.Limits.Memory().Value()
		if limit > 0 && (lowest[child] == 0 || limit < lowest[child]) {
			lowest[child] = limit
		}
	}
	byClaim := map[types.NamespacedName]cost.Room{}
	for _, balancer := range planned.Balancers {
		serving := balancer.Serving
		if serving == nil || serving.Remote != nil {
			continue
		}
		var room cost.Room
		if resources := serving.Settings.Resources; resources != nil {
			if limit, limited := resources.Limits[corev1.ResourceMemory]; limited {
				room = cost.RoomIn(serving.Target.Provider, limit.Value())
			}
		}
		if limit := lowest[plan.ChildName(balancer.Object.Name)]; limit > 0 {
			// The pod may be another provider's, so it counts as the one that needs the least.
			running := cost.RoomIn(capability.Provider{}, limit)
			if room == (cost.Room{}) || running.Bytes < room.Bytes {
				room = running
			}
		}
		if room != (cost.Room{}) {
			byClaim[balancer.Claim.Key()] = room
		}
	}
	return byClaim
}
