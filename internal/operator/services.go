package operator

import (
	"cmp"
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/cluster/cache"
	"github.com/berth-lb/berth/internal/control/endpoints"
	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/control/status"
)

// writeServiceStatuses writes the status of the Services that Berth serves, and removes what Berth wrote from any other
// Service. Services get no finalizer. The LoadBalancer of a Service is deleted after the Service is gone.
func (r *reconciliation) writeServiceStatuses(ctx context.Context) {
	served := map[types.NamespacedName]bool{}
	var endpointSlices endpoints.Index
	if len(r.plan.Services) > 0 {
		endpointSlices = endpoints.NewIndex(r.view.EndpointSlices)
	}
	for _, service := range r.plan.Services {
		served[service.Key()] = true
		health := status.WithEndpoints(r.health[service.Balancer], endpointSlices[service.Key()])
		r.noteResult(r.writeServiceStatus(ctx, service, health))
	}
	for _, stored := range r.view.Services {
		hasBerthStatus := meta.FindStatusCondition(stored.Status.Conditions, berthv1.ConditionServiceReady) != nil
		if !hasBerthStatus || served[client.ObjectKeyFromObject(stored)] {
			continue
		}
		next := *stored.Status.DeepCopy()
		status.ClearService(&next)
		if cache.WroteStatus(stored) {
			next.LoadBalancer.Ingress = nil
		}
		r.noteResult(setStatus(ctx, r.writer, stored.DeepCopy(), "/status", next))
	}
}

// writeServiceStatus writes a Service's status if it has changed, and emits events for the changes.
func (r *reconciliation) writeServiceStatus(ctx context.Context, service *plan.Service, health *status.Health) error {
	earlier := service.Stored.Status
	next := status.OfService(service, health, cache.WroteStatus(service.Stored), r.now)
	if equality.Semantic.DeepEqual(next, earlier) {
		return nil
	}
	readyBefore := meta.FindStatusCondition(earlier.Conditions, berthv1.ConditionServiceReady)
	sameAddresses := equality.Semantic.DeepEqual(next.LoadBalancer, earlier.LoadBalancer)
	lacksReports := losesHolder(berthv1.ConditionServiceReady, earlier.Conditions, next.Conditions) ||
		losesHolder(berthv1.ConditionServiceServing, earlier.Conditions, next.Conditions)
	if sameAddresses && lacksReports && r.inReportGrace() {
		return nil // The holder's speaker may not have reconnected yet.
	}
	if err := setStatus(ctx, r.writer, service.Stored.DeepCopy(), "/status", next); err != nil {
		return err
	}
	if len(service.Addresses) > 0 && !sameAddresses {
		message := fmt.Sprintf("bound to LoadBalancer %s with %v", service.Balancer.Object.Name, service.Addresses)
		r.emit(ctx, service.Stored, corev1.EventTypeNormal, "Bound", message)
	}
	r.emitConditionWarning(ctx, service.Stored, berthv1.ConditionServiceOutsidePools, earlier.Conditions, next.Conditions)
	problem := service.Problem
	if health != nil {
		problem = cmp.Or(problem, service.Balancer.ReservedAddressFault, health.Problem)
	}
	needsAction := problem != nil && !problem.Waiting
	if needsAction && (readyBefore == nil || readyBefore.Reason != problem.Reason) {
		r.emit(ctx, service.Stored, corev1.EventTypeWarning, problem.Reason, problem.Message())
	}
	return nil
}
