package routing

import (
	"bytes"
	"strings"

	"github.com/berth-lb/berth/internal/base/cowmap"
)

const maxHostLength = 253

// Hosts finds values by host name, for routes and certificates alike. The zero value is empty.
type Hosts[T any] struct {
	exact cowmap.Map[*T]
	// wildcard is keyed by what follows "*.".
	wildcard cowmap.Map[*T]
}

// Fork returns a copy to change. The original must not change afterwards.
func (h *Hosts[T]) Fork() Hosts[T] { return Hosts[T]{h.exact.Fork(), h.wildcard.Fork()} }

// Set files a value under a lower-case host, exact or like "*.example.com". Nil removes the host.
func (h *Hosts[T]) Set(host string, value *T) {
	if among, key := h.place(host); value == nil {
		among.Delete(key)
	} else {
		among.Set(key, value)
	}
}

// Get returns what was set under a host.
func (h *Hosts[T]) Get(host string) *T {
	among, key := h.place(host)
	return among.Get(key)
}

// Len counts the hosts.
func (h *Hosts[T]) Len() int { return h.exact.Len() + h.wildcard.Len() }

func (h *Hosts[T]) place(host string) (among *cowmap.Map[*T], key string) {
	if parent, ok := strings.CutPrefix(host, "*."); ok {
		return &h.wildcard, parent
	}
	return &h.exact, host
}

// Find returns the values for a Host header or server name, nil where there is
// none. It ignores case, a port and a final dot, and does not allocate.
func (h *Hosts[T]) Find(authority string) (exact, wildcard *T) {
	host, _, _ := strings.Cut(authority, ":") // No IPv6 literal is a key, so it may be cut anywhere.
	host = strings.TrimSuffix(host, ".")
	if len(host) > maxHostLength {
		return nil, nil
	}
	var buffer [maxHostLength]byte
	name := buffer[:copy(buffer[:], host)]
	for i, c := range name {
		if 'A' <= c && c <= 'Z' {
			name[i] = c + 'a' - 'A'
		}
	}
	if dot := bytes.IndexByte(name, '.'); dot > 0 {
		wildcard = h.wildcard.GetBytes(name[dot+1:])
	}
	return h.exact.GetBytes(name), wildcard
}

// WildcardOver is the wildcard that covers a host. For a single label it is "*.", which no rule or certificate can have.
func WildcardOver(host string) string {
	_, parent, _ := strings.Cut(host, ".")
	return "*." + parent
}
