package routing

import (
	"bytes"
	"cmp"
	"strings"

	"github.com/berth-lb/berth/internal/base/cowmap"
)

const maxHostLength = 253

// Hosts finds values by host name, for routes and certificates alike. The zero value is empty.
// Its lookups take a Host header or a server name. They ignore case, a port and a final dot, and do not allocate.
type Hosts[T any] struct {
	// byName has a wildcard without its star, so under a key that starts with a dot.
	byName    cowmap.Map[*T]
	wildcards int
	hostless  *T
}

// Fork returns a copy to change. The original must not change afterwards.
func (h *Hosts[T]) Fork() Hosts[T] { return Hosts[T]{h.byName.Fork(), h.wildcards, h.hostless} }

// Set files a value under a lower-case host: exact, like "*.example.com", or empty for any host. Nil removes the host.
func (h *Hosts[T]) Set(host string, value *T) {
	key, before := strings.TrimPrefix(host, "*"), h.byName.Len()
	switch {
	case key == "":
		h.hostless = value
	case value == nil:
		h.byName.Delete(key)
	default:
		h.byName.Set(key, value)
	}
	if strings.HasPrefix(key, ".") {
		h.wildcards += h.byName.Len() - before
	}
}

// Get returns what was set under a host.
func (h *Hosts[T]) Get(host string) *T {
	if key := strings.TrimPrefix(host, "*"); key != "" {
		return h.byName.Get(key)
	}
	return h.hostless
}

// Len counts the exact hosts and the wildcards.
func (h *Hosts[T]) Len() int { return h.byName.Len() }

// Find follows the rule of Ingress and of certificates, where a wildcard stands for one label. A value is nil where there is none.
func (h *Hosts[T]) Find(authority string) (exact, wildcard *T) {
	var buffer [maxHostLength]byte
	name := appendName(buffer[:0], authority)
	dot := bytes.IndexByte(name, '.')
	if dot == 0 {
		return nil, nil
	}
	if dot > 0 && h.wildcards > 0 {
		wildcard = h.byName.GetBytes(name[dot:])
	}
	return h.byName.GetBytes(name), wildcard
}

// AppendCovering follows Gateway API's rule, where a wildcard stands for one label or more.
// It appends the value of the exact host, those of the wildcards from the longest, and that of the empty host.
func (h *Hosts[T]) AppendCovering(values []*T, authority string) []*T {
	var buffer [maxHostLength]byte
	name := appendName(buffer[:0], authority)
	for i, c := range name {
		isExact, isWildcard := i == 0 && c != '.', i > 0 && c == '.' && h.wildcards > 0
		if !isExact && !isWildcard {
			continue
		}
		if value := h.byName.GetBytes(name[i:]); value != nil {
			values = append(values, value)
		}
	}
	if h.hostless != nil {
		values = append(values, h.hostless)
	}
	return values
}

// appendName appends an authority's host in lower case. It appends nothing for one that is too long to be a name.
func appendName(name []byte, authority string) []byte {
	host, _, _ := strings.Cut(authority, ":") // No IPv6 literal is a key, so it may be cut anywhere.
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

// WildcardOver is the wildcard that covers a host. For a single label it is "*.", which no rule or certificate can have.
func WildcardOver(host string) string {
	_, parent, _ := strings.Cut(host, ".")
	return "*." + parent
}

// HostsOver lists the hosts whose routes of no virtual host can serve a host, the closest first.
func HostsOver(host string) []string {
	switch {
	case host == "":
		return []string{""}
	case host[0] == '*':
		return []string{host, ""}
	}
	return []string{host, WildcardOver(host), ""}
}

// HostCovers says whether every name that fits one of Gateway API's hosts fits a wider one.
func HostCovers(wider, host string) bool {
	suffix, wild := strings.CutPrefix(wider, "*")
	return wider == "" || wider == host || wild && strings.HasSuffix(host, suffix)
}

// HostBreadth is 0 for an exact host, 1 for a wildcard and 2 for the empty host. Routes are tried in that order.
func HostBreadth(host string) int {
	switch {
	case host == "":
		return 2
	case host[0] == '*':
		return 1
	}
	return 0
}

// CompareHosts puts exact hosts first, then wildcards from the longest, then the empty host.
func CompareHosts(x, y string) int {
	if strings.HasPrefix(x, "*") && strings.HasPrefix(y, "*") {
		return cmp.Or(cmp.Compare(len(y), len(x)), cmp.Compare(x, y))
	}
	return cmp.Or(HostBreadth(x)-HostBreadth(y), cmp.Compare(x, y))
}
