package operator

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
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

// confirmGateways reads the Gateways afresh into a plan's input, if any load balancer depends on one.
func (p *pass) confirmGateways(ctx context.Context, input *plan.Input) error {
	if len(plan.Provisioned(input.LoadBalancers)) == 0 && !slices.ContainsFunc(input.LoadBalancers, func(balancer *berthv1.LoadBalancer) bool {
		return balancer.Spec.ClaimRef != nil && balancer.Spec.ClaimRef.Kind == berthv1.KindGateway
	}) {
		return nil
	}
	var gateways gatewayv1.GatewayList
	var classes gatewayv1.GatewayClassList
	for plural, list := range map[string]client.ObjectList{"gateways": &gateways, "gatewayclasses": &classes} {
		if err := p.api.List(ctx, list); err != nil && !cache.NotInstalled(ctx, p.api, plural, err) {
			return fmt.Errorf("confirm which Gateways are gone: %w", err)
		}
	}
	objects := p.view.GatewayAPI
	objects.Gateways, objects.Classes = pointersTo(gateways.Items), pointersTo(classes.Items)
	resolve.ReadGateways(objects, input)
	return nil
}

// writeGatewayAPI writes the status of Gateways and of all that refers to them.
func (p *pass) writeGatewayAPI(ctx context.Context) {
	standings := map[types.NamespacedName]gateway.Standing{}
	for _, g := range p.plan.Gateways {
		if g.On != nil {
			standing := status.OfGateway(p.claimStatus(g.On, status.Routes{}))
			standing.Refused = p.refused[g.On.Balancer]
			standings[g.Key()] = standing
		}
	}
	updates := p.view.Gateways.Report(standings, p.now)
	// A Gateway's address matters more than the thousandth route's condition.
	slices.SortStableFunc(updates, func(x, y gateway.Update) int {
		return int(oneIf(y.Key.Kind == berthv1.KindGateway) - oneIf(x.Key.Kind == berthv1.KindGateway))
	})
	budget := p.writeBudget()
	for _, update := range updates {
		if budget == 0 {
			p.againIn(0)
			return
		}
		next := update.Next.(client.Object)
		err := p.writes.updateStatus(ctx, next)
		if isRefusal(err) {
			p.warnSeldom("the API server refuses a status of Gateway API", err)
			p.againIn(refusalRest)
			continue
		}
		if !errors.Is(err, errStale) {
			budget--
		}
		if stored, isGateway := update.Stored.(*gatewayv1.Gateway); p.check(err) && isGateway {
			p.announceGateway(ctx, stored, next.(*gatewayv1.Gateway))
		}
	}
}

func (p *pass) announceGateway(ctx context.Context, earlier, next *gatewayv1.Gateway) {
	p.announceWarning(ctx, earlier, berthv1.ConditionServiceOutsidePools, earlier.Status.Conditions, next.Status.Conditions)
	const stalled = berthv1.AnnotationPrefix + berthv1.ConditionStalled
	p.announceStall(ctx, earlier, meta.FindStatusCondition(earlier.Status.Conditions, stalled), meta.FindStatusCondition(next.Status.Conditions, stalled))
}
