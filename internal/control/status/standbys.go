package status

import (
	"fmt"
	"slices"
	"strings"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/control/children"
	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/feed/speakerapi"
)

// This file words why a load balancer has no standby, for the condition HighlyAvailable. An obstacle is a speaker's
// reason why its node cannot serve an address. A report's Silent lists the nodes whose heartbeats that speaker misses.

// ReasonStandbyNotEligible means that a second node should be able to serve, but something keeps it from taking the address.
const ReasonStandbyNotEligible = "StandbyNotEligible"

// describeObstacles describes why each of the first few nodes cannot take the addresses.
// It is empty if the speakers report no obstacle for any of the nodes.
func describeObstacles(nodes []string, addresses []plan.Address, speakers map[string]speakerapi.Report) string {
	const maxDescribed = 3
	var sentences []string
	for _, node := range slices.Compact(slices.Sorted(slices.Values(nodes))) {
		sentence := describeObstacle(node, addresses, speakers)
		if sentence != "" {
			sentences = append(sentences, sentence)
		}
	}
	if len(sentences) > maxDescribed {
		return fmt.Sprintf("%s (and %d more)", strings.Join(sentences[:maxDescribed], ". "), len(sentences)-maxDescribed)
	}
	return strings.Join(sentences, ". ")
}

// describeObstacle returns a sentence on why a node cannot take one of the addresses, or "" if the speakers report no reason.
func describeObstacle(node string, addresses []plan.Address, speakers map[string]speakerapi.Report) string {
	for _, address := range addresses {
		state, reported := speakers[node].Addresses[address.IP]
		holder := speakerapi.LatestHolder(speakers, address.IP)
		switch {
		// Missing heartbeats are checked before the node's own obstacle, because a dead node's last report is out of date.
		case slices.Contains(speakers[holder].Silent, node):
			return fmt.Sprintf("The holder, node %s, does not hear node %s; check that %[2]s is up and runs a speaker", holder, node)
		case reported && slices.Contains(speakers[node].Silent, holder):
			return fmt.Sprintf("Node %s does not hear the holder, node %s; %s", node, holder, heartbeatRemedy())
		case state.Obstacle != "":
			return fmt.Sprintf("Node %s reports %s: %s", node, state.Obstacle, state.Detail)
		}
	}
	return ""
}

// onlyOneEligible returns the fault of a load balancer that one node can serve, while the other nodes have obstacles.
func onlyOneEligible(node, obstacles string) *fault.Fault {
	return fault.Waitingf(ReasonStandbyNotEligible, "only node %s can serve. %s", node, obstacles)
}

// noneEligible returns the fault of a load balancer whose nodes all have obstacles.
func noneEligible(obstacles string) *fault.Fault {
	return fault.Waitingf(ReasonNotServing, "no node can serve. %s", obstacles)
}

// checkRollout returns why the operator has blocked the Deployment's rollout, or nil if it has not.
func (o Observation) checkRollout() *fault.Fault {
	node := children.SuccessorNode(o.Proxies)
	if !children.IsRolloutBlocked(o.Deployment) || node == "" {
		return nil
	}
	const blocked = "the rollout is waiting and keeps an old proxy running"
	for _, address := range o.Serving.Addresses {
		state, reported := o.Speakers[node].Addresses[address.IP]
		switch {
		case !reported:
			return fault.Waitingf(ReasonStandbyNotEligible, "%s, because no speaker on node %s reports on address %s",
				blocked, node, address.IP).
				WithRemedy("if this lasts, ask an admin to check the speaker on %s", node)
		case children.KubeProxyIsBehind(state):
			return fault.Waitingf(ReasonStandbyNotEligible, "%s, because kube-proxy on node %s does not forward to the new proxy",
				blocked, node).
				WithRemedy("if this lasts, ask an admin to restart kube-proxy on %s", node)
		case children.RulesAreUnchecked(state):
			return fault.Waitingf(ReasonStandbyNotEligible, "%s. %s", blocked, describeObstacle(node, []plan.Address{address}, o.Speakers))
		}
	}
	return nil
}
