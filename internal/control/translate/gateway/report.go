package gateway

import (
	"cmp"
	"maps"
	"reflect"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/base/objectref"
)

// The CRDs' bounds on a status.
const maxParents, maxAncestors = 32, 16

// report is the state of one Report.
type report struct {
	*translation
	standings map[types.NamespacedName]Standing
	now       time.Time
	updates   []Update
}

// Report gives the statuses to write, sorted. Other controllers' entries stay, and Berth's go from what is no longer its own.
func (r Result) Report(standings map[types.NamespacedName]Standing, now time.Time) []Update {
	if r.verdicts == nil {
		return nil
	}
	w := &report{translation: r.verdicts, standings: standings, now: now}
	for _, class := range w.source.Classes {
		w.reportClass(class)
	}
	for _, stored := range w.source.Gateways {
		w.reportGateway(stored)
	}
	w.releaseSets()
	for _, each := range w.routes {
		w.reportRoute(each)
	}
	for _, stored := range w.source.Policies {
		w.reportPolicy(stored)
	}
	slices.SortFunc(w.updates, func(x, y Update) int { return objectref.Compare(x.Key, y.Key) })
	return w.updates
}

func (w *report) conditions(object metav1.Object, earlier []metav1.Condition) *conditions {
	return &conditions{earlier: earlier, generation: object.GetGeneration(), now: w.now}
}

func (w *report) reportClass(stored *gatewayv1.GatewayClass) {
	refusal, ours := w.classes[stored.Name]
	if !ours {
		return
	}
	c := w.conditions(stored, stored.Status.Conditions)
	c.unless(accepted, refusal, "Berth serves the Gateways of this class")
	status := gatewayv1.GatewayClassStatus{Conditions: c.done()}
	if refusal == nil && w.isBuiltin(stored) {
		status.SupportedFeatures = featuresOf(w.source.Objects)
	}
	if !same(status, stored.Status) {
		next := stored.DeepCopy()
		status.DeepCopyInto(&next.Status)
		w.updates = append(w.updates, Update{objectref.Of(objectref.GatewayClass, stored), stored, next})
	}
}

// isBuiltin tells the one provider that passes the conformance suite. The others advertise nothing.
func (w *report) isBuiltin(class *gatewayv1.GatewayClass) bool {
	name := ptr.Deref(class.Spec.ParametersRef, gatewayv1.ParametersReference{Name: w.source.DefaultClass}).Name
	return slices.ContainsFunc(w.source.BalancerClasses, func(each *berthv1.LoadBalancerClass) bool {
		return each.Name == name && cmp.Or(each.Spec.Provider, berthv1.ProviderBuiltin) == berthv1.ProviderBuiltin
	})
}

func (w *report) reportRoute(r *route) {
	var own []gatewayv1.RouteParentStatus
	for _, a := range r.attachments {
		ref := a.ref
		ref.Group, ref.Kind = new(gatewayv1.Group(gatewayv1.GroupName)), new(ptr.Deref(ref.Kind, objectref.Gateway))
		entry := gatewayv1.RouteParentStatus{ParentRef: ref, ControllerName: berthv1.GatewayController}
		if slices.ContainsFunc(own, func(other gatewayv1.RouteParentStatus) bool { return sameParent(other, entry) }) {
			continue
		}
		c := w.conditions(r.object, nil)
		if i := slices.IndexFunc(r.stored, func(other gatewayv1.RouteParentStatus) bool { return sameParent(other, entry) }); i >= 0 {
			c.earlier = r.stored[i].Conditions
		}
		partly := a.partly
		if message, refused := w.standings[nameOf(a.served.gateway)].Refused[r.key]; refused && a.refusal == nil {
			partly = cmp.Or(partly, fault.New(gatewayv1.RouteReasonUnsupportedValue, "%w", message))
		}
		c.unless(accepted, a.refusal, acceptance(r, a))
		c.unless(resolvedRefs, a.unresolved, "every reference is resolved")
		c.onlyIf(partiallyInvalid, partly)
		entry.Conditions = c.done()
		own = append(own, entry)
	}
	isOwn := func(entry gatewayv1.RouteParentStatus) bool { return entry.ControllerName == berthv1.GatewayController }
	if parents := merged(r.stored, own, isOwn, sameParent, maxParents); len(parents)+len(r.stored) > 0 && !reflect.DeepEqual(parents, r.stored) {
		next, status := r.copied()
		(&gatewayv1.RouteStatus{Parents: parents}).DeepCopyInto(status)
		w.updates = append(w.updates, Update{r.key, r.object, next})
	}
}

func sameParent(x, y gatewayv1.RouteParentStatus) bool {
	return x.ControllerName == y.ControllerName && reflect.DeepEqual(x.ParentRef, y.ParentRef)
}

func (w *report) reportPolicy(stored *gatewayv1.BackendTLSPolicy) {
	key, earlier := objectref.Of(objectref.BackendTLSPolicy, stored), stored.Status.Ancestors
	sameAncestor := func(x, y gatewayv1.PolicyAncestorStatus) bool {
		return x.ControllerName == y.ControllerName && reflect.DeepEqual(x.AncestorRef, y.AncestorRef)
	}
	var own []gatewayv1.PolicyAncestorStatus
	if p := w.policies.all[key]; p != nil {
		for _, gateway := range slices.SortedFunc(maps.Keys(p.ancestors), func(x, y types.NamespacedName) int { return cmp.Compare(x.String(), y.String()) }) {
			entry := gatewayv1.PolicyAncestorStatus{ControllerName: berthv1.GatewayController, AncestorRef: gatewayv1.ParentReference{
				Group: new(gatewayv1.Group(gatewayv1.GroupName)), Kind: new(gatewayv1.Kind(objectref.Gateway)),
				Namespace: new(gatewayv1.Namespace(gateway.Namespace)), Name: gatewayv1.ObjectName(gateway.Name),
			}}
			c := w.conditions(stored, nil)
			if i := slices.IndexFunc(earlier, func(other gatewayv1.PolicyAncestorStatus) bool { return sameAncestor(other, entry) }); i >= 0 {
				c.earlier = earlier[i].Conditions
			}
			c.unless(accepted, p.ancestors[gateway], "requests to its Services are encrypted")
			c.unless(resolvedRefs, p.unresolved, "every reference is resolved")
			entry.Conditions = c.done()
			own = append(own, entry)
		}
	}
	isOwn := func(entry gatewayv1.PolicyAncestorStatus) bool {
		return entry.ControllerName == berthv1.GatewayController
	}
	if ancestors := merged(earlier, own, isOwn, sameAncestor, maxAncestors); len(ancestors)+len(earlier) > 0 && !reflect.DeepEqual(ancestors, earlier) {
		next := stored.DeepCopy()
		(&gatewayv1.PolicyStatus{Ancestors: ancestors}).DeepCopyInto(&next.Status)
		w.updates = append(w.updates, Update{key, stored, next})
	}
}

// merged leaves every entry in its place, so that two controllers do not take turns at reordering. It is never nil, which the CRDs refuse.
func merged[T any](stored, own []T, isOwn func(T) bool, same func(T, T) bool, most int) []T {
	result := []T{}
	for _, entry := range stored {
		if i := slices.IndexFunc(own, func(next T) bool { return same(next, entry) }); i >= 0 {
			result, own = append(result, own[i]), slices.Delete(own, i, i+1)
		} else if !isOwn(entry) {
			result = append(result, entry)
		}
	}
	return append(result, own[:max(min(len(own), most-len(result)), 0)]...)
}
