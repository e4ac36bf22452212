package gateway

import (
	"cmp"
	"fmt"
	"slices"

	"k8s.io/utils/ptr"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/routing"
)

// mostEntries bounds what one route can add to a table under one parent: its listeners times its hosts times its matches.
const mostEntries = 4096

// attachment is what has become of one of a route's parentRefs.
type attachment struct {
	ref       gatewayv1.ParentReference
	served    *served
	listeners []*listener
	// refusal makes Accepted false, unresolved ResolvedRefs, and partly makes PartiallyInvalid true.
	refusal, unresolved, partly *fault.Fault
}

func (a *attachment) invalid(cause *fault.Fault, wholly bool) {
	if wholly {
		a.refusal, a.partly = cmp.Or(a.refusal, cause), nil
	} else {
		a.partly = cmp.Or(a.partly, cause)
	}
}

func (t *translation) attach(r *route) {
	for _, ref := range r.parents {
		p := t.parentOf(r, ref)
		if p == nil {
			continue
		}
		a := &attachment{ref: ref, served: t.served[nameOf(p.gateway)]}
		r.attachments = append(r.attachments, a)
		if a.listeners, a.refusal = t.listenersFor(r, ref, p); a.refusal == nil {
			a.refusal = t.checkRivals(r, a.listeners)
		}
		if a.refusal == nil {
			a.checkOwners(r)
		}
		if t.leaveOut(r, a) {
			continue
		}
		if a.refusal == nil && entriesOf(r, a.listeners) > mostEntries {
			a.refusal = fault.New(gatewayv1.RouteReasonUnsupportedValue, "its listeners, hostnames and matches make more than %d combinations", mostEntries).
				WithRemedy("split the route, or name a listener in sectionName")
			if weigh(r).guarded {
				t.closeHostsOf(r, a)
			}
		}
		if a.refusal != nil {
			// Its references are still judged, apart from any table.
			a.unresolved = t.readRules(r, a.served, nil, newPart()).unresolved
			continue
		}
		for _, l := range a.listeners {
			t.addTo(r, a, l)
			for _, hostname := range a.hostsOn(r, l) {
				if key := (listenerHost{l, hostname}); a.refusal == nil && len(r.hostnames) > 0 {
					t.kindOn[key] = r.key.Kind
				}
			}
		}
	}
}

// parentOf is nil for a parent that is not Berth's.
func (r *Reading) parentOf(child *route, ref gatewayv1.ParentReference) *parent {
	if ptr.Deref(ref.Group, gatewayv1.GroupName) != gatewayv1.GroupName {
		return nil
	}
	return r.parents[objectref.To(string(ptr.Deref(ref.Kind, objectref.Gateway)), referredTo(child.key.Namespace, ref.Namespace, ref.Name))]
}

// listenerHost is a host that routes name on a listener.
type listenerHost struct {
	listener *listener
	host     string
}

// checkRivals keeps a host for HTTPRoutes or for GRPCRoutes, whichever named it first. A route with no hostnames has no rival.
func (t *translation) checkRivals(r *route, listeners []*listener) *fault.Fault {
	if len(r.hostnames) == 0 {
		return nil
	}
	for _, l := range listeners {
		for _, hostname := range l.hostsFor(r.hostnames) {
			if kind := t.kindOn[listenerHost{l, hostname}]; kind != "" && kind != r.key.Kind {
				return fault.New(gatewayv1.ListenerReasonHostnameConflict, "an older %s has hostname %q on listener %s of %s", kind, hostname, l.Name, l.parent.key).
					WithRemedy("use another hostname, or write both as HTTPRoutes")
			}
		}
	}
	return nil
}

// count comes last, since a provider may yet refuse a route.
func (t *translation) count(r *route) {
	counted := map[*listener]bool{}
	for _, a := range r.attachments {
		for _, l := range a.listeners {
			if a.refusal == nil && !counted[l] {
				counted[l] = true
				t.hosts[l].attached++
			}
		}
	}
}

func (r *Reading) listenersFor(child *route, ref gatewayv1.ParentReference, p *parent) ([]*listener, *fault.Fault) {
	if p.refusal != nil {
		return nil, fault.New(gatewayv1.RouteReasonNoMatchingParent, "%s is not accepted: %w", p.key, p.refusal)
	}
	listeners := slices.DeleteFunc(slices.Clone(p.listeners), func(l *listener) bool {
		return ptr.Deref(ref.SectionName, l.Name) != l.Name || ptr.Deref(ref.Port, l.Port) != l.Port
	})
	if len(listeners) == 0 {
		wanted := ""
		if ref.SectionName != nil {
			wanted = fmt.Sprintf(" named %q", *ref.SectionName)
		}
		if ref.Port != nil {
			wanted += fmt.Sprintf(" on port %d", *ref.Port)
		}
		return nil, fault.New(gatewayv1.RouteReasonNoMatchingParent, "%s has no listener%s", p.key, wanted).
			WithRemedy("correct or remove the parentRef's sectionName and port")
	}
	if listeners = slices.DeleteFunc(listeners, func(l *listener) bool { return !slices.Contains(l.kinds, child.key.Kind) }); len(listeners) == 0 {
		return nil, fault.New(gatewayv1.RouteReasonNotAllowedByListeners, "no listener of %s that the route names takes kind %s", p.key, child.key.Kind).
			WithRemedy("name one of a fitting protocol, or add the kind to its allowedRoutes")
	}
	if listeners = slices.DeleteFunc(listeners, func(l *listener) bool {
		allowed := ptr.Deref(ptr.Deref(l.AllowedRoutes, gatewayv1.AllowedRoutes{}).Namespaces, gatewayv1.RouteNamespaces{})
		return !r.admits(ptr.Deref(allowed.From, gatewayv1.NamespacesFromSame), allowed.Selector, p.key.Namespace, child.key.Namespace)
	}); len(listeners) == 0 {
		return nil, fault.New(gatewayv1.RouteReasonNotAllowedByListeners, "%s takes no routes from namespace %s", p.key, child.key.Namespace).
			WithRemedy("ask its owner to allow it in a listener's allowedRoutes")
	}
	example := listeners[0].host
	if listeners = slices.DeleteFunc(listeners, func(l *listener) bool { return len(l.hostsFor(child.hostnames)) == 0 }); len(listeners) == 0 {
		return nil, fault.New(gatewayv1.RouteReasonNoMatchingListenerHostname, "no listener of %s takes any of the hostnames %q", p.key, child.hostnames).
			WithRemedy("use one that fits %q, or add a listener", example)
	}
	return listeners, nil
}

func entriesOf(r *route, listeners []*listener) int {
	var matches, hosts int
	for _, rule := range r.rules() {
		matches += max(len(rule.Matches), 1)
	}
	for _, l := range listeners {
		hosts += len(l.hostsFor(r.hostnames))
	}
	return matches * hosts
}

// addTo keeps a rule that is at fault, with no backend. Left out, its requests would reach some broader route.
func (t *translation) addTo(r *route, a *attachment, l *listener) {
	part := a.served.part
	if !t.hosts[l].open {
		part = newPart()
	}
	rules := t.readRules(r, a.served, l, part)
	if a.unresolved = cmp.Or(a.unresolved, rules.unresolved); rules.invalid != nil {
		a.invalid(rules.invalid, rules.sound == 0)
	}
	age := fmt.Sprintf("%012d %s/%s ", max(r.object.GetCreationTimestamp().Unix(), 0), r.key.Namespace, r.key.Name)
	for _, host := range a.hostsOn(r, l) {
		for _, entry := range rules.entries {
			added := entry.Route
			added.Host, added.VirtualHost, added.Source, added.Owner = host, l.name(), r.key, r.key.Namespace
			added.Order = age + fmt.Sprintf("%03d.%03d", entry.rule, entry.match)
			part.Routes[fmt.Sprintf("%s rule %d.%d for %s on %s", r.key, entry.rule, entry.match, cmp.Or(host, "*"), l.name())] = added
		}
	}
}

// protocolOf is what a route's backends carry.
func protocolOf(r *route) routing.Protocol {
	switch r.key.Kind {
	case objectref.TLSRoute, objectref.TCPRoute:
		return routing.TCP
	case objectref.UDPRoute:
		return routing.UDP
	}
	return routing.HTTP
}
