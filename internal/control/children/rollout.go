package children

import (
	"cmp"
	"math"
	"net/netip"
	"slices"

	appsv1 "k8s.io/api/apps/v1"

	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/feed/speakerapi"
)

// In a rollout, Kubernetes stops an old proxy as soon as a new one is available. But the new proxy gets no traffic
// until kube-proxy on its node has rules that lead to it. This file tells when stopping the old proxy would leave an
// address unanswered, and blocks the rollout until kube-proxy has caught up.
//
// The successor is the new proxy that replaces the next old one. An obstacle is a speaker's reason why its node cannot
// serve an address. The argument speakers has each speaker's report, by node.

// blockedReadySeconds is a minReadySeconds that no pod ever reaches. The API server requires it to be below progressDeadlineSeconds.
const blockedReadySeconds = math.MaxInt32 - 1

// BlockRollout changes the Deployment so that Kubernetes stops no more old proxies. It raises minReadySeconds, so that no
// new proxy counts as available. Setting spec.paused would not work, because a paused Deployment still stops its old pods
// once all of its new pods are available.
func (c Children) BlockRollout() {
	c.Deployment.Spec.MinReadySeconds = blockedReadySeconds
	c.Deployment.Spec.ProgressDeadlineSeconds = new(int32(math.MaxInt32))
}

// IsRolloutBlocked reports whether BlockRollout was applied to a Deployment. The Deployment may be nil.
func IsRolloutBlocked(live *appsv1.Deployment) bool {
	return live != nil && live.Spec.MinReadySeconds == blockedReadySeconds
}

// SuccessorNode returns the node of the new proxy that will replace the next old proxy to stop.
// Kubernetes first stops an old proxy that shares its node with a new one, so a node with two proxies comes first.
// Otherwise the successor is the newest proxy. The result is empty if every proxy is stopping or does not serve.
func SuccessorNode(proxies []Proxy) string {
	active := activeProxies(proxies)
	if len(active) == 0 {
		return ""
	}
	proxiesPerNode := countByNode(active)
	successor := slices.MaxFunc(active, func(x, y Proxy) int {
		return cmp.Or(
			cmp.Compare(proxiesPerNode[x.Spec.NodeName], proxiesPerNode[y.Spec.NodeName]),
			x.CreationTimestamp.Compare(y.CreationTimestamp.Time),
		)
	})
	return successor.Spec.NodeName
}

// NeedsOldProxy reports whether a rollout is about to stop an old proxy without which an address would go unanswered.
// That happens when kube-proxy does not yet forward to the new proxy, and no other node would be left to serve.
func NeedsOldProxy(live *appsv1.Deployment, addresses []plan.Address, proxies []Proxy, speakers map[string]speakerapi.Report) bool {
	active := activeProxies(proxies)
	// Kubernetes stops an old proxy only when there are more proxies than replicas.
	if live == nil || len(active) <= int(*live.Spec.Replicas) {
		return false
	}
	proxiesPerNode := countByNode(active)
	successor := SuccessorNode(proxies)
	// If the successor is alone on its node, Kubernetes may stop the old proxy of any node. Two nodes must then be forwarding.
	nodesNeeded := 1
	if proxiesPerNode[successor] == 1 {
		nodesNeeded = 2
	}
	return slices.ContainsFunc(addresses, func(address plan.Address) bool {
		// A dead node's last report still shows no obstacle, so skip the nodes whose heartbeats the holder misses.
		noHeartbeat := speakers[speakerapi.LatestHolder(speakers, address.IP)].Silent
		forwarding := 0
		for node := range proxiesPerNode {
			state, reported := speakers[node].Addresses[address.IP]
			if reported && state.Obstacle == "" && !state.RulesBehind && !slices.Contains(noHeartbeat, node) {
				forwarding++
			}
		}
		return forwarding < nodesNeeded && isWaitingForKubeProxy(speakers, successor, address.IP, IsRolloutBlocked(live))
	})
}

// isWaitingForKubeProxy reports whether a rollout should wait for kube-proxy to forward an address to the new proxy on a node.
func isWaitingForKubeProxy(speakers map[string]speakerapi.Report, node string, ip netip.Addr, alreadyBlocked bool) bool {
	state, reported := speakers[node].Addresses[ip]
	if alreadyBlocked {
		// Just after a restart, the operator or the speaker knows nothing about kube-proxy's rules. That must not unblock the rollout.
		return KubeProxyIsBehind(state) || !reported || RulesAreUnchecked(state)
	}
	// If no node serves the address now, keeping the old proxy gains nothing.
	holder := speakers[speakerapi.LatestHolder(speakers, ip)].Addresses[ip]
	return KubeProxyIsBehind(state) && holder.Holding && holder.Obstacle == ""
}

// KubeProxyIsBehind reports whether a speaker has found that kube-proxy's rules on its node do not lead to the new proxy.
func KubeProxyIsBehind(state speakerapi.AddressState) bool {
	return state.RulesBehind || state.Obstacle == speakerapi.ObstacleNoRules
}

// RulesAreUnchecked reports whether a speaker has a temporary obstacle that keeps it from checking kube-proxy's rules.
func RulesAreUnchecked(state speakerapi.AddressState) bool {
	return state.Obstacle == speakerapi.ObstacleNoProxy || state.Obstacle == speakerapi.ObstacleLinkDown
}

func countByNode(proxies []Proxy) map[string]int {
	proxiesPerNode := map[string]int{}
	for _, proxy := range proxies {
		proxiesPerNode[proxy.Spec.NodeName]++
	}
	return proxiesPerNode
}

// activeProxies returns the proxies that serve and have not been told to stop.
func activeProxies(proxies []Proxy) []Proxy {
	return slices.DeleteFunc(slices.Clone(proxies), func(proxy Proxy) bool { return !proxy.isActive() })
}

// isActive reports whether a proxy serves and has not been told to stop.
func (p Proxy) isActive() bool { return p.Serving && p.DeletionTimestamp == nil }
