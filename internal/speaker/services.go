package speaker

import (
	"net/netip"
	"slices"

	"github.com/berth-lb/berth/internal/feed/speakerapi"
	"github.com/berth-lb/berth/internal/speaker/forwarding"
	"github.com/berth-lb/berth/internal/speaker/health"
)

// forwardingTargets are the checks of the Services that this node may hold. Silent peers are not checked.
func (n localNode) forwardingTargets(config *speakerapi.Config, silent []string) map[netip.Addr]forwarding.Target {
	targets := map[netip.Addr]forwarding.Target{}
	for address, spec := range config.Addresses {
		// Where netfilter does not carry the traffic, the node's own connections say nothing about those of clients.
		path := n.checks.Path(address)
		if spec.NeedsProxy || spec.Forwarding.UDP || !path.OK || path.Finding == health.Untraceable {
			continue
		}
		target := forwarding.Target{
			Pods: spec.Forwarding.PodsOf(n.name), Local: spec.Forwarding.LocalPods != nil, Peer: nextNode(n.name, spec.Nodes, silent),
		}
		theirs, ours := ipLike(config.Nodes[target.Peer], address), ipLike(config.Nodes[n.name], address)
		if theirs.IsValid() && ours.IsValid() {
			for _, port := range spec.Forwarding.NodePorts {
				pair := forwarding.NodePort{Peer: netip.AddrPortFrom(theirs, port), Own: netip.AddrPortFrom(ours, port)}
				target.NodePorts = append(target.NodePorts, pair)
			}
		}
		targets[address] = target
	}
	return targets
}

// nextNode follows a node by name, and the first follows the last. So each node is checked by one other. It is empty if there is no other.
func nextNode(own string, nodes, silent []string) string {
	others := slices.DeleteFunc(slices.Sorted(slices.Values(nodes)), func(node string) bool {
		return node == own || slices.Contains(silent, node)
	})
	if len(others) == 0 {
		return ""
	}
	at, _ := slices.BinarySearch(others, own)
	return others[at%len(others)]
}

// ipLike is a node's first IP of the address's family, or the zero address.
func ipLike(node speakerapi.Node, address netip.Addr) netip.Addr {
	for _, ip := range node.IPs {
		if ip.Is4() == address.Is4() {
			return ip
		}
	}
	return netip.Addr{}
}
