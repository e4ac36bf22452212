package gateway

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/base/objectref"
)

// This file computes the statuses of Gateways, ListenerSets and their listeners. Three kinds of fault decide the
// conditions. A "refusal" makes Accepted false, an "unprogrammed" fault makes Programmed false, and an "unresolved" fault
// makes ResolvedRefs false.

// maxAddresses is the most addresses that the CRD allows in a Gateway's status.
const maxAddresses = 16

func semanticEqual[T any](x, y T) bool { return equality.Semantic.DeepEqual(x, y) }

// updateGateway adds the updates for one of Berth's Gateways and its ListenerSets, where their status has changed.
// For a Gateway that has moved to another controller, it removes Berth's own conditions.
func (b *statusBuilder) updateGateway(stored *gatewayv1.Gateway) {
	status := stored.Status
	g := b.gatewayStates[nameOf(stored)]
	switch {
	case g != nil:
		status = b.gatewayStatus(g)
	case stored.DeletionTimestamp == nil && slices.ContainsFunc(status.Conditions, isBerthCondition):
		// The new controller will replace the rest of the status.
		status.Conditions = slices.DeleteFunc(slices.Clone(status.Conditions), isBerthCondition)
	default:
		return
	}
	if !semanticEqual(status, stored.Status) {
		next := stored.DeepCopy()
		status.DeepCopyInto(&next.Status)
		b.updates = append(b.updates, Update{objectref.Of(objectref.Gateway, stored), stored, next})
	}
}

// gatewayStatus returns the next status of one of Berth's Gateways. It also adds the updates for the Gateway's ListenerSets.
func (b *statusBuilder) gatewayStatus(g *gatewayState) gatewayv1.GatewayStatus {
	stored := g.gateway
	balancer := b.balancers[g.name()]

	// listenerFault is the fault of the first unusable listener, and unresolved is the first unresolved reference.
	var listenerFault, unresolved *fault.Fault
	for _, l := range g.listeners {
		state := b.listenerStates[l]
		unresolved = cmp.Or(unresolved, state.unresolved)
		if !state.isUsable() {
			listenerFault = cmp.Or(listenerFault, state.refusal, state.unresolved)
		}
	}
	refusal := g.Refusal
	isAccepted := func(l *listener) bool { return b.listenerStates[l].refusal == nil }
	if refusal == nil && !slices.ContainsFunc(g.allListeners(), isAccepted) {
		// listenerFault is nil if the Gateway has no listeners of its own, and %w needs a fault that is not nil.
		refusal = fault.New(gatewayv1.GatewayReasonListenersNotValid, "no listener is usable: %w", cmp.Or(listenerFault, &fault.Fault{}))
	}
	unprogrammed := g.Obstacle
	switch {
	case refusal != nil:
		unprogrammed = fault.New(gatewayv1.GatewayReasonInvalid, "%w", refusal)
	case unprogrammed == nil && balancer.Ready.Status != metav1.ConditionTrue:
		message := cmp.Or(balancer.Ready.Message, "the load balancer is being provisioned")
		unprogrammed = fault.New(gatewayv1.GatewayReasonPending, "%s", message)
	}

	c := b.newConditions(stored, stored.Status.Conditions)
	if refusal == nil && listenerFault != nil {
		c.set(accepted, true, string(gatewayv1.GatewayReasonListenersNotValid), listenerFault.Message())
	} else {
		c.setTrueUnless(accepted, refusal, "Berth serves this Gateway")
	}
	c.setTrueUnless(programmed, unprogrammed, balancer.Ready.Message)
	if unresolved != nil {
		unresolved = fault.New(gatewayv1.GatewayReasonListenersNotResolved, "%w", unresolved)
	}
	c.setTrueUnless(resolvedRefs, cmp.Or(g.clientUnresolved, unresolved), "every reference is resolved")
	c.setIfPresent(insecureFrontend, checkInsecureFallback(stored))
	// Berth's own Ready condition repeats the load balancer's. If the load balancer has none, it tells why the Gateway is
	// not served.
	if ready := balancer.Ready; ready.Reason != "" {
		c.set(berthv1.ConditionServiceReady, ready.Status == metav1.ConditionTrue, ready.Reason, ready.Message)
	} else if cause := cmp.Or(refusal, unprogrammed); cause != nil {
		c.set(berthv1.ConditionServiceReady, false, cause.Reason, cause.Message())
	}
	// With every possible condition a Gateway would have one too many, and the API server would refuse its whole status.
	for _, extra := range balancer.ExtraConditions[:min(len(balancer.ExtraConditions), maxConditions-len(c.list))] {
		c.put(extra.Type, extra.Status, extra.Reason, extra.Message)
	}

	status := gatewayv1.GatewayStatus{
		Conditions:           c.finish(),
		Listeners:            b.listenerStatuses(g.parent, stored.Status.Listeners, unprogrammed),
		Addresses:            mapSlice(balancer.Addresses[:min(len(balancer.Addresses), maxAddresses)], statusAddress),
		AttachedListenerSets: new(int32),
	}
	for _, set := range g.listenerSets {
		if b.updateListenerSet(set, refusal, unprogrammed) {
			*status.AttachedListenerSets++
		}
	}
	return status
}

// statusAddress converts an IP address or a host name to the form that a Gateway's status has.
func statusAddress(address string) gatewayv1.GatewayStatusAddress {
	if _, err := netip.ParseAddr(address); err != nil {
		hostname := strings.ToLower(strings.TrimSuffix(address, "."))
		return gatewayv1.GatewayStatusAddress{Type: new(gatewayv1.HostnameAddressType), Value: hostname}
	}
	return gatewayv1.GatewayStatusAddress{Type: new(gatewayv1.IPAddressType), Value: address}
}

// checkInsecureFallback returns a warning if a Gateway uses the mode AllowInsecureFallback, by default or on any port.
func checkInsecureFallback(gateway *gatewayv1.Gateway) *fault.Fault {
	frontend := ptr.Deref(tlsOf(gateway).Frontend, gatewayv1.FrontendTLSConfig{})
	configs := []gatewayv1.TLSConfig{frontend.Default}
	for _, port := range frontend.PerPort {
		configs = append(configs, port.TLS)
	}
	for _, each := range configs {
		if each.Validation != nil && each.Validation.Mode == gatewayv1.AllowInsecureFallback {
			return fault.New(gatewayv1.GatewayReasonConfigurationChanged,
				"mode AllowInsecureFallback admits clients that have no valid certificate")
		}
	}
	return nil
}

// updateListenerSet adds an update for a ListenerSet if its status has changed, and reports whether the ListenerSet is accepted.
// gatewayRefusal and gatewayUnprogrammed tell why the ListenerSet's Gateway is not accepted or not programmed. Each may be nil.
func (b *statusBuilder) updateListenerSet(p *parent, gatewayRefusal, gatewayUnprogrammed *fault.Fault) bool {
	const notValid = gatewayv1.ListenerSetReasonListenersNotValid
	stored := p.listenerSet
	var listenerFault *fault.Fault
	hasUsableListener := false
	for _, l := range p.listeners {
		if state := b.listenerStates[l]; state.isUsable() {
			hasUsableListener = true
		} else {
			listenerFault = cmp.Or(listenerFault, fault.New(notValid, "%w", cmp.Or(state.refusal, state.unresolved)))
		}
	}
	// The Gateway's own messages are not repeated, because the Gateway may belong to another team.
	var refusal, unprogrammed *fault.Fault
	switch {
	case p.refusal != nil:
		refusal = p.refusal
	case !hasUsableListener:
		refusal = cmp.Or(listenerFault, fault.New(notValid, "spec.listeners is empty").WithRemedy("add a listener"))
	case gatewayRefusal != nil:
		refusal = fault.New(gatewayv1.ListenerSetReasonParentNotAccepted, "Gateway %s is not accepted", nameOf(p.gateway)).
			WithRemedy("read the Gateway's status for the cause")
	}
	if gatewayUnprogrammed != nil {
		unprogrammed = fault.New(gatewayv1.ListenerSetReasonPending, "Gateway %s is not programmed", nameOf(p.gateway)).
			WithRemedy("read the Gateway's status for the cause")
	}

	c := b.newConditions(stored, stored.Status.Conditions)
	if refusal == nil && listenerFault != nil {
		c.set(accepted, true, listenerFault.Reason, listenerFault.Message())
	} else {
		c.setTrueUnless(accepted, refusal, "the ListenerSet's listeners are attached")
	}
	notServing := cmp.Or(refusal, unprogrammed)
	c.setTrueUnless(programmed, notServing, "the ListenerSet's listeners are serving traffic")
	// A ListenerSet's status names no controller. This condition lets releaseListenerSets recognize a status that Berth wrote.
	if notServing != nil {
		c.set(berthv1.ConditionServiceReady, false, notServing.Reason, notServing.Message())
	} else {
		c.set(berthv1.ConditionServiceReady, true, programmed, "the ListenerSet's listeners are serving traffic")
	}

	// A ListenerEntryStatus has the same fields as a Gateway's ListenerStatus.
	earlier := mapSlice(stored.Status.Listeners, func(entry gatewayv1.ListenerEntryStatus) gatewayv1.ListenerStatus {
		return gatewayv1.ListenerStatus(entry)
	})
	status := gatewayv1.ListenerSetStatus{Conditions: c.finish()}
	for _, entry := range b.listenerStatuses(p, earlier, unprogrammed) {
		status.Listeners = append(status.Listeners, gatewayv1.ListenerEntryStatus(entry))
	}
	if !semanticEqual(status, stored.Status) {
		next := stored.DeepCopy()
		status.DeepCopyInto(&next.Status)
		b.updates = append(b.updates, Update{p.key, stored, next})
	}
	return refusal == nil
}

// releaseListenerSets removes Berth's status from each ListenerSet whose Gateway is gone or is no longer Berth's.
func (b *statusBuilder) releaseListenerSets() {
	exists := map[types.NamespacedName]bool{}
	for _, stored := range b.source.Gateways {
		exists[nameOf(stored)] = stored.DeletionTimestamp == nil
	}
	for _, stored := range b.source.ListenerSets {
		key := objectref.Of(objectref.ListenerSet, stored)
		// Skip a ListenerSet that is still Berth's, is being deleted, or has no status from Berth.
		if b.parents[key] != nil || stored.DeletionTimestamp != nil || !slices.ContainsFunc(stored.Status.Conditions, isBerthCondition) {
			continue
		}
		next := stored.DeepCopy()
		ref := stored.Spec.ParentRef
		gateway := referencedName(stored.Namespace, ref.Namespace, ref.Name)
		if exists[gateway] {
			// That Gateway's controller will replace the rest of the status.
			next.Status.Conditions = slices.DeleteFunc(next.Status.Conditions, isBerthCondition)
		} else {
			c := b.newConditions(stored, next.Status.Conditions)
			message := "Gateway " + gateway.String() + " does not exist; create it, or correct spec.parentRef"
			for _, kind := range []string{accepted, programmed} {
				c.put(kind, metav1.ConditionUnknown, string(gatewayv1.ListenerSetReasonPending), message)
			}
			next.Status = gatewayv1.ListenerSetStatus{Conditions: c.finish()}
		}
		b.updates = append(b.updates, Update{key, stored, next})
	}
}

// listenerStatuses returns the next status of each listener of a Gateway or ListenerSet.
// The stored statuses are passed in so that unchanged conditions keep their transition times.
func (b *statusBuilder) listenerStatuses(
	p *parent, earlier []gatewayv1.ListenerStatus, parentUnprogrammed *fault.Fault,
) []gatewayv1.ListenerStatus {
	return mapSlice(p.listeners, func(l *listener) gatewayv1.ListenerStatus {
		state := b.listenerStates[l]
		c := b.newConditions(p.object, nil)
		if i := slices.IndexFunc(earlier, func(entry gatewayv1.ListenerStatus) bool { return entry.Name == l.Name }); i >= 0 {
			c.earlier = earlier[i].Conditions
		}
		var unprogrammed, conflict *fault.Fault
		switch {
		case isConflict(state.refusal):
			conflict = state.refusal
			unprogrammed = state.refusal
		case !state.isUsable():
			unprogrammed = fault.New(gatewayv1.ListenerReasonInvalid, "%w", cmp.Or(state.refusal, state.unresolved))
		case parentUnprogrammed != nil:
			unprogrammed = fault.New(gatewayv1.ListenerReasonPending, "the Gateway is not programmed")
		}
		message := "the listener is valid"
		if state.limitation != nil {
			message = state.limitation.Message()
		}
		c.setTrueUnless(accepted, state.refusal, message)
		c.setTrueUnless(programmed, unprogrammed, "the listener is serving traffic")
		c.setTrueUnless(resolvedRefs, state.unresolved, "every reference is resolved")
		c.setIfPresent(conflicted, conflict)
		c.setIfPresent(overlapping, state.overlap)
		status := gatewayv1.ListenerStatus{
			Name:           l.Name,
			AttachedRoutes: state.attachedRoutes,
			Conditions:     c.finish(),
			SupportedKinds: []gatewayv1.RouteGroupKind{},
		}
		for _, kind := range l.kinds {
			supported := gatewayv1.RouteGroupKind{Group: new(gatewayv1.Group(gatewayv1.GroupName)), Kind: gatewayv1.Kind(kind)}
			status.SupportedKinds = append(status.SupportedKinds, supported)
		}
		return status
	})
}
