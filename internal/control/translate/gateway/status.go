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

// This file is the last step of a translation. It computes the statuses of GatewayClasses, routes and BackendTLSPolicies,
// and gatewaystatus.go does so for Gateways. A route or a policy has a list of status entries, which several controllers
// may share. Berth changes only its own entries.

// The most entries that the CRDs allow in a route's status.parents and in a policy's status.ancestors.
const (
	maxParents   = 32
	maxAncestors = 16
)

// statusBuilder is the working state of one call of StatusUpdates.
type statusBuilder struct {
	*translation
	balancers map[types.NamespacedName]BalancerStatus
	now       time.Time
	updates   []Update
}

// StatusUpdates returns the objects whose status must be written, sorted. It takes the state of each Gateway's load
// balancer, by the Gateway's name.
// The updates keep other controllers' entries. They remove Berth's entries from the objects that are no longer Berth's.
func (r Result) StatusUpdates(balancers map[types.NamespacedName]BalancerStatus, now time.Time) []Update {
	if r.state == nil {
		return nil
	}
	b := &statusBuilder{translation: r.state, balancers: balancers, now: now}
	for _, class := range b.source.Classes {
		b.updateClass(class)
	}
	for _, stored := range b.source.Gateways {
		b.updateGateway(stored)
	}
	b.releaseListenerSets()
	for _, each := range b.routes {
		b.updateRoute(each)
	}
	for _, stored := range b.source.Policies {
		b.updatePolicy(stored)
	}
	slices.SortFunc(b.updates, func(x, y Update) int { return objectref.Compare(x.Key, y.Key) })
	return b.updates
}

func (b *statusBuilder) newConditions(object metav1.Object, earlier []metav1.Condition) *conditions {
	return &conditions{earlier: earlier, generation: object.GetGeneration(), now: b.now}
}

// updateClass adds an update for a GatewayClass if it is Berth's and its status has changed.
func (b *statusBuilder) updateClass(stored *gatewayv1.GatewayClass) {
	refusal, ours := b.classes[stored.Name]
	if !ours {
		return
	}
	c := b.newConditions(stored, stored.Status.Conditions)
	c.setTrueUnless(accepted, refusal, "Berth serves the Gateways of this class")
	status := gatewayv1.GatewayClassStatus{Conditions: c.finish()}
	// Only the builtin provider passes the conformance suite, so the other providers advertise no features.
	if refusal == nil && b.isBuiltin(stored) {
		status.SupportedFeatures = featuresOf(b.source.Objects)
	}
	if !semanticEqual(status, stored.Status) {
		next := stored.DeepCopy()
		status.DeepCopyInto(&next.Status)
		b.updates = append(b.updates, Update{objectref.Of(objectref.GatewayClass, stored), stored, next})
	}
}

// isBuiltin reports whether a GatewayClass uses a LoadBalancerClass of the builtin provider.
func (b *statusBuilder) isBuiltin(class *gatewayv1.GatewayClass) bool {
	name := ptr.Deref(class.Spec.ParametersRef, gatewayv1.ParametersReference{Name: b.source.DefaultClass}).Name
	return slices.ContainsFunc(b.source.BalancerClasses, func(each *berthv1.LoadBalancerClass) bool {
		return each.Name == name && cmp.Or(each.Spec.Provider, berthv1.ProviderBuiltin) == berthv1.ProviderBuiltin
	})
}

// updateRoute adds an update for a route if Berth's entries in its status.parents have changed.
func (b *statusBuilder) updateRoute(r *route) {
	var own []gatewayv1.RouteParentStatus
	for _, a := range r.attachments {
		// Fill in the defaults that the API server would, so that the entry compares equal to the stored one.
		ref := a.ref
		ref.Group = new(gatewayv1.Group(gatewayv1.GroupName))
		ref.Kind = new(ptr.Deref(ref.Kind, objectref.Gateway))
		entry := gatewayv1.RouteParentStatus{ParentRef: ref, ControllerName: berthv1.GatewayController}
		isSameParent := func(other gatewayv1.RouteParentStatus) bool { return sameParent(other, entry) }
		// A repeated parentRef gets only one entry.
		if slices.ContainsFunc(own, isSameParent) {
			continue
		}
		c := b.newConditions(r.object, nil)
		if i := slices.IndexFunc(r.storedParents, isSameParent); i >= 0 {
			c.earlier = r.storedParents[i].Conditions
		}
		partial := a.partiallyInvalid
		if byProvider, refused := b.balancers[a.gateway.name()].Refused[r.key]; refused && a.refusal == nil {
			partial = cmp.Or(partial, fault.New(gatewayv1.RouteReasonUnsupportedValue, "%w", byProvider))
		}
		c.setTrueUnless(accepted, a.refusal, acceptedMessage(r, a))
		c.setTrueUnless(resolvedRefs, a.unresolved, "every reference is resolved")
		c.setIfPresent(partiallyInvalid, partial)
		entry.Conditions = c.finish()
		own = append(own, entry)
	}
	isOwn := func(entry gatewayv1.RouteParentStatus) bool { return entry.ControllerName == berthv1.GatewayController }
	parents := mergeEntries(r.storedParents, own, isOwn, sameParent, maxParents)
	if entriesDiffer(parents, r.storedParents) {
		next, status := r.deepCopy()
		(&gatewayv1.RouteStatus{Parents: parents}).DeepCopyInto(status)
		b.updates = append(b.updates, Update{r.key, r.object, next})
	}
}

func sameParent(x, y gatewayv1.RouteParentStatus) bool {
	return x.ControllerName == y.ControllerName && reflect.DeepEqual(x.ParentRef, y.ParentRef)
}

// updatePolicy adds an update for a BackendTLSPolicy if Berth's entries in its status.ancestors have changed.
func (b *statusBuilder) updatePolicy(stored *gatewayv1.BackendTLSPolicy) {
	key := objectref.Of(objectref.BackendTLSPolicy, stored)
	var own []gatewayv1.PolicyAncestorStatus
	if p := b.policies.all[key]; p != nil {
		byName := func(x, y types.NamespacedName) int { return cmp.Compare(x.String(), y.String()) }
		for _, gateway := range slices.SortedFunc(maps.Keys(p.ancestors), byName) {
			own = append(own, b.ancestorStatus(p, gateway))
		}
	}
	isOwn := func(entry gatewayv1.PolicyAncestorStatus) bool {
		return entry.ControllerName == berthv1.GatewayController
	}
	ancestors := mergeEntries(stored.Status.Ancestors, own, isOwn, sameAncestor, maxAncestors)
	if entriesDiffer(ancestors, stored.Status.Ancestors) {
		next := stored.DeepCopy()
		(&gatewayv1.PolicyStatus{Ancestors: ancestors}).DeepCopyInto(&next.Status)
		b.updates = append(b.updates, Update{key, stored, next})
	}
}

// ancestorStatus returns a policy's status under one Gateway.
func (b *statusBuilder) ancestorStatus(p *policy, gateway types.NamespacedName) gatewayv1.PolicyAncestorStatus {
	entry := gatewayv1.PolicyAncestorStatus{
		ControllerName: berthv1.GatewayController,
		AncestorRef: gatewayv1.ParentReference{
			Group:     new(gatewayv1.Group(gatewayv1.GroupName)),
			Kind:      new(gatewayv1.Kind(objectref.Gateway)),
			Namespace: new(gatewayv1.Namespace(gateway.Namespace)),
			Name:      gatewayv1.ObjectName(gateway.Name),
		},
	}
	c := b.newConditions(p.stored, nil)
	earlier := p.stored.Status.Ancestors
	if i := slices.IndexFunc(earlier, func(other gatewayv1.PolicyAncestorStatus) bool { return sameAncestor(other, entry) }); i >= 0 {
		c.earlier = earlier[i].Conditions
	}
	c.setTrueUnless(accepted, p.ancestors[gateway], "requests to the policy's Services are encrypted")
	c.setTrueUnless(resolvedRefs, p.unresolved, "every reference is resolved")
	entry.Conditions = c.finish()
	return entry
}

func sameAncestor(x, y gatewayv1.PolicyAncestorStatus) bool {
	return x.ControllerName == y.ControllerName && reflect.DeepEqual(x.AncestorRef, y.AncestorRef)
}

// mergeEntries replaces Berth's entries in a stored list with Berth's new entries, and keeps the entries of other
// controllers.
// Existing entries keep their order, so that two controllers do not keep reordering the list. New entries are appended
// until the list reaches the limit. The result is never nil, because the CRDs refuse a null list.
func mergeEntries[T any](stored, own []T, isOwn func(T) bool, same func(T, T) bool, limit int) []T {
	result := []T{}
	for _, entry := range stored {
		if i := slices.IndexFunc(own, func(next T) bool { return same(next, entry) }); i >= 0 {
			result = append(result, own[i])
			own = slices.Delete(own, i, i+1)
		} else if !isOwn(entry) {
			result = append(result, entry)
		}
	}
	free := max(limit-len(result), 0)
	return append(result, own[:min(len(own), free)]...)
}

// entriesDiffer reports whether two lists differ. A nil list equals an empty one.
func entriesDiffer[T any](x, y []T) bool {
	return len(x)+len(y) > 0 && !reflect.DeepEqual(x, y)
}
