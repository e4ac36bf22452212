// Package routing is the route table: what translators produce and providers
// serve. It knows nothing of Kubernetes.
package routing

import (
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/base/secret"
)

// AdminPort is where a proxy pod answers probes and its node's speaker. No listener may use it.
const AdminPort = 9254

// Table is all that one load balancer serves. Routes, backends and
// certificates are keyed by name and refer to each other by name, so that each
// can change, and cross the feed, alone. A table is never changed once built.
type Table struct {
	Frontend
	Routes       map[string]Route
	Backends     map[string]Backend
	Certificates map[string]Certificate
	// VirtualHosts is nil where no Gateway is served.
	VirtualHosts map[string]VirtualHost
}

// PlainRoutes are those of no virtual host.
func (t *Table) PlainRoutes() map[string]Route {
	routes := maps.Clone(t.Routes)
	maps.DeleteFunc(routes, func(_ string, route Route) bool { return route.VirtualHost != "" })
	return routes
}

// Frontend is what holds for the whole load balancer.
type Frontend struct {
	Listeners []Listener `json:"listeners,omitempty"`
	// DefaultCertificateNames are the DNS names and addresses of the certificate
	// that is served when no other fits.
	DefaultCertificateNames []string `json:"defaultCertificateNames,omitempty"`
	// DefaultCertificates name entries of Table.Certificates. The first that has a good pair
	// is the default certificate. With none, a proxy signs its own for DefaultCertificateNames.
	DefaultCertificates []string `json:"defaultCertificates,omitempty"`
	// TrustedProxies are the peers whose forwarded headers and PROXY headers are believed.
	TrustedProxies []netip.Prefix `json:"trustedProxies,omitempty"`
	// AccessLog writes a line for each request and stream, and gives requests an ID.
	AccessLog bool `json:"accessLog,omitempty"`
	// IngressNginx gives requests that controller's forwarded headers, drops headers with an underscore
	// in their name, and matches paths with their slashes merged and %2F taken for one.
	IngressNginx bool `json:"ingressNginx,omitempty"`
	// Cluster is nil unless a backend is a DNS name, and the proxy runs in a cluster.
	Cluster *Cluster `json:"cluster,omitempty"`
}

// Listener is a port that clients connect to.
type Listener struct {
	Name     string   `json:"name"`
	Protocol Protocol `json:"protocol"`
	Port     uint16   `json:"port"`
	// ProxyProtocol requires a PROXY header, from a trusted proxy, on every connection. It is not for UDP.
	ProxyProtocol bool `json:"proxyProtocol,omitempty"`
	// Backend names the backend of a TCP or UDP listener. With none, and no virtual host, clients are turned away.
	Backend string `json:"backend,omitempty"`
	// OnlyVirtualHosts marks a port that a Gateway opened. Routes of no virtual host are not served on it.
	OnlyVirtualHosts bool `json:"onlyVirtualHosts,omitempty"`
}

// Protocol is what a listener speaks.
type Protocol string

// The protocols.
const (
	HTTP  Protocol = "HTTP"
	HTTPS Protocol = "HTTPS"
	TCP   Protocol = "TCP"
	UDP   Protocol = "UDP"
)

// Route sends the requests that it matches to its backends. Precedence follows
// from the routes' own fields, never from an order.
type Route struct {
	// Host is exact, or "*.example.com" for one more label, or empty for any host.
	Host     string            `json:"host,omitempty"`
	Path     PathMatch         `json:"path"`
	Backends []WeightedBackend `json:"backends,omitempty"`
	// Filters see the request in this order, and the response likewise.
	Filters []Filter `json:"filters,omitempty"`
	// IdleTimeout bounds silence in both directions, before the response and during it. Zero takes the proxy's defaults.
	IdleTimeout time.Duration `json:"idleTimeout,omitempty"`
	// Source is the object that asked for the route.
	Source objectref.Ref `json:"source,omitzero"`
	// Owner is the team that the route belongs to: a namespace. It keeps one
	// team's unmatched requests from another's wildcard; see match.Reach.
	Owner string `json:"owner,omitempty"`

	// VirtualHost names the entry of Table.VirtualHosts that has the route, if any. There a wildcard Host stands for
	// one label or more, and a request that draws no backend, or one that the table lacks, gets a 500.
	// The rest is for such routes alone.
	VirtualHost string     `json:"virtualHost,omitempty"`
	When        Conditions `json:"when,omitzero"`
	// Order settles a tie: the lesser wins.
	Order string `json:"order,omitempty"`
}

// Shut reports whether the route can answer only with an error. That is so if it has a filter of an unknown kind,
// or if it has neither a backend nor a redirect for every request. A backend with no ready endpoint does not shut a route.
func (r Route) Shut() bool {
	hasBackend := slices.ContainsFunc(r.Backends, func(b WeightedBackend) bool { return b.Name != "" && b.Weight > 0 })
	unknown := slices.ContainsFunc(r.Filters, func(f Filter) bool { return f.Role() == Unknown })
	return !hasBackend && !r.Redirects() || unknown
}

// Redirects reports whether the route answers every request with a redirect, so that its backends get none.
func (r Route) Redirects() bool {
	return slices.ContainsFunc(r.Filters, func(f Filter) bool { return f.Redirect != nil && f.Redirect.Always() })
}

// UsedBackends names the backends that a listener, a route or a filter can send traffic to.
func (t *Table) UsedBackends() map[string]bool {
	used := map[string]bool{}
	for _, listener := range t.Listeners {
		used[listener.Backend] = true
	}
	for _, route := range t.Routes {
		if route.Redirects() {
			continue
		}
		filters := slices.Clip(route.Filters)
		for _, share := range route.Backends {
			used[share.Name], filters = true, append(filters, share.Filters...)
		}
		for _, filter := range filters {
			used[filter.Backend()] = true
		}
	}
	return used
}

// PathMatch matches a request's path. Value is in the form that PathKey gives.
type PathMatch struct {
	Type  PathType `json:"type"`
	Value string   `json:"value,omitempty"`
}

// PathType is how a path is compared.
type PathType string

// The path types.
const (
	PathExact PathType = "Exact"
	// PathPrefix matches whole segments.
	PathPrefix PathType = "Prefix"
	// PathBegins matches every path that starts with the same bytes. PathRegex matches the start of
	// a path, whatever its case; see CompilePath. Of these and PathPrefix, the longest value wins.
	PathBegins PathType = "Begins"
	PathRegex  PathType = "Regex"
	// PathFallback matches what no other route does: a default backend.
	PathFallback PathType = "Fallback"
	// PathPassthrough matches no request, but whole connections to an HTTPS listener, by their
	// server name. They reach the backend still encrypted, so of the filters only SourceRanges and DenyRanges apply.
	PathPassthrough PathType = "Passthrough"
	// PathWholeRegex is an RE2 expression that must match the whole path, in its case. It ranks between PathExact and PathPrefix.
	// PathStream matches the connections or datagrams of a TLS, TCP or UDP virtual host. Both are for virtual hosts alone.
	PathWholeRegex PathType = "WholeRegex"
	PathStream     PathType = "Stream"
)

// WeightedBackend gives a backend its share of a route's requests.
type WeightedBackend struct {
	Name   string `json:"name"`
	Weight uint32 `json:"weight"`
	// Filters come after the route's, for the requests that draw this backend.
	Filters []Filter `json:"filters,omitempty"`
}

// DefaultCertificate names the entry of Table.Certificates that never has a pair.
// Its hosts get the default certificate even where a wildcard would fit.
const DefaultCertificate = "default"

// Certificate is a TLS certificate and the server names that it is served for.
type Certificate struct {
	Hosts []string `json:"hosts,omitempty"`
	// Chain and Key are PEM. Both are empty while the Secret holds a broken pair:
	// a proxy then keeps the last good pair that it had under this name, or else
	// serves the default certificate.
	Chain []byte       `json:"chain,omitempty"`
	Key   secret.Bytes `json:"key,omitempty"`
}

// IssuedCertificate names the entry of Table.Certificates that Berth issued.
const IssuedCertificate = "issued"

// WithIssued is the table with the certificate that Berth issued, if there is one, as its last default.
func (t *Table) WithIssued(chain []byte, key secret.Bytes) *Table {
	if len(chain) == 0 {
		return t
	}
	next := *t
	next.DefaultCertificates = append(slices.Clip(t.DefaultCertificates), IssuedCertificate)
	next.Certificates = map[string]Certificate{IssuedCertificate: {Chain: chain, Key: key}}
	maps.Copy(next.Certificates, t.Certificates)
	return &next
}
