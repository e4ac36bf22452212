package overview

import (
	"testing"

	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/control/snapshot"
)

func TestATenantLearnsFromStatusWhatItCannotRead(t *testing.T) {
	claim := &berthv1.LoadBalancerClaim{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web"}}
	claim.Status.IngressClassName, claim.Status.Ingresses = "shop.web", 1
	claim.Status.Holders = []berthv1.Holder{{Address: "192.0.2.100", Node: "node1"}}
	claim.Status.Conditions = []metav1.Condition{{Type: berthv1.ConditionReady, Status: metav1.ConditionTrue}}
	// This Ingress has a class that an admin has granted to the claim, and has no rule.
	bare := &networkingv1.Ingress{
		ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "bare"},
		Spec:       networkingv1.IngressSpec{IngressClassName: new("public")},
	}
	bare.Status.LoadBalancer.Ingress = []networkingv1.IngressLoadBalancerIngress{{IP: "192.0.2.100"}}
	show := func() LoadBalancer {
		objects := &snapshot.Snapshot{Claims: []*berthv1.LoadBalancerClaim{claim}, Ingresses: []*networkingv1.Ingress{bare}}
		return ForTenant(objects).LoadBalancers[0]
	}
	b := show()
	if len(b.Ingresses) != 1 || b.OtherIngresses != 0 || len(b.Ingresses[0].Faults) != 1 {
		t.Fatalf("%+v", b)
	}
	claim.Status.Conditions = append(claim.Status.Conditions, metav1.Condition{
		Type: berthv1.ConditionRoutesAccepted, Status: metav1.ConditionFalse, Message: "Ingress shop/bare: " + b.Ingresses[0].Faults[0].Message,
	})
	b = show()
	if len(b.Faults) != 0 {
		t.Errorf("a fault is told twice: %+v", b.Faults)
	}
	claim.Status.Conditions[1].Message += ". Ingress shop/bare: its Secret is broken"
	b = show()
	if len(b.Faults) != 1 {
		t.Errorf("the operator's fault is lost: %+v", b.Faults)
	}
	claim.Generation++
	b = show()
	if b.Ready {
		t.Error("a status from before the last edit counts as ready")
	}
}
