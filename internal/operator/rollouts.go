package operator

import (
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/control/children"
	"github.com/berth-lb/berth/internal/control/status"
)

// This file pauses the rollout of a load balancer's proxies while stopping an old proxy would cut off an address.
// syncBehindService calls it just before it writes the proxies' Deployment.

// pauseRolloutAfter is how long kube-proxy gets to forward to a new proxy before the rollout is paused. In most
// rollouts kube-proxy is quicker, so the Deployment need not be written to pause and again to resume. The delay must
// leave enough time to pause the rollout before the new proxy's minReadySeconds have passed.
const pauseRolloutAfter = 500 * time.Millisecond

// pauseRolloutIfNeeded changes the wanted Deployment so that Kubernetes keeps an old proxy for as long as an address depends on it.
// It must be called after the EndpointSlices are written, because the wait for kube-proxy counts from that write.
func (r *reconciliation) pauseRolloutIfNeeded(wanted children.Children, observation status.Observation) {
	if r.rolloutAwaitsSpeaker(observation) || r.rolloutAwaitsKubeProxy(wanted, observation) {
		wanted.BlockRollout()
		// A scale-down must wait too. Kubernetes scales down regardless of availability, and would stop the old proxy first.
		wanted.Deployment.Spec.Replicas = new(max(*wanted.Deployment.Spec.Replicas, *observation.Deployment.Spec.Replicas))
	}
}

// rolloutAwaitsKubeProxy reports whether an old proxy must stay because kube-proxy does not forward to the new proxy yet.
// It gives kube-proxy pauseRolloutAfter from the last write of an EndpointSlice, unless the rollout is paused already.
func (r *reconciliation) rolloutAwaitsKubeProxy(wanted children.Children, observation status.Observation) bool {
	live := observation.Deployment
	if !children.NeedsOldProxy(live, observation.Serving.Addresses, observation.Proxies, observation.Speakers) {
		return false
	}
	var wait time.Duration
	for _, slice := range wanted.Slices {
		wait = max(wait, pauseRolloutAfter-time.Since(r.state.childRecords[refOf(slice)].changedAt))
	}
	if wait > 0 && !children.IsRolloutBlocked(live) {
		r.requeueAfter(wait)
		return false
	}
	return true
}

// rolloutAwaitsSpeaker reports whether, during a rollout, a proxy's node has a running speaker that is not connected to the feed.
// That speaker would not learn of the new proxy, so it would give up the address when the old proxy stops.
func (r *reconciliation) rolloutAwaitsSpeaker(observation status.Observation) bool {
	if len(observation.Serving.Addresses) == 0 || !r.isReplacingProxies(observation.Deployment) {
		return false
	}
	return slices.ContainsFunc(r.view.Pods, func(pod *corev1.Pod) bool {
		_, connected := r.reports.byPod[pod.Name]
		// With false for "has acknowledged a route table", Serves goes only by the readiness of the pod's containers.
		isRunningSpeaker := pod.Spec.ServiceAccountName == speakerAccount && pod.DeletionTimestamp == nil && children.Serves(pod, false)
		if !isRunningSpeaker || connected {
			return false
		}
		node := pod.Spec.NodeName
		hasProxy := slices.ContainsFunc(observation.Proxies, func(proxy children.Proxy) bool { return proxy.Spec.NodeName == node })
		// A node that may be down does not count, or it would pause the rollout for ever.
		return hasProxy && !r.reports.silentNodes[node] && !r.isNodeUnreachable(node)
	})
}

// expectedToReport returns those proxies of a load balancer for which a missing report suggests that their node is down.
//
// A proxy that is waiting to be replaced may use an older version of the feed, which this operator refuses.
// So such a proxy is left out while it is disconnected, unless the API server has lost contact with its node too.
func (r *reconciliation) expectedToReport(child string) []*corev1.Pod {
	// Proxies behind a Service share one Deployment. On the host network, each node has a Deployment of its own.
	serviceDeployment := r.existingDeployment(child)
	isOwnRollout := func(live *appsv1.Deployment) bool {
		return live.Labels[berthv1.LabelLoadBalancer] == child && r.isReplacingProxies(live)
	}
	return slices.DeleteFunc(slices.Clone(r.view.proxyPods[child]), func(pod *corev1.Pod) bool {
		node := pod.Spec.NodeName
		_, connected := r.reports.byPod[pod.Name]
		if connected || r.isNodeUnreachable(node) {
			return false
		}
		return r.isReplacingProxies(serviceDeployment) || slices.ContainsFunc(r.hostDeploymentsByNode[node], isOwnRollout)
	})
}

// isReplacingProxies reports whether a Deployment is in a rollout, or is about to start one because Berth's image has changed.
func (r *reconciliation) isReplacingProxies(live *appsv1.Deployment) bool {
	if live == nil {
		return false
	}
	// With nginx or Traefik, Berth's image is in the pod's init container.
	containers := slices.Concat(live.Spec.Template.Spec.InitContainers, live.Spec.Template.Spec.Containers)
	sameImage := slices.ContainsFunc(containers, func(container corev1.Container) bool {
		return container.Image == r.options.Proxies.Image
	})
	return !sameImage || children.IsRollingOut(live) || children.IsRolloutBlocked(live)
}
