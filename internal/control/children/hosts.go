package children

import (
	"cmp"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/control/plan"
)

// This file plans exposure HostNetwork, in which each selected node has a Deployment of its own with one proxy.
// Kubernetes cannot roll out across Deployments, so this file does: it replaces one serving proxy at a time.
//
// A host here is a node, and not a DNS name. A revision is a hash of a pod's spec. A proxy is active if it serves and
// has not been told to stop. A node's Obstacle is why it cannot run the proxy.

// annotationReplacing marks the Deployment of a node whose proxy was serving when a rollout replaced it. No other serving
// proxy is replaced until this node serves again. So settings that cannot run take down only one node.
const annotationReplacing = berthv1.AnnotationPrefix + "replacing"

// NodePlan is the plan for one node of a load balancer with exposure HostNetwork.
type NodePlan struct {
	Candidate
	// Live is the node's current Deployment, or nil.
	Live *appsv1.Deployment
	// Desired is the Deployment to store. If it is nil, Live is left as it is, unless Remove is set.
	Desired *appsv1.Deployment
	// Remove is true if Live must be deleted.
	Remove  bool
	Proxies []Proxy
	// Outdated is true if the node's proxy does not yet have the current settings.
	Outdated bool
	// LacksPorts is true if the node's proxy serves, but does not yet have the port of every listener.
	LacksPorts bool
}

// Serves reports whether a proxy takes requests on at least one of the node's addresses, and is not about to stop.
func (h NodePlan) Serves() bool { return len(h.ServedAddresses()) > 0 }

// ServedAddresses returns the node's addresses on which a proxy takes requests.
// If one of the node's addresses has changed, the new address is missing until the proxy is replaced.
func (h NodePlan) ServedAddresses() []string {
	if h.Remove || h.isLinkDown() {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(h.Addresses), func(address string) bool {
		return !slices.ContainsFunc(h.Proxies, func(proxy Proxy) bool { return proxy.isActive() && listensOn(proxy.Spec, address) })
	})
}

// DelaysRollout reports whether the rollout is waiting for this node's new proxy to serve.
// A rollout does not wait for an unreachable node.
func (h NodePlan) DelaysRollout() bool {
	return h.Live != nil && !h.Remove && h.isBeingReplaced() && !plan.IsNodeUnreachable(h.Node)
}

// isBeingReplaced reports whether a rollout has changed the node's Deployment, and the new proxy does not serve yet.
// Live must not be nil.
func (h NodePlan) isBeingReplaced() bool {
	return h.Live.Annotations[annotationReplacing] != "" && !h.runsRevisionOf(h.Live)
}

// runsRevisionOf reports whether the node has an active proxy that was made from the Deployment's pod template.
func (h NodePlan) runsRevisionOf(deployment *appsv1.Deployment) bool {
	return slices.ContainsFunc(h.Proxies, func(proxy Proxy) bool {
		return proxy.isActive() && proxy.Annotations[annotationRevision] == revisionOf(deployment)
	})
}

func revisionOf(deployment *appsv1.Deployment) string {
	return deployment.Spec.Template.Annotations[annotationRevision]
}

// PlanHosts decides which Deployment each candidate node should have, for a load balancer with exposure HostNetwork.
// The map existing has the host Deployments of all load balancers, by node.
func PlanHosts(
	options Options, balancer *plan.Balancer, candidates []Candidate, proxies []Proxy, existing map[string][]*appsv1.Deployment,
) []NodePlan {
	serving := balancer.Serving
	meta := childMeta(options, balancer)
	hosts := make([]NodePlan, len(candidates))
	for i, candidate := range candidates {
		host := NodePlan{Candidate: candidate, Desired: hostDeployment(options, meta, serving, candidate)}
		onNode := existing[candidate.Name]
		if at := slices.IndexFunc(onNode, func(live *appsv1.Deployment) bool { return live.Name == host.Desired.Name }); at >= 0 {
			host.Live = onNode[at]
		}
		for _, proxy := range proxies {
			if proxy.Labels[labelHost] == host.Desired.Labels[labelHost] {
				host.Proxies = append(host.Proxies, proxy)
			}
		}
		host.checkNode(serving, onNode)
		hosts[i] = host
	}
	limitHosts(hosts, int(serving.Direct.MaxNodes))
	limitRollout(hosts)
	return hosts
}

// checkNode checks that the node can run the desired proxy. If not, it clears Desired and makes sure that Obstacle tells why.
// It also sets Outdated and LacksPorts. The list onNode has the node's host Deployments of all load balancers.
func (h *NodePlan) checkNode(serving *plan.Serving, onNode []*appsv1.Deployment) {
	runsProxy := slices.ContainsFunc(h.Proxies, func(proxy Proxy) bool { return proxy.Spec.NodeName != "" && proxy.DeletionTimestamp == nil })
	taint := firstUntoleratedTaint(serving.Settings.Tolerations, h.Node)
	if taint != nil && !runsProxy {
		h.Obstacle = taintFault(h.Name, taint)
	}
	if h.Obstacle != nil {
		h.Desired = nil
		// The node keeps its Deployment if the obstacle may be temporary.
		h.Remove = !h.Obstacle.Waiting
		return
	}

	desiredPod := h.Desired.Spec.Template.Spec
	if h.Live != nil {
		servesOldRevision := h.Serves() && !h.runsRevisionOf(h.Desired)
		h.Outdated = revisionOf(h.Live) != revisionOf(h.Desired) || servesOldRevision
	}
	if h.Outdated && h.Serves() {
		h.LacksPorts = !slices.ContainsFunc(h.Proxies, func(proxy Proxy) bool { return hasListenerPorts(proxy.Spec, desiredPod) })
		if taint != nil {
			// Keep the old proxy, because the taint would keep its replacement off the node. The node would then be left out,
			// and the rollout would go on to take down the next tainted node too.
			h.Obstacle = taintFault(h.Name, taint)
			h.Desired = nil
			return
		}
	}

	// Create no pod for a port that another claim has. A pending pod would take the port when that claim's proxy is next replaced.
	for _, other := range onNode {
		ports := conflictingPorts(desiredPod, other.Spec.Template.Spec)
		// Skip the node's own Deployment, a Deployment with other ports, and one that must give its ports up.
		if other == h.Live || len(ports) == 0 || h.winsPortsFrom(other) {
			continue
		}
		owner := describeClaim(other.Labels, h.Desired.Labels[berthv1.LabelClaimNamespace])
		h.Obstacle = portTakenFault(h.Name, ports, owner)
		h.Desired = nil
		h.Remove = !h.Serves()
		return
	}
}

// winsPortsFrom reports whether the node's live Deployment already conflicts with another Deployment, and is the older of
// the two, so that it keeps the ports.
// A Deployment with no creation time is not stored yet, so it counts as the newer.
func (h *NodePlan) winsPortsFrom(other *appsv1.Deployment) bool {
	if h.Live == nil {
		return false
	}
	isOlder := other.CreationTimestamp.IsZero() || OlderFirst(h.Live, other) < 0
	return isOlder && len(conflictingPorts(h.Live.Spec.Template.Spec, other.Spec.Template.Spec)) > 0
}

// limitHosts removes the proxies beyond a limit on the number of nodes. A limit of 0 means no limit.
// It keeps the nodes that serve first, then those whose proxy is starting, and then those that have no Deployment yet.
// An unschedulable proxy does not count towards the limit, unless it is about to be replaced or a rollout waits for it.
func limitHosts(hosts []NodePlan, limit int) {
	if limit == 0 {
		return
	}
	var serving, starting, wanted []*NodePlan
	for i := range hosts {
		host := &hosts[i]
		switch {
		case host.Remove, host.Live == nil && host.Desired == nil:
			// The node will have no proxy.
		case host.Live == nil:
			wanted = append(wanted, host)
		case host.Serves() || host.DelaysRollout():
			serving = append(serving, host)
		case host.UnschedulablePod() == nil || host.Outdated:
			starting = append(starting, host)
		}
	}
	ranked := slices.Concat(serving, starting, wanted)
	for _, host := range ranked[min(limit, len(ranked)):] {
		host.Desired = nil
		host.Remove = true
		host.Obstacle = fault.New(plan.ReasonLimitExceeded, "node %s is beyond the limit of %d proxies", host.Name, limit).
			WithRemedy("narrow nodeSelector, or ask an admin to raise the class's limits.replicas or the namespace's total")
	}
}

// limitRollout lets only one serving proxy be replaced at a time. It clears Desired on the nodes that must wait.
// A proxy that does not serve is replaced at once, because replacing it interrupts no traffic.
func limitRollout(hosts []NodePlan) {
	wait := slices.ContainsFunc(hosts, NodePlan.DelaysRollout)
	for i := range hosts {
		host := &hosts[i]
		if host.Desired == nil || host.Live == nil {
			continue
		}
		replacing := host.isBeingReplaced()
		if revisionOf(host.Live) != revisionOf(host.Desired) && host.Serves() && !replacing {
			if wait {
				host.Desired = nil
				continue
			}
			replacing = true
			wait = true
		}
		if replacing {
			metav1.SetMetaDataAnnotation(&host.Desired.ObjectMeta, annotationReplacing, "true")
		}
	}
}

// CopyHostDeployment copies the spec and Berth's annotation from a desired host Deployment to the stored one.
func CopyHostDeployment(from, to *appsv1.Deployment) {
	to.Spec = from.Spec
	delete(to.Annotations, annotationReplacing)
	if mark := from.Annotations[annotationReplacing]; mark != "" {
		metav1.SetMetaDataAnnotation(&to.ObjectMeta, annotationReplacing, mark)
	}
}

// NodeOf returns the node that a host Deployment is pinned to. It is empty if someone has removed the node affinity by hand.
func NodeOf(deployment *appsv1.Deployment) string {
	for _, term := range requiredTerms(deployment) {
		for _, field := range term.MatchFields {
			if field.Operator == corev1.NodeSelectorOpIn && len(field.Values) == 1 {
				return field.Values[0]
			}
		}
	}
	return ""
}

// OlderFirst compares Deployments by age and then by name. If two Deployments want one port, the first in this order gets it.
func OlderFirst(x, y *appsv1.Deployment) int {
	return cmp.Or(x.CreationTimestamp.Compare(y.CreationTimestamp.Time), cmp.Compare(x.Name, y.Name))
}
