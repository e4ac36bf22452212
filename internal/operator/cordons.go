package operator

import (
	"net/netip"
	"slices"

	"github.com/berth-lb/berth/internal/cluster/cache"
	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/control/snapshot"
)

// This file keeps a Service's address away from nodes that an admin has cordoned. In this file, a drain is `kubectl
// drain`.

// cordons has an entry for each cordoned node. The value is true while the node is being drained.
// Kubernetes keeps no record of a drain, so a cordoned node counts as being drained while one of its pods is being evicted.
type cordons map[string]bool

func findCordons(snap *snapshot.Snapshot) cordons {
	found := cordons{}
	for _, node := range snap.Nodes {
		if node.Spec.Unschedulable {
			found[node.Name] = false
		}
	}
	if len(found) == 0 {
		return found
	}
	for _, pod := range snap.PodAddresses {
		if found.has(pod.Spec.NodeName) && cache.IsEvicted(pod) {
			found[pod.Spec.NodeName] = true
		}
	}
	return found
}

// has reports whether a node is cordoned.
func (c cordons) has(node string) bool {
	_, cordoned := c[node]
	return cordoned
}

// filterNodes returns those of the nodes that may hold an address, given the node that holds it now.
//
// A node that is being drained is left out, unless every node is being drained.
// Other cordoned nodes may soon be shut down, so they are left out if an uncordoned node exists.
// The exception is a cordoned holder, which keeps the address until it is drained, because a move cuts connections.
func (c cordons) filterNodes(nodes []string, holder string) []string {
	undrained := slices.DeleteFunc(slices.Clone(nodes), func(node string) bool { return c[node] })
	if len(undrained) == 0 {
		return nodes
	}
	hasUncordoned := slices.ContainsFunc(undrained, func(node string) bool { return !c.has(node) })
	if !hasUncordoned {
		return undrained
	}
	return slices.DeleteFunc(undrained, func(node string) bool { return c.has(node) && node != holder })
}

// storedHolder returns the node that the LoadBalancer's status names as an address's holder, or "".
// Unlike the speakers' reports, the status is the same for every replica, and is available as soon as an operator has started.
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
