package routing

import (
	"bytes"
	"cmp"
	"strings"

	"github.com/berth-lb/berth/internal/base/cowmap"
)

// maxHostLength is the length of the longest DNS name.
const maxHostLength = 253

// Hosts is a map from host names to values, with support for wildcards. It indexes both routes and certificates.
// The zero value is empty.
//
// Find and AppendCovering take an authority, which is a Host header or a TLS server name.
// They ignore case, a port and a final dot, and do not allocate.
type Hosts[T any] struct {
	// byName has the exact hosts and the wildcards. A wildcard's key lacks the star, so it starts with a dot.
	byName cowmap.Map[*T]
	// wildcards counts the wildcards in byName. While it is zero, lookups skip the search for a wildcard.
	wildcards int
	// anyHost is the value for the empty host, which matches every name.
	anyHost *T
}

// Fork returns a copy that the caller may change. The original must not change afterwards.
func (h *Hosts[T]) Fork() Hosts[T] {
	return Hosts[T]{byName: h.byName.Fork(), wildcards: h.wildcards, anyHost: h.anyHost}
}

// Set stores a value for a host, or removes the host if the value is nil. The host must be in lower case.
// It is an exact name, a wildcard such as "*.example.com", or empty for any host.
func (h *Hosts[T]) Set(host string, value *T) {
	key := strings.TrimPrefix(host, "*")
	before := h.byName.Len()
	switch {
	case key == "":
		h.anyHost = value
	case value == nil:
		h.byName.Delete(key)
	default:
		h.byName.Set(key, value)
	}
	if strings.HasPrefix(key, ".") {
		h.wildcards += h.byName.Len() - before
	}
}

// Get returns the value that Set stored for exactly this host, or nil. It does no wildcard matching.
func (h *Hosts[T]) Get(host string) *T {
	if key := strings.TrimPrefix(host, "*"); key != "" {
		return h.byName.Get(key)
	}
	return h.anyHost
}

// Len returns the number of exact hosts and wildcards. The empty host is not counted.
func (h *Hosts[T]) Len() int { return h.byName.Len() }

// Find returns the values of the exact host and of the wildcard that match a name. Either may be nil.
// A wildcard stands for exactly one label here, as it does in Ingresses and certificates.
func (h *Hosts[T]) Find(authority string) (exact, wildcard *T) {
	var buffer [maxHostLength]byte
	name := appendName(buffer[:0], authority)
	dot := bytes.IndexByte(name, '.')
	// A name that starts with a dot is invalid, and would be mistaken for a wildcard's key.
	if dot == 0 {
		return nil, nil
	}
	if dot > 0 && h.wildcards > 0 {
		wildcard = h.byName.GetBytes(name[dot:])
	}
	return h.byName.GetBytes(name), wildcard
}

// AppendCovering appends the values of all hosts that match a name: the exact host, then the wildcards from the longest
// to the shortest, then the empty host. A wildcard stands for one or more labels here, as it does in Gateway API.
func (h *Hosts[T]) AppendCovering(values []*T, authority string) []*T {
	var buffer [maxHostLength]byte
	name := appendName(buffer[:0], authority)
	for i, c := range name {
		isExact := i == 0 && c != '.'
		isWildcard := i > 0 && c == '.' && h.wildcards > 0
		if !isExact && !isWildcard {
			continue
		}
		if value := h.byName.GetBytes(name[i:]); value != nil {
			values = append(values, value)
		}
	}
	if h.anyHost != nil {
		values = append(values, h.anyHost)
	}
	return values
}

// appendName appends the host of an authority in lower case, without its port or final dot.
// It appends nothing if the host is too long to be a DNS name.
func appendName(name []byte, authority string) []byte {
	// This mangles an IPv6 literal, which is harmless because no key is an IPv6 literal.
	host, _, _ := strings.Cut(authority, ":")
	host = strings.TrimSuffix(host, ".")
	if len(host) > maxHostLength {
		return name
	}
	name = append(name, host...)
	for i, c := range name {
		if 'A' <= c && c <= 'Z' {
			name[i] = c + 'a' - 'A'
		}
	}
	return name
}

// WildcardOver returns the wildcard that matches a host: "*.example.com" for "shop.example.com".
// For a host of one label it returns "*.", which no route or certificate can have.
func WildcardOver(host string) string {
	_, parent, _ := strings.Cut(host, ".")
	return "*." + parent
}

// HostsOver returns the values of Route.Host with which an Ingress route can serve a host, the most specific first.
func HostsOver(host string) []string {
	switch {
	case host == "":
		return []string{""}
	case host[0] == '*':
		return []string{host, ""}
	}
	return []string{host, WildcardOver(host), ""}
}

// HostCovers reports whether the first host matches every name that the second host matches.
// A wildcard stands for one or more labels, as in Gateway API. The empty host matches every name.
func HostCovers(wider, host string) bool {
	suffix, isWildcard := strings.CutPrefix(wider, "*")
	return wider == "" || wider == host || isWildcard && strings.HasSuffix(host, suffix)
}

// HostBreadth returns 0 for an exact host, 1 for a wildcard and 2 for the empty host. Routes are tried in that order.
func HostBreadth(host string) int {
	switch {
	case host == "":
		return 2
	case host[0] == '*':
		return 1
	}
	return 0
}

// CompareHosts sorts exact hosts first, then wildcards from the longest to the shortest, then the empty host.
func CompareHosts(x, y string) int {
	if strings.HasPrefix(x, "*") && strings.HasPrefix(y, "*") {
		return cmp.Or(cmp.Compare(len(y), len(x)), cmp.Compare(x, y))
	}
	return cmp.Or(HostBreadth(x)-HostBreadth(y), cmp.Compare(x, y))
}
