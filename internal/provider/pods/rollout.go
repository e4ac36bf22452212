package pods

import (
	"math"
	"net/netip"
	"slices"

	appsv1 "k8s.io/api/apps/v1"

	"github.com/berth-lb/berth/internal/lan"
	"github.com/berth-lb/berth/internal/plan"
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

// NewestNode is the node of the latest proxy that serves and has not been told to stop. It is empty if there is none.
func NewestNode(proxies []Proxy) string {
	staying := stayingProxies(proxies)
	if len(staying) == 0 {
		return ""
	}
	return slices.MaxFunc(staying, func(x, y Proxy) int { return x.CreationTimestamp.Compare(y.CreationTimestamp.Time) }).Spec.NodeName
}

// NeedsOldProxy says that a rollout is about to stop an old proxy without which an address would go unanswered.
// That is so when kube-proxy does not forward to the new proxy, and no other node would be left to serve.
func NeedsOldProxy(live *appsv1.Deployment, addresses []plan.Address, proxies []Proxy, speakers map[string]lan.Report) bool {
	staying := stayingProxies(proxies)
	if live == nil || len(staying) <= int(*live.Spec.Replicas) {
		return false
	}
	proxiesOn := map[string]int{}
	for _, proxy := range staying {
		proxiesOn[proxy.Spec.NodeName]++
	}
	newest := NewestNode(proxies)
	// Kubernetes first stops the old proxy that shares the new one's node. If there is none, it may stop that of any node.
	needed := 1
	if proxiesOn[newest] == 1 {
		needed = 2
	}
	return slices.ContainsFunc(addresses, func(address plan.Address) bool {
		forwarding := 0
		for node := range proxiesOn {
			state, reported := speakers[node].Addresses[address.IP]
			if reported && state.Obstacle == "" && !state.RulesBehind {
				forwarding++
			}
		}
		return forwarding < needed && awaitsKubeProxy(speakers, newest, address.IP, IsHeld(live))
	})
}

// awaitsKubeProxy says whether the new proxy on a node gets none of an address's traffic.
func awaitsKubeProxy(speakers map[string]lan.Report, node string, ip netip.Addr, held bool) bool {
	state, reported := speakers[node].Addresses[ip]
	behind := state.RulesBehind || state.Obstacle == lan.ObstacleNoRules
	if held {
		// A restart of the operator or the speaker must not end the hold. Each knows nothing of the rules at first.
		return behind || !reported || state.Obstacle == lan.ObstacleNoProxy
	}
	// An address that nobody serves has nothing to lose.
	holder := speakers[lan.LatestHolder(speakers, ip)].Addresses[ip]
	return behind && holder.Holding && holder.Obstacle == ""
}

func stayingProxies(proxies []Proxy) []Proxy {
	return slices.DeleteFunc(slices.Clone(proxies), func(proxy Proxy) bool { return !proxy.Serving || proxy.DeletionTimestamp != nil })
}
