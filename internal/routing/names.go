package routing

import (
	"iter"
	"strings"

	"github.com/berth-lb/berth/internal/base/cowmap"
)

// fit is how closely a route's host names a request's.
type fit int

const (
	fitsNot fit = iota
	fitsAny
	fitsWildcard
	fitsExactly
)

// names files values under Gateway API's hosts, whose wildcards stand for one label or more.
type names[T any] struct {
	// byHost has a wildcard without its star, so under a key that starts with a dot.
	byHost cowmap.Map[*T]
}

func nameKey(host string) string { return strings.TrimPrefix(host, "*") }

// fitting yields the values for a host from hostKey, the closest first.
func (n *names[T]) fitting(host string) iter.Seq2[fit, *T] {
	return func(yield func(fit, *T) bool) {
		for i := range len(host) {
			how := fitsWildcard
			if i == 0 {
				how = fitsExactly
			}
			if (host[i] == '.') != (i == 0) {
				if value := n.byHost.Get(host[i:]); value != nil && !yield(how, value) {
					return
				}
			}
		}
		if value := n.byHost.Get(""); value != nil {
			yield(fitsAny, value)
		}
	}
}

func (n *names[T]) closest(host string) (fit, *T) {
	for how, value := range n.fitting(host) {
		return how, value
	}
	return fitsNot, nil
}

// hostKey drops case, a port and a final dot. What no name could be fits only the routes with no host.
func hostKey(authority string) string {
	host, _, _ := strings.Cut(authority, ":")
	if host = strings.TrimSuffix(host, "."); len(host) > maxHostLength {
		return ""
	}
	return strings.ToLower(host)
}

// HostCovers says whether every name that fits one of Gateway API's hosts fits a wider one.
func HostCovers(wider, host string) bool {
	suffix, wild := strings.CutPrefix(wider, "*")
	return wider == "" || wider == host || wild && strings.HasSuffix(host, suffix)
}
