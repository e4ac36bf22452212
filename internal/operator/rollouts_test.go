package operator_test

import (
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/control/children"
	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/feed/mount"
	"github.com/berth-lb/berth/internal/feed/speakerapi"
	"github.com/berth-lb/berth/internal/operator"
)

func TestARolloutWaitsUntilKubeProxyForwardsToTheNewProxy(t *testing.T) {
	t.Parallel()
	c := startCluster(t)
	c.apply(t, "apiVersion: v1\nkind: Node\nmetadata: {name: node1}")
	only := c.startOperator(t, operator.Options{Name: "only", Lead: alwaysLead}, nil)
	c.addTeam(t, "shop", "192.0.2.1")
	c.applyClaim(t, "shop", "web", "{replicas: 1}")
	child := plan.ChildName(c.awaitReason(t, "shop", "web", provisioned).Status.LoadBalancerName)
	usual := await[appsv1.Deployment](t, c, berthSystem, child, nil).Spec
	for name, ip := range map[string]string{"old": "10.244.1.5", "new": "10.244.1.6"} {
		pod := c.runPod(t, name, children.ServiceAccount, ip, map[string]string{berthv1.LabelLoadBalancer: child})
		startReceiver(t, c.sourceFor(t, pod, mount.Audience, only.feedAddress))
	}
	await(t, c, berthSystem, child+"-ipv4", func(slice *discoveryv1.EndpointSlice) bool { return len(slice.Endpoints) == 2 })
	speaker := c.connectSpeaker(t, only.feedAddress)
	speaker.awaitText(t, "192.0.2.1")
	report := func(behind bool) {
		state := speakerapi.AddressState{Holding: true, Term: 1, RulesBehind: behind}
		speaker.reportAddress("192.0.2.1", state)
	}
	blamesKubeProxy := func(claim *berthv1.LoadBalancerClaim) bool {
		condition := meta.FindStatusCondition(claim.Status.Conditions, berthv1.ConditionHighlyAvailable)
		return condition != nil && strings.Contains(condition.Message, "kube-proxy on node node1")
	}

	report(true)
	paused := await(t, c, berthSystem, child, children.IsRolloutBlocked)
	if !equality.Semantic.DeepEqual(paused.Spec.Template, usual.Template) {
		t.Errorf("pausing the rollout changed the pod template to %+v", paused.Spec.Template)
	}
	await(t, c, "shop", "web", blamesKubeProxy)

	report(false)
	await(t, c, berthSystem, child, func(live *appsv1.Deployment) bool { return equality.Semantic.DeepEqual(live.Spec, usual) })
	await(t, c, "shop", "web", func(claim *berthv1.LoadBalancerClaim) bool { return !blamesKubeProxy(claim) })
}

// Kubernetes scales a Deployment down regardless of its pods' availability, and would stop the proxy that the pause is meant to keep.
func TestAScaleDownWaitsForAPausedRollout(t *testing.T) {
	t.Parallel()
	c := startCluster(t)
	c.apply(t, "apiVersion: v1\nkind: Node\nmetadata: {name: node1}\n---\napiVersion: v1\nkind: Node\nmetadata: {name: node2}")
	// No controller here takes the taint of a new node away.
	untaint := client.RawPatch(types.MergePatchType, []byte(`{"spec": {"taints": null}}`))
	for _, name := range []string{"node1", "node2"} {
		must(t, c.Patch(t.Context(), &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}}, untaint))
	}
	only := c.startOperator(t, operator.Options{Name: "only", Lead: alwaysLead}, nil)
	c.addTeam(t, "shop", "192.0.2.1")
	c.applyClaim(t, "shop", "web", "{replicas: 2}")
	claim := c.awaitReason(t, "shop", "web", provisioned)
	child := plan.ChildName(claim.Status.LoadBalancerName)
	await(t, c, berthSystem, child, func(live *appsv1.Deployment) bool { return *live.Spec.Replicas == 2 })
	for name, ip := range map[string]string{"first": "10.244.1.5", "second": "10.244.1.6", "third": "10.244.1.7"} {
		pod := c.runPod(t, name, children.ServiceAccount, ip, map[string]string{berthv1.LabelLoadBalancer: child})
		pod.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: "main", Ready: true}}
		must(t, c.Status().Update(t.Context(), pod))
	}
	speaker := c.connectSpeaker(t, only.feedAddress)
	report := func(behind bool) {
		state := speakerapi.AddressState{Holding: true, Term: 1, RulesBehind: behind}
		speaker.reportAddress("192.0.2.1", state)
	}
	report(true)
	usual := await(t, c, berthSystem, child, children.IsRolloutBlocked).Spec.Template

	// The new drainTimeout in the template shows that the operator has acted on the edit.
	edit := client.RawPatch(types.MergePatchType, []byte(`{"spec": {"replicas": 1, "drainTimeout": "7s"}}`))
	must(t, c.Patch(t.Context(), claim, edit))
	edited := await(t, c, berthSystem, child, func(live *appsv1.Deployment) bool {
		return !equality.Semantic.DeepEqual(live.Spec.Template, usual)
	})
	if *edited.Spec.Replicas != 2 {
		t.Errorf("the paused Deployment has %d replicas, want 2", *edited.Spec.Replicas)
	}

	report(false)
	await(t, c, berthSystem, child, func(live *appsv1.Deployment) bool {
		return *live.Spec.Replicas == 1 && !children.IsRolloutBlocked(live)
	})
}
