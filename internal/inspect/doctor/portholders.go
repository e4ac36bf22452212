package doctor

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/control/children"
	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/control/status"
)

// judgeTakenPorts reports each node that is left out because one of the claim's ports is taken there.
func (e *evidence) judgeTakenPorts(r *Report, object string, claim *plan.Claim) {
	ready := meta.FindStatusCondition(claim.Stored.Status.Conditions, berthv1.ConditionReady)
	// If no node serves, the Ready condition is a finding already, and it describes the first few nodes.
	readySaysIt := e.live && ready != nil && ready.Reason == children.ReasonPortTaken
	for i, node := range claim.Stored.Status.Nodes {
		if node.Reason != children.ReasonPortTaken {
			continue
		}
		finding := notReady(PortClash, object, fault.FromCondition(node.Reason, node.Message))
		if readySaysIt && i < status.MostNodesNamed {
			finding.Evidence = nil
		}
		finding.Evidence = append(finding.Evidence, e.portHolders(claim, node.Name)...)
		r.add(finding)
	}
}

// portHolders names the pods that have one of a claim's ports on a node. The claim's status does not name those of other namespaces.
func (e *evidence) portHolders(claim *plan.Claim, node string) []string {
	if claim.Balancer == nil || claim.Balancer.Serving == nil {
		return nil
	}
	var lines []string
	for _, pod := range e.allPods {
		if pod.Spec.NodeName != node || children.Ended(pod) || claimOf(pod) == claim.Key() {
			continue
		}
		holder := "pod " + keyOf(pod).String()
		if pod.Namespace == e.namespace && claimOf(pod).Name != "" {
			holder += " of claim " + claimOf(pod).String()
		}
		for _, port := range portsOf(pod) {
			wanted := func(listener berthv1.Listener) bool { return listener.Port == port.HostPort }
			if slices.ContainsFunc(claim.Balancer.Serving.Settings.Listeners, wanted) {
				lines = append(lines, fmt.Sprintf("%s has host port %d on node %s", holder, port.HostPort, node))
			}
		}
	}
	return lines
}
