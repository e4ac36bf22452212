package operator

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/cluster/cache"
	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/control/resolve"
	"github.com/berth-lb/berth/internal/control/status"
	"github.com/berth-lb/berth/internal/control/translate/gateway"
)

// readLiveGateways reads the Gateways and GatewayClasses from the API server into a plan's input, in place of the cache's copies.
// It does nothing if no LoadBalancer belongs to a Gateway.
func (r *reconciliation) readLiveGateways(ctx context.Context, input *plan.Input) error {
	isForGateway := func(balancer *berthv1.LoadBalancer) bool {
		return balancer.Spec.ClaimRef != nil && balancer.Spec.ClaimRef.Kind == berthv1.KindGateway
	}
	if len(plan.ProvisionedGateways(input.LoadBalancers)) == 0 && !slices.ContainsFunc(input.LoadBalancers, isForGateway) {
		return nil
	}
	var gateways gatewayv1.GatewayList
	var classes gatewayv1.GatewayClassList
	for plural, list := range map[string]client.ObjectList{"gateways": &gateways, "gatewayclasses": &classes} {
		if err := r.api.List(ctx, list); err != nil && !cache.IsNotInstalled(ctx, r.api, plural, err) {
			return fmt.Errorf("list %s to confirm a deletion: %w", plural, err)
		}
	}
	objects := r.view.GatewayAPI
	objects.Gateways = pointersTo(gateways.Items)
	objects.Classes = pointersTo(classes.Items)
	resolve.ReadGateways(objects, input)
	return nil
}

// writeGatewayAPIStatuses writes the status of Gateways, and of their classes, routes and policies.
func (r *reconciliation) writeGatewayAPIStatuses(ctx context.Context) {
	// A Gateway is served by a claim, which the plan may have made up. The Gateway's state comes from that claim's
	// status.
	states := map[types.NamespacedName]gateway.BalancerStatus{}
	for _, planned := range r.plan.Gateways {
		if claim := planned.ServedBy; claim != nil {
			state := status.OfGateway(r.claimStatus(claim, status.Routes{}))
			state.Refused = r.refusedRoutes[claim.Balancer]
			states[planned.Key()] = state
		}
	}
	updates := r.view.Gateways.StatusUpdates(states, r.now)
	// Gateways are sorted first, so that thousands of routes cannot use up the write budget before a Gateway shows its address.
	slices.SortStableFunc(updates, func(x, y gateway.Update) int {
		return int(oneIf(y.Key.Kind == berthv1.KindGateway) - oneIf(x.Key.Kind == berthv1.KindGateway))
	})
	budget := r.writeBudget()
	for _, update := range updates {
		if budget == 0 {
			r.requeueAfter(0)
			return
		}
		next := update.Next.(client.Object)
		err := r.writer.updateStatus(ctx, next)
		if isRefusal(err) {
			r.warnThrottled("the API server refuses the status of a Gateway API object; trying again", err)
			r.requeueAfter(refusalRetryDelay)
			continue
		}
		// A stale write does not count, or a lagging cache would make each reconcile spend its budget on the same
		// objects.
		if !errors.Is(err, errStale) {
			budget--
		}
		written := r.noteResult(err)
		if stored, isGateway := update.Stored.(*gatewayv1.Gateway); isGateway && written {
			r.emitGatewayWarnings(ctx, stored, next.(*gatewayv1.Gateway))
		}
	}
}

// emitGatewayWarnings emits warning events for the problems that are new in a Gateway's status.
func (r *reconciliation) emitGatewayWarnings(ctx context.Context, earlier, next *gatewayv1.Gateway) {
	r.emitConditionWarning(ctx, earlier, berthv1.ConditionServiceOutsidePools, earlier.Status.Conditions, next.Status.Conditions)
	const stalled = berthv1.AnnotationPrefix + berthv1.ConditionStalled
	r.emitStalledWarning(ctx, earlier, stalled, earlier.Status.Conditions, next.Status.Conditions)
}
