package operator_test

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/control/children"
	"github.com/berth-lb/berth/internal/control/nodes"
	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/control/status"
	"github.com/berth-lb/berth/internal/feed/mount"
	"github.com/berth-lb/berth/internal/feed/speakerapi"
	"github.com/berth-lb/berth/internal/operator"
)

// The operator refuses the pods of a release with another version of the feed. So in these tests, such a pod just never connects.

const earlierImage = "registry.test/berth:0"

// startPod creates a pod on a node, with the status of a pod that has passed its startup probe.
func (c *cluster) startPod(t *testing.T, pod *corev1.Pod, node, ip string) *corev1.Pod {
	t.Helper()
	pod.Namespace, pod.Spec.NodeName = berthSystem, node
	must(t, c.Create(t.Context(), pod))
	pod.Status = corev1.PodStatus{
		Phase: corev1.PodRunning, PodIP: ip, PodIPs: []corev1.PodIP{{IP: ip}},
		ContainerStatuses: []corev1.ContainerStatus{{Name: pod.Spec.Containers[0].Name, Ready: true}},
	}
	must(t, c.Status().Update(t.Context(), pod))
	return pod
}

func speakerPod(name string) *corev1.Pod {
	pod := &corev1.Pod{Spec: corev1.PodSpec{
		ServiceAccountName: "berth-speaker",
		Containers:         []corev1.Container{{Name: "main", Image: "image:1"}},
	}}
	pod.Name = name
	return pod
}

func podOf(deployment *appsv1.Deployment) *corev1.Pod {
	pod := &corev1.Pod{ObjectMeta: deployment.Spec.Template.ObjectMeta, Spec: deployment.Spec.Template.Spec}
	pod.Name = deployment.Name + "-old"
	return pod
}

// downgrade changes a Deployment so that it looks as if the earlier release wrote it. No operator may be running.
func (c *cluster) downgrade(t *testing.T, name string) *appsv1.Deployment {
	t.Helper()
	live := await[appsv1.Deployment](t, c, berthSystem, name, nil)
	live.Spec.Template.Spec.Containers[0].Image = earlierImage
	for key := range live.Spec.Template.Annotations {
		live.Spec.Template.Annotations[key] = "earlier" // On the host network, this is the template's revision.
	}
	must(t, c.Update(t.Context(), live))
	return live
}

func isUpgraded(live *appsv1.Deployment) bool {
	return live.Spec.Template.Spec.Containers[0].Image != earlierImage
}

func (c *cluster) addSchedulableNode(t *testing.T, name, ip string) {
	t.Helper()
	c.apply(t, "apiVersion: v1\nkind: Node\nmetadata: {name: %s}", name)
	node := await[corev1.Node](t, c, "", name, nil)
	c.patch(t, node, `{"spec": {"taints": null}}`)
	node.Status.Addresses = []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: ip}}
	must(t, c.Status().Update(t.Context(), node))
}

func (c *cluster) markNodeUnreachable(t *testing.T, name string) {
	t.Helper()
	node := await[corev1.Node](t, c, "", name, nil)
	node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionUnknown}}
	must(t, c.Status().Update(t.Context(), node))
}

func TestAnUpgradeKeepsAnOldProxyUntilItsNodesSpeakerIsReplaced(t *testing.T) {
	t.Parallel()
	c := startCluster(t)
	nodeOf := map[string]string{"shop": "node1", "blog": "node2", "wiki": "node3"}
	first := c.startOperator(t, operator.Options{Name: "first", Lead: alwaysLead}, nil)
	child := map[string]string{}
	for i, team := range []string{"shop", "blog", "wiki"} {
		c.addSchedulableNode(t, nodeOf[team], fmt.Sprint("192.0.2.11", i))
		c.addTeam(t, team, fmt.Sprint("192.0.2.", i+1))
		c.applyClaim(t, team, "web", "{replicas: 1}")
		child[team] = plan.ChildName(c.awaitReason(t, team, "web", provisioned).Status.LoadBalancerName)
	}
	first.stop()
	for i, team := range []string{"shop", "blog", "wiki"} {
		c.startPod(t, podOf(c.downgrade(t, child[team])), nodeOf[team], fmt.Sprint("10.244.1.", i+5))
	}
	oldSpeaker := c.startPod(t, speakerPod("old1"), "node1", "192.0.2.110")
	c.startPod(t, speakerPod("old2"), "node2", "192.0.2.111")
	generation := await[appsv1.Deployment](t, c, berthSystem, child["shop"], nil).Generation

	second := c.startOperator(t, operator.Options{Name: "second", Lead: alwaysLead}, nil)
	upgraded := await(t, c, berthSystem, child["shop"], isUpgraded)
	if !children.IsRolloutBlocked(upgraded) || upgraded.Generation != generation+1 {
		t.Fatalf("the write that began the rollout did not pause it: %+v", upgraded)
	}
	if children.IsRolloutBlocked(await(t, c, berthSystem, child["wiki"], isUpgraded)) {
		t.Error("the speakers of other nodes pause a rollout")
	}
	await(t, c, berthSystem, child["blog"], children.IsRolloutBlocked)
	c.markNodeUnreachable(t, "node2")
	await(t, c, berthSystem, child["blog"], func(live *appsv1.Deployment) bool { return !children.IsRolloutBlocked(live) })

	// The old proxy goes on serving, and the claim says that its routes may be old.
	speaker := startReceiver(t, c.sourceFor(t, c.startPod(t, speakerPod("new1"), "node1", "192.0.2.110"), mount.Audience, second.feedAddress))
	speaker.awaitText(t, "10.244.1.5:9254")
	holds := map[netip.Addr]speakerapi.AddressState{netip.MustParseAddr("192.0.2.1"): {Holding: true, Term: 1}}
	speaker.ReportSpeaker(speakerapi.Report{Addresses: holds})
	c.awaitReason(t, "shop", "web", status.ReasonRoutesPending)
	await(t, c, berthSystem, child["shop"]+"-ipv4", func(slice *discoveryv1.EndpointSlice) bool {
		return len(slice.Endpoints) == 1 && *slice.Endpoints[0].Conditions.Ready
	})
	if !children.IsRolloutBlocked(await[appsv1.Deployment](t, c, berthSystem, child["shop"], nil)) {
		t.Error("the rollout went on while the old speaker still ran beside the new one")
	}

	must(t, c.Delete(t.Context(), oldSpeaker))
	await(t, c, berthSystem, child["shop"], func(live *appsv1.Deployment) bool { return !children.IsRolloutBlocked(live) })
}

func TestAnUpgradeOnTheHostNetworkDoesNotTakeOldProxiesForDead(t *testing.T) {
	t.Parallel()
	c := startCluster(t)
	for i := 1; i <= 3; i++ {
		c.addSchedulableNode(t, fmt.Sprint("node", i), fmt.Sprint("192.0.2.11", i))
	}
	first := c.startOperator(t, operator.Options{Name: "first", Lead: alwaysLead}, nil)
	c.addTeam(t, "shop", "192.0.2.1")
	c.apply(t, "kind: LoadBalancerClass\nmetadata: {name: edge}\nspec: {allowedExposures: [HostNetwork]}")
	c.applyClaim(t, "shop", "web", "{className: edge, exposure: HostNetwork}")
	var all appsv1.DeploymentList
	listDeployments := func() { must(t, c.List(t.Context(), &all, client.HasLabels{berthv1.LabelLoadBalancer})) }
	eventually(t, func() error {
		listDeployments()
		if len(all.Items) != 3 {
			return fmt.Errorf("there are %d Deployments", len(all.Items))
		}
		return nil
	})
	first.stop()
	for _, live := range all.Items {
		node := children.NodeOf(&live)
		c.startPod(t, podOf(c.downgrade(t, live.Name)), node, "192.0.2.11"+node[len("node"):])
	}

	// The API server has lost node3. The only pod that connects is node1's new proxy, which is not serving yet.
	c.markNodeUnreachable(t, "node3")
	second := c.startOperator(t, operator.Options{Name: "second", Lead: alwaysLead, ReportGrace: time.Nanosecond}, nil)
	at := slices.IndexFunc(all.Items, func(live appsv1.Deployment) bool { return children.NodeOf(&live) == "node1" })
	await(t, c, berthSystem, all.Items[at].Name, isUpgraded)
	next := podOf(await[appsv1.Deployment](t, c, berthSystem, all.Items[at].Name, nil))
	next.Namespace, next.Name, next.Spec.NodeName = berthSystem, "new", "node1"
	must(t, c.Create(t.Context(), next))
	startReceiver(t, c.sourceFor(t, next, mount.Audience, second.feedAddress))
	reasons := map[string]string{}
	await(t, c, "shop", "web", func(claim *berthv1.LoadBalancerClaim) bool {
		for _, node := range claim.Status.Nodes {
			reasons[node.Name] = node.Reason
		}
		return reasons["node3"] == status.ReasonNodeSilent
	})
	listDeployments()
	at = slices.IndexFunc(all.Items, func(live appsv1.Deployment) bool { return children.NodeOf(&live) == "node2" })
	if reasons["node2"] != "" || isUpgraded(&all.Items[at]) {
		t.Errorf("node2 has the reason %q, or its proxy was replaced before that of node1 served again", reasons["node2"])
	}
}

func TestAnAddressThatAnOldSpeakerMayHoldGoesToNoNewOwner(t *testing.T) {
	t.Parallel()
	c := startCluster(t)
	c.addSchedulableNode(t, "node1", "192.0.2.111")
	first := c.startOperator(t, operator.Options{Name: "first", Lead: alwaysLead}, nil)
	c.applySharedPool(t, "0s")
	c.applyClaim(t, "shop", "web", "{addresses: [192.0.2.1]}")
	claim := c.awaitAddress(t, "shop", "web", "192.0.2.1")
	stored := await[corev1.ConfigMap](t, c, berthSystem, nodes.ConfigMapName, nil)
	first.stop()
	// The record of release 0.1.0 does not say which addresses the speaker was offered.
	c.patch(t, stored, `{"data": {"node1": "{\"reporting\": true}"}}`)
	oldSpeaker := c.startPod(t, speakerPod("old"), "node1", "192.0.2.111")

	second := c.startOperator(t, operator.Options{Name: "second", Lead: alwaysLead, ReportGrace: time.Nanosecond}, nil)
	c.deleteClaim(t, claim)
	c.applyClaim(t, "blog", "web", "{addresses: [192.0.2.1]}")
	c.awaitReason(t, "blog", "web", plan.ReasonAddressLingering)

	speaker := startReceiver(t, c.sourceFor(t, c.startPod(t, speakerPod("new"), "node1", "192.0.2.111"), mount.Audience, second.feedAddress))
	must(t, c.Delete(t.Context(), oldSpeaker))
	speaker.ReportSpeaker(speakerapi.Report{})
	c.awaitAddress(t, "blog", "web", "192.0.2.1")
}
