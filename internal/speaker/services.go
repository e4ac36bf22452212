package speaker

import (
	"net/netip"
	"slices"

	"github.com/berth-lb/berth/internal/feed/speakerapi"
	"github.com/berth-lb/berth/internal/speaker/forwarding"
	"github.com/berth-lb/berth/internal/speaker/health"
)

// This file tells package forwarding what to check for each Service of type LoadBalancer. A peer is another node that
// may hold the Service's address, and it is silent while its heartbeats are missing.

// forwardingTargets returns, for each TCP Service whose kube-proxy rules work on this node, the pods to try and the
// peer to connect through. A silent peer is never chosen.
func (n localNode) forwardingTargets(config *speakerapi.Config, silent []string) map[netip.Addr]forwarding.Target {
	targets := map[netip.Addr]forwarding.Target{}
	for address, spec := range config.Addresses {
		// Four cases are not checked. A claim's proxies check their own backends. UDP does not show whether a pod
		// answers. A failed trace of kube-proxy's rules is an obstacle already. And if the rules cannot be traced,
		// netfilter may not forward Services here, so the node's own connections say nothing about those of clients.
		trace := n.checks.TraceResult(address)
		if spec.NeedsProxy || spec.Forwarding.UDP || !trace.OK || trace.Diagnosis == health.Untraceable {
			continue
		}
		target := forwarding.Target{
			Pods:  spec.Forwarding.PodsOf(n.name),
			Local: spec.Forwarding.LocalPods != nil,
			Peer:  nextNode(n.name, spec.Nodes, silent),
		}
		peerIP := firstIPInFamily(config.Nodes[target.Peer], address)
		ownIP := firstIPInFamily(config.Nodes[n.name], address)
		if peerIP.IsValid() && ownIP.IsValid() {
			for _, port := range spec.Forwarding.NodePorts {
				pair := forwarding.NodePort{Peer: netip.AddrPortFrom(peerIP, port), Own: netip.AddrPortFrom(ownIP, port)}
				target.NodePorts = append(target.NodePorts, pair)
			}
		}
		targets[address] = target
	}
	return targets
}

// nextNode returns the node that follows this node in alphabetical order, wrapping around and skipping silent nodes.
// The nodes thus form a ring in which each is checked by one other. It returns "" if there is no other node.
func nextNode(thisNode string, nodes, silent []string) string {
	others := slices.DeleteFunc(slices.Sorted(slices.Values(nodes)), func(node string) bool {
		return node == thisNode || slices.Contains(silent, node)
	})
	if len(others) == 0 {
		return ""
	}
	at, _ := slices.BinarySearch(others, thisNode)
	return others[at%len(others)]
}

// firstIPInFamily returns the node's first IP of the same family as address, or the zero address.
func firstIPInFamily(node speakerapi.Node, address netip.Addr) netip.Addr {
	for _, ip := range node.IPs {
		if ip.Is4() == address.Is4() {
			return ip
		}
	}
	return netip.Addr{}
}
