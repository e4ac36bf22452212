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

// This file attaches each route to the listeners that its parentRefs select, and adds its table routes there. A parent is
// a Gateway or a ListenerSet. An entry is one match of one rule, and becomes a table route for each listener and host.

// maxEntries limits the table routes that one route can add under one parent. Their number is the route's matches times
// its hosts on all listeners.
const maxEntries = 4096

// attachment is the outcome of one parentRef of a route.
type attachment struct {
	ref gatewayv1.ParentReference
	// gateway is the Gateway that ref names, or the Gateway of the ListenerSet that ref names.
	gateway *gatewayState
	// listeners has the listeners that ref selects and that allow the route.
	listeners []*listener
	// refusal makes the condition Accepted false.
	refusal *fault.Fault
	// unresolved makes the condition ResolvedRefs false.
	unresolved *fault.Fault
	// partiallyInvalid makes the condition PartiallyInvalid true.
	partiallyInvalid *fault.Fault
}

// markInvalid records why a route cannot be served. If wholeRoute is true, the route is refused. Otherwise the route is
// only partially invalid. An earlier cause is kept.
func (a *attachment) markInvalid(cause *fault.Fault, wholeRoute bool) {
	if wholeRoute {
		a.refusal = cmp.Or(a.refusal, cause)
		a.partiallyInvalid = nil
	} else {
		a.partiallyInvalid = cmp.Or(a.partiallyInvalid, cause)
	}
}

// attach makes an attachment for each of a route's parents that is Berth's, and adds the route to the parents that accept it.
func (t *translation) attach(r *route) {
	for _, ref := range r.parents {
		p := t.parentOf(r, ref)
		if p == nil {
			continue
		}
		a := &attachment{ref: ref, gateway: t.gatewayStates[nameOf(p.gateway)]}
		r.attachments = append(r.attachments, a)
		a.listeners, a.refusal = t.listenersFor(r, ref, p)
		if a.refusal == nil {
			a.refusal = t.checkKindConflict(r, a.listeners)
		}
		if a.refusal == nil {
			a.checkOwners(r)
		}
		if t.refuseOverLimit(r, a) {
			continue
		}
		if a.refusal == nil && countEntries(r, a.listeners) > maxEntries {
			a.refusal = fault.New(gatewayv1.RouteReasonUnsupportedValue,
				"the route has more than %d combinations of listener, hostname and match", maxEntries).
				WithRemedy("split the route, or name a listener in sectionName")
			// The route is left out, so its requests could otherwise reach a route that lacks its access rule.
			if sizeOf(r).hasAccessRule {
				t.closeHostsOf(r, a)
			}
		}
		if a.refusal != nil {
			// A refused route still needs the condition ResolvedRefs, so its rules are read into a table that is thrown away.
			a.unresolved = t.readRules(r, a.gateway, nil, newPartialTable()).unresolved
			continue
		}
		for _, l := range a.listeners {
			t.addRoutes(r, a, l)
			// Record the route's kind on its hosts, for checkKindConflict. A route with no hostnames reserves no host.
			// Nor does a route that addRoutes has just refused for having no valid rule.
			if a.refusal != nil || len(r.hostnames) == 0 {
				continue
			}
			for _, hostname := range a.servedHosts(r, l) {
				t.routeKindByHost[listenerHost{l, hostname}] = r.key.Kind
			}
		}
	}
}

// parentOf returns the Gateway or ListenerSet that a route's parentRef names, or nil if that parent is not Berth's.
func (r *Reading) parentOf(child *route, ref gatewayv1.ParentReference) *parent {
	if ptr.Deref(ref.Group, gatewayv1.GroupName) != gatewayv1.GroupName {
		return nil
	}
	kind := string(ptr.Deref(ref.Kind, objectref.Gateway))
	return r.parents[objectref.To(kind, referencedName(child.key.Namespace, ref.Namespace, ref.Name))]
}

// listenerHost identifies one host on one listener.
type listenerHost struct {
	listener *listener
	host     string
}

// checkKindConflict returns a fault if an older route of another kind has one of the route's hosts on one of the listeners.
// HTTPRoutes and GRPCRoutes cannot share a host that they both name. A route with no hostnames never conflicts.
func (t *translation) checkKindConflict(r *route, listeners []*listener) *fault.Fault {
	if len(r.hostnames) == 0 {
		return nil
	}
	for _, l := range listeners {
		for _, hostname := range l.commonHosts(r.hostnames) {
			if kind := t.routeKindByHost[listenerHost{l, hostname}]; kind != "" && kind != r.key.Kind {
				return fault.New(gatewayv1.ListenerReasonHostnameConflict, "an older %s has hostname %q on listener %s of %s",
					kind, hostname, l.Name, l.parent.key).
					WithRemedy("use another hostname, or write both as HTTPRoutes")
			}
		}
	}
	return nil
}

// countAttached adds a route to the count of each listener that has accepted it.
// It must run after mergeTables, because the provider can still refuse the route there.
func (t *translation) countAttached(r *route) {
	counted := map[*listener]bool{}
	for _, a := range r.attachments {
		for _, l := range a.listeners {
			if a.refusal == nil && !counted[l] {
				counted[l] = true
				t.listenerStates[l].attachedRoutes++
			}
		}
	}
}

// listenersFor returns the listeners of a parent that a route attaches to. It narrows the listeners by the parentRef's
// sectionName and port, then by the route's kind, namespace and hostnames. If none is left, the fault names the step that failed.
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

	listeners = slices.DeleteFunc(listeners, func(l *listener) bool { return !slices.Contains(l.kinds, child.key.Kind) })
	if len(listeners) == 0 {
		return nil, fault.New(gatewayv1.RouteReasonNotAllowedByListeners, "the route names no listener of %s that allows kind %s",
			p.key, child.key.Kind).
			WithRemedy("name a listener whose protocol fits that kind, or add the kind to the listener's allowedRoutes")
	}

	listeners = slices.DeleteFunc(listeners, func(l *listener) bool {
		allowed := ptr.Deref(ptr.Deref(l.AllowedRoutes, gatewayv1.AllowedRoutes{}).Namespaces, gatewayv1.RouteNamespaces{})
		from := ptr.Deref(allowed.From, gatewayv1.NamespacesFromSame)
		return !r.allowsNamespace(from, allowed.Selector, p.key.Namespace, child.key.Namespace)
	})
	if len(listeners) == 0 {
		return nil, fault.New(gatewayv1.RouteReasonNotAllowedByListeners,
			"%s does not allow routes from namespace %s", p.key, child.key.Namespace).
			WithRemedy("ask the owner of the listeners to allow this namespace in a listener's allowedRoutes")
	}

	example := listeners[0].host
	listeners = slices.DeleteFunc(listeners, func(l *listener) bool { return len(l.commonHosts(child.hostnames)) == 0 })
	if len(listeners) == 0 {
		named, more := firstFew(child.hostnames)
		return nil, fault.New(gatewayv1.RouteReasonNoMatchingListenerHostname, "no listener of %s matches any of the route's hostnames %q%s",
			p.key, named, more).
			WithRemedy("use a hostname that matches %q, or add a listener", example)
	}
	return listeners, nil
}

// countEntries returns how many table routes a route would add on these listeners.
func countEntries(r *route, listeners []*listener) int {
	var matches, hosts int
	for _, rule := range r.rules() {
		matches += max(len(rule.Matches), 1)
	}
	for _, l := range listeners {
		hosts += len(l.commonHosts(r.hostnames))
	}
	return matches * hosts
}

// addRoutes adds a table route for each of a route's entries and hosts on one listener, and records the rules' faults.
// A faulty rule is added with no backend. If it were left out, its requests would reach some broader route.
func (t *translation) addRoutes(r *route, a *attachment, l *listener) {
	table := a.gateway.table
	if !t.listenerStates[l].hasVirtualHost {
		table = newPartialTable() // The rules are checked for the route's status, but not served.
	}
	rules := t.readRules(r, a.gateway, l, table)
	a.unresolved = cmp.Or(a.unresolved, rules.unresolved)
	if rules.invalid != nil {
		a.markInvalid(rules.invalid, rules.validEntries == 0)
	}
	// Order breaks ties between equal matches as Gateway API requires: by age, then by name, and then by position in the route.
	// The numbers are padded with zeros, because Order is compared as a string.
	order := fmt.Sprintf("%012d %s/%s ", max(r.object.GetCreationTimestamp().Unix(), 0), r.key.Namespace, r.key.Name)
	for _, host := range a.servedHosts(r, l) {
		for _, entry := range rules.entries {
			added := entry.Route
			added.Host = host
			added.VirtualHost = l.virtualHostName()
			added.Source = r.key
			added.Owner = r.key.Namespace
			added.Order = order + fmt.Sprintf("%03d.%03d", entry.rule, entry.match)
			name := fmt.Sprintf("%s rule %d.%d for %s on %s", r.key, entry.rule, entry.match, cmp.Or(host, "*"), l.virtualHostName())
			table.Routes[name] = added
		}
	}
}

// protocolOf returns the protocol that a route uses towards its backends.
func protocolOf(r *route) routing.Protocol {
	switch r.key.Kind {
	case objectref.TLSRoute, objectref.TCPRoute:
		return routing.TCP
	case objectref.UDPRoute:
		return routing.UDP
	}
	return routing.HTTP
}
