package match

import (
	"cmp"
	"math"
	"strings"

	"github.com/berth-lb/berth/internal/routing"
)

// VirtualHost is a set of routes that compete for requests: those of one listener of a Gateway, or those of all Ingresses.
type VirtualHost struct {
	// Name is its key in the table. The virtual host of Ingresses has no name and a zero spec.
	Name string
	routing.VirtualHost
	hosts *routing.Hosts[hostRoutes]
	tls   *TLSPolicy
}

// IsIngress reports whether it is the virtual host of Ingresses. It is false for nil.
func (v *VirtualHost) IsIngress() bool { return v != nil && v.Name == "" }

// IsGateway reports whether it is a Gateway's listener. It is false for nil.
func (v *VirtualHost) IsGateway() bool { return v != nil && v.Name != "" }

// HostCount counts the exact hosts and wildcards that have routes.
func (v *VirtualHost) HostCount() int { return v.hosts.Len() }

// Request is what routes can ask about.
type Request struct {
	// Path is escaped, and has no dot segments. Query is as it came, with its question mark.
	Host, Path, Query, Method string
	Header                    Headers
	// IngressNginx has the routes of Ingresses match the path as nginx would. See NginxPath.
	IngressNginx bool
	// Budget bounds the work of matching. Once it is exhausted, no route matches.
	Budget *Budget
}

// Headers gives the values under a name, joined by commas.
type Headers interface {
	Lookup(name string) (value string, found bool)
}

// Result is what a request matched.
type Result struct {
	// Route is nil if none matched.
	Route *Route
	// Path is escaped, and is what the route's filters get.
	Path string
	// TLS is the policy that holds for the route, or nil.
	TLS *TLSPolicy
	// key is the routing.PathKey of Path. normalized means that the route was found by another spelling of it.
	key        string
	normalized bool
}

// MatchRequest finds a request's route, without allocating for an ordinary path. The caller must then ask Guard.
func (v *VirtualHost) MatchRequest(request *Request) Result {
	matched := request.Path
	if request.IngressNginx && v.IsIngress() {
		matched = NginxPath(matched)
	}
	key := routing.PathKey(matched)
	route, host := v.reach(request.Host, make([]*hostRoutes, 0, usualDepth)).match(request, key)
	if route == nil {
		return Result{}
	}
	result := Result{Route: route, Path: matched, TLS: cmp.Or(v.tls, host.tls), key: key}
	if matched == request.Path {
		return result
	}
	// Filters that change the path must see what was matched. A Rewrite merges slashes itself.
	original := routing.PathKey(request.Path)
	if !route.replacesPrefix && (!route.rewrites || !routing.HidesDots(original)) {
		result.Path, result.key, result.normalized = request.Path, original, true
	}
	return result
}

// Match names the route for a request that has only a host and a path, with no bound on the work.
func (v *VirtualHost) Match(authority, path string) (name string, ok bool) {
	if route := v.MatchRequest(&Request{Host: authority, Path: path}).Route; route != nil {
		return route.Name, true
	}
	return "", false
}

// Stream names the route that takes whole connections for a server name, which TCP and UDP lack.
// An Ingress's wildcard takes no host that has routes of its own.
func (v *VirtualHost) Stream(serverName string) (name string, ok bool) {
	for i, host := range v.reach(serverName, make([]*hostRoutes, 0, usualDepth)).hosts {
		if v.IsIngress() && (i > 0 || host.name == "") {
			break
		}
		if host.stream != nil {
			return host.stream.Name, true
		}
	}
	return "", false
}

// TLS is the policy for a handshake with a server name, or nil for the usual handshake.
func (v *VirtualHost) TLS(serverName string) *TLSPolicy {
	if v.IsGateway() {
		return v.tls
	}
	exact, wildcard := v.hosts.Find(serverName)
	if host := cmp.Or(exact, wildcard, v.hosts.Get("")); host != nil {
		return host.tls
	}
	return nil
}

// breadth is the routing.HostBreadth of the closest host that has routes for a name.
func (v *VirtualHost) breadth(authority string) int {
	hosts := v.reach(authority, make([]*hostRoutes, 0, usualDepth)).hosts
	if len(hosts) == 0 {
		return math.MaxInt
	}
	return routing.HostBreadth(hosts[0].name)
}

// NginxPath is an escaped path as nginx matches it: %2F is a slash, and slashes are merged.
func NginxPath(path string) string {
	if !strings.Contains(path, "//") && !strings.Contains(path, "%2") {
		return path
	}
	return routing.ResolveDots(routing.MergeSlashes(strings.ReplaceAll(strings.ReplaceAll(path, "%2F", "/"), "%2f", "/")))
}
