package operator

import (
	"context"
	"maps"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/control/children"
	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/control/status"
)

// With exposure HostNetwork, a load balancer's proxies listen on their nodes' own IPs, and each node gets a Deployment
// of its own. This file writes those Deployments. In this file a host is a node, and not a DNS name. The child name is
// the label value that ties a Deployment to its load balancer.

// nodePodsTTL is how long a list of a node's pods is reused.
const nodePodsTTL = 15 * time.Second

// nodePods is a list of one node's pods, read from the API server. The operator reads it only to find the pod that uses a proxy's port.
// The cache cannot tell that, because it does not keep other pods' ports.
type nodePods struct {
	pods []corev1.Pod
	at   time.Time
}

// indexHostDeployments groups the proxies' Deployments on the host network by node and by child name. Each group has its oldest first.
func indexHostDeployments(deployments []*appsv1.Deployment) (byNode, byChild map[string][]*appsv1.Deployment) {
	byNode = map[string][]*appsv1.Deployment{}
	byChild = map[string][]*appsv1.Deployment{}
	onHostNetwork := slices.DeleteFunc(slices.Clone(deployments), func(deployment *appsv1.Deployment) bool {
		return !children.IsOnHost(deployment)
	})
	slices.SortFunc(onHostNetwork, children.OlderFirst)
	for _, deployment := range onHostNetwork {
		node := children.NodeOf(deployment)
		byNode[node] = append(byNode[node], deployment)
		child := deployment.Labels[berthv1.LabelLoadBalancer]
		byChild[child] = append(byChild[child], deployment)
	}
	return byNode, byChild
}

// syncHostNetwork writes one Deployment for each node of a load balancer with exposure HostNetwork, and deletes its other Deployments.
// It adds the state of each node to the observation.
func (r *reconciliation) syncHostNetwork(ctx context.Context, balancer *plan.Balancer, observation *status.Observation) error {
	var err error
	kept := map[string]bool{}
	planned := children.PlanHosts(r.options.Proxies, balancer, observation.Candidates, observation.Proxies, r.hostDeploymentsByNode)
	for _, node := range planned {
		if node.Live != nil && !node.Remove {
			kept[node.Live.Name] = true
		}
		if desired := node.Desired; desired != nil {
			kept[desired.Name] = true
			if node.Live != nil {
				copyRestartAnnotation(node.Live, desired)
			} else {
				// The new Deployment is recorded at once, so that the next claim in this reconcile does not ask for the same ports.
				r.hostDeploymentsByNode[node.Name] = append(r.hostDeploymentsByNode[node.Name], desired)
			}
			err = moreSerious(err, ensureChild(ctx, r, desired, children.CopyHostDeployment))
		}
		var podsOnNode []corev1.Pod
		if node.UnschedulablePod() != nil {
			podsOnNode = r.podsOn(ctx, node.Name)
		}
		problem := node.Diagnose(podsOnNode, r.reports.takenPorts)
		observation.Hosts = append(observation.Hosts, status.HostNetworkNode{NodePlan: node, Problem: problem})
	}
	for _, live := range r.hostDeploymentsByChild[plan.ChildName(balancer.Object.Name)] {
		if !kept[live.Name] && live.DeletionTimestamp == nil {
			err = moreSerious(err, r.writer.delete(ctx, live.DeepCopy()))
		}
	}
	return err
}

// podsOn returns all pods of a node. It reuses the list for nodePodsTTL, and schedules a reconcile for when the list expires.
func (r *reconciliation) podsOn(ctx context.Context, node string) []corev1.Pod {
	maps.DeleteFunc(r.state.podsByNode, func(_ string, listed nodePods) bool { return time.Since(listed.at) >= nodePodsTTL })
	listed, known := r.state.podsByNode[node]
	if !known {
		ctx, done := r.writer.beginRequest(ctx)
		defer done()
		var list corev1.PodList
		fromWatchCache := &client.ListOptions{Raw: &metav1.ListOptions{ResourceVersion: "0"}}
		if err := r.api.List(ctx, &list, fromWatchCache, client.MatchingFields{"spec.nodeName": node}); err != nil {
			r.options.Logger.Warn("cannot list a node's pods to find which one uses a proxy's port", "node", node, "error", err)
		}
		listed = nodePods{list.Items, time.Now()}
		r.state.podsByNode[node] = listed
	}
	r.requeueAfter(nodePodsTTL - time.Since(listed.at))
	return listed.pods
}

// unreportingNodes returns those nodes of the given proxies from which neither a proxy nor a speaker reports.
//
// If no node reports at all, the problem is more likely on the operator's side. In that case, and during the grace period
// for reports, the result has only the nodes that the LoadBalancer's status already shows as silent.
func (r *reconciliation) unreportingNodes(balancer *plan.Balancer, proxies []*corev1.Pod) map[string]bool {
	reporting := map[string]bool{}
	for _, pod := range proxies {
		if node := pod.Spec.NodeName; node != "" {
			_, proxyReports := r.reports.proxies[pod.Name]
			_, speakerReports := r.reports.speakers[node]
			reporting[node] = reporting[node] || proxyReports || speakerReports
		}
	}
	anyReports := slices.Contains(slices.Collect(maps.Values(reporting)), true)
	unreporting := map[string]bool{}
	for node, isReporting := range reporting {
		if isReporting {
			continue
		}
		wasSilent := slices.ContainsFunc(balancer.Object.Status.Nodes, func(stored berthv1.Node) bool {
			return stored.Name == node && stored.Reason == status.ReasonNodeSilent
		})
		if wasSilent || anyReports && !r.inReportGrace() {
			unreporting[node] = true
		}
	}
	return unreporting
}
