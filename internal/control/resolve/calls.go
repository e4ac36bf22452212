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

// Network says who has the addresses of a cluster in which Berth has this namespace.
func Network(world *snapshot.World, namespace string) ingress.Network {
	network := ingress.Network{Pods: world.PodAddresses}
	for _, each := range world.Namespaces {
		if each.Name == namespace {
			network.NodeCallers = each.Annotations[berthv1.AnnotationAllowNodeCallsFrom]
		}
	}
	var podRanges netipx.IPSetBuilder
	records := nodes.Read(world.ConfigMaps)
	for _, node := range world.Nodes {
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

// network reads the nodes again only if they may have changed.
func (r *Resolver) network(world *snapshot.World) ingress.Network {
	last := r.world
	if last == nil || !slices.Equal(world.Nodes, last.Nodes) || !slices.Equal(world.ConfigMaps, last.ConfigMaps) ||
		!slices.Equal(world.Namespaces, last.Namespaces) {
		r.lastNetwork = Network(world, r.namespace)
	}
	r.lastNetwork.Pods = world.PodAddresses
	return r.lastNetwork
}

// Calls translates a resolved world again, to list what its routes have proxies call. It also returns the input that it used.
func Calls(world *snapshot.World, namespace string, resolved Resolution) ([]ingress.Call, ingress.Input) {
	calls, r := ingress.Calls{}, NewResolver(namespace)
	r.observe = calls.Add
	r.translate(world, resolved, ReadGateways(world.GatewayAPI, &resolved.Input), true)
	r.routesInput.Observe = nil
	return calls.Sorted(), r.routesInput
}
