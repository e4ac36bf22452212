package explain

import (
	"cmp"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/match"
	"github.com/berth-lb/berth/internal/routing/message"
)

// Request is the request to explain, as a client would send it.
type Request struct {
	Method string
	URL    string
	// Header has every header field except Host.
	Header message.Header
	// Secure is true for an https URL.
	Secure bool
	// Name is the URL's host in lower case. If the host is an IP address, Address has it too.
	Name    string
	Address netip.Addr
	Port    uint16
	// Authority is the value of the Host header.
	Authority string
	// Target is the path and the query, as they are sent.
	Target string
	// Client is the address that connects. If it is zero, source ranges are assumed to admit the client.
	Client netip.Addr
}

// ParseRequest makes a GET request from a URL. A URL with no scheme is plain HTTP. An empty hostHeader defaults to the URL's host.
func ParseRequest(text, hostHeader string) (Request, error) {
	scheme, _, found := strings.Cut(text, "://")
	if hasScheme := found && !strings.ContainsAny(scheme, "/?#"); !hasScheme {
		text = "http://" + text
	}
	parsed, err := url.Parse(text)
	if err != nil || parsed.Hostname() == "" || parsed.Scheme != "http" && parsed.Scheme != "https" {
		return Request{}, fmt.Errorf("%.200q is not an HTTP URL; write one such as https://shop.example.com/cart", text)
	}
	r := Request{
		Method:    http.MethodGet,
		Secure:    parsed.Scheme == "https",
		Name:      normalizeHost(parsed.Host),
		Port:      80,
		Authority: cmp.Or(hostHeader, parsed.Host),
		Target:    parsed.RequestURI(),
	}
	r.URL = parsed.Scheme + "://" + parsed.Host + r.Target
	if r.Secure {
		r.Port = 443
	}
	if portText := parsed.Port(); portText != "" {
		port, err := strconv.ParseUint(portText, 10, 16)
		if err != nil || port == 0 {
			return Request{}, fmt.Errorf("port %.20s is out of range; write one from 1 to 65535", portText)
		}
		r.Port = uint16(port)
	}
	if address, err := netip.ParseAddr(r.Name); err == nil {
		r.Address = address.Unmap()
		r.Name = r.Address.String()
	}
	if _, err := r.toMessage(); err != nil {
		return Request{}, fmt.Errorf("a proxy refuses %.200q for host %.200q: %w; correct the URL or the header", r.Target, r.Authority, err)
	}
	return r, nil
}

// toMessage returns a new copy of the request in the form that the proxy routes. It fails if the proxy would reject the request.
func (r Request) toMessage() (*message.Request, error) {
	request := &message.Request{Header: slices.Clone(r.Header)}
	return request, request.SetTarget(r.Method, r.Authority, r.Target)
}

// WithMethodAndHeader returns a copy of the request with this method and these header fields.
func (r Request) WithMethodAndHeader(method string, header message.Header) (Request, error) {
	r.Method = method
	r.Header = header
	if _, err := r.toMessage(); err != nil {
		return Request{}, fmt.Errorf("a proxy refuses method %.40q: %w; write one such as POST", method, err)
	}
	return r, nil
}

// ServerName returns the name that the client sends in a TLS handshake (SNI). It is empty if the URL has an IP address.
func (r Request) ServerName() string {
	if r.Address.IsValid() {
		return ""
	}
	return r.Name
}

// host returns the name in the Host header, which routes match.
func (r Request) host() string { return normalizeHost(r.Authority) }

// gatewayPath returns the path as the routes of Gateways match it.
func (r Request) gatewayPath() string {
	request, _ := r.toMessage() // ParseRequest has already checked the request.
	return routing.PathKey(request.Path)
}

// ingressPath returns the path as the routes of a table's Ingresses match it. A table that imitates ingress-nginx normalizes it further.
func (r Request) ingressPath(table *routing.Table) string {
	if !table.IngressNginx {
		return r.gatewayPath()
	}
	request, _ := r.toMessage() // ParseRequest has already checked the request.
	return routing.PathKey(match.NginxPath(request.Path))
}

// normalizeHost drops the port and any final dot from a host, and changes it to lower case.
func normalizeHost(authority string) string {
	hostname := (&url.URL{Host: authority}).Hostname()
	return strings.TrimSuffix(strings.ToLower(hostname), ".")
}

// ingressHostCovers reports whether an Ingress's host matches a name. A wildcard stands for exactly one label.
// The empty host matches nothing here.
func ingressHostCovers(pattern, name string) bool {
	var hosts routing.Hosts[string]
	hosts.Set(strings.TrimSuffix(strings.ToLower(pattern), "."), &pattern)
	exact, wildcard := hosts.Find(name)
	return pattern != "" && (exact != nil || wildcard != nil)
}
