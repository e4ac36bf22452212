package match

import (
	"slices"

	"github.com/berth-lb/berth/internal/routing"
)

// usualDepth is how many hosts can cover one name before a lookup allocates.
const usualDepth = 8

// Reach is the routes that a request for one host could meet, whatever its path. A route's access rule must affect no other request.
//
// The rules of the exact host come first, then those of wildcards, then hostless ones, then default backends in the same order.
// Two limits keep the namespaces of Ingresses apart. A host's default backend yields only to rules of its own namespace.
// A host that has routes uses a wildcard only if the wildcard's namespace has one of them.
type Reach struct {
	// hosts cover the name, the closest first.
	hosts []*hostRoutes
	// exact is the routes that Ingresses have for the name itself, if any.
	exact *hostRoutes
}

// Reach takes a Host header, or a route's host.
func (v *VirtualHost) Reach(authority string) Reach { return v.reach(authority, nil) }

// reach keeps the hosts in a buffer, which may be on the caller's stack.
func (v *VirtualHost) reach(authority string, buffer []*hostRoutes) Reach {
	if v.IsGateway() {
		return Reach{hosts: v.hosts.AppendCovering(buffer, authority)}
	}
	exact, wildcard := v.hosts.Find(authority)
	for _, host := range [...]*hostRoutes{exact, wildcard, v.hosts.Get("")} {
		if host != nil {
			buffer = append(buffer, host)
		}
	}
	return Reach{hosts: buffer, exact: exact}
}

// allows applies the two limits to a route. fallback is the default backend of a closer host, or nil.
func (r Reach) allows(route *routing.Route, fallback *Route) bool {
	if fallback != nil {
		return route.Owner == fallback.Owner && route.Path.Type != routing.PathFallback
	}
	if r.exact == nil || route.Host == "" || route.Host[0] != '*' {
		return true
	}
	_, shares := slices.BinarySearch(r.exact.owners, route.Owner)
	return shares
}

// match returns the route for a path from routing.PathKey, and the host that has the route.
func (r Reach) match(request *Request, path string) (*Route, *hostRoutes) {
	var fallback *Route
	var fallbackHost *hostRoutes
	for _, host := range r.hosts {
		route := host.match(request, path)
		if request.Budget.Exhausted() {
			return nil, nil
		}
		if route != nil && r.allows(route.Route, fallback) {
			return route, host
		}
		if host.fallback != nil && r.allows(host.fallback.Route, fallback) {
			fallback, fallbackHost = host.fallback, host
		}
	}
	return fallback, fallbackHost
}

// Includes reports whether some request for the host could match a route of the virtual host.
func (r Reach) Includes(route *routing.Route) bool {
	var fallback *Route
	for _, host := range r.hosts {
		if host.name == route.Host {
			isStream := route.Path.Type == routing.PathPassthrough || route.Path.Type == routing.PathStream
			return !isStream && r.allows(route, fallback)
		}
		if host.catchAll != nil && r.allows(host.catchAll.Route, fallback) {
			return false
		}
		if host.fallback != nil && r.allows(host.fallback.Route, fallback) {
			fallback = host.fallback
		}
	}
	return false
}
