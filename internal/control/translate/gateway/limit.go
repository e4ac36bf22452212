package gateway

import (
	"cmp"
	"fmt"

	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/control/translate/cost"
	"github.com/berth-lb/berth/internal/routing"
)

// An object that is past a limit is left out. If a route has an access rule, its namespace's routes on its hosts are closed,
// since they could lead to the backend that the rule was for. Other namespaces' routes stay open, or one team could close another's host.

// openWithinLimit is openHost for a listener whose Gateway or ListenerSet may be past a limit.
// Such a listener keeps a virtual host with no certificate and no route, so that its names fall to no wider listener.
func (t *translation) openWithinLimit(s *served, l *listener, taken holders) *host {
	refusal := t.refused[cost.Key{Claim: s.Target, Object: l.parent.key}]
	if !refusal.Refuses() {
		return t.openHost(s, l, taken)
	}
	_, portClosed := s.ClosedPorts[l.socket]
	if refusal.ClosesHosts && l.refusal == nil && !portClosed && taken.conflict(l) == nil {
		taken.add(l)
		s.part.VirtualHosts[l.name()] = routing.VirtualHost{
			Port: l.socket.Number, Protocol: l.protocol(), Host: l.host, Source: l.parent.key, Section: string(l.Name),
		}
	}
	refusal.ClosesHosts = false // The listener itself has no access rule to speak of.
	return &host{served: s, refusal: refusal.Fault("listener "+string(l.Name)+" is not served", l.parent.key.Namespace)}
}

// closedHost is one namespace's part of a host, on a listener of a target's table.
type closedHost struct {
	part      *routing.Table
	namespace string
	routing.Group
}

// leaveOut refuses an attachment whose route is past a limit, and reports whether it did. It reads none of the route's rules.
func (t *translation) leaveOut(r *route, a *attachment) bool {
	refusal := t.refused[cost.Key{Claim: a.served.Target, Object: r.key}]
	if !refusal.Refuses() || len(a.listeners) == 0 {
		return false
	}
	if a.refusal != nil {
		a.unresolved = a.refusal // It is not attached here in any case.
		return true
	}
	a.refusal, a.partly = refusal.Fault("the route is not served", r.key.Namespace), nil
	a.unresolved = a.refusal
	if refusal.ClosesHosts {
		t.closeHostsOf(r, a)
	}
	return true
}

// closeHostsOf closes the hosts of a guarded route that is left out.
func (t *translation) closeHostsOf(r *route, a *attachment) {
	for _, l := range a.listeners {
		if !t.hosts[l].open {
			continue
		}
		for _, host := range a.hostsOn(r, l) {
			rest := routing.Route{Host: host, VirtualHost: l.name(), Source: r.key, Owner: r.key.Namespace}
			rest.Order = "~" // It sorts after any age, so another namespace's route for / wins the tie.
			rest.Path = routing.PathMatch{Type: routing.PathStream}
			if protocolOf(r) == routing.HTTP {
				rest.Path = routing.PathMatch{Type: routing.PathPrefix, Value: "/"}
			}
			a.served.part.Routes[fmt.Sprintf("%s closes %s on %s", r.key, cmp.Or(host, "*"), l.name())] = rest
			t.closed[closedHost{a.served.part, rest.Owner, rest.Group()}] = true
		}
	}
}

// closeHosts follows the attaching of all routes. It closes those that share a namespace and a host with a guarded route that was left out.
func (t *translation) closeHosts() {
	parts := map[*routing.Table]bool{}
	for each := range t.closed {
		parts[each.part] = true
	}
	type source struct {
		part   *routing.Table
		object objectref.Ref
	}
	// closedOn has one of each object's closed hosts, the first by name.
	closedOn := map[source]string{}
	for part := range parts {
		for name, route := range part.Routes {
			if !t.closed[closedHost{part, route.Owner, route.Group()}] {
				continue
			}
			route.Backends, route.Filters = nil, nil
			part.Routes[name] = route
			key, host := source{part, route.Source}, cmp.Or(route.Host, "*")
			closedOn[key] = min(cmp.Or(closedOn[key], host), host)
		}
	}
	if len(closedOn) == 0 {
		return
	}
	for _, r := range t.routes {
		for _, a := range r.attachments {
			if host, found := closedOn[source{a.served.part, r.key}]; found && a.refusal == nil {
				a.invalid(fault.New(gatewayv1.RouteReasonUnsupportedValue, "Dropped Rule for hostname %q, whose requests get an error: another route of this "+
					"namespace has an access rule for it and is past a limit", host).WithRemedy("make room for that route as its status says, or delete it"), false)
			}
		}
	}
}
