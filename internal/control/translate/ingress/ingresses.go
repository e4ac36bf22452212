package ingress

import (
	"cmp"
	"slices"

	networkingv1 "k8s.io/api/networking/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/control/translate/annotations"
	"github.com/berth-lb/berth/internal/routing"
)

// This file gives the order in which a builder adds the routes of a group of Ingresses, and reads their annotations.
// "Compatibility" is the claim's setting compatibility: IngressNginx, which applies ingress-nginx's defaults and path
// rules.

// hostScope has one namespace's routes and settings on one host.
// ingress-nginx applies some annotations to a whole host. Berth applies them to a hostScope, so they cannot affect another team.
type hostScope struct {
	settings annotations.HostSettings
	// closedBy is the oldest Ingress whose access rule for the whole host cannot be applied, or nil.
	closedBy *networkingv1.Ingress
	// allRegex is true if every path is a regular expression. With compatibility, one use-regex or rewrite-target causes that.
	allRegex bool
	// hasTLS is true if a spec.tls in the namespace covers the host.
	hasTLS bool
	routes []routeOrigin
}

// routeOrigin records which Ingress and which path a route of the table came from.
type routeOrigin struct {
	// key is the route's key in the table.
	key   string
	match routing.PathMatch
	// written is the path as the Ingress has it. It is zero for a route that no path asks for, such as a redirect.
	written networkingv1.HTTPIngressPath
	ingress *networkingv1.Ingress
	options *options
}

// scope returns a namespace's hostScope on a host, and creates it if there is none.
func (b *builder) scope(host, namespace string) *hostScope {
	if b.scopes[host] == nil {
		b.scopes[host] = map[string]*hostScope{}
	}
	if b.scopes[host][namespace] == nil {
		b.scopes[host][namespace] = &hostScope{}
	}
	return b.scopes[host][namespace]
}

// addIngresses adds the routes of the Ingresses, and chooses the certificates of their hosts. The Ingresses must be sorted by age.
// The routes that annotations ask for, such as redirects and aliases, are added after the routes of all rules.
// So in a conflict, even a newer Ingress's rule wins over an annotation.
func (b *builder) addIngresses(ingresses []*networkingv1.Ingress) {
	allOptions := make([]*options, len(ingresses))
	for i, ingress := range ingresses {
		allOptions[i] = b.readAnnotations(ingress)
		b.collectHostSettings(ingress, allOptions[i])
	}
	// ordinary has the indexes of the Ingresses that are neither passthroughs nor canaries.
	var ordinary []int
	for i, ingress := range ingresses {
		switch {
		case allOptions[i].passthrough:
			b.addPassthroughs(ingress, allOptions[i])
		case allOptions[i].nginx.Canary == nil:
			b.addRoutes(ingress, allOptions[i])
			b.recordTLSHosts(ingress)
			ordinary = append(ordinary, i)
		}
	}
	for i, ingress := range ingresses {
		if allOptions[i].nginx.Canary != nil {
			b.addCanaries(ingress, allOptions[i])
		}
	}
	for _, i := range ordinary {
		b.addRedirects(ingresses[i], allOptions[i])
	}
	b.closeHostsOverLimit()
	var aliases []alias
	for _, i := range ordinary {
		aliases = append(aliases, b.addAliases(ingresses[i], allOptions[i])...)
	}
	for _, i := range ordinary {
		b.assignCertificates(ingresses[i])
	}
	b.assignAliasCertificates(aliases)
}

// readAnnotations reads an Ingress's berth.dev annotations and its ingress-nginx annotations, and reports their faults.
func (b *builder) readAnnotations(ingress *networkingv1.Ingress) *options {
	port := httpsPort(b.target.Frontend)
	o, problems := readOptions(ingress.Annotations, port)
	b.report(ingress, problems...)
	nginxContext := annotations.Context{
		Namespace:  ingress.Namespace,
		Name:       ingress.Name,
		Compatible: b.target.Frontend.IngressNginx,
		Defaults:   b.target.AnnotationDefaults,
		HTTPSPort:  port,
		Objects:    namespaceObjects{b, ingress.Namespace},
	}
	if _, set := ingress.Annotations[berthv1.AnnotationTLSPassthrough]; set {
		nginxContext.Passthrough = new(o.passthrough)
	}
	o.nginx = annotations.Read(ingress.Annotations, nginxContext)
	b.report(ingress, o.nginx.Problems...)

	if o.nginx.Passthrough && !o.passthrough {
		// ssl-passthrough asks for passthrough, so readOptions has not yet checked Berth's annotations against it.
		a := &annotationReader{values: ingress.Annotations}
		checkPassthroughOptions(a, port)
		b.report(ingress, a.problems...)
		o.passthrough = true
	}
	if o.nginx.Regex && o.berth.ReplacePrefix != nil {
		o.nginx.Regex = false
		o.nginx.RegexIntent = annotations.RegexUnclear
		b.report(ingress, fault.New(ReasonInvalidAnnotation, "annotation use-regex is ignored: %s does not work with regular expressions",
			berthv1.AnnotationReplacePrefix).WithRemedy("remove either annotation"))
	}
	o.closed = o.closed || o.nginx.Closed
	return &o
}

// collectHostSettings copies an Ingress's settings for whole hosts into its namespace's scopes on those hosts.
// If several Ingresses have the same setting, the oldest wins. A canary's settings are ignored.
func (b *builder) collectHostSettings(ingress *networkingv1.Ingress, o *options) {
	if o.nginx.Canary != nil {
		return
	}
	for _, host := range tlsHosts(ingress) {
		b.scope(host, ingress.Namespace).hasTLS = true
	}
	for _, rule := range ingress.Spec.Rules {
		host, problem := b.checkRuleHost(ingress, rule.Host)
		if problem != nil {
			continue
		}
		scope := b.scope(host, ingress.Namespace)
		if o.nginx.Host.Closed {
			scope.closedBy = cmp.Or(scope.closedBy, ingress)
		}
		scope.settings = mergeHostSettings(scope.settings, o.nginx.Host)
		for _, path := range pathsOf(rule) {
			if b.target.Frontend.IngressNginx && (o.nginx.Regex || o.nginx.Rewrites(path.Path)) {
				scope.allRegex = true
			}
		}
	}
}

// mergeHostSettings combines two sets of host settings. The client certificate rule, the ciphers and the headers each
// come from the first set if it has them, and otherwise from the second.
func mergeHostSettings(preferred, fallback annotations.HostSettings) annotations.HostSettings {
	merged := annotations.HostSettings{
		ClientCertificate: cmp.Or(preferred.ClientCertificate, fallback.ClientCertificate),
		Ciphers:           cmp.Or(preferred.Ciphers, fallback.Ciphers),
		Headers:           fallback.Headers,
	}
	if hasHeaders(preferred.Headers) {
		merged.Headers = preferred.Headers
	}
	return merged
}

func hasHeaders(headers routing.TemplatedHeaders) bool {
	return len(headers.Request)+len(headers.Response) > 0
}

// hasTLS reports whether a spec.tls covers a host, for the purpose of redirecting a namespace's routes to HTTPS.
// Only that namespace and the namespace of the host's oldest Ingress count. So a newer team cannot redirect other teams' routes.
func (b *builder) hasTLS(host, namespace string) bool {
	namespaces := []string{namespace}
	if first := b.firstOnHost[host]; first != nil {
		namespaces = append(namespaces, first.Namespace)
	}
	return slices.ContainsFunc(namespaces, func(namespace string) bool {
		exact := b.scopes[host][namespace]
		wildcard := b.scopes[routing.WildcardOver(host)][namespace]
		return exact != nil && exact.hasTLS || wildcard != nil && wildcard.hasTLS
	})
}
