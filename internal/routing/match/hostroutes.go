package match

import (
	"cmp"
	"slices"
	"strings"

	"github.com/berth-lb/berth/internal/routing"
)

// This file finds the route for a path, among the routes of one host. A virtual host is the routes of one Gateway
// listener, or the routes of all Ingresses. A pattern is an Ingress path that is a string prefix or a regular
// expression.

// hostRoutes indexes the routes that one virtual host has for one host. Each list is in order of precedence.
type hostRoutes struct {
	// name is the routes' Host: an exact name, a wildcard, or empty.
	name   string
	routes []*Route

	// exact and prefix are keyed by path. The keys of prefix have no final slash.
	exact, prefix map[string][]*Route
	// root has the routes for the prefix "/". Most hosts have no other prefix, and so need no prefix map.
	root []*Route
	// longestPrefix is the length of the longest key in prefix. It limits the lookups for a very long path.
	longestPrefix int
	// wholeRegex has the regular expressions of Gateway routes.
	wholeRegex []*Route
	// patterns has the PathBegins and PathRegex routes of Ingresses, the longest value first.
	patterns []*Route
	// catchAll is a route that matches every request, if there is one. No request then falls through to a wider host.
	catchAll *Route
	// fallback is the host's default backend.
	fallback *Route
	// stream is the route that takes whole connections.
	stream *Route

	// owners are the namespaces of the routes, sorted.
	owners []string
	// hasProtectedRoute is true if some route is closed or has an access rule.
	hasProtectedRoute bool
	// tls is the TLS policy of an Ingress host. It is nil for the default handshake.
	tls *TLSPolicy
}

// indexRoutes builds the index for the routes of one routing.Group. It returns nil if there are no routes.
func indexRoutes(routes []*Route) *hostRoutes {
	if len(routes) == 0 {
		return nil
	}
	slices.SortFunc(routes, compareRoutes)
	h := &hostRoutes{name: routes[0].Host, routes: routes}
	for _, route := range routes {
		if i, found := slices.BinarySearch(h.owners, route.Owner); !found {
			h.owners = slices.Insert(h.owners, i, route.Owner)
		}
		h.hasProtectedRoute = h.hasProtectedRoute || route.isProtected()
		if !route.invalid {
			h.add(route)
		}
	}
	slices.SortStableFunc(h.patterns, func(x, y *Route) int { return len(y.Path.Value) - len(x.Path.Value) })
	if routes[0].VirtualHost == "" { // These are Ingress routes.
		h.tls = ingressPolicy(routes)
	}
	return h
}

// compareRoutes sorts routes by Gateway API's precedence for equal paths.
// A route with a method comes first, then the route with more headers, then the route with more query parameters.
// Ingress routes have none of these, so they sort by name.
func compareRoutes(x, y *Route) int {
	return cmp.Or(
		// Each term is 1 for a route with a method, and 0 for a route without.
		min(len(y.When.Method), 1)-min(len(x.When.Method), 1),
		len(y.When.Headers)-len(x.When.Headers),
		len(y.When.Query)-len(x.When.Query),
		cmp.Compare(x.Order, y.Order),
		cmp.Compare(x.Name, y.Name),
	)
}

// add puts a route into the index for its type of path. Routes must be added in order of precedence.
func (h *hostRoutes) add(route *Route) {
	switch route.Path.Type {
	case routing.PathExact:
		h.exact = appendRoute(h.exact, route.Path.Value, route)
	case routing.PathPrefix:
		if prefix := strings.TrimRight(route.Path.Value, "/"); prefix != "" {
			h.prefix = appendRoute(h.prefix, prefix, route)
			h.longestPrefix = max(h.longestPrefix, len(prefix))
			return
		}
		h.root = append(h.root, route)
		if route.When.Method == "" && len(route.headers)+len(route.query) == 0 {
			h.catchAll = cmp.Or(h.catchAll, route)
		}
	case routing.PathWholeRegex:
		h.wholeRegex = append(h.wholeRegex, route)
	case routing.PathBegins, routing.PathRegex:
		h.patterns = append(h.patterns, route)
	case routing.PathFallback:
		h.fallback = cmp.Or(h.fallback, route)
	case routing.PathPassthrough, routing.PathStream:
		h.stream = cmp.Or(h.stream, route)
	}
}

// appendRoute appends a route to the list for a path, and returns the map. It replaces a nil map with a new one.
func appendRoute(byPath map[string][]*Route, path string, route *Route) map[string][]*Route {
	if byPath == nil {
		byPath = map[string][]*Route{}
	}
	byPath[path] = append(byPath[path], route)
	return byPath
}

// needsServerName reports whether the host has passthrough or a TLS policy, so that the proxy must read a client's
// server name before the handshake. It returns false for nil.
func (h *hostRoutes) needsServerName() bool { return h != nil && (h.stream != nil || h.tls != nil) }

// match returns the host's route for a request, or nil. Exact paths win, then the regular expressions of Gateways.
// After those, the longest value wins among the prefixes and the patterns of Ingresses.
// The default backend is left to the caller.
func (h *hostRoutes) match(request *Request, path string) *Route {
	if route := firstMatch(h.exact[path], request, path); route != nil {
		return route
	}
	if route := firstMatch(h.wholeRegex, request, path); route != nil {
		return route
	}
	best, length := h.matchPrefix(request, path)
	for _, route := range h.patterns {
		// A prefix wins a tie. The prefix "/" has a length of 0 here, but counts as one byte.
		losesToPrefix := best != nil && len(route.Path.Value) <= max(length, 1)
		if losesToPrefix || request.Budget.Exhausted() {
			break
		}
		if route.matchesPattern(path, request.Budget) {
			return route
		}
	}
	return best
}

// matchPrefix returns the route with the longest prefix that matches, and the length of that prefix.
func (h *hostRoutes) matchPrefix(request *Request, path string) (*Route, int) {
	for end := min(len(path), h.longestPrefix); end > 0; end-- {
		if end < len(path) && path[end] != '/' {
			continue
		}
		if route := firstMatch(h.prefix[path[:end]], request, path); route != nil {
			return route, end
		}
	}
	// A path that is not absolute, such as "*", is not below the prefix "/".
	if path != "" && path[0] != '/' {
		return nil, 0
	}
	return firstMatch(h.root, request, path), 0
}
