//go:build e2e

package e2e

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"

	berthv1 "github.com/berth-lb/berth/api/v1"
)

func TestAGreedyTeamGetsNoAddressOfItsNeighbour(t *testing.T) {
	t.Parallel()
	n := withBerth(t).newNeighbours()
	err := n.greedy.Create(t.Context(), &corev1.Service{
		ObjectMeta: n.greedy.named("squatter"),
		Spec:       corev1.ServiceSpec{ExternalIPs: []string{n.neighbour.address.String()}, Ports: []corev1.ServicePort{{Port: 80}}},
	})
	if !apierrors.IsForbidden(err) || !strings.Contains(err.Error(), "spec.externalIPs adds") {
		t.Fatalf("a Service with the neighbour's address as an external IP gave: %v", err)
	}

	t.Log("the neighbour deletes a second claim and applies it again, while the greedy team waits for its address")
	settings := berthv1.Settings{Replicas: new(int32(1))}
	second := n.neighbour.claim("second", settings)
	address := n.neighbour.awaitReady(second)
	waiting := &berthv1.LoadBalancerClaim{
		ObjectMeta: n.greedy.named("waiting"),
		Spec:       berthv1.LoadBalancerClaimSpec{Addresses: []string{address.String()}, Settings: settings},
	}
	n.greedy.create(waiting)
	n.greedy.awaitMessage(waiting, berthv1.ConditionReady, "is held by")
	message := meta.FindStatusCondition(waiting.Status.Conditions, berthv1.ConditionReady).Message
	if strings.Contains(message, n.neighbour.namespace) {
		t.Errorf("the refusal names the neighbour: %s", message)
	}

	must(t, n.neighbour.Delete(t.Context(), second))
	n.greedy.awaitMessage(waiting, berthv1.ConditionReady, "is kept for the namespace that released it")
	eventually(t, "the claim to be applied again", func() error {
		second = &berthv1.LoadBalancerClaim{ObjectMeta: n.neighbour.named("second"), Spec: berthv1.LoadBalancerClaimSpec{Settings: settings}}
		return n.neighbour.Create(t.Context(), second)
	})
	again := n.neighbour.awaitReady(second)
	if again != address {
		t.Errorf("the neighbour had address %s, and got %s back", address, again)
	}
}
