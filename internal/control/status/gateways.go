package status

import (
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/control/translate/gateway"
)

// OfGateway converts the status of the claim that serves a Gateway to what the Gateway's status shows of it.
// A Gateway can have only a few conditions, so only the claim's most important ones are copied.
func OfGateway(claim berthv1.LoadBalancerClaimStatus) gateway.BalancerStatus {
	status := gateway.BalancerStatus{
		Addresses: claim.Addresses,
		Ready: metav1.Condition{
			Type:    berthv1.ConditionReady,
			Status:  metav1.ConditionFalse,
			Reason:  ReasonProvisioning,
			Message: "the load balancer is being provisioned",
		},
	}
	if ready := meta.FindStatusCondition(claim.Conditions, berthv1.ConditionReady); ready != nil {
		status.Ready = *ready
	}
	for _, condition := range claim.Conditions {
		switch condition.Type {
		case berthv1.ConditionStalled, berthv1.ConditionServing, berthv1.ConditionHighlyAvailable, berthv1.ConditionOutsidePools:
			condition.Type = berthv1.AnnotationPrefix + condition.Type
			status.ExtraConditions = append(status.ExtraConditions, condition)
		}
	}
	return status
}
