package install

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	policyv1 "k8s.io/api/policy/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/operator/mirror"
	"github.com/berth-lb/berth/internal/provider/pods"
)

func (s *Session) delete(ctx context.Context, object client.Object) error {
	if object.GetDeletionTimestamp() != nil {
		return nil
	}
	if err := s.api.Delete(ctx, object, client.PropagationPolicy(metav1.DeletePropagationBackground)); err != nil && !isUnknownKind(err) {
		return fmt.Errorf("delete %s: %w", object.GetName(), err)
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
		changed := meta.RemoveStatusCondition(&service.Status.Conditions, berthv1.ConditionServiceReady)
		if mirror.WroteStatus(&service) {
			service.Status.LoadBalancer.Ingress, changed = nil, true
		}
		if changed {
			err = cmp.Or(err, client.IgnoreNotFound(s.api.Status().Update(ctx, &service)))
		}
	}
	for _, ingress := range ingresses.Items {
		if mirror.WroteStatus(&ingress) {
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
	stored, err := s.installed(ctx)
	if err != nil {
		return err
	}
	guest, err := s.guest(ctx)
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

// guest names a user's Service or Ingress that would go with Berth's namespace, if there is one.
func (s *Session) guest(ctx context.Context) (string, error) {
	var services corev1.ServiceList
	var ingresses networkingv1.IngressList
	if err := cmp.Or(s.api.List(ctx, &services, client.InNamespace(Namespace)), s.api.List(ctx, &ingresses, client.InNamespace(Namespace))); err != nil {
		return "", err
	}
	for _, service := range services.Items {
		if service.Name != pods.FeedName && service.Labels[berthv1.LabelManagedBy] != berthv1.ManagedByBerth {
			return "Service " + service.Name, nil
		}
	}
	if len(ingresses.Items) > 0 {
		return "Ingress " + ingresses.Items[0].Name, nil
	}
	return "", nil
}
