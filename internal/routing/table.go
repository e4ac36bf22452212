package routing

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/base/secret"
)

// AdminPort is the port on which a proxy pod answers probes and its node's speaker. No listener may use it.
const AdminPort = 9254

// Table is everything that one load balancer serves. A table is never changed once it is built.
//
// Routes, backends and certificates are keyed by name and refer to each other by name.
// So when one entry changes, the feed sends only that entry.
type Table struct {
	Frontend
	Routes       map[string]Route
	Backends     map[string]Backend
	Certificates map[string]Certificate
	// VirtualHosts has one entry for each listener of a Gateway. It is nil if the load balancer serves no Gateway.
	VirtualHosts map[string]VirtualHost
}

// IngressRoutes returns the routes that belong to no virtual host, which are the routes of Ingresses.
func (t *Table) IngressRoutes() map[string]Route {
	routes := maps.Clone(t.Routes)
	maps.DeleteFunc(routes, func(_ string, route Route) bool { return route.VirtualHost != "" })
	return routes
}

// Frontend is the settings that apply to the whole load balancer.
type Frontend struct {
	Listeners []Listener `json:"listeners,omitempty"`
	// DefaultCertificateNames are the DNS names and addresses that the default certificate should cover.
	// A client gets the default certificate when no other certificate matches its server name.
	DefaultCertificateNames []string `json:"defaultCertificateNames,omitempty"`
	// DefaultCertificates are keys of Table.Certificates.
	// The first entry with a usable key pair is the default certificate.
	// If no entry has one, the proxy makes a self-signed certificate for DefaultCertificateNames.
	DefaultCertificates []string `json:"defaultCertificates,omitempty"`
	// TrustedProxies are the peers whose X-Forwarded headers and PROXY protocol headers are accepted.
	TrustedProxies []netip.Prefix `json:"trustedProxies,omitempty"`
	// AccessLog makes the proxy log a line for each request and stream, and give each request an ID.
	AccessLog bool `json:"accessLog,omitempty"`
	// IngressNginx makes the proxy behave as ingress-nginx does.
	// The proxy sets that controller's forwarded headers and drops headers with an underscore in their name.
	// It also merges slashes and reads %2F as a slash when it matches a path.
	IngressNginx bool `json:"ingressNginx,omitempty"`
	// Cluster limits where a backend's DNS name may lead.
	// It is nil if no backend is a DNS name, or if the proxy runs outside a cluster.
	Cluster *Cluster `json:"cluster,omitempty"`
}

// Listener is a port that clients connect to.
type Listener struct {
	Name     string   `json:"name"`
	Protocol Protocol `json:"protocol"`
	Port     uint16   `json:"port"`
	// ProxyProtocol requires every connection to come from a trusted proxy and to start with a PROXY header.
	// It does not apply to UDP.
	ProxyProtocol bool `json:"proxyProtocol,omitempty"`
	// Backend names the backend of a TCP or UDP listener.
	// If the listener has neither a backend nor a virtual host, it refuses every client.
	Backend string `json:"backend,omitempty"`
	// OnlyVirtualHosts marks a port that a Gateway opened. Ingress routes are not served on such a port.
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

// Route sends the requests that it matches to its backends.
// When several routes match a request, their own fields decide which one wins. A table has no order of routes.
type Route struct {
	// Host is an exact name, a wildcard such as "*.example.com", or empty for any host.
	// The star stands for exactly one label in an Ingress route, and for one or more labels in a Gateway route.
	Host     string            `json:"host,omitempty"`
	Path     PathMatch         `json:"path"`
	Backends []WeightedBackend `json:"backends,omitempty"`
	// Filters run in this order on the request, and in the same order on the response.
	// The exception is ResponseRewrite, which runs first on the response.
	Filters []Filter `json:"filters,omitempty"`
	// IdleTimeout is the longest time that may pass with no data in either direction, before the response or during it.
	// Zero means the proxy's defaults.
	IdleTimeout time.Duration `json:"idleTimeout,omitempty"`
	// Source is the Ingress or Gateway API route that this route was translated from.
	Source objectref.Ref `json:"source,omitzero"`
	// Owner is the namespace of the team that owns the route. The router uses it to keep one team's unmatched requests
	// away from another team's wildcard route; see match.Candidates.
	Owner string `json:"owner,omitempty"`

	// VirtualHost is the key in Table.VirtualHosts of the Gateway listener that serves the route.
	// It is empty for an Ingress route. A Gateway route answers 500 if no backend can be chosen, or if the chosen
	// backend is missing from the table.
	VirtualHost string `json:"virtualHost,omitempty"`
	// When lists further conditions on the request. Only Gateway routes use this field.
	When Conditions `json:"when,omitzero"`
	// Order breaks a tie between Gateway routes that match equally well. The value that sorts first wins.
	Order string `json:"order,omitempty"`
}

// IsClosed reports whether the route can answer only with an error.
// A route is closed if it has a filter of an unknown kind, or if it has no backend and does not redirect every request.
// A backend with no ready endpoints does not close a route.
func (r Route) IsClosed() bool {
	hasBackend := slices.ContainsFunc(r.Backends, func(b WeightedBackend) bool { return b.Name != "" && b.Weight > 0 })
	hasUnknownFilter := slices.ContainsFunc(r.Filters, func(f Filter) bool { return f.Role() == Unknown })
	canServe := hasBackend || r.AlwaysRedirects()
	return !canServe || hasUnknownFilter
}

// Title names the route in a message by its host and path, as in "shop.example.com/cart".
func (r Route) Title() string {
	if r.Path.Type == PathPrefix {
		return cmp.Or(r.Host, "*") + cmp.Or(r.Path.Value, "/")
	}
	return cmp.Or(r.Host, "*") + r.Path.Value
}

// AlwaysRedirects reports whether the route answers every request with a redirect, so that no request reaches its backends.
func (r Route) AlwaysRedirects() bool {
	return slices.ContainsFunc(r.Filters, func(f Filter) bool { return f.Redirect != nil && f.Redirect.AppliesToAll() })
}

// UsedBackends returns the names of the backends that a listener, a route or a filter can send traffic to.
func (t *Table) UsedBackends() map[string]bool {
	used := map[string]bool{}
	for _, listener := range t.Listeners {
		used[listener.Backend] = true
	}
	for _, route := range t.Routes {
		if route.AlwaysRedirects() {
			continue
		}
		filters := slices.Clip(route.Filters)
		for _, backend := range route.Backends {
			used[backend.Name] = true
			filters = append(filters, backend.Filters...)
		}
		for _, filter := range filters {
			used[filter.Backend()] = true
		}
	}
	return used
}

// PathMatch describes the paths that a route matches. Value is normalised by PathKey.
type PathMatch struct {
	Type  PathType `json:"type"`
	Value string   `json:"value,omitempty"`
}

// PathType is how a path is compared.
type PathType string

// The path types.
const (
	// PathExact matches one path.
	PathExact PathType = "Exact"
	// PathPrefix matches by whole segments: /a matches /a and /a/b, but not /ab.
	// If several PathPrefix, PathBegins or PathRegex routes match, the route with the longest value wins.
	PathPrefix PathType = "Prefix"
	// PathBegins matches every path that starts with the same bytes: /a also matches /ab.
	PathBegins PathType = "Begins"
	// PathRegex is a regular expression that must match the start of the path, ignoring case; see CompilePath.
	PathRegex PathType = "Regex"
	// PathFallback matches the requests that no other route matches. It is an Ingress's default backend.
	PathFallback PathType = "Fallback"
	// PathPassthrough matches whole connections to an HTTPS listener by their server name, and never matches a request.
	// The connections reach the backend still encrypted, so only the filters SourceRanges and DenyRanges apply.
	PathPassthrough PathType = "Passthrough"
	// PathWholeRegex is a case-sensitive RE2 expression that must match the whole path.
	// It is tried after PathExact and before PathPrefix. Only Gateway routes use it.
	PathWholeRegex PathType = "WholeRegex"
	// PathStream matches the connections or datagrams of a TLS, TCP or UDP virtual host. Only Gateway routes use it.
	PathStream PathType = "Stream"
)

// WeightedBackend gives a backend its share of a route's requests.
type WeightedBackend struct {
	Name   string `json:"name"`
	Weight uint32 `json:"weight"`
	// Filters run after the route's filters, and only for the requests that go to this backend.
	Filters []Filter `json:"filters,omitempty"`
}

// DefaultCertificate is the key of a special entry in Table.Certificates, which the translators leave without a key
// pair. The hosts of that entry get the default certificate even if a wildcard certificate matches them.
const DefaultCertificate = "default"

// Certificate is a TLS certificate and the server names that it is served for.
type Certificate struct {
	Hosts []string `json:"hosts,omitempty"`
	// Chain and Key are PEM. Both are empty while the Secret has a broken key pair.
	// A proxy then keeps serving the last good pair that it had under this name.
	// If it never had one, it serves the default certificate.
	Chain []byte       `json:"chain,omitempty"`
	Key   secret.Bytes `json:"key,omitempty"`
}

// IssuedCertificate is the key in Table.Certificates of the default certificate that Berth's own CA issued.
const IssuedCertificate = "issued"

// WithIssued returns a copy of the table in which the certificate that Berth issued is the last default certificate.
// If chain is empty, it returns the table unchanged.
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
