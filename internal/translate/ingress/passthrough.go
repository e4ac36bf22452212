package ingress

import (
	"slices"
	"strings"

	networkingv1 "k8s.io/api/networking/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/routing"
)

// hold is an Ingress's use of a host, which a later passthrough must not take from it.
type hold struct {
	ingress *networkingv1.Ingress
	// tls says that spec.tls covers the host.
	tls bool
}

func (b *builder) hold(host string, h hold) {
	note := func(holds map[string][]hold, key string) {
		if list := holds[key]; len(list) == 0 || list[len(list)-1] != h {
			holds[key] = append(list, h)
		}
	}
	note(b.holds, host)
	// A wildcard passthrough takes no name that has routes of its own.
	if h.tls && b.firstOnHost[host] == nil && !strings.HasPrefix(host, "*.") {
		note(b.holdsUnder, routing.WildcardOver(host))
	}
}

func (b *builder) holdTLSHosts(ingress *networkingv1.Ingress) {
	for _, host := range tlsHosts(ingress) {
		b.hold(host, hold{ingress: ingress, tls: true})
	}
}

// addPassthroughs gives each host of an Ingress one route, to the backend of its path "/" or else to the default backend.
func (b *builder) addPassthroughs(ingress *networkingv1.Ingress, options *options) {
	rules := ingress.Spec.Rules
	if len(rules) == 0 {
		rules = []networkingv1.IngressRule{{}}
	}
	for _, rule := range rules {
		host, problem := b.passthroughHost(ingress, rule.Host)
		if problem != nil {
			b.report(ingress, problem)
			continue
		}
		route := routing.Route{Host: host, Path: routing.PathMatch{Type: routing.PathPassthrough}, Source: sourceOf(ingress), Owner: ingress.Namespace}
		for _, backend := range b.passthroughBackends(ingress, rule) {
			b.addRoute(ingress, route, networkingv1.HTTPIngressPath{Backend: backend}, options)
		}
		b.redirectPassthrough(ingress, route, options)
	}
}

func (b *builder) passthroughBackends(ingress *networkingv1.Ingress, rule networkingv1.IngressRule) []networkingv1.IngressBackend {
	paths := pathsOf(rule)
	var backends []networkingv1.IngressBackend
	for _, path := range paths {
		// Serving a narrower path would open the whole host.
		if match, _ := parsePath(path); match == (routing.PathMatch{Type: routing.PathPrefix, Value: "/"}) {
			backends = append(backends, path.Backend)
		} else {
			b.report(ingress, problemf(ReasonInvalidPath, "path %.300q on host %s is ignored, since with %s the proxy sees no paths; "+
				"give the host one path, / of type Prefix", path.Path, rule.Host, berthv1.AnnotationTLSPassthrough))
		}
	}
	switch {
	case len(backends) == 0 && ingress.Spec.DefaultBackend != nil:
		backends = append(backends, *ingress.Spec.DefaultBackend)
	case len(paths) == 0:
		b.report(ingress, problemf(ReasonNoRules, "host %s has no backend to be passed through to; give it the path /, or add a spec.defaultBackend", rule.Host))
	}
	return backends
}

func (b *builder) passthroughHost(ingress *networkingv1.Ingress, written string) (string, *problem) {
	if written == "" {
		return "", problemf(ReasonHostRequired, "%s goes by the server name, so it needs rules with hosts; name a host in every entry of spec.rules", berthv1.AnnotationTLSPassthrough)
	}
	host, problem := parseHost(written)
	if problem != nil {
		return "", problem
	}
	if _, passed := b.passthroughOf(host); passed {
		return host, nil // addRoute names the winner
	}
	if rival := b.passthroughRival(ingress, host); rival != nil {
		return "", problemf(ReasonPassthroughConflict,
			"host %s is not passed through, since that would take TLS connections from the older Ingress %s; change the host, or remove it there", host, nameOf(rival))
	}
	return host, nil
}

// passthroughRival is an older Ingress whose TLS connections the host would take. One
// of the same namespace that only routes the host is none: it goes on serving plain HTTP.
func (b *builder) passthroughRival(ingress *networkingv1.Ingress, host string) *networkingv1.Ingress {
	own := b.holds[host]
	for _, h := range slices.Concat(own, b.holdsUnder[host]) {
		if h.ingress.Namespace != ingress.Namespace {
			return h.ingress
		}
	}
	for _, h := range own {
		if h.tls {
			return h.ingress
		}
	}
	// The claim's namespace is exempt: one wildcard for every team is a reason to share a claim.
	for _, h := range b.holds[routing.WildcardOver(host)] {
		stranger := h.ingress.Namespace != ingress.Namespace && h.ingress.Namespace != b.target.Claim.Namespace
		if stranger && (len(own) == 0 || compareAge(h.ingress, own[0].ingress) < 0) {
			return h.ingress
		}
	}
	return nil
}

func (b *builder) passthroughOf(host string) (routing.Route, bool) {
	route, found := b.table.Routes[routing.Route{Host: host, Path: routing.PathMatch{Type: routing.PathPassthrough}}.Key()]
	return route, found
}

// checkNotPassedThrough keeps a host that is passed through to one namespace. Having no HTTP routes, it would be anyone's.
func (b *builder) checkNotPassedThrough(ingress *networkingv1.Ingress, host string) *problem {
	if route, passed := b.passthroughOf(host); passed && route.Owner != ingress.Namespace {
		return problemf(ReasonPassthroughConflict, "host %s is passed through by the older %s, so only that namespace may route it; change the host", host, route.Source)
	}
	return nil
}
