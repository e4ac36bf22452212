package status

import (
	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/control/children"
	"github.com/berth-lb/berth/internal/control/plan"
)

// checkRollout explains a rollout that the operator holds.
func (o Observation) checkRollout() *fault.Fault {
	node := children.SuccessorNode(o.Proxies)
	if !children.IsHeld(o.Deployment) || node == "" {
		return nil
	}
	const held = "the rollout waits and keeps an old proxy"
	for _, address := range o.Serving.Addresses {
		state, reported := o.Speakers[node].Addresses[address.IP]
		switch {
		case !reported:
			return fault.Waitingf(ReasonStandbyNotEligible, "%s, because no speaker on node %s reports on address %s; "+
				"if this lasts, ask an admin to check the speaker on %[2]s", held, node, address.IP)
		case children.KubeProxyIsBehind(state):
			return fault.Waitingf(ReasonStandbyNotEligible, "%s, because kube-proxy on node %s does not forward to the new proxy; "+
				"if this lasts, ask an admin to restart kube-proxy on %[2]s", held, node)
		case children.RulesUnchecked(state):
			return fault.Waitingf(ReasonStandbyNotEligible, "%s. %s", held, describeObstacle(node, []plan.Address{address}, o.Speakers))
		}
	}
	return nil
}
