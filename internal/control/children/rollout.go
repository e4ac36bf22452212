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

// heldReadySeconds is a minReadySeconds that no pod reaches. The API server wants it below progressDeadlineSeconds.
const heldReadySeconds = math.MaxInt32 - 1

// HoldRollout keeps Kubernetes from stopping another old proxy, since no new one then counts as available.
// Pausing would not do: a paused Deployment still stops its old pods once all of its new ones are available.
func (c Children) HoldRollout() {
	c.Deployment.Spec.MinReadySeconds = heldReadySeconds
	c.Deployment.Spec.ProgressDeadlineSeconds = new(int32(math.MaxInt32))
}

// IsHeld says whether a Deployment's rollout is held.
func IsHeld(live *appsv1.Deployment) bool {
	return live != nil && live.Spec.MinReadySeconds == heldReadySeconds
}

// SuccessorNode is the node of the new proxy that takes the place of the next old one to stop. It is empty if no proxy stays.
// Kubernetes first stops an old proxy that shares its node with a new one. If there is none, the latest proxy is the successor.
func SuccessorNode(proxies []Proxy) string {
	staying := stayingProxies(proxies)
	if len(staying) == 0 {
		return ""
	}
	proxiesOn := countByNode(staying)
	return slices.MaxFunc(staying, func(x, y Proxy) int {
		return cmp.Or(cmp.Compare(proxiesOn[x.Spec.NodeName], proxiesOn[y.Spec.NodeName]), x.CreationTimestamp.Compare(y.CreationTimestamp.Time))
	}).Spec.NodeName
}

// NeedsOldProxy says that a rollout is about to stop an old proxy without which an address would go unanswered.
// That is so when kube-proxy does not forward to the new proxy, and no other node would be left to serve.
func NeedsOldProxy(live *appsv1.Deployment, addresses []plan.Address, proxies []Proxy, speakers map[string]speakerapi.Report) bool {
	staying := stayingProxies(proxies)
	if live == nil || len(staying) <= int(*live.Spec.Replicas) {
		return false
	}
	proxiesOn, successor := countByNode(staying), SuccessorNode(proxies)
	// If the successor is alone on its node, Kubernetes may stop the old proxy of any node.
	needed := 1
	if proxiesOn[successor] == 1 {
		needed = 2
	}
	return slices.ContainsFunc(addresses, func(address plan.Address) bool {
		// The report of a dead node lingers, and still shows no obstacle.
		silent := speakers[speakerapi.LatestHolder(speakers, address.IP)].Silent
		forwarding := 0
		for node := range proxiesOn {
			state, reported := speakers[node].Addresses[address.IP]
			if reported && state.Obstacle == "" && !state.RulesBehind && !slices.Contains(silent, node) {
				forwarding++
			}
		}
		return forwarding < needed && awaitsKubeProxy(speakers, successor, address.IP, IsHeld(live))
	})
}

// awaitsKubeProxy says whether the new proxy on a node gets none of an address's traffic.
func awaitsKubeProxy(speakers map[string]speakerapi.Report, node string, ip netip.Addr, held bool) bool {
	state, reported := speakers[node].Addresses[ip]
	if held {
		// A restart of the operator or the speaker must not end the hold. Each knows nothing of the rules at first.
		return KubeProxyIsBehind(state) || !reported || RulesUnchecked(state)
	}
	// An address that nobody serves has nothing to lose.
	holder := speakers[speakerapi.LatestHolder(speakers, ip)].Addresses[ip]
	return KubeProxyIsBehind(state) && holder.Holding && holder.Obstacle == ""
}

// KubeProxyIsBehind says that a speaker has found that its node's rules do not lead to the new proxy.
func KubeProxyIsBehind(state speakerapi.AddressState) bool {
	return state.RulesBehind || state.Obstacle == speakerapi.ObstacleNoRules
}

// RulesUnchecked says that a speaker has met a passing obstacle, and so reports nothing about kube-proxy's rules.
func RulesUnchecked(state speakerapi.AddressState) bool {
	return state.Obstacle == speakerapi.ObstacleNoProxy || state.Obstacle == speakerapi.ObstacleLinkDown
}

func countByNode(proxies []Proxy) map[string]int {
	proxiesOn := map[string]int{}
	for _, proxy := range proxies {
		proxiesOn[proxy.Spec.NodeName]++
	}
	return proxiesOn
}

func stayingProxies(proxies []Proxy) []Proxy {
	return slices.DeleteFunc(slices.Clone(proxies), func(proxy Proxy) bool { return !proxy.Serving || proxy.DeletionTimestamp != nil })
}
