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

func (s *Session) delete(ctx context.Context, object client.Object) error {
	if object.GetDeletionTimestamp() != nil {
		return nil
	}
	if err := s.api.Delete(ctx, object, client.PropagationPolicy(metav1.DeletePropagationBackground)); err != nil && !isUnknownKind(err) {
		kind, _ := s.api.GroupVersionKindFor(object) // Without it the message still has the name.
		return fmt.Errorf("delete %s: %w", objectref.Of(kind.Kind, object), err)
	}
	return nil
}

// stopOperator takes its rights too, since a pod on a node that is out of touch may run on.
func (s *Session) stopOperator(ctx context.Context) error {
	own := metav1.ObjectMeta{Namespace: Namespace, Name: operatorName}
	return cmp.Or(
		s.delete(ctx, &rbacv1.ClusterRoleBinding{ObjectMeta: metav1.ObjectMeta{Name: operatorName}}),
		s.delete(ctx, &rbacv1.RoleBinding{ObjectMeta: own}),
		s.delete(ctx, &appsv1.Deployment{ObjectMeta: own}))
}

// clearStatuses takes back what the operator wrote on users' objects. An address left on a Service would keep its rules on every node.
func (s *Session) clearStatuses(ctx context.Context) error {
	var services corev1.ServiceList
	var ingresses networkingv1.IngressList
	if err := cmp.Or(s.api.List(ctx, &services), s.api.List(ctx, &ingresses)); err != nil {
		return err
	}
	var err error
	for _, service := range services.Items {
		changed := status.ClearService(&service.Status)
		if cache.WroteStatus(&service) {
			service.Status.LoadBalancer.Ingress, changed = nil, true
		}
		if changed {
			err = cmp.Or(err, client.IgnoreNotFound(s.api.Status().Update(ctx, &service)))
		}
	}
	for _, ingress := range ingresses.Items {
		if cache.WroteStatus(&ingress) {
			ingress.Status.LoadBalancer.Ingress = nil
			err = cmp.Or(err, client.IgnoreNotFound(s.api.Status().Update(ctx, &ingress)))
		}
	}
	return err
}

// removeRest deletes what the operator made and what the manifests have. It is done when it finds none of either.
func (s *Session) removeRest(ctx context.Context) error {
	var left string
	for _, list := range []client.ObjectList{
		&networkingv1.IngressClassList{}, &appsv1.DeploymentList{}, &corev1.ServiceList{}, &discoveryv1.EndpointSliceList{}, &policyv1.PodDisruptionBudgetList{},
		&rbacv1.RoleBindingList{}, &rbacv1.RoleList{}, &corev1.SecretList{}, &corev1.ConfigMapList{}, &coordinationv1.LeaseList{},
	} {
		if err := s.api.List(ctx, list, client.InNamespace(Namespace), client.MatchingLabels{berthv1.LabelManagedBy: berthv1.ManagedByBerth}); err != nil {
			return err
		}
		if err := meta.EachListItem(list, func(item runtime.Object) error {
			left = item.(client.Object).GetName()
			return s.delete(ctx, item.(client.Object))
		}); err != nil {
			return err
		}
	}
	// The election's Lease has no label.
	if err := s.delete(ctx, &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: Namespace, Name: operatorName}}); err != nil {
		return err
	}
	stored, err := s.installed(ctx)
	if err != nil {
		return err
	}
	guest, err := s.guest(ctx, stored)
	if err != nil {
		return err
	}
	for _, object := range slices.Backward(stored) {
		if object == nil || object.GetKind() == "Namespace" && guest != "" {
			continue
		}
		left = describe(object)
		if err := s.delete(ctx, object); err != nil {
			return err
		}
	}
	if left != "" {
		return Pending("the deletion of " + left)
	}
	if guest != "" {
		s.Report(fmt.Sprintf("Namespace %s is kept, since %s in it is not Berth's", Namespace, guest))
	}
	return nil
}

// guest names an object of a user's that would go with Berth's namespace, if there is one.
func (s *Session) guest(ctx context.Context, manifests []*unstructured.Unstructured) (string, error) {
	for _, kind := range []schema.GroupVersionKind{
		corev1.SchemeGroupVersion.WithKind("Service"), networkingv1.SchemeGroupVersion.WithKind("Ingress"),
		corev1.SchemeGroupVersion.WithKind("Secret"), corev1.SchemeGroupVersion.WithKind("ConfigMap"),
		corev1.SchemeGroupVersion.WithKind("PersistentVolumeClaim"), corev1.SchemeGroupVersion.WithKind("Pod"),
		appsv1.SchemeGroupVersion.WithKind("Deployment"), appsv1.SchemeGroupVersion.WithKind("DaemonSet"), appsv1.SchemeGroupVersion.WithKind("StatefulSet"),
		batchv1.SchemeGroupVersion.WithKind("Job"), batchv1.SchemeGroupVersion.WithKind("CronJob"), networkingv1.SchemeGroupVersion.WithKind("NetworkPolicy"),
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
			// A pod with an owner is judged by that owner, and Kubernetes puts its CA in every namespace.
			incidental := kind.Kind == "Pod" && len(item.OwnerReferences) > 0 || name == "ConfigMap kube-root-ca.crt" || item.DeletionTimestamp != nil
			if !ours && !incidental {
				return name, nil
			}
		}
	}
	return "", nil
}
