package install

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/cluster/cache"
	"github.com/berth-lb/berth/internal/control/children"
	"github.com/berth-lb/berth/internal/control/translate/gateway"
)

// clearGateways is a step of Uninstall. It removes the status that the operator wrote on Gateway API objects. It also
// deletes the Gateways' aliases, which are ExternalName Services that the operator created in the Gateways' namespaces.
//
// A failed write or deletion does not stop the others, and the first error is returned.
func (s *Session) clearGateways(ctx context.Context) error {
	objects, err := cache.ReadGatewayAPI(ctx, s.api)
	if err != nil {
		return err
	}
	var services corev1.ServiceList
	err = s.api.List(ctx, &services, client.MatchingLabels{berthv1.LabelManagedBy: berthv1.ManagedByBerth})
	if err != nil {
		return err
	}
	for _, service := range services.Items {
		if children.IsAlias(&service) {
			deleteErr := s.delete(ctx, &service)
			err = cmp.Or(err, deleteErr)
		}
	}
	write := func(object client.Object) {
		writeErr := client.IgnoreNotFound(s.api.Status().Update(ctx, object))
		err = cmp.Or(err, writeErr)
	}

	// Translating with no classes and no Gateways yields the updates that remove Berth's status from routes and policies.
	routesAndPolicies := objects
	routesAndPolicies.Classes = nil
	routesAndPolicies.Gateways = nil
	routesAndPolicies.ListenerSets = nil
	translated := gateway.Translate(gateway.Input{Reading: gateway.Read(gateway.Source{Objects: routesAndPolicies})})
	for _, update := range translated.StatusUpdates(nil, time.Now()) {
		write(update.Next.(client.Object))
	}
	for _, class := range objects.Classes {
		if class.Spec.ControllerName == berthv1.GatewayController {
			class.Status = gatewayv1.GatewayClassStatus{Conditions: pendingConditions(class, "Accepted")}
			write(class)
		}
	}
	// The types of Berth's own conditions on a Gateway have the same prefix as Berth's annotations.
	hasBerthStatus := func(stored *gatewayv1.Gateway) bool {
		return slices.ContainsFunc(stored.Status.Conditions, func(c metav1.Condition) bool {
			return strings.HasPrefix(c.Type, berthv1.AnnotationPrefix)
		})
	}
	// ListenerSets are cleared before Gateways, and no Gateway is cleared after an error. Only the status of a
	// ListenerSet's Gateway shows that Berth served the ListenerSet, so a retry needs that status.
	for _, set := range objects.ListenerSets {
		parent := set.Spec.ParentRef
		// A parentRef with no namespace refers to the ListenerSet's own namespace.
		namespace := string(*cmp.Or(parent.Namespace, new(gatewayv1.Namespace(set.Namespace))))
		if slices.ContainsFunc(objects.Gateways, func(g *gatewayv1.Gateway) bool {
			return g.Namespace == namespace && g.Name == string(parent.Name) && hasBerthStatus(g)
		}) {
			set.Status = gatewayv1.ListenerSetStatus{Conditions: pendingConditions(set, "Accepted", "Programmed")}
			write(set)
		}
	}
	for _, stored := range objects.Gateways {
		if err == nil && hasBerthStatus(stored) {
			stored.Status = gatewayv1.GatewayStatus{Conditions: pendingConditions(stored, "Accepted", "Programmed")}
			write(stored)
		}
	}
	return err
}

// pendingConditions returns conditions of the given types, with the status Unknown and the reason Pending, as on an object
// that no controller has seen. Their message says that Berth has been removed.
func pendingConditions(object metav1.Object, conditionTypes ...string) (conditions []metav1.Condition) {
	for _, conditionType := range conditionTypes {
		meta.SetStatusCondition(&conditions, metav1.Condition{
			Type:               conditionType,
			Status:             metav1.ConditionUnknown,
			Reason:             string(gatewayv1.GatewayReasonPending),
			Message:            "Berth has been removed",
			ObservedGeneration: object.GetGeneration(),
		})
	}
	return conditions
}
