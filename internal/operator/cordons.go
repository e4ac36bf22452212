package operator

import (
	"net/netip"
	"slices"

	"github.com/berth-lb/berth/internal/cluster/cache"
	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/control/snapshot"
)

// cordons has an entry for each cordoned node, which is true while the node is being drained.
// Kubernetes has no record of a drain, so the sign of one is a pod that is being evicted.
type cordons map[string]bool

func findCordons(world *snapshot.World) cordons {
	found := cordons{}
	for _, node := range world.Nodes {
		if node.Spec.Unschedulable {
			found[node.Name] = false
		}
	}
	if len(found) == 0 {
		return found
	}
	for _, pod := range world.PodAddresses {
		if found.has(pod.Spec.NodeName) && cache.IsEvicted(pod) {
			found[pod.Spec.NodeName] = true
		}
	}
	return found
}

func (c cordons) has(node string) bool {
	_, cordoned := c[node]
	return cordoned
}

// narrow chooses which of some nodes may hold an address. A move cuts connections, so a cordoned holder keeps the address until
// it is drained. Other cordoned nodes are about to be shut down, and may take the address only if there is no better node.
func (c cordons) narrow(nodes []string, holder string) []string {
	undrained := slices.DeleteFunc(slices.Clone(nodes), func(node string) bool { return c[node] })
	switch {
	case len(undrained) == 0:
		return nodes
	case slices.ContainsFunc(undrained, func(node string) bool { return !c.has(node) }):
		return slices.DeleteFunc(undrained, func(node string) bool { return c.has(node) && node != holder })
	}
	return undrained
}

// storedHolder is the node that status names as an address's holder, or empty.
// Unlike the speakers' reports, status is the same for every replica, and is there as soon as an operator has started.
func storedHolder(balancer *plan.Balancer, address netip.Addr) string {
	if balancer.Stored == nil {
		return ""
	}
	for _, holder := range balancer.Stored.Status.Holders {
		if holder.Address == address.String() {
			return holder.Node
		}
	}
	return ""
}
