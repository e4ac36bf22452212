package install

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berthv1 "github.com/berth-lb/berth/api/v1"
)

// release deletes the claims and LoadBalancers.
type release struct {
	*Session
	// leaseVersion was first seen at heardAt. The Lease's own times are of another machine's clock.
	leaseVersion string
	heardAt      time.Time
	abandoned    map[string]bool
}

// deleteAll removes each claim and LoadBalancer, and returns what there was.
func (r *release) deleteAll(ctx context.Context, remove func(context.Context, client.Object) error) (all []client.Object, _ []berthv1.LoadBalancer, _ error) {
	var claims berthv1.LoadBalancerClaimList
	var balancers berthv1.LoadBalancerList
	if err := cmp.Or(r.list(ctx, &claims), r.list(ctx, &balancers)); err != nil {
		return nil, nil, err
	}
	for i := range claims.Items {
		all = append(all, &claims.Items[i])
	}
	for i := range balancers.Items {
		all = append(all, &balancers.Items[i])
	}
	for _, object := range all {
		if err := remove(ctx, object); err != nil {
			return nil, nil, err
		}
	}
	return all, balancers.Items, nil
}

// letGo has the operator release an object. A Gateway is not Berth's to delete, and would hold on to a deleted LoadBalancer.
func (r *release) letGo(ctx context.Context, object client.Object) error {
	balancer, is := object.(*berthv1.LoadBalancer)
	if !is || balancer.Spec.ClaimRef == nil || balancer.Spec.ClaimRef.Kind != berthv1.KindGateway {
		return r.delete(ctx, object)
	}
	if balancer.Annotations[berthv1.AnnotationUninstalling] == "true" {
		return nil
	}
	marked := balancer.DeepCopy()
	metav1.SetMetaDataAnnotation(&marked.ObjectMeta, berthv1.AnnotationUninstalling, "true")
	return client.IgnoreNotFound(r.api.Patch(ctx, marked, client.MergeFrom(balancer)))
}

// byOperator waits for what only the operator can remove: the objects at remote providers.
// It does not wait for the rest, since a Service holds its LoadBalancer for as long as it exists.
func (r *release) byOperator(ctx context.Context) error {
	_, balancers, err := r.deleteAll(ctx, r.letGo)
	i := slices.IndexFunc(balancers, func(balancer berthv1.LoadBalancer) bool { return len(balancer.Status.Footprints) > 0 })
	if err != nil || i < 0 {
		return err
	}
	key := client.ObjectKey{Namespace: Namespace, Name: operatorName}
	if err := r.api.Get(ctx, key, &appsv1.Deployment{}); err != nil {
		return client.IgnoreNotFound(err)
	}
	var lease coordinationv1.Lease
	if err := r.api.Get(ctx, key, &lease); err != nil && !apierrors.IsNotFound(err) {
		return err
	}
	if lease.ResourceVersion != r.leaseVersion {
		r.leaseVersion, r.heardAt = lease.ResourceVersion, time.Now()
	}
	if time.Since(r.heardAt) > operatorSilence {
		return nil
	}
	return Pending(fmt.Sprintf("the operator to remove LoadBalancer %s from %s (to leave it there: kubectl annotate loadbalancer %[1]s %[3]s=true)",
		balancers[i].Name, place(balancers[i].Status.Footprints[0]), berthv1.AnnotationAbandon))
}

// byForce takes Berth's finalizer off what is left, once the operator has stopped.
func (r *release) byForce(ctx context.Context) error {
	all, balancers, err := r.deleteAll(ctx, r.delete)
	if err != nil || len(all) == 0 {
		return err
	}
	// This is said first, since the LoadBalancer is the only record of it.
	for _, balancer := range balancers {
		for _, footprint := range balancer.Status.Footprints {
			if line := fmt.Sprintf("Left at %s: the objects of LoadBalancer %s, which no operator removed; delete them there", place(footprint), balancer.Name); !r.abandoned[line] {
				r.abandoned[line] = true
				r.Report(line)
			}
		}
	}
	holdUp := "the claims and LoadBalancers to go"
	for _, object := range all {
		before := object.DeepCopyObject().(client.Object)
		object.SetFinalizers(slices.DeleteFunc(object.GetFinalizers(), func(name string) bool { return name == berthv1.Finalizer }))
		if others := object.GetFinalizers(); len(others) > 0 {
			holdUp = fmt.Sprintf("finalizer %s, which is not Berth's, on %s", others[0], strings.TrimPrefix(client.ObjectKeyFromObject(object).String(), "/"))
		}
		if err := r.api.Patch(ctx, object, client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{})); client.IgnoreNotFound(err) != nil {
			return err
		}
	}
	return Pending(holdUp)
}

func place(footprint berthv1.Footprint) string {
	switch {
	case footprint.F5 != nil:
		return fmt.Sprintf("BIG-IP %s (clusterName %s)", footprint.F5.URL, footprint.F5.ClusterName)
	case footprint.GCP != nil:
		return fmt.Sprintf("Google Cloud project %s (clusterName %s)", footprint.GCP.Project, footprint.GCP.ClusterName)
	}
	return "the provider of class " + footprint.ClassName
}
