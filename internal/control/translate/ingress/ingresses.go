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

// site is one namespace's part of a host. What ingress-nginx applies to a whole host, Berth applies to a site.
type site struct {
	annotations.Host
	// closedBy is the Ingress whose fault closes it.
	closedBy   *networkingv1.Ingress
	regex, tls bool
	rules      []rule
}

// rule is where a route of the table came from.
type rule struct {
	// key is the route's.
	key     string
	match   routing.PathMatch
	written networkingv1.HTTPIngressPath
	ingress *networkingv1.Ingress
	options *options
}

func (b *builder) site(host, namespace string) *site {
	if b.sites[host] == nil {
		b.sites[host] = map[string]*site{}
	}
	if b.sites[host][namespace] == nil {
		b.sites[host][namespace] = &site{}
	}
	return b.sites[host][namespace]
}

// addIngresses takes them oldest first. What annotations add comes after all rules, which outrank it.
func (b *builder) addIngresses(ingresses []*networkingv1.Ingress) {
	all := make([]*options, len(ingresses))
	for i, ingress := range ingresses {
		all[i] = b.readAnnotations(ingress)
		b.survey(ingress, all[i])
	}
	var terminating []int
	for i, ingress := range ingresses {
		switch {
		case all[i].passthrough:
			b.addPassthroughs(ingress, all[i])
		case all[i].nginx.Canary == nil:
			b.addRoutes(ingress, all[i])
			b.noteTLSHosts(ingress)
			terminating = append(terminating, i)
		}
	}
	for i, ingress := range ingresses {
		if all[i].nginx.Canary != nil {
			b.addCanaries(ingress, all[i])
		}
	}
	for _, i := range terminating {
		b.addRedirects(ingresses[i], all[i])
	}
	b.closeHosts()
	var others []otherName
	for _, i := range terminating {
		others = append(others, b.addOtherNames(ingresses[i], all[i])...)
	}
	for _, i := range terminating {
		b.addCertificates(ingresses[i])
	}
	b.certifyOtherNames(others)
}

func (b *builder) readAnnotations(ingress *networkingv1.Ingress) *options {
	port := httpsPort(b.target.Frontend)
	o, problems := readOptions(ingress.Annotations, port)
	b.report(ingress, problems...)
	c := annotations.Context{
		Namespace: ingress.Namespace, Name: ingress.Name, Compatible: b.target.Frontend.IngressNginx,
		Defaults: b.target.AnnotationDefaults, HTTPSPort: port, Objects: objects{b, ingress.Namespace},
	}
	if _, set := ingress.Annotations[berthv1.AnnotationTLSPassthrough]; set {
		c.Passthrough = new(o.passthrough)
	}
	o.nginx = annotations.Read(ingress.Annotations, c)
	b.report(ingress, o.nginx.Problems...)
	if o.nginx.Passthrough && !o.passthrough {
		a := &annotationReader{values: ingress.Annotations}
		checkPassthroughOptions(a, port)
		b.report(ingress, a.problems...)
		o.passthrough = true
	}
	if o.nginx.Regex && o.own.ReplacePrefix != nil {
		o.nginx.Regex, o.nginx.Paths = false, annotations.PathsInDoubt
		b.report(ingress, fault.New(ReasonInvalidAnnotation, "annotation use-regex is ignored: %s needs plain paths", berthv1.AnnotationReplacePrefix).
			WithRemedy("remove one of the two"))
	}
	o.closed = o.closed || o.nginx.Closed
	return &o
}

// survey notes what an Ingress asks of its sites. The oldest to ask for a thing wins.
func (b *builder) survey(ingress *networkingv1.Ingress, o *options) {
	if o.nginx.Canary != nil {
		return
	}
	for _, host := range tlsHosts(ingress) {
		b.site(host, ingress.Namespace).tls = true
	}
	asked := o.nginx.Host
	for _, rule := range ingress.Spec.Rules {
		host, problem := b.ruleHost(ingress, rule.Host)
		if problem != nil {
			continue
		}
		s := b.site(host, ingress.Namespace)
		if asked.Closed {
			s.closedBy = cmp.Or(s.closedBy, ingress)
		}
		s.ClientCertificate, s.Ciphers = cmp.Or(s.ClientCertificate, asked.ClientCertificate), cmp.Or(s.Ciphers, asked.Ciphers)
		if len(s.Headers.Request)+len(s.Headers.Response) == 0 {
			s.Headers = asked.Headers
		}
		for _, path := range pathsOf(rule) {
			s.regex = s.regex || b.target.Frontend.IngressNginx && (o.nginx.Regex || o.nginx.Rewrites(path.Path))
		}
	}
}

// listsTLS heeds the route's own namespace and the host's oldest, so that a newcomer cannot redirect others.
func (b *builder) listsTLS(host, namespace string) bool {
	namespaces := []string{namespace}
	if first := b.firstOnHost[host]; first != nil {
		namespaces = append(namespaces, first.Namespace)
	}
	return slices.ContainsFunc(namespaces, func(namespace string) bool {
		exact, wildcard := b.sites[host][namespace], b.sites[routing.WildcardOver(host)][namespace]
		return exact != nil && exact.tls || wildcard != nil && wildcard.tls
	})
}
