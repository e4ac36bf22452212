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

// ReasonStandbyNotEligible means that a second node should be able to serve, but something keeps it from taking the address.
const ReasonStandbyNotEligible = "StandbyNotEligible"

// describeObstacles says what keeps the first few of the nodes from the addresses. It is empty if the speakers know of nothing.
func describeObstacles(nodes []string, addresses []plan.Address, speakers map[string]speakerapi.Report) string {
	const most = 3
	var sentences []string
	for _, node := range slices.Compact(slices.Sorted(slices.Values(nodes))) {
		sentence := describeObstacle(node, addresses, speakers)
		if sentence != "" {
			sentences = append(sentences, sentence)
		}
	}
	if len(sentences) > most {
		return fmt.Sprintf("%s (and %d more)", strings.Join(sentences[:most], ". "), len(sentences)-most)
	}
	return strings.Join(sentences, ". ")
}

func describeObstacle(node string, addresses []plan.Address, speakers map[string]speakerapi.Report) string {
	for _, address := range addresses {
		state, candidate := speakers[node].Addresses[address.IP]
		holder := speakerapi.LatestHolder(speakers, address.IP)
		switch {
		// A dead node's report lingers, so its silence comes before its obstacle.
		case slices.Contains(speakers[holder].Silent, node):
			return fmt.Sprintf("The holder, node %s, does not hear node %s; check that %[2]s is up and runs a speaker", holder, node)
		case candidate && slices.Contains(speakers[node].Silent, holder):
			return fmt.Sprintf("Node %s does not hear the holder, node %s; %s", node, holder, mendHeartbeats())
		case state.Obstacle != "":
			return fmt.Sprintf("Node %s reports %s: %s", node, state.Obstacle, state.Detail)
		}
	}
	return ""
}

// onlyOneEligible is the problem of a load balancer whose other nodes have obstacles.
func onlyOneEligible(node, obstacles string) *fault.Fault {
	return fault.Waitingf(ReasonStandbyNotEligible, "only node %s can serve. %s", node, obstacles)
}

// noneEligible is the problem of a load balancer whose nodes all have obstacles.
func noneEligible(obstacles string) *fault.Fault {
	return fault.Waitingf(ReasonNotServing, "no node can serve. %s", obstacles)
}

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
