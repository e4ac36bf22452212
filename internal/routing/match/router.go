// Package match finds the route for a request or a connection.
// One Router has the routes of both Ingresses and Gateways. The package does no I/O. Package dispatch, the renderers of
// the other providers and the diagnostic tools all use it, so they agree on where a request goes.
//
// Terms:
//
//   - A virtual host is a set of routes that compete for requests: the routes of one Gateway listener, or the routes of
//     all Ingresses.
//   - An authority is a Host header or a TLS server name. It may have a port and upper-case letters.
//   - The candidates of a request are the routes that it could match by its host alone, whatever its path.
//   - A fallback is the route for an Ingress's default backend.
//   - A pattern is an Ingress path that is a string prefix or a regular expression.
//   - A path key is a path that routing.PathKey has normalised. Routes and requests are compared in this form.
//   - A stream is a connection or UDP session that a route takes whole, without reading it as HTTP.
//   - A route is protected if it is closed or has an access rule. A login is an access rule that checks a password, a
//     client certificate or the reply of an auth service.
//   - The budget limits the work of matching one request, which is counted in steps. A step is one instruction of a
//     regular expression applied to one character, or one byte compared.
//
// Read router.go first. A lookup then goes through these files in order:
//
//   - router.go finds the virtual host for a port and a host name.
//   - virtualhost.go and candidates.go find the hosts in that virtual host that match the name.
//   - hostroutes.go and route.go find the route for the path and the conditions.
//   - bypass.go refuses a path that a backend could take for the path of a protected route.
//
// budget.go and expression.go limit the work for one request. tls.go decides the settings of a TLS handshake.
// flatten.go turns the routes into ordered rules for the other providers.
package match

import (
	"cmp"
	"maps"
	"slices"

	"github.com/berth-lb/berth/internal/base/cowmap"
	"github.com/berth-lb/berth/internal/routing"
)

// Router finds the virtual host for a host name on a port.
// It never changes once it is built, so it is safe for concurrent use.
type Router struct {
	// Ingress has the routes of all Ingresses. It serves every port except those that a Gateway opened.
	Ingress *VirtualHost
	// ports has the Gateways' virtual hosts by port.
	ports map[portKey]*port
	// specs has the settings of the same virtual hosts by name.
	specs map[string]routing.VirtualHost
	// routes has the compiled routes by the name of their virtual host. The empty name is that of the Ingresses.
	// A route is kept even if the table lacks its virtual host.
	routes cowmap.Map[*routing.Hosts[hostRoutes]]
	// hostsNeedingServerName counts the Ingress hosts that have passthrough or a TLS policy.
	hostsNeedingServerName int
}

// portKey identifies a port. HTTP, HTTPS, TLS and TCP share the TCP port numbers, and UDP has its own.
type portKey struct {
	number uint16
	udp    bool
}

func newPortKey(number uint16, protocol routing.Protocol) portKey {
	return portKey{number, protocol == routing.UDP}
}

// port has the Gateways' virtual hosts on one port.
type port struct {
	virtualHosts routing.Hosts[VirtualHost]
	// exclusive is true if a Gateway opened the port, so that no Ingress is served on it.
	exclusive bool
}

// Change adds, replaces or removes a route.
type Change struct {
	Name string
	// Before is the old route, or nil if the route is added. After is the new route, or nil if the route is removed.
	Before, After *routing.Route
	// Closed is true if the filters of the new route could not be compiled.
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

// CompileIngress compiles routes, and returns the virtual host that has the Ingress routes among them.
func CompileIngress(routes map[string]routing.Route) *VirtualHost {
	return Compile(&routing.Table{Routes: routes}).Ingress
}

// HasGatewayPort reports whether a Gateway opened a port or has a virtual host on it.
func (r *Router) HasGatewayPort(number uint16, protocol routing.Protocol) bool {
	return len(r.ports) > 0 && r.ports[newPortKey(number, protocol)] != nil
}

// IngressReadsServerName reports whether some Ingress host has passthrough or a TLS policy.
// The proxy must then read a client's server name before it can start the handshake.
func (r *Router) IngressReadsServerName() bool { return r.hostsNeedingServerName > 0 }

// Find returns the virtual host for a Host header or a TLS server name.
// It returns nil if a Gateway opened the port and none of its listeners matches the name.
//
// Ingresses and Gateways can share a port. All requests for one name then go to whichever of the two has routes for the
// more specific host. A Gateway wins a tie.
func (r *Router) Find(number uint16, protocol routing.Protocol, authority string) *VirtualHost {
	if !r.HasGatewayPort(number, protocol) {
		return r.Ingress
	}
	p := r.ports[newPortKey(number, protocol)]
	matching := p.virtualHosts.AppendCovering(make([]*VirtualHost, 0, usualHostCount), authority)
	switch {
	case len(matching) == 0 && p.exclusive:
		return nil
	case len(matching) == 0:
		return r.Ingress
	// No Ingress can compete on these ports. The first virtual host is the most specific.
	case p.exclusive, protocol == routing.TCP, protocol == routing.UDP:
		return matching[0]
	case r.Ingress.breadth(authority) < matching[0].breadth(authority): // A smaller breadth is more specific.
		return r.Ingress
	}
	return matching[0]
}

// StreamOf returns the name of the Gateway route that serves a TCP or UDP listener, if there is one.
func (r *Router) StreamOf(listener routing.Listener) (name string, ok bool) {
	virtualHost := r.Find(listener.Port, listener.Protocol, "")
	if virtualHost == nil || virtualHost.Protocol != listener.Protocol {
		return "", false
	}
	return virtualHost.Stream("")
}

// WithVirtualHosts returns a router that has the same routes as r, but the given listeners and virtual hosts.
func (r *Router) WithVirtualHosts(listeners []routing.Listener, specs map[string]routing.VirtualHost) *Router {
	next := new(*r)
	next.ports = map[portKey]*port{}
	next.specs = specs
	portFor := func(key portKey) *port {
		if next.ports[key] == nil {
			next.ports[key] = &port{}
		}
		return next.ports[key]
	}
	for _, listener := range listeners {
		if listener.OnlyVirtualHosts {
			portFor(newPortKey(listener.Port, listener.Protocol)).exclusive = true
		}
	}
	noRoutes := &routing.Hosts[hostRoutes]{}
	policies := gatewayPolicies{}
	// If two virtual hosts have the same host and port, the name that sorts first wins. Going backwards sets that one last.
	for _, name := range slices.Backward(slices.Sorted(maps.Keys(specs))) {
		spec := specs[name]
		virtualHost := &VirtualHost{
			Name:        name,
			VirtualHost: spec,
			hosts:       cmp.Or(r.routes.Get(name), noRoutes),
			tls:         policies.policyFor(spec.Clients),
		}
		portFor(newPortKey(spec.Port, spec.Protocol)).virtualHosts.Set(spec.Host, virtualHost)
	}
	return next
}

// WithRoutes returns a router with the changes applied.
// It compiles only the changed routes, and shares all unaffected hosts with r.
func (r *Router) WithRoutes(changes []Change) *Router {
	if len(changes) == 0 {
		return r
	}
	next := new(*r)
	next.ports = maps.Clone(r.ports)
	next.routes = r.routes.Fork()
	// Earlier routers share the hosts of a virtual host, so those are copied once, before their first change.
	forked := map[string]*routing.Hosts[hostRoutes]{}
	for group, routes := range r.regroup(changes) {
		hosts := forked[group.VirtualHost]
		if hosts == nil {
			hosts = new(r.hostsOf(group.VirtualHost).Fork())
			forked[group.VirtualHost] = hosts
		}
		before := hosts.Get(group.Host)
		after := indexRoutes(routes)
		hosts.Set(group.Host, after)
		if group.VirtualHost == "" && before.needsServerName() {
			next.hostsNeedingServerName--
		}
		if group.VirtualHost == "" && after.needsServerName() {
			next.hostsNeedingServerName++
		}
	}
	for name, hosts := range forked {
		next.setHosts(name, hosts)
	}
	return next
}

// regroup returns the complete new list of routes for each group that the changes affect. A group is the routes that one
// virtual host has for one host. The list is empty if the group has lost all its routes.
func (r *Router) regroup(changes []Change) map[routing.Group][]*Route {
	groups := map[routing.Group][]*Route{}
	replaced := map[string]bool{}
	for _, change := range changes {
		if change.Before != nil {
			groups[change.Before.Group()] = nil
			replaced[change.Name] = true
		}
		if change.After != nil {
			groups[change.After.Group()] = nil
		}
	}
	c := compiler{expressions: map[routing.PathMatch]*Expression{}, logins: map[routing.FilterID]loginDigest{}}
	for group := range groups {
		earlier := r.hostsOf(group.VirtualHost).Get(group.Host)
		if earlier == nil {
			continue
		}
		for _, route := range earlier.routes {
			if !replaced[route.Name] {
				groups[group] = append(groups[group], route)
			} else if route.expression != nil {
				c.expressions[route.Path] = route.expression // The route's new version probably has the same path.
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

// hostsOf returns the routes of a virtual host, indexed by host. It never returns nil.
func (r *Router) hostsOf(virtualHost string) *routing.Hosts[hostRoutes] {
	if hosts := r.routes.Get(virtualHost); hosts != nil {
		return hosts
	}
	return &routing.Hosts[hostRoutes]{}
}

// setHosts replaces the routes of a virtual host. It changes r, so it is only for a router that is still being built.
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
	key := newPortKey(spec.Port, spec.Protocol)
	if !found || r.ports[key].virtualHosts.Get(spec.Host).Name != name {
		return // The table lacks this virtual host, or another one has taken its host and port.
	}
	// Earlier routers share the port and the virtual host, so both are copied.
	p := &port{virtualHosts: r.ports[key].virtualHosts.Fork(), exclusive: r.ports[key].exclusive}
	virtualHost := *p.virtualHosts.Get(spec.Host)
	virtualHost.hosts = hosts
	p.virtualHosts.Set(spec.Host, &virtualHost)
	r.ports[key] = p
}
