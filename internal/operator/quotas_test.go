package operator_test

import (
	"fmt"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/operator"
)

func TestAClaimWaitsForQuotaAndItsMissingProxyBlocksNoDrain(t *testing.T) {
	t.Parallel()
	c := startCluster(t)
	c.startOperator(t, operator.Options{Name: "a", Lead: alwaysLead}, nil)
	c.addTeam(t, "shop", "192.0.2.10-192.0.2.19")
	c.apply(t, "apiVersion: v1\nkind: ResourceQuota\nmetadata: {namespace: shop, name: compute}\nspec: {hard: {cpu: 200m}}")
	patchStatus := func(object client.Object, status string) {
		t.Helper()
		must(t, c.Status().Patch(t.Context(), object, client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"status": %s}`, status))))
	}
	quota := &corev1.ResourceQuota{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "compute"}}
	patchStatus(quota, `{"used": {"cpu": "150m"}}`)
	c.applyClaim(t, "shop", "web", "{}")
	c.awaitReason(t, "shop", "web", plan.ReasonLimitExceeded)
	patchStatus(quota, `{"used": {"cpu": "100m"}}`)
	claim := c.awaitReason(t, "shop", "web", provisioned)

	// The refusal of a second claim shows that the operator has seen the new usage. That usage must not stall the first claim.
	patchStatus(quota, `{"used": {"cpu": "200m"}}`)
	c.applyClaim(t, "shop", "more", "{replicas: 1}")
	c.awaitEvent(t, "shop", "more", plan.ReasonLimitExceeded, "together with the namespace's own pods is above")
	c.applyClaim(t, "shop", "web", "{accessLog: true}")
	c.awaitReason(t, "shop", "web", provisioned)

	child := plan.ChildName(claim.Status.LoadBalancerName)
	await(t, c, berthSystem, child, func(b *policyv1.PodDisruptionBudget) bool { return b.Spec.MaxUnavailable.IntValue() == 1 })
	short := fmt.Sprintf(`{"conditions": [{"type": "Available", "status": "False", "lastTransitionTime": %q}]}`, "2020-01-01T00:00:00Z")
	patchStatus(await[appsv1.Deployment](t, c, berthSystem, child, nil), short)
	await(t, c, berthSystem, child, func(b *policyv1.PodDisruptionBudget) bool { return b.Spec.MaxUnavailable.IntValue() == 3 })
}
