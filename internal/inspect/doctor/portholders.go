package doctor

import (
	"fmt"
	"slices"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/control/children"
	"github.com/berth-lb/berth/internal/control/plan"
)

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
