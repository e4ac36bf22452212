package operator

import (
	"cmp"
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/cluster/cache"
	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/control/status"
)

// writeServices writes the status of the Services that Berth serves, and takes
// back what it wrote on any other. They carry no finalizer: a LoadBalancer that was bound is recycled once its Service is gone.
func (p *pass) writeServices(ctx context.Context) {
	served := map[types.NamespacedName]bool{}
	for _, service := range p.plan.Services {
		served[service.Key()] = true
		p.check(p.writeService(ctx, service))
	}
	for _, stored := range p.view.Services {
		if meta.FindStatusCondition(stored.Status.Conditions, berthv1.ConditionServiceReady) == nil || served[client.ObjectKeyFromObject(stored)] {
			continue
		}
		next := *stored.Status.DeepCopy()
		status.ClearService(&next)
		if cache.WroteStatus(stored) {
			next.LoadBalancer.Ingress = nil
		}
		p.check(setStatus(ctx, p.writes, stored.DeepCopy(), "/status", next))
	}
}

func (p *pass) writeService(ctx context.Context, service *plan.Service) error {
	earlier, health := service.Stored.Status, p.health[service.Balancer]
	next := status.OfService(service, health, cache.WroteStatus(service.Stored), p.now)
	if equality.Semantic.DeepEqual(next, earlier) {
		return nil
	}
	was, is := meta.FindStatusCondition(earlier.Conditions, berthv1.ConditionServiceReady), meta.FindStatusCondition(next.Conditions, berthv1.ConditionServiceReady)
	sameAddresses := equality.Semantic.DeepEqual(next.LoadBalancer, earlier.LoadBalancer)
	if sameAddresses && was != nil && was.Reason == status.ReasonServing && is.Reason == status.ReasonNoHolder && p.justInTouch() {
		return nil
	}
	if err := setStatus(ctx, p.writes, service.Stored.DeepCopy(), "/status", next); err != nil {
		return err
	}
	if len(service.Addresses) > 0 && !sameAddresses {
		p.emit(ctx, service.Stored, corev1.EventTypeNormal, "Bound", fmt.Sprintf("bound to LoadBalancer %s with %v", service.Balancer.Object.Name, service.Addresses))
	}
	p.announceWarning(ctx, service.Stored, berthv1.ConditionServiceOutsidePools, earlier.Conditions, next.Conditions)
	problem := service.Problem
	if health != nil {
		problem = cmp.Or(problem, service.Balancer.Unusable, health.Problem)
	}
	if problem != nil && !problem.Waiting && (was == nil || was.Reason != problem.Reason) {
		p.emit(ctx, service.Stored, corev1.EventTypeWarning, problem.Reason, problem.Message())
	}
	return nil
}
