package match

import (
	"slices"

	"github.com/berth-lb/berth/internal/routing"
)

// This file picks the hosts whose routes a request may use, inside one virtual host. An authority is a Host header or a
// TLS server name. A fallback is the route for an Ingress's default backend. A route's owner is its namespace.

// usualHostCount is the capacity of the stack buffer for the hosts that match one name.
// A lookup that finds more hosts allocates.
const usualHostCount = 8

// Candidates is the routes that a request for one host name could match, whatever its path.
// A route's access rule must affect only the requests for which that route is a candidate.
//
// The routes of the exact host are tried first, then those of wildcards, then those with no host.
// Default backends come last, in the same order. Two rules keep the Ingresses of different namespaces apart:
//
//   - If a host has a default backend, its requests fall through to a wider host's route only if the same namespace
//     owns that route.
//   - If a name has routes of its own, its requests fall through to a wildcard's route only if the wildcard's namespace
//     owns one of the name's routes.
type Candidates struct {
	// hosts are the hosts that match the name, the most specific first.
	hosts []*hostRoutes
	// exact has the Ingress routes for exactly this name. It is nil if there are none, and always nil for a Gateway.
	exact *hostRoutes
}

// Candidates returns the candidate routes for a Host header, or for the Host of a route.
func (v *VirtualHost) Candidates(authority string) Candidates { return v.candidates(authority, nil) }

// candidates is Candidates with a buffer for the hosts. With a buffer on the caller's stack, it does not allocate.
func (v *VirtualHost) candidates(authority string, buffer []*hostRoutes) Candidates {
	if v.IsGateway() {
		return Candidates{hosts: v.hosts.AppendCovering(buffer, authority)}
	}
	exact, wildcard := v.hosts.Find(authority)
	for _, host := range [...]*hostRoutes{exact, wildcard, v.hosts.Get("")} {
		if host != nil {
			buffer = append(buffer, host)
		}
	}
	return Candidates{hosts: buffer, exact: exact}
}

// allows reports whether the two rules that keep namespaces apart let a request use a route.
// fallback is the default backend of a more specific host, or nil.
func (c Candidates) allows(route *routing.Route, fallback *Route) bool {
	if fallback != nil {
		return route.Owner == fallback.Owner && route.Path.Type != routing.PathFallback
	}
	isWildcard := route.Host != "" && route.Host[0] == '*'
	if c.exact == nil || !isWildcard {
		return true
	}
	_, ownsExactRoute := slices.BinarySearch(c.exact.owners, route.Owner)
	return ownsExactRoute
}

// match returns the route for a request, and the host that has the route. The path must be a result of routing.PathKey.
// Both results are nil if no route matches or the budget runs out.
func (c Candidates) match(request *Request, path string) (*Route, *hostRoutes) {
	var fallback *Route
	var fallbackHost *hostRoutes
	for _, host := range c.hosts {
		route := host.match(request, path)
		if request.Budget.Exhausted() {
			return nil, nil
		}
		if route != nil && c.allows(route.Route, fallback) {
			return route, host
		}
		if host.fallback != nil && c.allows(host.fallback.Route, fallback) {
			fallback, fallbackHost = host.fallback, host
		}
	}
	return fallback, fallbackHost
}

// Includes reports whether some request for the name could match a route.
// The route must belong to the same virtual host.
func (c Candidates) Includes(route *routing.Route) bool {
	var fallback *Route
	for _, host := range c.hosts {
		if host.name == route.Host {
			isStream := route.Path.Type == routing.PathPassthrough || route.Path.Type == routing.PathStream
			return !isStream && c.allows(route, fallback)
		}
		if host.catchAll != nil && c.allows(host.catchAll.Route, fallback) {
			return false // A more specific host takes every request.
		}
		if host.fallback != nil && c.allows(host.fallback.Route, fallback) {
			fallback = host.fallback
		}
	}
	return false
}
