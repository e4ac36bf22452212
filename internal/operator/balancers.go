package operator

import (
	"context"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/control/status"
)

// storeBalancer writes a LoadBalancer in an order from which a new leader can resume at any step.
func (p *pass) storeBalancer(ctx context.Context, balancer *plan.Balancer) error {
	if balancer.Recycle {
		if balancer.Stored.DeletionTimestamp != nil {
			return p.writes.setFinalizer(ctx, balancer.Stored.DeepCopy(), false)
		}
		return p.writes.delete(ctx, balancer.Stored.DeepCopy())
	}
	// The claim is held first, or it could go unseen and leave the LoadBalancer behind.
	if claim := balancer.Claim; claim != nil && claim.Gateway == nil && !slices.Contains(claim.Stored.Finalizers, berthv1.Finalizer) {
		held := claim.Stored.DeepCopy()
		if err := p.writes.setFinalizer(ctx, held, true); err != nil {
			return err
		}
		claim.Stored = held
	}
	object, err := p.storeSpec(ctx, balancer)
	if err != nil {
		return err
	}
	next := status.OfBalancer(balancer, p.health[balancer], object.Generation, p.now)
	if p.awaitsReports(object.Status.Observed, next.Observed, object.Generation) {
		next.Addresses, next.Placement, next.Observed = object.Status.Addresses, object.Status.Placement, object.Status.Observed
	}
	if !equality.Semantic.DeepEqual(next, object.Status) {
		earlier := *object.Status.DeepCopy()
		if err := setStatus(ctx, p.writes, object, "/status", next); err != nil {
			return err
		}
		// The status of a Service or Gateway has no room for holders, so its events follow the LoadBalancer's.
		if claim := balancer.Claim; claim != nil && claim.Gateway != nil {
			p.announceHolders(ctx, claim.Gateway, earlier.Holders, next.Holders)
			p.announceLeftOut(ctx, claim.Gateway, earlier.Nodes, next.Nodes)
		}
		for _, service := range balancer.Services {
			p.announceHolders(ctx, service.Stored, earlier.Holders, next.Holders)
			p.announceBlockage(ctx, service.Stored, earlier.Conditions, next.Conditions)
		}
	}
	if !balancer.Bound() && len(balancer.Leftovers) == 0 {
		return p.writes.setFinalizer(ctx, object, false)
	}
	return nil
}

// storeSpec returns a copy of the object as it is stored afterwards.
func (p *pass) storeSpec(ctx context.Context, balancer *plan.Balancer) (*berthv1.LoadBalancer, error) {
	if balancer.Stored == nil {
		object := &berthv1.LoadBalancer{Spec: *balancer.Object.Spec.DeepCopy()}
		object.Name, object.Labels, object.Finalizers = balancer.Object.Name, maps.Clone(balancer.Object.Labels), []string{berthv1.Finalizer}
		return object, p.writes.create(ctx, object)
	}
	object := balancer.Stored.DeepCopy()
	if !equality.Semantic.DeepEqual(object.Spec, balancer.Object.Spec) {
		balancer.Object.Spec.DeepCopyInto(&object.Spec)
		if err := p.writes.update(ctx, object); err != nil {
			return nil, err
		}
	}
	if balancer.Bound() && object.DeletionTimestamp == nil {
		return object, p.writes.setFinalizer(ctx, object, true)
	}
	return object, nil
}
