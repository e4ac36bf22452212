// Package match finds the route for a request or a connection. One router holds the routes of Ingresses and of Gateways.
// It does no I/O, so the proxy, the renderers for other engines and the diagnostic tools all ask it.
package match

import (
	"cmp"
	"maps"
	"slices"

	"github.com/berth-lb/berth/internal/base/cowmap"
	"github.com/berth-lb/berth/internal/routing"
)

// Router finds the virtual host for a name on a port. It never changes once built, so it is safe for concurrent use.
type Router struct {
	// Ingress has the routes that name no virtual host. It serves every port that no Gateway opened.
	Ingress *VirtualHost
	// ports has the virtual hosts of Gateways, and specs the same by name.
	ports map[portKey]*port
	specs map[string]routing.VirtualHost
	// routes has the routes of each virtual host that some route names, whether or not the table has that virtual host.
	routes cowmap.Map[*routing.Hosts[hostRoutes]]
	// byServerName counts the Ingress hosts that have passthrough or a TLS policy.
	byServerName int
}

type portKey struct {
	number uint16
	udp    bool
}

func keyOf(number uint16, protocol routing.Protocol) portKey {
	return portKey{number, protocol == routing.UDP}
}

type port struct {
	virtualHosts routing.Hosts[VirtualHost]
	// exclusive means that a Gateway opened the port, so no Ingress is served on it.
	exclusive bool
}

// Change adds, replaces or removes a route. Before is nil for a new route, and After for one that has gone.
type Change struct {
	Name          string
	Before, After *routing.Route
	// Closed says that the filters of After could not be compiled.
	Closed bool
}

// Compile builds the router of a table.
func Compile(table *routing.Table) *Router {
	changes := make([]Change, 0, len(table.Routes))
	for name, route := range table.Routes {
		changes = append(changes, Change{Name: name, After: &route})
	}
	empty := &Router{Ingress: &VirtualHost{hosts: &routing.Hosts[hostRoutes]{}}}
	return empty.WithRoutes(changes).WithVirtualHosts(table.Listeners, table.VirtualHosts)
}

// CompileIngress builds only the virtual host of the routes that name none.
func CompileIngress(routes map[string]routing.Route) *VirtualHost {
	return Compile(&routing.Table{Routes: routes}).Ingress
}

// Has reports whether a port has virtual hosts of Gateways, or was opened for some.
func (r *Router) Has(number uint16, protocol routing.Protocol) bool {
	return len(r.ports) > 0 && r.ports[keyOf(number, protocol)] != nil
}

// IngressReadsServerName reports whether the handshake for some Ingress host differs from the usual one.
func (r *Router) IngressReadsServerName() bool { return r.byServerName > 0 }

// Find returns the virtual host for a Host header or server name. It is nil if a Gateway opened the port and no listener has the name.
//
// On a port that Ingresses and Gateways share, a host goes whole to the side whose routes name it more closely. A Gateway wins a tie.
func (r *Router) Find(number uint16, protocol routing.Protocol, authority string) *VirtualHost {
	if !r.Has(number, protocol) {
		return r.Ingress
	}
	on := r.ports[keyOf(number, protocol)]
	covering := on.virtualHosts.AppendCovering(make([]*VirtualHost, 0, usualDepth), authority)
	switch {
	case len(covering) == 0 && on.exclusive:
		return nil
	case len(covering) == 0:
		return r.Ingress
	case on.exclusive, protocol == routing.TCP, protocol == routing.UDP:
		return covering[0]
	case r.Ingress.breadth(authority) < covering[0].breadth(authority):
		return r.Ingress
	}
	return covering[0]
}

// StreamOf names the route that a Gateway has for a TCP or UDP listener.
func (r *Router) StreamOf(listener routing.Listener) (name string, ok bool) {
	host := r.Find(listener.Port, listener.Protocol, "")
	if host == nil || host.Protocol != listener.Protocol {
		return "", false
	}
	return host.Stream("")
}

// WithVirtualHosts returns a router with the same routes, on other listeners and virtual hosts.
func (r *Router) WithVirtualHosts(listeners []routing.Listener, specs map[string]routing.VirtualHost) *Router {
	next := new(*r)
	next.ports, next.specs = map[portKey]*port{}, specs
	on := func(key portKey) *port {
		if next.ports[key] == nil {
			next.ports[key] = &port{}
		}
		return next.ports[key]
	}
	for _, listener := range listeners {
		if listener.OnlyVirtualHosts {
			on(keyOf(listener.Port, listener.Protocol)).exclusive = true
		}
	}
	none, policies := &routing.Hosts[hostRoutes]{}, gatewayPolicies{}
	// Of two virtual hosts for one name on one port, the first by name wins.
	for _, name := range slices.Backward(slices.Sorted(maps.Keys(specs))) {
		spec := specs[name]
		host := &VirtualHost{Name: name, VirtualHost: spec, hosts: cmp.Or(r.routes.Get(name), none), tls: policies.of(spec.Clients)}
		on(keyOf(spec.Port, spec.Protocol)).virtualHosts.Set(spec.Host, host)
	}
	return next
}

// WithRoutes returns a router with other routes. It compiles only those, and shares the hosts that they do not touch.
func (r *Router) WithRoutes(changes []Change) *Router {
	if len(changes) == 0 {
		return r
	}
	next := new(*r)
	next.ports, next.routes = maps.Clone(r.ports), r.routes.Fork()
	forked := map[string]*routing.Hosts[hostRoutes]{}
	for group, routes := range r.regroup(changes) {
		hosts := forked[group.VirtualHost]
		if hosts == nil {
			hosts = new(r.hostsOf(group.VirtualHost).Fork())
			forked[group.VirtualHost] = hosts
		}
		before, after := hosts.Get(group.Host), indexRoutes(routes)
		hosts.Set(group.Host, after)
		if group.VirtualHost == "" && before.readsServerName() {
			next.byServerName--
		}
		if group.VirtualHost == "" && after.readsServerName() {
			next.byServerName++
		}
	}
	for name, hosts := range forked {
		next.setHosts(name, hosts)
	}
	return next
}

// regroup returns all the routes of each group that a change touches.
func (r *Router) regroup(changes []Change) map[routing.Group][]*Route {
	groups, replaced := map[routing.Group][]*Route{}, map[string]bool{}
	for _, change := range changes {
		if change.Before != nil {
			groups[change.Before.Group()], replaced[change.Name] = nil, true
		}
		if change.After != nil {
			groups[change.After.Group()] = nil
		}
	}
	c := compiler{expressions: map[routing.PathMatch]*Expression{}, logins: map[routing.FilterID]login{}}
	for group := range groups {
		earlier := r.hostsOf(group.VirtualHost).Get(group.Host)
		if earlier == nil {
			continue
		}
		for _, route := range earlier.routes {
			if !replaced[route.Name] {
				groups[group] = append(groups[group], route)
			} else if route.expression != nil {
				c.expressions[route.Path] = route.expression
			}
		}
	}
	for _, change := range changes {
		if change.After != nil {
			groups[change.After.Group()] = append(groups[change.After.Group()], c.compile(change))
		}
	}
	return groups
}

func (r *Router) hostsOf(virtualHost string) *routing.Hosts[hostRoutes] {
	if hosts := r.routes.Get(virtualHost); hosts != nil {
		return hosts
	}
	return &routing.Hosts[hostRoutes]{}
}

// setHosts gives a virtual host its new routes. It is only for a router that is still being built.
func (r *Router) setHosts(name string, hosts *routing.Hosts[hostRoutes]) {
	if hosts.Len() > 0 || hosts.Get("") != nil {
		r.routes.Set(name, hosts)
	} else {
		r.routes.Delete(name)
	}
	if name == "" {
		r.Ingress = &VirtualHost{hosts: hosts}
		return
	}
	spec, found := r.specs[name]
	key := keyOf(spec.Port, spec.Protocol)
	if !found || r.ports[key].virtualHosts.Get(spec.Host).Name != name {
		return
	}
	on := &port{virtualHosts: r.ports[key].virtualHosts.Fork(), exclusive: r.ports[key].exclusive}
	host := *on.virtualHosts.Get(spec.Host)
	host.hosts = hosts
	on.virtualHosts.Set(spec.Host, &host)
	r.ports[key] = on
}
