package overview

import (
	"cmp"
	"iter"
	"slices"

	"github.com/berth-lb/berth/internal/base/objectref"
)

// Path is anything that takes requests or connections and has a health of its own: a path of an Ingress, a rule of a
// Gateway API route, or a TCP or UDP listener.
type Path struct {
	// Object is the Ingress, the route, or the owner of the listener.
	Object objectref.Ref
	// Title names the path within its object, and Host is its host, if it has one.
	Title, Host string
	Health      Health
	Observed
}

// Paths yields the paths of every load balancer.
func (o *Overview) Paths() iter.Seq[Path] {
	var paths []Path
	for _, b := range o.LoadBalancers {
		paths = slices.AppendSeq(paths, b.Paths())
	}
	return slices.Values(paths)
}

// Paths yields the load balancer's paths.
func (b *LoadBalancer) Paths() iter.Seq[Path] {
	var paths []Path
	for _, l := range b.Listeners {
		if l.Backend != "" {
			owner := objectref.Ref{Kind: b.Kind, Namespace: b.Namespace, Name: b.Name}
			paths = append(paths, Path{owner, "listener " + l.Name, "", l.Health, l.Observed})
		}
	}
	for _, each := range b.Ingresses {
		object := objectref.Ref{Kind: objectref.Ingress, Namespace: each.Namespace, Name: each.Name}
		for _, route := range each.Routes {
			paths = append(paths, Path{object, cmp.Or(route.Host, "*") + route.Path, route.Host, route.Health, route.Observed})
		}
	}
	for _, g := range b.Gateways {
		for _, each := range g.Routes {
			object := objectref.Ref{Kind: each.Kind, Namespace: each.Namespace, Name: each.Name}
			for _, rule := range each.Rules {
				paths = append(paths, Path{object, rule.Match, rule.Host, rule.Health, rule.Observed})
			}
		}
	}
	return slices.Values(paths)
}
