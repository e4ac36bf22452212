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

func (p *pass) claimStatus(claim *plan.Claim, routes status.Routes) berthv1.LoadBalancerClaimStatus {
	next := status.OfClaim(claim, p.health[cmp.Or(claim.Balancer, claim.Awaits)], routes, p.now)
	p.addCertificate(&next, claim)
	if p.awaitsReports(claim.Stored.Status.Observed, next.Observed, claim.Stored.Generation) {
		return claim.Stored.Status
	}
	return next
}

func (p *pass) writeClaim(ctx context.Context, claim *plan.Claim, routes status.Routes) error {
	earlier, next := claim.Stored.Status, p.claimStatus(claim, routes)
	if equality.Semantic.DeepEqual(next, earlier) {
		return nil
	}
	if err := setStatus(ctx, p.writes, claim.Stored.DeepCopy(), "/status", next); err != nil {
		return err
	}
	// Events follow the stored status, so a new leader repeats none.
	if len(next.Addresses) > 0 && !slices.Equal(next.Addresses, earlier.Addresses) {
		p.emit(ctx, claim.Stored, corev1.EventTypeNormal, "Bound",
			fmt.Sprintf("bound to LoadBalancer %s with address %s", next.LoadBalancerName, strings.Join(next.Addresses, " and ")))
	}
	p.announceHolders(ctx, claim.Stored, earlier.Holders, next.Holders)
	p.announceLeftOut(ctx, claim.Stored, earlier.Nodes, next.Nodes)
	p.announceBlockage(ctx, claim.Stored, earlier.Conditions, next.Conditions)
	p.announceWarning(ctx, claim.Stored, berthv1.ConditionOutsidePools, earlier.Conditions, next.Conditions)
	p.announceCertificate(ctx, claim.Stored, next)
	p.announceStall(ctx, claim.Stored, meta.FindStatusCondition(earlier.Conditions, berthv1.ConditionStalled), meta.FindStatusCondition(next.Conditions, berthv1.ConditionStalled))
	return nil
}

// announceWarning emits an event when a condition that is present only as a warning appears.
func (p *pass) announceWarning(ctx context.Context, about client.Object, kind string, earlier, next []metav1.Condition) {
	warning := meta.FindStatusCondition(next, kind)
	if warning != nil && meta.FindStatusCondition(earlier, kind) == nil {
		p.emit(ctx, about, corev1.EventTypeWarning, warning.Reason, warning.Message)
	}
}

func (p *pass) routesByClaim(bound map[types.NamespacedName]*boundIngresses) map[types.NamespacedName]status.Routes {
	byClaim := make(map[types.NamespacedName]status.Routes, len(bound))
	for claim, ingresses := range bound {
		byClaim[claim] = status.Routes{Bound: ingresses.count}
	}
	for _, fault := range p.faults {
		// Anyone can write an Ingress that names this claim. One that is not bound must not mark it.
		if _, isBound := p.view.Routes.Bindings[fault.Object.Key()]; isBound || fault.Object.Kind != objectref.Ingress {
			routes := byClaim[fault.Parent.Key()]
			routes.Faults = append(routes.Faults, fault)
			byClaim[fault.Parent.Key()] = routes
		}
	}
	return byClaim
}

func (p *pass) writePoolsAndClasses(ctx context.Context) {
	for _, pool := range p.plan.Pools {
		if next := status.OfPool(pool, p.now); !equality.Semantic.DeepEqual(next, pool.Stored.Status) {
			p.check(setStatus(ctx, p.writes, pool.Stored.DeepCopy(), "/status", next))
		}
	}
	for _, class := range p.plan.Classes {
		if next := status.OfClass(p.withCAProblem(class), p.now); !equality.Semantic.DeepEqual(next, class.Stored.Status) {
			p.check(setStatus(ctx, p.writes, class.Stored.DeepCopy(), "/status", next))
		}
	}
}
