package operator

import (
	"context"

	"sigs.k8s.io/controller-runtime/pkg/client"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/control/children"
	"github.com/berth-lb/berth/internal/control/plan"
)

// A load balancer's children are the Kubernetes objects that the operator creates for it. Each has a label with the
// child name, which identifies the load balancer. This file finds and deletes the orphans, which are the children that
// are no longer needed.

// existingChildren has every cached object that could be a load balancer's child.
type existingChildren map[objectref.Ref]client.Object

// indexChildren indexes the cached objects of every kind that a child can have.
func indexChildren(v *view, namespace string) existingChildren {
	// The size is only an estimate: each load balancer has a Deployment and several other children.
	existing := make(existingChildren, 8*len(v.Deployments))
	addExisting(existing, v.Deployments, namespace)
	addExisting(existing, v.Budgets, namespace)
	addExisting(existing, v.Roles, namespace)
	addExisting(existing, v.RoleBindings, namespace)
	addExisting(existing, v.Secrets, namespace)
	for _, service := range v.ownServices {
		existing[refOf(service)] = service
	}
	addExisting(existing, v.EndpointSlices, namespace)
	for _, class := range v.IngressClasses {
		if class.Spec.Controller == berthv1.IngressController {
			existing[refOf(class)] = class
		}
	}
	return existing
}

// addExisting adds those of the objects that are in the namespace.
func addExisting[P client.Object](existing existingChildren, objects []P, namespace string) {
	for _, object := range objects {
		if object.GetNamespace() == namespace {
			existing[refOf(object)] = object
		}
	}
}

// orphans returns the children whose load balancer has no claim any more, or no longer needs them.
// A load balancer that has a claim but is not being served keeps all its children.
func (r *reconciliation) orphans() []client.Object {
	owners := map[string]*plan.Serving{}
	for _, balancer := range r.plan.Balancers {
		if balancer.Claim != nil {
			owners[plan.ChildName(balancer.Object.Name)] = balancer.Serving
		}
	}
	var orphans []client.Object
	for _, object := range r.existing {
		labels := object.GetLabels()
		if labels[berthv1.LabelManagedBy] != berthv1.ManagedByBerth || labels[berthv1.LabelLoadBalancer] == "" {
			continue
		}
		serving, hasClaim := owners[labels[berthv1.LabelLoadBalancer]]
		if !hasClaim || serving != nil && !children.IsNeeded(serving, object) {
			orphans = append(orphans, object)
		}
	}
	return orphans
}

// deleteOrphans deletes the orphans, and returns the child names for which a deletion failed.
// An unbound LoadBalancer is not deleted until its orphans are deleted, and a deleted claim waits for its LoadBalancer.
func (r *reconciliation) deleteOrphans(ctx context.Context) map[string]bool {
	failed := map[string]bool{}
	for _, orphan := range r.orphans() {
		if orphan.GetDeletionTimestamp() != nil {
			continue
		}
		deleted := r.noteResult(r.writer.delete(ctx, orphan.DeepCopyObject().(client.Object)))
		if !deleted {
			failed[orphan.GetLabels()[berthv1.LabelLoadBalancer]] = true
		}
	}
	return failed
}
