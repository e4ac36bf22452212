package status

import (
	"github.com/berth-lb/berth/internal/plan"
	"github.com/berth-lb/berth/internal/provider/pods"
)

// checkRollout explains a rollout that the operator holds.
func (o Observation) checkRollout() *plan.Problem {
	node := pods.NewestNode(o.Proxies)
	if !pods.IsHeld(o.Deployment) || node == "" {
		return nil
	}
	return waiting(ReasonStandbyNotEligible, "the rollout waits and an old proxy serves, "+
		"because kube-proxy on node %s does not forward to the new proxy; if this lasts, ask an admin to restart kube-proxy there", node)
}
