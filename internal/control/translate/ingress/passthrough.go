package ingress

import (
	networkingv1 "k8s.io/api/networking/v1"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/routing"
)

// With passthrough, the proxy picks a backend by the server name in the TLS handshake, and does not decrypt the connection.

// recordTLSHosts records the hosts for which the proxy terminates an Ingress's TLS. A newer Ingress cannot pass those hosts through.
func (b *builder) recordTLSHosts(ingress *networkingv1.Ingress) {
	for _, host := range tlsHosts(ingress) {
		if b.firstWithTLS[host] == nil && b.checkOwner(ingress, host) == nil {
			b.firstWithTLS[host] = ingress
		}
	}
}

// addPassthroughs adds one passthrough route for each host of an Ingress.
func (b *builder) addPassthroughs(ingress *networkingv1.Ingress, o *options) {
	for _, rule := range rulesOf(ingress) {
		host, problem := b.checkPassthroughHost(ingress, rule.Host)
		if problem != nil {
			b.report(ingress, problem)
			continue
		}
		b.reportIfTakenByGateway(ingress, host)
		route := routing.Route{
			Host:   host,
			Path:   routing.PathMatch{Type: routing.PathPassthrough},
			Source: sourceOf(ingress),
			Owner:  ingress.Namespace,
		}
		// If there are several backends, addRoute serves the first, and reports the others as conflicts.
		for _, backend := range b.passthroughBackends(ingress, rule) {
			b.addRoute(ingress, route, networkingv1.HTTPIngressPath{Backend: backend}, o)
		}
		b.addPassthroughRedirect(ingress, route, o)
	}
}

// passthroughBackends returns the backends of a rule's Prefix paths /, or the Ingress's default backend if the rule has no such path.
// It reports every other path. The proxy cannot see paths, so serving a narrower path would expose all of its backend's paths.
func (b *builder) passthroughBackends(ingress *networkingv1.Ingress, rule networkingv1.IngressRule) []networkingv1.IngressBackend {
	paths := pathsOf(rule)
	var backends []networkingv1.IngressBackend
	for _, path := range paths {
		if match, _ := parsePath(path); match == rootPrefix() {
			backends = append(backends, path.Backend)
			continue
		}
		b.report(ingress, fault.New(ReasonInvalidPath, "path %.300q on host %s is ignored, since with %s the proxy sees no paths",
			path.Path, rule.Host, passthroughAnnotation(ingress.Annotations)).WithRemedy("give the host one path, / of type Prefix"))
	}
	switch {
	case len(backends) == 0 && ingress.Spec.DefaultBackend != nil:
		backends = append(backends, *ingress.Spec.DefaultBackend)
	case len(paths) == 0:
		b.report(ingress, fault.New(ReasonNoRules, "host %s has no backend for TLS passthrough", rule.Host).
			WithRemedy("give the host the path /, or add a spec.defaultBackend"))
	}
	return backends
}

// checkPassthroughHost is checkRuleHost for a passthrough. The rule must name a host, and no older spec.tls may cover that host.
func (b *builder) checkPassthroughHost(ingress *networkingv1.Ingress, written string) (string, *fault.Fault) {
	if written == "" {
		return "", fault.New(ReasonHostRequired, "%s routes by the TLS server name, so it needs rules with hosts",
			passthroughAnnotation(ingress.Annotations)).WithRemedy("name a host in every entry of spec.rules")
	}
	host, problem := b.checkRuleHost(ingress, written)
	if problem != nil {
		return "", problem
	}
	if _, passedThrough := b.findPassthrough(host); passedThrough {
		return host, nil // addRoute reports the conflict with the older passthrough.
	}
	if older := b.firstWithTLS[host]; older != nil {
		return "", fault.New(ReasonPassthroughConflict,
			"host %s cannot have TLS passthrough, since that would take TLS connections from the older %s",
			host, describeIngressTo(ingress.Namespace, older.Namespace, sourceOf(older))).
			WithRemedy("change the host, or remove the host from the older Ingress")
	}
	return host, nil
}

func (b *builder) findPassthrough(host string) (routing.Route, bool) {
	return b.findRoute(host, "", routing.PathPassthrough)
}
