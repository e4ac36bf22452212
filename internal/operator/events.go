package operator

import (
	"context"
	"fmt"
	"log/slog"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/reference"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/cluster/cache"
	"github.com/berth-lb/berth/internal/control/children"
	"github.com/berth-lb/berth/internal/control/status"
)

// emit writes one event about a namespaced object, and logs the same message.
// It does not use client-go's event recorder, whose rate limit for each object could drop an important event.
// A failure is only logged, because the object's status has the same information.
func (r *reconciliation) emit(ctx context.Context, about client.Object, eventType, reason, message string) {
	ctx, done := r.writer.beginRequest(ctx)
	defer done()
	writeEvent(ctx, r.api, r.options.Logger, about, eventType, reason, message)
}

// writeEvent is emit for code that runs outside a reconcile.
func writeEvent(ctx context.Context, api client.Client, logger *slog.Logger, about client.Object, eventType, reason, message string) {
	ref, err := reference.GetReference(api.Scheme(), about)
	if err == nil {
		now := metav1.Now()
		err = api.Create(ctx, &corev1.Event{
			ObjectMeta:     metav1.ObjectMeta{GenerateName: about.GetName() + "-", Namespace: about.GetNamespace()},
			InvolvedObject: *ref,
			Type:           eventType,
			Reason:         reason,
			Message:        status.Truncate(message),
			Source:         corev1.EventSource{Component: cache.FieldManager},
			FirstTimestamp: now,
			LastTimestamp:  now,
			Count:          1,
		})
	}
	logger.Info(message, "object", refOf(about).String(), "reason", reason)
	if err != nil {
		logger.Debug("cannot write an event", "object", refOf(about).String(), "error", err)
	}
}

// emitHolderEvents emits an event for each address that has a new holder.
func (r *reconciliation) emitHolderEvents(ctx context.Context, about client.Object, earlier, next []berthv1.Holder) {
	for _, holder := range next {
		isSame := func(old berthv1.Holder) bool { return old.Address == holder.Address && old.Node == holder.Node }
		if slices.ContainsFunc(earlier, isSame) {
			continue
		}
		message := fmt.Sprintf("node %s holds address %s on %s", holder.Node, holder.Address, holder.Interface)
		if holder.Reason != "" {
			message += ": " + holder.Reason
		}
		r.emit(ctx, about, corev1.EventTypeNormal, "HolderChanged", message)
	}
}

// emitNodeWarnings emits a warning event for each node that should serve a load balancer and has just become unable to.
func (r *reconciliation) emitNodeWarnings(ctx context.Context, about client.Object, earlier, next []berthv1.Node) {
	warningReasons := []string{children.ReasonPortTaken, children.ReasonLinkDown, status.ReasonNodeSilent}
	for _, node := range next {
		isSame := func(old berthv1.Node) bool { return old.Name == node.Name && old.Reason == node.Reason }
		if !slices.ContainsFunc(earlier, isSame) && slices.Contains(warningReasons, node.Reason) {
			r.emit(ctx, about, corev1.EventTypeWarning, node.Reason, node.Message)
		}
	}
}

// emitBlockedWarning emits a warning event when the HighlyAvailable condition starts to report that heartbeats are blocked.
func (r *reconciliation) emitBlockedWarning(ctx context.Context, about client.Object, earlier, next []metav1.Condition) {
	before := meta.FindStatusCondition(earlier, berthv1.ConditionHighlyAvailable)
	after := meta.FindStatusCondition(next, berthv1.ConditionHighlyAvailable)
	isBlocked := after != nil && after.Reason == status.ReasonBlocked
	if isBlocked && (before == nil || before.Reason != after.Reason) {
		r.emit(ctx, about, corev1.EventTypeWarning, after.Reason, after.Message)
	}
}

// emitStalledWarning emits a warning event when an object becomes stalled, stalls for a new reason, or is still stalled after an edit.
// conditionType is the name of the Stalled condition, which has a prefix on a Gateway.
func (r *reconciliation) emitStalledWarning(
	ctx context.Context, about client.Object, conditionType string, earlier, next []metav1.Condition,
) {
	before := meta.FindStatusCondition(earlier, conditionType)
	after := meta.FindStatusCondition(next, conditionType)
	if after == nil {
		return
	}
	if before == nil || before.Reason != after.Reason || before.ObservedGeneration != after.ObservedGeneration {
		r.emit(ctx, about, corev1.EventTypeWarning, after.Reason, after.Message)
	}
}

// faultID identifies one fault of one object, so that its event is emitted only once.
type faultID struct {
	object          types.UID
	reason, message string
}

// emitFaultWarnings emits a warning event for each fault of a route, on the object that has the fault.
// It also emits one for each Service that nothing serves.
// A leader emits each event once, and again only if the fault is fixed and then comes back.
func (r *reconciliation) emitFaultWarnings(ctx context.Context) {
	// A fault has only its object's name, and an event needs the object. So the names are entered with nil first, and
	// fillWanted then finds their objects in one pass over each kind.
	objects := map[string]map[types.NamespacedName]client.Object{objectref.Ingress: {}, objectref.Claim: {}}
	for _, fault := range r.faults {
		objects[fault.Object.Kind][fault.Object.Key()] = nil
	}
	fillWanted(objects[objectref.Ingress], r.view.Ingresses)
	fillWanted(objects[objectref.Claim], r.view.Claims)
	emitted := map[faultID]bool{}
	budget := r.writeBudget()
	emitOnce := func(about client.Object, reason, message string) {
		id := faultID{about.GetUID(), reason, message}
		if !r.state.faultEvents[id] && !emitted[id] {
			if budget == 0 {
				r.requeueAfter(0)
				return
			}
			budget--
			r.emit(ctx, about, corev1.EventTypeWarning, reason, message)
		}
		emitted[id] = true
	}
	for _, fault := range r.faults {
		// The object is nil for the claim that the plan makes up for a Gateway. The Gateway's status shows those faults.
		if about := objects[fault.Object.Kind][fault.Object.Key()]; about != nil {
			emitOnce(about, fault.Reason, fault.Message())
		}
	}
	for route, refusal := range r.view.Gateways.RefusedHosts() {
		emitOnce(route.(client.Object), refusal.Reason, refusal.Message())
	}
	for _, service := range r.overdueServices() {
		emitOnce(service.Stored, service.Problem.Reason, service.Problem.Message())
	}
	r.state.faultEvents = emitted
}

// fillWanted stores each object in the map, but only if the map already has the object's key.
func fillWanted[P client.Object](wanted map[types.NamespacedName]client.Object, objects []P) {
	if len(wanted) == 0 {
		return
	}
	for _, object := range objects {
		key := client.ObjectKeyFromObject(object)
		if _, isWanted := wanted[key]; isWanted {
			wanted[key] = object
		}
	}
}
