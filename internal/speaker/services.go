package speaker

import (
	"maps"
	"net/netip"
	"slices"

	"github.com/berth-lb/berth/internal/lan"
	"github.com/berth-lb/berth/internal/speaker/forwarding"
	"github.com/berth-lb/berth/internal/speaker/health"
)

// peersToCheck is how many other nodes each node sends connections through.
const peersToCheck = 2

// checksForwarding says whether this node checks the way to a Service's pods.
// Where netfilter does not carry the traffic, the node's own connections say nothing about those of clients.
func (n localNode) checksForwarding(address netip.Addr, spec lan.Address) bool {
	if spec.NeedsProxy || !spec.Forwarding.To.IsValid() || !slices.Contains(spec.Nodes, n.name) {
		return false
	}
	path := n.checks.Path(address)
	return path.OK && path.Finding != health.Untraceable
}

// forwardingTargets are the checks whose findings assess will read.
func (n localNode) forwardingTargets(config *lan.Config) forwarding.Targets {
	targets := forwarding.Targets{Pods: map[netip.Addr][]netip.AddrPort{}, Peers: map[string][]forwarding.NodePort{}}
	var withNodePort []netip.Addr
	for _, address := range slices.SortedFunc(maps.Keys(config.Addresses), netip.Addr.Compare) {
		spec := config.Addresses[address]
		if !n.checksForwarding(address, spec) {
			continue
		}
		if len(spec.Forwarding.Pods) > 0 && !spec.Forwarding.UDP {
			targets.Pods[address] = spec.Forwarding.Pods
		}
		if spec.Forwarding.NodePort != 0 {
			withNodePort = append(withNodePort, address)
		}
	}
	if len(withNodePort) == 0 {
		return targets
	}

	// Each node takes the peers that follow it by name, so that every node is checked by about as many as it checks.
	names := slices.Sorted(maps.Keys(config.Nodes))
	own, _ := slices.BinarySearch(names, n.name)
	for i := range len(names) {
		peer := names[(own+i)%len(names)]
		if peer == n.name {
			continue
		}
		ports := n.sharedNodePorts(config, withNodePort, peer)
		if len(ports) > 0 {
			targets.Peers[peer] = ports
		}
		if len(targets.Peers) == peersToCheck {
			break
		}
	}
	return targets
}

// sharedNodePorts lists the node ports of those addresses that the peer may hold too.
func (n localNode) sharedNodePorts(config *lan.Config, addresses []netip.Addr, peer string) []forwarding.NodePort {
	var ports []forwarding.NodePort
	for _, address := range addresses {
		spec := config.Addresses[address]
		theirs, ours := ipLike(config.Nodes[peer], address), ipLike(config.Nodes[n.name], address)
		if slices.Contains(spec.Nodes, peer) && theirs.IsValid() && ours.IsValid() {
			port := spec.Forwarding.NodePort
			ports = append(ports, forwarding.NodePort{Peer: netip.AddrPortFrom(theirs, port), Own: netip.AddrPortFrom(ours, port)})
		}
	}
	return ports
}

// ipLike is a node's first IP of the address's family, or the zero address.
func ipLike(node lan.Node, address netip.Addr) netip.Addr {
	for _, ip := range node.IPs {
		if ip.Is4() == address.Is4() {
			return ip
		}
	}
	return netip.Addr{}
}
