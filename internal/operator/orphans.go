package operator

import (
	"context"

	"sigs.k8s.io/controller-runtime/pkg/client"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/control/children"
	"github.com/berth-lb/berth/internal/control/plan"
)

// existingChildren holds every object that could be a load balancer's child.
type existingChildren map[objectref.Ref]client.Object

func indexChildren(v *view, namespace string) existingChildren {
	existing := make(existingChildren, 8*len(v.Deployments))
	index(existing, v.Deployments, namespace)
	index(existing, v.Budgets, namespace)
	index(existing, v.Roles, namespace)
	index(existing, v.RoleBindings, namespace)
	index(existing, v.Secrets, namespace)
	for _, service := range v.ownServices {
		existing[idOf(service)] = service
	}
	index(existing, v.EndpointSlices, namespace)
	for _, class := range v.IngressClasses {
		if class.Spec.Controller == berthv1.IngressController {
			existing[idOf(class)] = class
		}
	}
	return existing
}

func index[P client.Object](existing existingChildren, objects []P, namespace string) {
	for _, object := range objects {
		if object.GetNamespace() == namespace {
			existing[idOf(object)] = object
		}
	}
}

// orphans are the children that no serving load balancer wants.
func (p *pass) orphans() []client.Object {
	owners := map[string]*plan.Serving{}
	for _, balancer := range p.plan.Balancers {
		if balancer.Claim != nil {
			owners[plan.ChildName(balancer.Object.Name)] = balancer.Serving
		}
	}
	var orphans []client.Object
	for _, object := range p.existing {
		labels := object.GetLabels()
		if labels[berthv1.LabelManagedBy] != berthv1.ManagedByBerth || labels[berthv1.LabelLoadBalancer] == "" {
			continue
		}
		if serving, bound := owners[labels[berthv1.LabelLoadBalancer]]; !bound || serving != nil && !children.Wants(serving, object) {
			orphans = append(orphans, object)
		}
	}
	return orphans
}

// sweepChildren deletes the orphans, and returns the children's names under which some are left.
// A LoadBalancer waits for its own, and its claim for it.
func (p *pass) sweepChildren(ctx context.Context) map[string]bool {
	left := map[string]bool{}
	for _, orphan := range p.orphans() {
		if orphan.GetDeletionTimestamp() == nil && !p.check(p.writes.delete(ctx, orphan.DeepCopyObject().(client.Object))) {
			left[orphan.GetLabels()[berthv1.LabelLoadBalancer]] = true
		}
	}
	return left
}
