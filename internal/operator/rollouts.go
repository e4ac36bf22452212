package operator

import (
	"time"

	"github.com/berth-lb/berth/internal/operator/status"
	"github.com/berth-lb/berth/internal/provider/pods"
)

// holdAfter is how long kube-proxy may take over a new proxy before the rollout is held. It spares most rollouts two writes
// of their Deployment. It must leave time to write the hold before the new proxy's minReadySeconds have passed.
const holdAfter = 500 * time.Millisecond

// holdRolloutIfNeeded keeps an old proxy for as long as its address depends on it. The pass must have written the EndpointSlices.
func (p *pass) holdRolloutIfNeeded(children pods.Children, observation status.Observation) {
	live := observation.Deployment
	if !pods.NeedsOldProxy(live, observation.Serving.Addresses, observation.Proxies, observation.Speakers) {
		return
	}
	var wait time.Duration
	for _, slice := range children.Slices {
		wait = max(wait, holdAfter-time.Since(p.children[idOf(slice)].changedAt))
	}
	if wait > 0 && !pods.IsHeld(live) {
		p.againIn(wait)
		return
	}
	children.HoldRollout()
	// Kubernetes scales down whatever the pods' availability, and would stop the old proxy first.
	children.Deployment.Spec.Replicas = new(max(*children.Deployment.Spec.Replicas, *live.Spec.Replicas))
}
