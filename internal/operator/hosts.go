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

// neighboursRest is how long a list of a node's pods is used again.
const neighboursRest = 15 * time.Second

// neighbours are the pods of one node. They are listed only to explain a clash, since the cache keeps no ports.
type neighbours struct {
	pods []corev1.Pod
	at   time.Time
}

func indexHostDeployments(deployments []*appsv1.Deployment) (byNode, byChild map[string][]*appsv1.Deployment) {
	byNode, byChild = map[string][]*appsv1.Deployment{}, map[string][]*appsv1.Deployment{}
	onHosts := slices.DeleteFunc(slices.Clone(deployments), func(deployment *appsv1.Deployment) bool { return !children.OnHost(deployment) })
	slices.SortFunc(onHosts, children.OlderFirst)
	for _, deployment := range onHosts {
		node, child := children.NodeOf(deployment), deployment.Labels[berthv1.LabelLoadBalancer]
		byNode[node], byChild[child] = append(byNode[node], deployment), append(byChild[child], deployment)
	}
	return byNode, byChild
}

// runHosts keeps a proxy on each node of a load balancer with exposure HostNetwork.
func (p *pass) runHosts(ctx context.Context, balancer *plan.Balancer, observation *status.Observation) error {
	var err error
	kept := map[string]bool{}
	for _, host := range children.PlanHosts(p.options.Proxies, balancer, observation.Sites, observation.Proxies, p.onHosts) {
		if host.Live != nil && !host.Remove {
			kept[host.Live.Name] = true
		}
		if desired := host.Desired; desired != nil {
			kept[desired.Name] = true
			if host.Live != nil {
				keepRestart(host.Live, desired)
			} else {
				// So that the next claim of this pass does not ask for the same ports.
				p.onHosts[host.Name] = append(p.onHosts[host.Name], desired)
			}
			err = worse(err, ensureChild(ctx, p, desired, children.CopyHostDeployment))
		}
		var nearby []corev1.Pod
		if host.Unschedulable() != nil {
			nearby = p.podsOn(ctx, host.Name)
		}
		observation.Hosts = append(observation.Hosts, status.Host{Host: host, Problem: host.Diagnose(nearby, p.evidence.unbound)})
	}
	for _, live := range p.hostsOf[plan.ChildName(balancer.Object.Name)] {
		if !kept[live.Name] && live.DeletionTimestamp == nil {
			err = worse(err, p.writes.delete(ctx, live.DeepCopy()))
		}
	}
	return err
}

func (p *pass) podsOn(ctx context.Context, node string) []corev1.Pod {
	maps.DeleteFunc(p.memory.nearby, func(_ string, listed neighbours) bool { return time.Since(listed.at) >= neighboursRest })
	listed, known := p.memory.nearby[node]
	if !known {
		ctx, done := p.writes.begin(ctx)
		defer done()
		var list corev1.PodList
		cached := &client.ListOptions{Raw: &metav1.ListOptions{ResourceVersion: "0"}}
		if err := p.api.List(ctx, &list, cached, client.MatchingFields{"spec.nodeName": node}); err != nil {
			p.options.Logger.Warn("cannot tell who has a node's ports", "node", node, "error", err)
		}
		listed = neighbours{list.Items, time.Now()}
		p.memory.nearby[node] = listed
	}
	p.againIn(neighboursRest - time.Since(listed.at))
	return listed.pods
}

// unheardNodes finds the nodes of a load balancer's proxies from which neither proxy nor speaker
// reports. If that is all of them, the fault is more likely the operator's, and none is given up.
func (p *pass) unheardNodes(balancer *plan.Balancer, proxies []*corev1.Pod) map[string]bool {
	heard := map[string]bool{}
	for _, pod := range proxies {
		if node := pod.Spec.NodeName; node != "" {
			_, proxy := p.evidence.proxies[pod.Name]
			_, speaker := p.evidence.speakers[node]
			heard[node] = heard[node] || proxy || speaker
		}
	}
	someHeard := slices.Contains(slices.Collect(maps.Values(heard)), true)
	unheard := map[string]bool{}
	for node, isHeard := range heard {
		wasUnheard := slices.ContainsFunc(balancer.Object.Status.Nodes, func(was berthv1.Node) bool {
			return was.Name == node && was.Reason == status.ReasonNodeSilent
		})
		if !isHeard && (wasUnheard || someHeard && !p.justInTouch()) {
			unheard[node] = true
		}
	}
	return unheard
}
