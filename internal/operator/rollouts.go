package operator

import (
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/control/children"
	"github.com/berth-lb/berth/internal/control/status"
)

// holdAfter is how long kube-proxy may take over a new proxy before the rollout is held. It spares most rollouts two writes
// of their Deployment. It must leave time to write the hold before the new proxy's minReadySeconds have passed.
const holdAfter = 500 * time.Millisecond

// holdRolloutIfNeeded keeps an old proxy for as long as its address depends on it. The pass must have written the EndpointSlices.
func (p *pass) holdRolloutIfNeeded(wanted children.Children, observation status.Observation) {
	if p.rolloutAwaitsSpeaker(observation) || p.rolloutAwaitsKubeProxy(wanted, observation) {
		wanted.HoldRollout()
		// Kubernetes scales down whatever the pods' availability, and would stop the old proxy first.
		wanted.Deployment.Spec.Replicas = new(max(*wanted.Deployment.Spec.Replicas, *observation.Deployment.Spec.Replicas))
	}
}

func (p *pass) rolloutAwaitsKubeProxy(wanted children.Children, observation status.Observation) bool {
	live := observation.Deployment
	if !children.NeedsOldProxy(live, observation.Serving.Addresses, observation.Proxies, observation.Speakers) {
		return false
	}
	var wait time.Duration
	for _, slice := range wanted.Slices {
		wait = max(wait, holdAfter-time.Since(p.memory.children[idOf(slice)].changedAt))
	}
	if wait > 0 && !children.IsHeld(live) {
		p.againIn(wait)
		return false
	}
	return true
}

// rolloutAwaitsSpeaker says that a proxy's node has a speaker that runs but is not connected to the feed.
// That speaker does not learn of the new proxy, so it would give up the address when the old one stops.
func (p *pass) rolloutAwaitsSpeaker(observation status.Observation) bool {
	if len(observation.Serving.Addresses) == 0 || !p.replacesProxies(observation.Deployment) {
		return false
	}
	return slices.ContainsFunc(p.view.Pods, func(pod *corev1.Pod) bool {
		_, connected := p.evidence.entries[pod.Name]
		if pod.Spec.ServiceAccountName != speakerAccount || connected || pod.DeletionTimestamp != nil || !children.Serves(pod, false) {
			return false
		}
		node := pod.Spec.NodeName
		hasProxy := slices.ContainsFunc(observation.Proxies, func(proxy children.Proxy) bool { return proxy.Spec.NodeName == node })
		// A node that may be dead must not hold a rollout for ever.
		return hasProxy && !p.evidence.silent[node] && !p.isOutOfTouch(node)
	})
}

// expectedToReport lists the proxies of a load balancer whose silence is a sign that their node is down.
// A proxy that waits to be replaced may speak another version of the feed, so it counts only once Kubernetes has lost its node too.
func (p *pass) expectedToReport(child string) []*corev1.Pod {
	behindService, _ := p.existing[objectref.Ref{Kind: "Deployment", Namespace: p.options.namespace(), Name: child}].(*appsv1.Deployment)
	return slices.DeleteFunc(slices.Clone(p.view.proxyPods[child]), func(pod *corev1.Pod) bool {
		_, connected := p.evidence.entries[pod.Name]
		if connected || p.isOutOfTouch(pod.Spec.NodeName) {
			return false
		}
		return p.replacesProxies(behindService) || slices.ContainsFunc(p.onHosts[pod.Spec.NodeName], func(live *appsv1.Deployment) bool {
			return live.Labels[berthv1.LabelLoadBalancer] == child && p.replacesProxies(live)
		})
	})
}

// replacesProxies says that a Deployment is in a rollout, or is due for one because Berth's image has changed.
func (p *pass) replacesProxies(live *appsv1.Deployment) bool {
	if live == nil {
		return false
	}
	// A proxy of nginx or Traefik has Berth's image in its init container.
	containers := slices.Concat(live.Spec.Template.Spec.InitContainers, live.Spec.Template.Spec.Containers)
	sameImage := slices.ContainsFunc(containers, func(container corev1.Container) bool { return container.Image == p.options.Proxies.Image })
	return !sameImage || children.RollingOut(live) || children.IsHeld(live)
}
