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

// This file handles the objects that exceed a memory limit, and the routes that exceed maxEntries. Such an object is left
// out of the route table.
//
// If a route that is left out has an access rule, its requests could match another route that leads to the same backend.
// So the routes of the same namespace on the same hosts are closed. Other namespaces' routes stay open, because otherwise
// one team could close another team's host.

// addListenerWithinLimit calls addListener, unless the listener's Gateway or ListenerSet exceeds a memory limit.
// In that case the listener gets a virtual host with no certificate and no route, so that requests for its hosts
// do not reach a listener with a wider hostname.
func (t *translation) addListenerWithinLimit(g *gatewayState, l *listener, taken listenerIndex) *listenerState {
	refusal := t.refused[cost.Key{Claim: g.Target, Object: l.parent.key}]
	if !refusal.IsRefused() {
		return t.addListener(g, l, taken)
	}
	_, portClosed := g.ClosedPorts[l.balancerPort]
	// Add the empty virtual host only if the memory for it fits, and addListener would have accepted the listener.
	if refusal.ClosesHosts && l.refusal == nil && !portClosed && taken.conflict(l) == nil {
		taken.add(l)
		g.table.VirtualHosts[l.virtualHostName()] = l.bareVirtualHost()
	}
	refusal.ClosesHosts = false // Otherwise the message would claim that the listener has an access rule.
	return &listenerState{gateway: g, refusal: refusal.Fault("listener "+string(l.Name)+" is not served", l.parent.key.Namespace)}
}

// closedHost identifies the routes that one namespace has for one host on one listener of a table.
type closedHost struct {
	table     *routing.Table
	namespace string
	routing.Group
}

// refuseOverLimit refuses an attachment if its route exceeds a memory limit, and reports whether it did.
// It reads none of the route's rules, so the route's references count as unresolved.
func (t *translation) refuseOverLimit(r *route, a *attachment) bool {
	refusal := t.refused[cost.Key{Claim: a.gateway.Target, Object: r.key}]
	// A route that attaches to no listener keeps its own refusal.
	if !refusal.IsRefused() || len(a.listeners) == 0 {
		return false
	}
	if a.refusal != nil {
		// The parent has refused the route for another reason, so the route closes no host here.
		a.unresolved = a.refusal
		return true
	}
	a.refusal = refusal.Fault("the route is not served", r.key.Namespace)
	a.unresolved = a.refusal
	a.partiallyInvalid = nil
	if refusal.ClosesHosts {
		t.closeHostsOf(r, a)
	}
	return true
}

// closeHostsOf closes the hosts of a route that has an access rule and is left out.
// It adds a catch-all route with no backend to each host, and records the host for closeHosts.
func (t *translation) closeHostsOf(r *route, a *attachment) {
	for _, l := range a.listeners {
		if !t.listenerStates[l].hasVirtualHost {
			continue
		}
		for _, host := range a.servedHosts(r, l) {
			catchAll := routing.Route{Host: host, VirtualHost: l.virtualHostName(), Source: r.key, Owner: r.key.Namespace}
			catchAll.Order = "~" // This sorts after every other Order, so another namespace's route for / wins the tie.
			catchAll.Path = routing.PathMatch{Type: routing.PathStream}
			if protocolOf(r) == routing.HTTP {
				catchAll.Path = routing.PathMatch{Type: routing.PathPrefix, Value: "/"}
			}
			a.gateway.table.Routes[fmt.Sprintf("%s closes %s on %s", r.key, cmp.Or(host, "*"), l.virtualHostName())] = catchAll
			t.closedHosts[closedHost{a.gateway.table, catchAll.Owner, catchAll.Group()}] = true
		}
	}
}

// closeHosts closes every table route on the hosts that closeHostsOf recorded, and gives the affected routes a fault.
// It must run after all routes are attached.
func (t *translation) closeHosts() {
	tables := map[*routing.Table]bool{}
	for each := range t.closedHosts {
		tables[each.table] = true
	}
	type source struct {
		table  *routing.Table
		object objectref.Ref
	}
	// firstClosedHost has the host to name in each route's fault: the first of its closed hosts in alphabetical order.
	firstClosedHost := map[source]string{}
	for table := range tables {
		for name, route := range table.Routes {
			if !t.closedHosts[closedHost{table, route.Owner, route.Group()}] {
				continue
			}
			// A table route with no backends and no filters is closed.
			route.Backends, route.Filters = nil, nil
			table.Routes[name] = route
			key := source{table, route.Source}
			host := cmp.Or(route.Host, "*")
			if first, found := firstClosedHost[key]; !found || host < first {
				firstClosedHost[key] = host
			}
		}
	}
	if len(firstClosedHost) == 0 {
		return
	}
	for _, r := range t.routes {
		for _, a := range r.attachments {
			if host, found := firstClosedHost[source{a.gateway.table, r.key}]; found && a.refusal == nil {
				closed := fault.New(gatewayv1.RouteReasonUnsupportedValue, "Dropped Rule for hostname %q, whose requests get an error: "+
					"another route of this namespace has an access rule for that hostname and exceeds a memory limit", host).
					WithRemedy("bring that route within the limit that its status names, or delete it")
				a.markInvalid(closed, false)
			}
		}
	}
}
