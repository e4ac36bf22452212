package operator

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/control/status"
)

// This file writes the status of claims, pools and classes. Package status works out the content.

// claimStatus returns the status that a claim should have.
func (r *reconciliation) claimStatus(claim *plan.Claim, routes status.Routes) berthv1.LoadBalancerClaimStatus {
	// A claim that is being deleted may have no load balancer. It then shows the cleanup at a remote provider that it
	// waits for.
	next := status.OfClaim(claim, r.health[cmp.Or(claim.Balancer, claim.AwaitedCleanup)], routes, r.now)
	r.addCertificateStatus(&next, claim)
	if r.isAwaitingReports(claim.Stored.Status.CommonStatus, next.CommonStatus, claim.Stored.Generation) {
		// The pods may only be reconnecting, so the claim stays ready.
		return claim.Stored.Status
	}
	return next
}

// writeClaimStatus writes a claim's status if it has changed, and emits events for the changes.
func (r *reconciliation) writeClaimStatus(ctx context.Context, claim *plan.Claim, routes status.Routes) error {
	earlier := claim.Stored.Status
	next := r.claimStatus(claim, routes)
	if equality.Semantic.DeepEqual(next, earlier) {
		return nil
	}
	if err := setStatus(ctx, r.writer, claim.Stored.DeepCopy(), "/status", next); err != nil {
		return err
	}
	// Each event comes from a difference between the old and the new status, so a new leader does not repeat it.
	if len(next.Addresses) > 0 && !slices.Equal(next.Addresses, earlier.Addresses) {
		r.emit(ctx, claim.Stored, corev1.EventTypeNormal, "Bound",
			fmt.Sprintf("bound to LoadBalancer %s with address %s", next.LoadBalancerName, strings.Join(next.Addresses, " and ")))
	}
	r.emitHolderEvents(ctx, claim.Stored, earlier.Holders, next.Holders)
	r.emitNodeWarnings(ctx, claim.Stored, earlier.Nodes, next.Nodes)
	r.emitBlockedWarning(ctx, claim.Stored, earlier.Conditions, next.Conditions)
	r.emitConditionWarning(ctx, claim.Stored, berthv1.ConditionOutsidePools, earlier.Conditions, next.Conditions)
	r.emitCertificateWarning(ctx, claim.Stored, next)
	r.emitStalledWarning(ctx, claim.Stored, berthv1.ConditionStalled, earlier.Conditions, next.Conditions)
	return nil
}

// emitConditionWarning emits a warning event when a condition appears. It is for conditions that exist only while something is wrong.
func (r *reconciliation) emitConditionWarning(
	ctx context.Context, about client.Object, conditionType string, earlier, next []metav1.Condition,
) {
	warning := meta.FindStatusCondition(next, conditionType)
	if warning != nil && meta.FindStatusCondition(earlier, conditionType) == nil {
		r.emit(ctx, about, corev1.EventTypeWarning, warning.Reason, warning.Message)
	}
}

// routesByClaim returns, for each claim's status, the number of its bound Ingresses and the faults of its routes. An
// Ingress is bound if a claim serves it.
func (r *reconciliation) routesByClaim(bound map[types.NamespacedName]*boundIngresses) map[types.NamespacedName]status.Routes {
	byClaim := make(map[types.NamespacedName]status.Routes, len(bound))
	for claim, ingresses := range bound {
		byClaim[claim] = status.Routes{Bound: ingresses.count}
	}
	for _, fault := range r.faults {
		// Anyone can write an Ingress that names a claim. So an Ingress's fault shows on the claim only if the Ingress is bound.
		_, isBound := r.view.Routes.Bindings[fault.Object.Key()]
		if isBound || fault.Object.Kind != objectref.Ingress {
			routes := byClaim[fault.Parent.Key()]
			routes.Faults = append(routes.Faults, fault)
			byClaim[fault.Parent.Key()] = routes
		}
	}
	return byClaim
}

func (r *reconciliation) writePoolAndClassStatuses(ctx context.Context) {
	for _, pool := range r.plan.Pools {
		next := status.OfPool(pool, r.now)
		if !equality.Semantic.DeepEqual(next, pool.Stored.Status) {
			r.noteResult(setStatus(ctx, r.writer, pool.Stored.DeepCopy(), "/status", next))
		}
	}
	for _, class := range r.plan.Classes {
		next := status.OfClass(r.withCAProblem(class), r.now)
		if !equality.Semantic.DeepEqual(next, class.Stored.Status) {
			r.noteResult(setStatus(ctx, r.writer, class.Stored.DeepCopy(), "/status", next))
		}
	}
}
