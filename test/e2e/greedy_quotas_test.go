//go:build e2e

package e2e

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berthv1 "github.com/berth-lb/berth/api/v1"
)

func TestAGreedyTeamStaysWithinItsLimits(t *testing.T) {
	t.Parallel()
	c := withBerth(t)
	n := c.newNeighbours()
	m := n.greedy
	quota := &corev1.ResourceQuota{
		ObjectMeta: m.named("compute"),
		Spec:       corev1.ResourceQuotaSpec{Hard: corev1.ResourceList{corev1.ResourceRequestsCPU: resource.MustParse("100m")}},
	}
	must(t, c.Create(t.Context(), quota))
	large := berthv1.Settings{Replicas: new(int32(3)), Resources: limits("1", "256Mi")}
	var claims []*berthv1.LoadBalancerClaim
	for _, class := range []string{"builtin", "nginx", "traefik"} {
		claim := m.claimOf(class, class, large)
		m.awaitMessage(claim, berthv1.ConditionStalled, "ResourceQuota compute")
		claims = append(claims, claim)
	}
	must(t, c.Delete(t.Context(), quota))
	m.awaitMessage(claims[0], berthv1.ConditionStalled, berthv1.AnnotationMaxProxyCPU)
	patch := fmt.Appendf(nil, `{"metadata": {"annotations": {%q: "99"}}}`, berthv1.AnnotationMaxProxyCPU)
	raise := client.RawPatch(types.MergePatchType, patch)
	err := m.Patch(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: m.namespace}}, raise)
	if !apierrors.IsForbidden(err) {
		t.Fatalf("raising its own total gave %v", err)
	}

	tolerant := m.claim("tolerant", berthv1.Settings{Tolerations: []corev1.Toleration{{Operator: corev1.TolerationOpExists}}})
	m.awaitMessage(tolerant, berthv1.ConditionStalled, "allowedTolerations")
	slow := m.claim("slow", berthv1.Settings{DrainTimeout: "1h"})
	m.awaitMessage(slow, berthv1.ConditionStalled, "limits.drainTimeout")
	for _, claim := range append(claims, tolerant, slow) {
		if len(c.proxies(claim)) > 0 {
			t.Errorf("claim %s is refused, and has proxies", claim.Name)
		}
	}
}

func TestAGreedyTeamsPendingProxyBlocksNoDrain(t *testing.T) {
	t.Parallel()
	c := withBerth(t)
	n := c.newNeighbours()
	m := n.greedy
	web := m.claim("web", berthv1.Settings{Replicas: new(int32(2))})
	m.awaitCondition(web, berthv1.ConditionHighlyAvailable, metav1.ConditionTrue)
	first := c.proxies(web)
	// With no node selected, each proxy that is made from now on stays pending.
	m.edit(web, func() { web.Spec.NodeSelector = map[string]string{"lab.test/node": "none"} })
	m.awaitMessage(web, berthv1.ConditionReady, "no node can take a proxy")
	m.edit(web, func() { web.Spec.Replicas = new(int32(5)) })

	// An eviction is what a drain sends. It cordons no node, so other tests can run beside this one.
	for _, proxy := range first {
		eventually(t, "the eviction of "+proxy.Name, func() error {
			pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: systemNamespace, Name: proxy.Name}}
			return client.IgnoreNotFound(c.SubResource("eviction").Create(t.Context(), pod, &policyv1.Eviction{}))
		})
	}
}
