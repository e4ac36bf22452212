package resolve

import (
	"net/netip"
	"slices"

	"go4.org/netipx"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/control/nodes"
	"github.com/berth-lb/berth/internal/control/snapshot"
	"github.com/berth-lb/berth/internal/control/translate/ingress"
)

// A call is a connection that a route makes a proxy open, for example to an external auth server. A tenant could use a
// call to reach a node or another team's pod, so the translators check each one. This file collects the addresses for
// that check.

// ReadNetwork collects the addresses of the cluster's nodes and pods. The translators need them to check whether
// a route may make a proxy connect to an address. The namespace is the one that Berth runs in.
func ReadNetwork(snap *snapshot.Snapshot, namespace string) ingress.Network {
	network := ingress.Network{Pods: snap.PodAddresses}
	for _, each := range snap.Namespaces {
		if each.Name == namespace {
			network.NodeCallers = each.Annotations[berthv1.AnnotationAllowNodeCallsFrom]
		}
	}
	var podRanges netipx.IPSetBuilder
	records := nodes.Read(snap.ConfigMaps)
	for _, node := range snap.Nodes {
		for _, each := range node.Status.Addresses {
			address, err := netip.ParseAddr(each.Address)
			if err == nil {
				network.NodeAddresses = append(network.NodeAddresses, address.Unmap())
			}
		}
		// A kubelet also listens on the addresses that its Node does not list, such as a second network's or a bridge's.
		for _, link := range records[node.Name].Interfaces {
			for _, prefix := range link.Prefixes {
				network.NodeAddresses = append(network.NodeAddresses, prefix.Addr().Unmap())
			}
		}
		for _, text := range node.Spec.PodCIDRs {
			prefix, err := netip.ParsePrefix(text)
			if err == nil {
				podRanges.AddPrefix(prefix)
			}
		}
	}
	slices.SortFunc(network.NodeAddresses, netip.Addr.Compare)
	network.NodeAddresses = slices.Compact(network.NodeAddresses)
	merged, _ := podRanges.IPSet() // Only an invalid prefix is an error, and none was added.
	network.PodRanges = merged.Prefixes()
	return network
}

// network returns what ReadNetwork would, but reads the nodes again only if they may have changed.
func (r *Resolver) network(snap *snapshot.Snapshot) ingress.Network {
	unchanged := r.previous != nil &&
		slices.Equal(snap.Nodes, r.previous.Nodes) &&
		slices.Equal(snap.ConfigMaps, r.previous.ConfigMaps) &&
		slices.Equal(snap.Namespaces, r.previous.Namespaces)
	if !unchanged {
		r.lastNetwork = ReadNetwork(snap, r.namespace)
	}
	r.lastNetwork.Pods = snap.PodAddresses
	return r.lastNetwork
}

// ListCalls lists the destinations that a snapshot's routes make proxies connect to, for `berth doctor`.
// It translates the routes again to find them, and also returns the input of that translation.
func ListCalls(snap *snapshot.Snapshot, namespace string, resolved Resolution) ([]ingress.Call, ingress.Input) {
	calls := ingress.Calls{}
	r := NewResolver(namespace)
	r.observe = calls.Add
	in := r.translate(snap, resolved, ReadGateways(snap.GatewayAPI, &resolved.Input), true).RoutesInput
	in.Observe = nil
	return calls.Sorted(), in
}
