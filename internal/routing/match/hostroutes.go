package match

import (
	"cmp"
	"slices"
	"strings"

	"github.com/berth-lb/berth/internal/routing"
)

// hostRoutes indexes the routes that one virtual host has for one host. Each list is in the order of precedence.
type hostRoutes struct {
	name   string
	routes []*Route

	exact, prefix map[string][]*Route
	// root has the prefix "/". Most hosts have no other, and are spared a map.
	root []*Route
	// longestPrefix bounds the work that a very long path can cause.
	longestPrefix int
	// wholeRegex is for Gateways. patterns is for Ingresses, and has the longest value first.
	wholeRegex, patterns []*Route
	// catchAll matches every request, so none goes on to a wider host.
	catchAll, fallback, stream *Route

	// owners are the namespaces of the routes, sorted.
	owners []string
	// guarded says that some route keeps clients out.
	guarded bool
	tls     *TLSPolicy
}

// indexRoutes takes the routes of one group. It returns nil if there are none.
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
		h.guarded = h.guarded || route.isGuarded()
		if !route.invalid {
			h.add(route)
		}
	}
	slices.SortStableFunc(h.patterns, func(x, y *Route) int { return len(y.Path.Value) - len(x.Path.Value) })
	if routes[0].VirtualHost == "" {
		h.tls = ingressPolicy(routes)
	}
	return h
}

// compareRoutes is Gateway API's order for routes with the same path. An Ingress's route has only its name to go by.
func compareRoutes(x, y *Route) int {
	return cmp.Or(
		min(len(y.When.Method), 1)-min(len(x.When.Method), 1),
		len(y.When.Headers)-len(x.When.Headers),
		len(y.When.Query)-len(x.When.Query),
		cmp.Compare(x.Order, y.Order),
		cmp.Compare(x.Name, y.Name),
	)
}

func (h *hostRoutes) add(route *Route) {
	switch route.Path.Type {
	case routing.PathExact:
		h.exact = appendAt(h.exact, route.Path.Value, route)
	case routing.PathPrefix:
		if prefix := strings.TrimRight(route.Path.Value, "/"); prefix != "" {
			h.prefix, h.longestPrefix = appendAt(h.prefix, prefix, route), max(h.longestPrefix, len(prefix))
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

func appendAt(byPath map[string][]*Route, path string, route *Route) map[string][]*Route {
	if byPath == nil {
		byPath = map[string][]*Route{}
	}
	byPath[path] = append(byPath[path], route)
	return byPath
}

func (h *hostRoutes) readsServerName() bool { return h != nil && (h.stream != nil || h.tls != nil) }

// match tries exact paths, then a Gateway's expressions, and then takes the longest value among prefixes and an Ingress's patterns.
func (h *hostRoutes) match(request *Request, path string) *Route {
	if route := firstMatch(h.exact[path], request, path); route != nil {
		return route
	}
	if route := firstMatch(h.wholeRegex, request, path); route != nil {
		return route
	}
	best, length := h.matchPrefix(request, path)
	for _, route := range h.patterns {
		if best != nil && len(route.Path.Value) <= max(length, 1) || request.Budget.Exhausted() {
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
	if path != "" && path[0] != '/' {
		return nil, 0
	}
	return firstMatch(h.root, request, path), 0
}
