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

const maxAddresses = 16

func same[T any](x, y T) bool { return equality.Semantic.DeepEqual(x, y) }

func (w *report) reportGateway(stored *gatewayv1.Gateway) {
	status := stored.Status
	switch s := w.served[nameOf(stored)]; {
	case s != nil:
		status = w.gatewayStatus(s)
	case stored.DeletionTimestamp == nil && slices.ContainsFunc(status.Conditions, isBerths):
		// The rest is for its new controller to replace.
		status.Conditions = slices.DeleteFunc(slices.Clone(status.Conditions), isBerths)
	default:
		return
	}
	if !same(status, stored.Status) {
		next := stored.DeepCopy()
		status.DeepCopyInto(&next.Status)
		w.updates = append(w.updates, Update{objectref.Of(objectref.Gateway, stored), stored, next})
	}
}

func (w *report) gatewayStatus(s *served) gatewayv1.GatewayStatus {
	stored, standing := s.gateway, w.standings[nameOf(s.gateway)]
	refusal, unprogrammed := s.Refusal, s.Obstacle
	var faulty, unresolved *fault.Fault
	for _, l := range s.listeners {
		h := w.hosts[l]
		if unresolved = cmp.Or(unresolved, h.unresolved); !h.usable() {
			faulty = cmp.Or(faulty, h.refusal, h.unresolved)
		}
	}
	if refusal == nil && !slices.ContainsFunc(s.allListeners(), func(l *listener) bool { return w.hosts[l].refusal == nil }) {
		refusal = fault.New(gatewayv1.GatewayReasonListenersNotValid, "no listener is usable: %w", cmp.Or(faulty, &fault.Fault{}))
	}
	switch {
	case refusal != nil:
		unprogrammed = fault.New(gatewayv1.GatewayReasonInvalid, "%w", refusal)
	case unprogrammed == nil && standing.Ready.Status != metav1.ConditionTrue:
		unprogrammed = fault.New(gatewayv1.GatewayReasonPending, "%s", cmp.Or(standing.Ready.Message, "the load balancer is being provisioned"))
	}

	c := w.conditions(stored, stored.Status.Conditions)
	if refusal == nil && faulty != nil {
		c.set(accepted, true, string(gatewayv1.GatewayReasonListenersNotValid), faulty.Message())
	} else {
		c.unless(accepted, refusal, "Berth serves this Gateway")
	}
	c.unless(programmed, unprogrammed, standing.Ready.Message)
	if unresolved != nil {
		unresolved = fault.New(gatewayv1.GatewayReasonListenersNotResolved, "%w", unresolved)
	}
	c.unless(resolvedRefs, cmp.Or(s.clientUnresolved, unresolved), "every reference is resolved")
	c.onlyIf(insecureFrontend, insecureMode(stored))
	if ready := standing.Ready; ready.Reason != "" {
		c.set(berthv1.ConditionServiceReady, ready.Status == metav1.ConditionTrue, ready.Reason, ready.Message)
	} else if cause := cmp.Or(refusal, unprogrammed); cause != nil {
		c.set(berthv1.ConditionServiceReady, false, cause.Reason, cause.Message())
	}
	for _, more := range standing.More {
		c.put(more.Type, more.Status, more.Reason, more.Message)
	}

	status := gatewayv1.GatewayStatus{
		Conditions: c.done(), Listeners: w.listenerStatuses(s.parent, stored.Status.Listeners, unprogrammed),
		Addresses: converted(standing.Addresses[:min(len(standing.Addresses), maxAddresses)], statusAddress), AttachedListenerSets: new(int32),
	}
	for _, set := range s.sets {
		if w.reportSet(set, refusal, unprogrammed) {
			*status.AttachedListenerSets++
		}
	}
	return status
}

func statusAddress(address string) gatewayv1.GatewayStatusAddress {
	if _, err := netip.ParseAddr(address); err != nil {
		return gatewayv1.GatewayStatusAddress{Type: new(gatewayv1.HostnameAddressType), Value: strings.ToLower(strings.TrimSuffix(address, "."))}
	}
	return gatewayv1.GatewayStatusAddress{Type: new(gatewayv1.IPAddressType), Value: address}
}

func insecureMode(gateway *gatewayv1.Gateway) *fault.Fault {
	frontend := ptr.Deref(tlsOf(gateway).Frontend, gatewayv1.FrontendTLSConfig{})
	for _, each := range append(converted(frontend.PerPort, func(port gatewayv1.TLSPortConfig) gatewayv1.TLSConfig { return port.TLS }), frontend.Default) {
		if each.Validation != nil && each.Validation.Mode == gatewayv1.AllowInsecureFallback {
			return fault.New(gatewayv1.GatewayReasonConfigurationChanged, "mode AllowInsecureFallback admits clients that have no valid certificate")
		}
	}
	return nil
}

// reportSet says whether the set is accepted. The refusals are its Gateway's.
func (w *report) reportSet(p *parent, parentRefusal, unprogrammed *fault.Fault) bool {
	stored, refusal := p.set, p.refusal
	var faulty *fault.Fault
	usable := false
	for _, l := range p.listeners {
		if h := w.hosts[l]; h.usable() {
			usable = true
		} else {
			faulty = cmp.Or(faulty, fault.New(gatewayv1.ListenerSetReasonListenersNotValid, "%w", cmp.Or(h.refusal, h.unresolved)))
		}
	}
	switch {
	case refusal != nil:
	case !usable:
		refusal = cmp.Or(faulty, fault.New(gatewayv1.ListenerSetReasonListenersNotValid, "spec.listeners is empty").WithRemedy("add one"))
	case parentRefusal != nil:
		refusal = fault.New(gatewayv1.ListenerSetReasonParentNotAccepted, "Gateway %s is not accepted", nameOf(p.gateway)).WithRemedy("its status says why")
	}
	// The Gateway's own message may be another namespace's business.
	if unprogrammed != nil {
		unprogrammed = fault.New(gatewayv1.ListenerSetReasonPending, "Gateway %s is not programmed", nameOf(p.gateway)).WithRemedy("its status says why")
	}
	c := w.conditions(stored, stored.Status.Conditions)
	if refusal == nil && faulty != nil {
		c.set(accepted, true, faulty.Reason, faulty.Message())
	} else {
		c.unless(accepted, refusal, "its listeners are attached")
	}
	c.unless(programmed, cmp.Or(refusal, unprogrammed), "its listeners serve")
	// A ListenerSet's status names no controller, so this marks it as Berth's.
	if cause := cmp.Or(refusal, unprogrammed); cause != nil {
		c.set(berthv1.ConditionServiceReady, false, cause.Reason, cause.Message())
	} else {
		c.set(berthv1.ConditionServiceReady, true, programmed, "its listeners serve")
	}
	earlier := converted(stored.Status.Listeners, func(entry gatewayv1.ListenerEntryStatus) gatewayv1.ListenerStatus {
		return gatewayv1.ListenerStatus(entry)
	})
	status := gatewayv1.ListenerSetStatus{Conditions: c.done(), Listeners: converted(w.listenerStatuses(p, earlier, unprogrammed),
		func(entry gatewayv1.ListenerStatus) gatewayv1.ListenerEntryStatus {
			return gatewayv1.ListenerEntryStatus(entry)
		})}
	if !same(status, stored.Status) {
		next := stored.DeepCopy()
		status.DeepCopyInto(&next.Status)
		w.updates = append(w.updates, Update{p.key, stored, next})
	}
	return refusal == nil
}

// releaseSets takes back the status of those that are no longer Berth's.
func (w *report) releaseSets() {
	exists := map[types.NamespacedName]bool{}
	for _, stored := range w.source.Gateways {
		exists[nameOf(stored)] = stored.DeletionTimestamp == nil
	}
	for _, stored := range w.source.ListenerSets {
		key, ref := objectref.Of(objectref.ListenerSet, stored), stored.Spec.ParentRef
		if w.parents[key] != nil || stored.DeletionTimestamp != nil || !slices.ContainsFunc(stored.Status.Conditions, isBerths) {
			continue
		}
		next := stored.DeepCopy()
		if gateway := referredTo(stored.Namespace, ref.Namespace, ref.Name); exists[gateway] {
			// The rest is for that Gateway's controller to replace.
			next.Status.Conditions = slices.DeleteFunc(next.Status.Conditions, isBerths)
		} else {
			c := w.conditions(stored, next.Status.Conditions)
			for _, kind := range []string{accepted, programmed} {
				c.put(kind, metav1.ConditionUnknown, string(gatewayv1.ListenerSetReasonPending), "Gateway "+gateway.String()+" does not exist; create it, or correct spec.parentRef")
			}
			next.Status = gatewayv1.ListenerSetStatus{Conditions: c.done()}
		}
		w.updates = append(w.updates, Update{key, stored, next})
	}
}

func (w *report) listenerStatuses(p *parent, earlier []gatewayv1.ListenerStatus, parentUnprogrammed *fault.Fault) []gatewayv1.ListenerStatus {
	return converted(p.listeners, func(l *listener) gatewayv1.ListenerStatus {
		h, c := w.hosts[l], w.conditions(p.object, nil)
		if i := slices.IndexFunc(earlier, func(entry gatewayv1.ListenerStatus) bool { return entry.Name == l.Name }); i >= 0 {
			c.earlier = earlier[i].Conditions
		}
		var unprogrammed, conflict *fault.Fault
		switch {
		case isConflict(h.refusal):
			unprogrammed, conflict = h.refusal, h.refusal
		case !h.usable():
			unprogrammed = fault.New(gatewayv1.ListenerReasonInvalid, "%w", cmp.Or(h.refusal, h.unresolved))
		case parentUnprogrammed != nil:
			unprogrammed = fault.New(gatewayv1.ListenerReasonPending, "the Gateway is not programmed")
		}
		c.unless(accepted, h.refusal, cmp.Or(h.shortfall, fault.Errorf("the listener is valid")).Message())
		c.unless(programmed, unprogrammed, "the listener serves")
		c.unless(resolvedRefs, h.unresolved, "every reference is resolved")
		c.onlyIf(conflicted, conflict)
		c.onlyIf(overlapping, h.overlap)
		status := gatewayv1.ListenerStatus{Name: l.Name, AttachedRoutes: h.attached, Conditions: c.done(), SupportedKinds: []gatewayv1.RouteGroupKind{}}
		for _, kind := range l.kinds {
			status.SupportedKinds = append(status.SupportedKinds, gatewayv1.RouteGroupKind{Group: new(gatewayv1.Group(gatewayv1.GroupName)), Kind: gatewayv1.Kind(kind)})
		}
		return status
	})
}
