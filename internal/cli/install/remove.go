package install

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	policyv1 "k8s.io/api/policy/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/cluster/cache"
	"github.com/berth-lb/berth/internal/control/status"
)

// This file has the steps of Uninstall that stop the operator, clear the status that it wrote, and delete Berth's own
// objects.

// delete deletes an object. It succeeds if the object is gone, or is already being deleted.
func (s *Session) delete(ctx context.Context, object client.Object) error {
	if object.GetDeletionTimestamp() != nil {
		return nil
	}
	err := s.api.Delete(ctx, object, client.PropagationPolicy(metav1.DeletePropagationBackground))
	if err != nil && !isUnknownKind(err) {
		kind, _ := s.api.GroupVersionKindFor(object) // Without it the message still has the name.
		return fmt.Errorf("delete %s: %w", objectref.Of(kind.Kind, object), err)
	}
	return nil
}

// stopOperator deletes the operator's Deployment and role bindings. Without the bindings, a pod that keeps running
// on an unreachable node can no longer write.
func (s *Session) stopOperator(ctx context.Context) error {
	own := metav1.ObjectMeta{Namespace: Namespace, Name: operatorName}
	return cmp.Or(
		s.delete(ctx, &rbacv1.ClusterRoleBinding{ObjectMeta: metav1.ObjectMeta{Name: operatorName}}),
		s.delete(ctx, &rbacv1.RoleBinding{ObjectMeta: own}),
		s.delete(ctx, &appsv1.Deployment{ObjectMeta: own}))
}

// clearStatuses removes the status that the operator wrote on Services and Ingresses. If an address stayed on a
// Service, every node would keep its forwarding rules for that address.
func (s *Session) clearStatuses(ctx context.Context) error {
	var services corev1.ServiceList
	var ingresses networkingv1.IngressList
	if err := s.api.List(ctx, &services); err != nil {
		return err
	}
	if err := s.api.List(ctx, &ingresses); err != nil {
		return err
	}
	var err error
	for _, service := range services.Items {
		changed := status.ClearService(&service.Status)
		if cache.WroteStatus(&service) {
			service.Status.LoadBalancer.Ingress = nil
			changed = true
		}
		if changed {
			writeErr := client.IgnoreNotFound(s.api.Status().Update(ctx, &service))
			err = cmp.Or(err, writeErr)
		}
	}
	for _, ingress := range ingresses.Items {
		if cache.WroteStatus(&ingress) {
			ingress.Status.LoadBalancer.Ingress = nil
			writeErr := client.IgnoreNotFound(s.api.Status().Update(ctx, &ingress))
			err = cmp.Or(err, writeErr)
		}
	}
	return err
}

// removeRemaining deletes the objects that the operator created and the objects of the manifests. It returns
// Pending until it finds none. It keeps the namespace if a user has put an object there.
func (s *Session) removeRemaining(ctx context.Context) error {
	var remainingObject string // This names one object that still exists.
	managedByBerth := client.MatchingLabels{berthv1.LabelManagedBy: berthv1.ManagedByBerth}
	for _, list := range []client.ObjectList{
		&networkingv1.IngressClassList{}, &appsv1.DeploymentList{}, &corev1.ServiceList{},
		&discoveryv1.EndpointSliceList{}, &policyv1.PodDisruptionBudgetList{}, &rbacv1.RoleBindingList{},
		&rbacv1.RoleList{}, &corev1.SecretList{}, &corev1.ConfigMapList{}, &coordinationv1.LeaseList{},
	} {
		if err := s.api.List(ctx, list, client.InNamespace(Namespace), managedByBerth); err != nil {
			return err
		}
		if err := meta.EachListItem(list, func(item runtime.Object) error {
			remainingObject = item.(client.Object).GetName()
			return s.delete(ctx, item.(client.Object))
		}); err != nil {
			return err
		}
	}
	// The Lease for leader election has no label, so it is deleted by name.
	if err := s.delete(ctx, &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: Namespace, Name: operatorName}}); err != nil {
		return err
	}
	stored, err := s.readInstalled(ctx)
	if err != nil {
		return err
	}
	userObject, err := s.findUserObject(ctx, stored)
	if err != nil {
		return err
	}
	for _, object := range slices.Backward(stored) {
		if object == nil || object.GetKind() == "Namespace" && userObject != "" {
			continue
		}
		remainingObject = describe(object)
		if err := s.delete(ctx, object); err != nil {
			return err
		}
	}
	if remainingObject != "" {
		return Pending("the deletion of " + remainingObject)
	}
	if userObject != "" {
		s.Report(fmt.Sprintf("Namespace %s is kept, since %s in it is not Berth's", Namespace, userObject))
	}
	return nil
}

// findUserObject names an object in Berth's namespace that is not Berth's, or returns "". Deleting the namespace
// would delete that object too.
func (s *Session) findUserObject(ctx context.Context, manifests []*unstructured.Unstructured) (string, error) {
	for _, kind := range []schema.GroupVersionKind{
		corev1.SchemeGroupVersion.WithKind("Service"), networkingv1.SchemeGroupVersion.WithKind("Ingress"),
		corev1.SchemeGroupVersion.WithKind("Secret"), corev1.SchemeGroupVersion.WithKind("ConfigMap"),
		corev1.SchemeGroupVersion.WithKind("PersistentVolumeClaim"), corev1.SchemeGroupVersion.WithKind("Pod"),
		appsv1.SchemeGroupVersion.WithKind("Deployment"), appsv1.SchemeGroupVersion.WithKind("DaemonSet"),
		appsv1.SchemeGroupVersion.WithKind("StatefulSet"), batchv1.SchemeGroupVersion.WithKind("Job"),
		batchv1.SchemeGroupVersion.WithKind("CronJob"), networkingv1.SchemeGroupVersion.WithKind("NetworkPolicy"),
	} {
		var list metav1.PartialObjectMetadataList
		list.SetGroupVersionKind(kind.GroupVersion().WithKind(kind.Kind + "List"))
		if err := s.api.List(ctx, &list, client.InNamespace(Namespace)); err != nil {
			return "", err
		}
		for _, item := range list.Items {
			name := kind.Kind + " " + item.Name
			ours := item.Labels[berthv1.LabelManagedBy] == berthv1.ManagedByBerth ||
				slices.ContainsFunc(manifests, func(object *unstructured.Unstructured) bool { return object != nil && describe(object) == name })
			// A pod with an owner does not count, because its owner is checked. Kubernetes puts its CA in every namespace.
			isOwnedPod := kind.Kind == "Pod" && len(item.OwnerReferences) > 0
			incidental := isOwnedPod || name == "ConfigMap kube-root-ca.crt" || item.DeletionTimestamp != nil
			if !ours && !incidental {
				return name, nil
			}
		}
	}
	return "", nil
}
