package match

import (
	"cmp"
	"math"
	"strings"

	"github.com/berth-lb/berth/internal/routing"
)

// This file has the lookups inside one virtual host, which Router.Find has chosen. An authority is a Host header or a
// TLS server name.

// VirtualHost is a set of routes that compete for requests.
// It has either the routes of one Gateway listener, or the routes of all Ingresses.
type VirtualHost struct {
	// Name is the virtual host's key in the table. For the Ingresses, both Name and the embedded settings are empty.
	Name string
	routing.VirtualHost
	hosts *routing.Hosts[hostRoutes]
	tls   *TLSPolicy
}

// IsIngress reports whether v has the routes of the Ingresses. It returns false for nil.
func (v *VirtualHost) IsIngress() bool { return v != nil && v.Name == "" }

// IsGateway reports whether v is a Gateway's listener. It returns false for nil.
func (v *VirtualHost) IsGateway() bool { return v != nil && v.Name != "" }

// HostCount returns the number of exact hosts and wildcards that have routes.
func (v *VirtualHost) HostCount() int { return v.hosts.Len() }

// Request has the parts of an HTTP request that routes can match on.
type Request struct {
	// Path is escaped and has no dot segments. Query is as the client sent it, with its question mark.
	Host, Path, Query, Method string
	Header                    Headers
	// IngressNginx makes Ingress routes match the path as nginx would; see NginxPath.
	IngressNginx bool
	// Budget limits the work of matching. Once it is exhausted, no route matches. Nil means no limit.
	Budget *Budget
}

// Headers looks up a request's header by name. Several values are joined with commas.
type Headers interface {
	Lookup(name string) (value string, found bool)
}

// Result is what a request matched.
type Result struct {
	// Route is nil if no route matched.
	Route *Route
	// Path is the escaped path that the route's filters should get.
	Path string
	// TLS is the TLS policy of the route's host, or nil.
	TLS *TLSPolicy
	// pathKey is the routing.PathKey of Path.
	pathKey string
	// normalized is true if the route was matched by the NginxPath of Path, and not by Path itself.
	normalized bool
}

// MatchRequest finds a request's route. It does not allocate for an ordinary path.
// Before it serves the request, the caller must also call FindBypassedRoute.
func (v *VirtualHost) MatchRequest(request *Request) Result {
	matchedPath := request.Path
	if request.IngressNginx && v.IsIngress() {
		matchedPath = NginxPath(matchedPath)
	}
	key := routing.PathKey(matchedPath)
	candidates := v.candidates(request.Host, make([]*hostRoutes, 0, usualHostCount))
	route, host := candidates.match(request, key)
	if route == nil {
		return Result{}
	}
	result := Result{Route: route, Path: matchedPath, TLS: cmp.Or(v.tls, host.tls), pathKey: key}
	if matchedPath == request.Path {
		return result
	}
	// The backend normally gets the original path. But a filter that changes the path must get the path that was matched.
	// A Rewrite merges slashes by itself, so it needs the matched path only if dot segments were resolved.
	originalKey := routing.PathKey(request.Path)
	needsMatchedPath := route.replacesPrefix || route.rewrites && routing.HasHiddenDotSegment(originalKey)
	if !needsMatchedPath {
		result.Path = request.Path
		result.pathKey = originalKey
		result.normalized = true
	}
	return result
}

// Match returns the name of the route for a request that has only a host and a path. It sets no limit on the work.
func (v *VirtualHost) Match(authority, path string) (name string, ok bool) {
	if route := v.MatchRequest(&Request{Host: authority, Path: path}).Route; route != nil {
		return route.Name, true
	}
	return "", false
}

// Stream returns the name of the route that takes whole connections for a server name.
// For TCP and UDP, pass an empty name. Among Ingresses only the most specific host counts, so a wildcard's passthrough
// never takes a name that has its own routes. An Ingress route with no host never takes a connection.
func (v *VirtualHost) Stream(serverName string) (name string, ok bool) {
	for i, host := range v.candidates(serverName, make([]*hostRoutes, 0, usualHostCount)).hosts {
		if v.IsIngress() && (i > 0 || host.name == "") {
			break
		}
		if host.stream != nil {
			return host.stream.Name, true
		}
	}
	return "", false
}

// TLS returns the policy for a handshake with a server name, or nil for the default handshake.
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

// breadth ranks the most specific host that has routes for a name: 0 is an exact host, 1 a wildcard and 2 the empty
// host. It returns math.MaxInt if no host has routes for the name.
func (v *VirtualHost) breadth(authority string) int {
	hosts := v.candidates(authority, make([]*hostRoutes, 0, usualHostCount)).hosts
	if len(hosts) == 0 {
		return math.MaxInt
	}
	return routing.HostBreadth(hosts[0].name)
}

// NginxPath returns an escaped path in the form that nginx matches. %2F becomes a slash, repeated slashes are merged,
// and the dot segments that this uncovers are resolved.
func NginxPath(path string) string {
	if !strings.Contains(path, "//") && !strings.Contains(path, "%2") {
		return path
	}
	path = strings.ReplaceAll(path, "%2F", "/")
	path = strings.ReplaceAll(path, "%2f", "/")
	return routing.ResolveDots(routing.MergeSlashes(path))
}
