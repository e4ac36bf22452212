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

// Request is one as a client would send it.
type Request struct {
	Method string
	URL    string
	// Header has all but Host.
	Header message.Header
	Secure bool
	// Name is the URL's host in lower case, and Address the same if it is one.
	Name    string
	Address netip.Addr
	Port    uint16
	// Authority is the Host header, and Target the path and query as they are sent.
	Authority, Target string
	// Client is the address that connects. It is zero if that is not known, and source ranges are then taken to admit it.
	Client netip.Addr
}

// ParseRequest reads a URL, which is plain HTTP if it has no scheme. The Host header is the URL's unless one is given.
func ParseRequest(text, hostHeader string) (Request, error) {
	if scheme, _, found := strings.Cut(text, "://"); !found || strings.ContainsAny(scheme, "/?#") {
		text = "http://" + text
	}
	parsed, err := url.Parse(text)
	if err != nil || parsed.Hostname() == "" || parsed.Scheme != "http" && parsed.Scheme != "https" {
		return Request{}, fmt.Errorf("%.200q is not an HTTP URL; write one such as https://shop.example.com/cart", text)
	}
	r := Request{
		Method: http.MethodGet, Secure: parsed.Scheme == "https", Name: hostOf(parsed.Host), Port: 80,
		Authority: cmp.Or(hostHeader, parsed.Host), Target: parsed.RequestURI(),
	}
	r.URL = parsed.Scheme + "://" + parsed.Host + r.Target
	if r.Secure {
		r.Port = 443
	}
	if written := parsed.Port(); written != "" {
		port, err := strconv.ParseUint(written, 10, 16)
		if err != nil || port == 0 {
			return Request{}, fmt.Errorf("port %.20s is out of range; write one from 1 to 65535", written)
		}
		r.Port = uint16(port)
	}
	if address, err := netip.ParseAddr(r.Name); err == nil {
		r.Address = address.Unmap()
		r.Name = r.Address.String()
	}
	if _, err := r.received(); err != nil {
		return Request{}, fmt.Errorf("a proxy refuses %.200q for host %.200q: %w; correct the URL or the header", r.Target, r.Authority, err)
	}
	return r, nil
}

// received is the request as the proxy routes it.
func (r Request) received() (*message.Request, error) {
	request := &message.Request{Header: slices.Clone(r.Header)}
	return request, request.SetTarget(r.Method, r.Authority, r.Target)
}

// With gives the request another method, and headers.
func (r Request) With(method string, header message.Header) (Request, error) {
	r.Method, r.Header = method, header
	if _, err := r.received(); err != nil {
		return Request{}, fmt.Errorf("a proxy refuses method %.40q: %w; write one such as POST", method, err)
	}
	return r, nil
}

// ServerName is what the client asks for in a TLS handshake: nothing, if the URL has an address.
func (r Request) ServerName() string {
	if r.Address.IsValid() {
		return ""
	}
	return r.Name
}

func (r Request) host() string { return hostOf(r.Authority) }

// path is the one that a Gateway's routes match, and ingressPath the one that those of a table's Ingresses match.
func (r Request) path() string { return r.ingressPath(&routing.Table{}) }

func (r Request) ingressPath(table *routing.Table) string {
	received, _ := r.received() // ParseRequest has checked it.
	if table.IngressNginx {
		return routing.PathKey(match.NginxPath(received.Path))
	}
	return routing.PathKey(received.Path)
}

func hostOf(authority string) string {
	return strings.TrimSuffix(strings.ToLower((&url.URL{Host: authority}).Hostname()), ".")
}

// covers reports whether an exact or wildcard host stands for a name.
func covers(pattern, name string) bool {
	var hosts routing.Hosts[string]
	hosts.Set(strings.TrimSuffix(strings.ToLower(pattern), "."), &pattern)
	exact, wildcard := hosts.Find(name)
	return pattern != "" && (exact != nil || wildcard != nil)
}
