package match

import (
	"slices"
	"strings"

	"github.com/berth-lb/berth/internal/routing"
)

// This file is the last check of a lookup. A path's alternate paths are the other paths that a lenient backend could
// take it for. A route is protected if it is closed or has an access rule. A login is an access rule that checks a
// password, a client certificate or an auth service's reply. A pattern is a path that is a string prefix or a regular
// expression.

// maxAlternatePathBytes limits the total length of one request's alternate paths, on a host that has patterns.
// Every pattern is run on each of those paths.
const maxAlternatePathBytes = 128 << 10

// FindBypassedRoute protects against path confusion.
// A request for //admin does not match the route for /admin, so it skips that route's access rule.
// But a lenient backend may still serve it as /admin.
//
// The method looks for another route that a backend could take the path for, and that would have refused this client.
// If there is one, the method returns that route and true, and the caller must refuse the request.
// If the request's budget runs out, the method returns nil and true.
//
// The caller passes the Result of MatchRequest, and a function that reports whether the named route's address ranges
// admit the client.
func (v *VirtualHost) FindBypassedRoute(request *Request, result Result, admits func(route string) bool) (bypassed *Route, refused bool) {
	if !routing.IsAmbiguous(result.pathKey) {
		return nil, false
	}
	candidates := v.candidates(request.Host, make([]*hostRoutes, 0, usualHostCount))
	if !slices.ContainsFunc(candidates.hosts, func(host *hostRoutes) bool { return host.hasProtectedRoute }) {
		return nil, false
	}
	wouldRefuse := func(other *Route) bool {
		switch {
		case other == result.Route:
			return false
		case other.closed, other.hasAddressRule && !admits(other.Name):
			return true
		}
		// A login is not bypassed if the matched route requires the same login.
		return !result.Route.requiresLogins(other.logins)
	}
	paths, known := candidates.alternatePaths(result.pathKey)
	if !known {
		return candidates.firstProtectedRoute(wouldRefuse)
	}
	if result.normalized {
		// The route was matched by the normalised path, but the backend gets the original and may read it literally.
		paths = append(paths, result.pathKey)
	}
	for _, path := range paths {
		other, _ := candidates.match(request, path)
		if request.Budget.Exhausted() || other != nil && wouldRefuse(other) {
			return other, true
		}
	}
	return nil, false
}

// firstProtectedRoute returns the first candidate route that would refuse the client, whatever its path.
// It is for a request whose path could lead anywhere.
func (c Candidates) firstProtectedRoute(wouldRefuse func(*Route) bool) (protected *Route, found bool) {
	for _, host := range c.hosts {
		for _, route := range host.routes {
			if route.isProtected() && c.Includes(route.Route) && wouldRefuse(route) {
				return route, true
			}
		}
	}
	return nil, false
}

// isProtected reports whether the route refuses some or all clients.
func (r *Route) isProtected() bool { return r.closed || r.hasAddressRule || len(r.logins) > 0 }

// requiresLogins reports whether the route requires every one of the logins.
func (r *Route) requiresLogins(logins []loginDigest) bool {
	return !slices.ContainsFunc(logins, func(l loginDigest) bool { return !slices.Contains(r.logins, l) })
}

// alternatePaths returns the other paths that a backend could take a path for.
// The second result is false if the path could lead anywhere, or if its alternate paths are too long to check.
func (c Candidates) alternatePaths(key string) (paths []string, known bool) {
	paths, known = routing.AlternatePaths(key)
	if len(paths) == 0 {
		return nil, known
	}
	paths = append(paths, partlyNormalizedPaths(key)...)
	slices.Sort(paths)
	paths = slices.Compact(paths)
	size := 0
	for _, path := range paths {
		size += len(path)
	}
	hasPatterns := slices.ContainsFunc(c.hosts, func(host *hostRoutes) bool { return len(host.patterns)+len(host.wholeRegex) > 0 })
	return paths, size <= maxAlternatePathBytes || !hasPatterns
}

// partlyNormalizedPaths returns the paths that result when a backend applies only some of the normalisations. A pattern
// such as /users/[^/]+/keys can match one of these, although it matches neither the original nor the fully normalised path.
func partlyNormalizedPaths(key string) []string {
	paths := []string{key}
	// WithoutParameters appears twice, because a backend may drop parameters before or after it converts the separators.
	for _, normalize := range [...]func(string) string{
		routing.WithoutParameters,
		func(path string) string { return strings.ReplaceAll(path, "%2F", "/") },
		func(path string) string { return strings.ReplaceAll(path, `\`, "/") },
		routing.WithoutParameters,
		routing.MergeSlashes,
	} {
		for _, path := range paths {
			if next := normalize(path); !slices.Contains(paths, next) {
				paths = append(paths, next)
			}
		}
	}
	return paths[1:]
}
