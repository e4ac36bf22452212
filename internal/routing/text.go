package routing

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// String returns the table as sorted text for people and tests, with one line for each item.
// The text leaves out keys, certificates and many settings, so two tables with the same text may differ.
func (t *Table) String() string {
	var text strings.Builder
	for _, listener := range t.Listeners {
		fmt.Fprintf(&text, "listener %s\n", listener)
	}
	if len(t.TrustedProxies) > 0 {
		fmt.Fprintf(&text, "trusted proxies %v\n", t.TrustedProxies)
	}
	if t.AccessLog {
		text.WriteString("access log\n")
	}
	if len(t.DefaultCertificateNames) > 0 {
		fmt.Fprintf(&text, "default names %s\n", strings.Join(t.DefaultCertificateNames, " "))
	}
	if len(t.DefaultCertificates) > 0 {
		fmt.Fprintf(&text, "default certificate %s\n", strings.Join(t.DefaultCertificates, ", else "))
	}
	for _, name := range slices.Sorted(maps.Keys(t.VirtualHosts)) {
		fmt.Fprintf(&text, "virtual host %s %s\n", name, t.VirtualHosts[name])
	}
	for _, name := range slices.Sorted(maps.Keys(t.Routes)) {
		fmt.Fprintf(&text, "route %s\n", t.Routes[name])
	}
	for _, name := range slices.Sorted(maps.Keys(t.Backends)) {
		fmt.Fprintf(&text, "backend %s -> %s\n", name, t.Backends[name])
	}
	for _, name := range slices.Sorted(maps.Keys(t.Certificates)) {
		certificate := t.Certificates[name]
		fmt.Fprintf(&text, "certificate %s for %s", name, joinOrNone(t.hostsServedWith(name)))
		if len(certificate.Chain) == 0 && name != DefaultCertificate {
			text.WriteString(" (broken)")
		}
		text.WriteByte('\n')
	}
	return text.String()
}

// hostsServedWith returns a certificate's own hosts, followed by the hosts of the virtual hosts that use the certificate.
func (t *Table) hostsServedWith(certificate string) []string {
	var hosts []string
	for _, virtualHost := range t.VirtualHosts {
		if slices.Contains(virtualHost.Certificates, certificate) {
			hosts = append(hosts, cmp.Or(virtualHost.Host, "*"))
		}
	}
	slices.Sort(hosts)
	return slices.Concat(t.Certificates[certificate].Hosts, slices.Compact(hosts))
}

// String returns the listener's line in the table's text.
func (l Listener) String() string {
	text := fmt.Sprintf("%s %s %d", l.Name, l.Protocol, l.Port)
	if l.ProxyProtocol {
		text += " [proxy protocol]"
	}
	if (l.Protocol == TCP || l.Protocol == UDP) && !l.OnlyVirtualHosts {
		text += " -> " + cmp.Or(l.Backend, "none")
	}
	return text
}

// String returns the virtual host's line in the table's text.
func (v VirtualHost) String() string {
	text := fmt.Sprintf("%s %d %s", v.Protocol, v.Port, cmp.Or(v.Host, "*"))
	if len(v.Certificates) > 0 {
		text += fmt.Sprint(" ", v.Certificates)
	}
	if v.Passthrough {
		text += " [passthrough]"
	}
	if v.Clients != nil {
		text += fmt.Sprintf(" [client certificates optional=%t]", v.Clients.Optional)
	}
	return text
}

// String returns the conditions as they appear in a route's line, or "" if there are none.
// It leaves out the values of headers and query parameters, which may be secret.
func (c Conditions) String() string {
	parts := strings.Fields(c.Method)
	for _, header := range c.Headers {
		parts = append(parts, "header "+header.Name)
	}
	for _, parameter := range c.Query {
		parts = append(parts, "query "+parameter.Name)
	}
	return strings.Join(parts, ", ")
}

// Key returns the route's host and path as text, such as "shop.example.com Prefix /cart".
func (r Route) Key() string {
	key := cmp.Or(r.Host, "*") + " " + string(r.Path.Type)
	if r.Path.Type == PathFallback || r.Path.Type == PathPassthrough || r.Path.Type == PathStream {
		return key
	}
	// A tenant writes the path. Quoting keeps a newline or a space in it from forging a line or a field of the text.
	quoted := strconv.Quote(r.Path.Value)
	needsEscapes := len(quoted) != len(r.Path.Value)+len(`""`)
	if needsEscapes || strings.Contains(quoted, " ") {
		return key + " " + quoted
	}
	return key + " " + r.Path.Value
}

// String returns the route's line in the table's text.
func (r Route) String() string {
	names := make([]string, len(r.Backends))
	for i, backend := range r.Backends {
		names[i] = cmp.Or(backend.Name, "invalid")
		if backend.Weight != 1 {
			names[i] += fmt.Sprintf("*%d", backend.Weight)
		}
		if len(backend.Filters) > 0 {
			names[i] += fmt.Sprint(backend.Filters)
		}
	}
	text := r.Key()
	if when := r.When.String(); when != "" {
		text += " if " + when
	}
	if r.VirtualHost != "" {
		text += " on " + r.VirtualHost
	}
	for _, filter := range r.Filters {
		text += " -> " + filter.String()
	}
	text += " -> " + joinOrNone(names)
	if r.IdleTimeout != 0 {
		text += " [idle " + r.IdleTimeout.String() + "]"
	}
	if !r.Source.IsZero() {
		text += " (" + r.Source.String() + ")"
	}
	return text
}

// String lists the endpoints, then the settings that are not the default.
func (b Backend) String() string {
	addresses := make([]string, len(b.Endpoints))
	for i, endpoint := range b.Endpoints {
		addresses[i] = endpoint.Address.String()
		if endpoint.LastResort {
			addresses[i] += "(last resort)"
		}
	}
	if b.External != nil {
		addresses = append(addresses, fmt.Sprintf("%s:%d", b.External.Host, b.External.Port))
	}
	text := joinOrNone(addresses)
	if b.HTTP2 {
		text += " [http2]"
	}
	if b.TLS != nil && (len(b.TLS.CA) > 0 || b.TLS.PublicRoots) {
		text += " [tls " + b.TLS.ServerName + " verified]"
	} else if b.TLS != nil {
		text += " [tls " + b.TLS.ServerName + "]"
	}
	if b.ProxyProtocol != 0 {
		text += fmt.Sprintf(" [proxy protocol v%d]", b.ProxyProtocol)
	}
	if b.Check != nil {
		text += " [" + b.Check.String() + "]"
	}
	if b.Balance != RoundRobin {
		words := strings.Fields(fmt.Sprint(b.Balance, " ", b.HashBy.Source, " ", b.HashBy.Name))
		text += " [" + strings.Join(words, " ") + "]"
	}
	return text
}

// String returns the health check as it appears in a backend's line.
func (c HealthCheck) String() string {
	what := "tcp"
	switch {
	case c.TLS != nil && len(c.TLS.CA) > 0:
		what = "https:" + c.Path + " verified as " + c.TLS.ServerName
	case c.TLS != nil:
		what = "https:" + c.Path
	case c.Path != "":
		what = "http:" + c.Path
	}
	return fmt.Sprintf("check %s every %s", what, c.Interval)
}

func joinOrNone(items []string) string { return cmp.Or(strings.Join(items, " "), "none") }
