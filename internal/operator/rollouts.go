package operator

import (
	"time"

	"github.com/berth-lb/berth/internal/control/children"
	"github.com/berth-lb/berth/internal/control/status"
)

// holdAfter is how long kube-proxy may take over a new proxy before the rollout is held. It spares most rollouts two writes
// of their Deployment. It must leave time to write the hold before the new proxy's minReadySeconds have passed.
const holdAfter = 500 * time.Millisecond

// holdRolloutIfNeeded keeps an old proxy for as long as its address depends on it. The pass must have written the EndpointSlices.
func (p *pass) holdRolloutIfNeeded(wanted children.Children, observation status.Observation) {
	live := observation.Deployment
	if !children.NeedsOldProxy(live, observation.Serving.Addresses, observation.Proxies, observation.Speakers) {
		return
	}
	var wait time.Duration
	for _, slice := range wanted.Slices {
		wait = max(wait, holdAfter-time.Since(p.children[idOf(slice)].changedAt))
	}
	if wait > 0 && !children.IsHeld(live) {
		p.againIn(wait)
		return
	}
	wanted.HoldRollout()
	// Kubernetes scales down whatever the pods' availability, and would stop the old proxy first.
	wanted.Deployment.Spec.Replicas = new(max(*wanted.Deployment.Spec.Replicas, *live.Spec.Replicas))
}
