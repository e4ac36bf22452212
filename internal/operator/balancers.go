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

// This file writes the LoadBalancer objects. In a plan.Balancer, Stored is the LoadBalancer as it was read, or nil, and
// Object is the desired LoadBalancer. Recycle means that it must be deleted, because its owner is gone. A LoadBalancer
// is bound while a claim or Service uses it.

// storeBalancer creates, updates or deletes a LoadBalancer object, and writes its status and finalizer.
// The writes are ordered so that a new leader can resume after any of them.
func (r *reconciliation) storeBalancer(ctx context.Context, balancer *plan.Balancer) error {
	if balancer.Recycle {
		if balancer.Stored.DeletionTimestamp != nil {
			return r.writer.removeFinalizer(ctx, balancer.Stored.DeepCopy())
		}
		return r.writer.delete(ctx, balancer.Stored.DeepCopy())
	}
	// The claim gets its finalizer first. Otherwise the claim could be deleted unnoticed, and leave the LoadBalancer behind.
	claim := balancer.Claim
	// A Gateway's claim is made up by the plan and never stored, so it gets no finalizer.
	if claim != nil && claim.Gateway == nil && !slices.Contains(claim.Stored.Finalizers, berthv1.Finalizer) {
		withFinalizer := claim.Stored.DeepCopy()
		if err := r.writer.addFinalizer(ctx, withFinalizer); err != nil {
			return err
		}
		claim.Stored = withFinalizer
	}
	object, err := r.storeSpec(ctx, balancer)
	if err != nil {
		return err
	}
	next := status.OfBalancer(balancer, r.health[balancer], object.Generation, r.now)
	// While speakers and proxies are still reconnecting to this operator, the fields that come from their reports keep their
	// stored values.
	if r.isAwaitingReports(object.Status.CommonStatus, next.CommonStatus, object.Generation) {
		next.Addresses = object.Status.Addresses
		next.Placement = object.Status.Placement
		next.CommonStatus = object.Status.CommonStatus
	}
	if !equality.Semantic.DeepEqual(next, object.Status) {
		earlier := *object.Status.DeepCopy()
		if err := setStatus(ctx, r.writer, object, "/status", next); err != nil {
			return err
		}
		// The status of a Service or Gateway has no field for holders, so their events are derived from the LoadBalancer's status.
		if claim != nil && claim.Gateway != nil {
			r.emitHolderEvents(ctx, claim.Gateway, earlier.Holders, next.Holders)
			r.emitNodeWarnings(ctx, claim.Gateway, earlier.Nodes, next.Nodes)
		}
		for _, service := range balancer.Services {
			r.emitHolderEvents(ctx, service.Stored, earlier.Holders, next.Holders)
			r.emitBlockedWarning(ctx, service.Stored, earlier.Conditions, next.Conditions)
		}
	}
	// The finalizer stays while a remote provider may still have objects of the load balancer, so that they get
	// removed.
	if !balancer.IsBound() && len(balancer.PendingCleanups) == 0 {
		return r.writer.removeFinalizer(ctx, object)
	}
	return nil
}

// storeSpec creates the LoadBalancer or updates its spec, and adds the finalizer if the LoadBalancer is bound.
// It returns the object as it is then stored, as a copy that the caller may change.
func (r *reconciliation) storeSpec(ctx context.Context, balancer *plan.Balancer) (*berthv1.LoadBalancer, error) {
	if balancer.Stored == nil {
		object := &berthv1.LoadBalancer{Spec: *balancer.Object.Spec.DeepCopy()}
		object.Name = balancer.Object.Name
		object.Labels = maps.Clone(balancer.Object.Labels)
		object.Finalizers = []string{berthv1.Finalizer}
		return object, r.writer.create(ctx, object)
	}
	object := balancer.Stored.DeepCopy()
	if !equality.Semantic.DeepEqual(object.Spec, balancer.Object.Spec) {
		balancer.Object.Spec.DeepCopyInto(&object.Spec)
		if err := r.writer.update(ctx, object); err != nil {
			return nil, err
		}
	}
	if balancer.IsBound() && object.DeletionTimestamp == nil {
		return object, r.writer.addFinalizer(ctx, object)
	}
	return object, nil
}
