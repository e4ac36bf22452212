package install

import (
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

// This file has the steps of Uninstall that delete the claims and LoadBalancers. The operator is asked first, because
// only it can remove objects at remote providers. A footprint is a status entry that names an F5 device or a Google Cloud
// project where a load balancer may have objects.

// balancerRemoval holds the state of the uninstall steps that delete the claims and LoadBalancers.
type balancerRemoval struct {
	*Session
	// leaseVersion is the latest resource version of the operator's Lease, and leaseChangedAt is when that version was
	// first read. The times in the Lease are not used, because they come from another machine's clock.
	leaseVersion   string
	leaseChangedAt time.Time
	// reportedLines holds the lines already reported about objects left at remote providers, so that a retry does not
	// repeat them.
	reportedLines map[string]bool
}

// deleteAll passes each claim and LoadBalancer to the given function. It returns two lists: the claims and LoadBalancers
// together, and the LoadBalancers alone.
func (r *balancerRemoval) deleteAll(
	ctx context.Context, remove func(context.Context, client.Object) error,
) (all []client.Object, _ []berthv1.LoadBalancer, _ error) {
	var claims berthv1.LoadBalancerClaimList
	var balancers berthv1.LoadBalancerList
	if err := r.list(ctx, &claims); err != nil {
		return nil, nil, err
	}
	if err := r.list(ctx, &balancers); err != nil {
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

// requestRelease asks the operator to clean up after a claim or LoadBalancer, usually by deleting the object. A
// Gateway's LoadBalancer is annotated instead. Berth may not delete the Gateway, and the Gateway would keep a
// deleted LoadBalancer in use.
func (r *balancerRemoval) requestRelease(ctx context.Context, object client.Object) error {
	balancer, isBalancer := object.(*berthv1.LoadBalancer)
	if !isBalancer || balancer.Spec.ClaimRef == nil || balancer.Spec.ClaimRef.Kind != berthv1.KindGateway {
		return r.delete(ctx, object)
	}
	if balancer.Annotations[berthv1.AnnotationUninstalling] == "true" {
		return nil
	}
	marked := balancer.DeepCopy()
	metav1.SetMetaDataAnnotation(&marked.ObjectMeta, berthv1.AnnotationUninstalling, "true")
	return client.IgnoreNotFound(r.api.Patch(ctx, marked, client.MergeFrom(balancer)))
}

// deleteByOperator requests every deletion, and waits until the operator has removed the objects at remote
// providers. It stops waiting if the operator is not installed, or no longer renews its Lease. It does not wait
// for the LoadBalancers to disappear, because a Service keeps its LoadBalancer for as long as the Service exists.
func (r *balancerRemoval) deleteByOperator(ctx context.Context) error {
	_, balancers, err := r.deleteAll(ctx, r.requestRelease)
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
		r.leaseVersion = lease.ResourceVersion
		r.leaseChangedAt = time.Now()
	}
	if time.Since(r.leaseChangedAt) > operatorLeaseTimeout {
		return nil
	}
	return Pending(fmt.Sprintf(
		"the operator to remove LoadBalancer %s from %s (to leave it there: kubectl annotate loadbalancer %[1]s %[3]s=true)",
		balancers[i].Name, describeRemote(balancers[i].Status.Footprints[0]), berthv1.AnnotationAbandon))
}

// deleteByForce deletes the remaining claims and LoadBalancers, and removes Berth's finalizer from them. It runs
// after the operator has been stopped.
func (r *balancerRemoval) deleteByForce(ctx context.Context) error {
	all, balancers, err := r.deleteAll(ctx, r.delete)
	if err != nil || len(all) == 0 {
		return err
	}
	// Report the objects left at remote providers first, because the LoadBalancer is the only record of them.
	for _, balancer := range balancers {
		for _, footprint := range balancer.Status.Footprints {
			line := fmt.Sprintf("%s still has the objects of LoadBalancer %s, because no operator removed them; delete them there",
				describeRemote(footprint), balancer.Name)
			if !r.reportedLines[line] {
				r.reportedLines[line] = true
				r.Report(line)
			}
		}
	}
	waitingFor := "the claims and LoadBalancers to be deleted"
	for _, object := range all {
		before := object.DeepCopyObject().(client.Object)
		object.SetFinalizers(slices.DeleteFunc(object.GetFinalizers(), func(name string) bool { return name == berthv1.Finalizer }))
		if others := object.GetFinalizers(); len(others) > 0 {
			name := strings.TrimPrefix(client.ObjectKeyFromObject(object).String(), "/")
			waitingFor = fmt.Sprintf("finalizer %s, which is not Berth's, on %s", others[0], name)
		}
		patch := client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{})
		if err := r.api.Patch(ctx, object, patch); client.IgnoreNotFound(err) != nil {
			return err
		}
	}
	return Pending(waitingFor)
}

// describeRemote names the BIG-IP or the Google Cloud project that has a load balancer's objects.
func describeRemote(footprint berthv1.RemoteTarget) string {
	switch {
	case footprint.F5 != nil:
		return fmt.Sprintf("BIG-IP %s (clusterName %s)", footprint.F5.URL, footprint.F5.ClusterName)
	case footprint.GCP != nil:
		return fmt.Sprintf("Google Cloud project %s (clusterName %s)", footprint.GCP.Project, footprint.GCP.ClusterName)
	}
	return "the provider of class " + footprint.ClassName
}
