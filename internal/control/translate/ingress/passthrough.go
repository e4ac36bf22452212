package ingress

import (
	networkingv1 "k8s.io/api/networking/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/routing"
)

// noteTLSHosts notes the hosts whose TLS an Ingress terminates, which a later passthrough must not take from it.
func (b *builder) noteTLSHosts(ingress *networkingv1.Ingress) {
	for _, host := range tlsHosts(ingress) {
		if b.listedForTLS[host] == nil && b.checkOwner(ingress, host) == nil {
			b.listedForTLS[host] = ingress
		}
	}
}

// addPassthroughs gives each host of an Ingress one route, to the backend of its path "/" or else to the default backend.
func (b *builder) addPassthroughs(ingress *networkingv1.Ingress, options *options) {
	for _, rule := range rulesOf(ingress) {
		host, problem := b.passthroughHost(ingress, rule.Host)
		if problem != nil {
			b.report(ingress, problem)
			continue
		}
		b.reportTakenHost(ingress, host)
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
			b.report(ingress, fault.New(ReasonInvalidPath, "path %.300q on host %s is ignored, since with %s the proxy sees no paths",
				path.Path, rule.Host, berthv1.AnnotationTLSPassthrough).WithRemedy("give the host one path, / of type Prefix"))
		}
	}
	switch {
	case len(backends) == 0 && ingress.Spec.DefaultBackend != nil:
		backends = append(backends, *ingress.Spec.DefaultBackend)
	case len(paths) == 0:
		b.report(ingress, fault.New(ReasonNoRules, "host %s has no backend to be passed through to", rule.Host).
			WithRemedy("give it the path /, or add a spec.defaultBackend"))
	}
	return backends
}

func (b *builder) passthroughHost(ingress *networkingv1.Ingress, written string) (string, *fault.Fault) {
	if written == "" {
		return "", fault.New(ReasonHostRequired, "%s goes by the server name, so it needs rules with hosts", berthv1.AnnotationTLSPassthrough).
			WithRemedy("name a host in every entry of spec.rules")
	}
	host, problem := b.ruleHost(ingress, written)
	if problem != nil {
		return "", problem
	}
	if _, passed := b.passthroughOf(host); passed {
		return host, nil // addRoute names the winner
	}
	if rival := b.listedForTLS[host]; rival != nil {
		return "", fault.New(ReasonPassthroughConflict, "host %s is not passed through, since that would take TLS connections from the older %s",
			host, sourceFor(ingress.Namespace, rival.Namespace, sourceOf(rival))).WithRemedy("change the host, or remove it there")
	}
	return host, nil
}

func (b *builder) passthroughOf(host string) (routing.Route, bool) {
	return b.routeAt(host, "", routing.PathPassthrough)
}
