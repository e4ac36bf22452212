package status

import (
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/control/translate/gateway"
)

// OfGateway is what a Gateway is told of the claim that serves it. A Gateway has room for few conditions, so the rest are left out.
func OfGateway(claim berthv1.LoadBalancerClaimStatus) gateway.Standing {
	standing := gateway.Standing{
		Addresses: claim.Addresses,
		Ready:     metav1.Condition{Type: berthv1.ConditionReady, Status: metav1.ConditionFalse, Reason: ReasonProvisioning, Message: "the load balancer is being provisioned"},
	}
	if ready := meta.FindStatusCondition(claim.Conditions, berthv1.ConditionReady); ready != nil {
		standing.Ready = *ready
	}
	for _, condition := range claim.Conditions {
		switch condition.Type {
		case berthv1.ConditionStalled, berthv1.ConditionHighlyAvailable, berthv1.ConditionOutsidePools:
			condition.Type = berthv1.AnnotationPrefix + condition.Type
			standing.More = append(standing.More, condition)
		}
	}
	return standing
}
