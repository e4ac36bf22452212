package ingress

import (
	"cmp"
	"slices"
	"strings"

	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/utils/ptr"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/routing"
)

// addCanaries joins each path to the same one of another Ingress in the namespace. A canary makes no route.
func (b *builder) addCanaries(ingress *networkingv1.Ingress, o *options) {
	for _, r := range rulesOf(ingress) {
		host, problem := b.ruleHost(ingress, r.Host)
		if problem != nil {
			b.report(ingress, problem)
			continue
		}
		for _, path := range pathsOf(r) {
			b.addCanary(ingress, o, host, path, false)
		}
		if fallback := ingress.Spec.DefaultBackend; fallback != nil {
			b.addCanary(ingress, o, host, networkingv1.HTTPIngressPath{Backend: *fallback}, true)
		}
	}
}

func (b *builder) addCanary(ingress *networkingv1.Ingress, o *options, host string, path networkingv1.HTTPIngressPath, fallback bool) {
	exact := func(p networkingv1.HTTPIngressPath) bool {
		return ptr.Deref(p.PathType, "") == networkingv1.PathTypeExact
	}
	rules := b.site(host, ingress.Namespace).rules
	i := slices.IndexFunc(rules, func(r rule) bool {
		return r.written.Backend.Service != nil && r.match.Type != routing.PathPassthrough && (r.match.Type == routing.PathFallback) == fallback &&
			cmp.Or(r.written.Path, "/") == cmp.Or(path.Path, "/") && exact(r.written) == exact(path)
	})
	if i < 0 {
		b.report(ingress, fault.New(ReasonOrphanCanary, "no Ingress in namespace %s serves path %.300q on host %q, so its canary gets no traffic",
			ingress.Namespace, path.Path, host).WithRemedy("give both the same host, path and path type"))
		return
	}
	main, route := rules[i], b.table.Routes[rules[i].key]
	if at := slices.IndexFunc(route.Filters, func(f routing.Filter) bool { return f.Canary != nil }); at >= 0 {
		b.report(ingress, fault.New(ReasonPathConflict, "path %.300q on host %q has the older canary %s", path.Path, host, route.Filters[at].Canary.Source).
			WithRemedy("remove one of the two"))
		return
	}
	closed := o.closed
	differences := o.nginx.Beside(&main.options.nginx)
	b.report(ingress, differences...)
	for _, p := range differences {
		closed = closed || p.Closes
	}
	for key, text := range ingress.Annotations {
		if strings.HasPrefix(key, berthv1.AnnotationPrefix) && key != berthv1.AnnotationShareHostsWith && text != main.ingress.Annotations[key] {
			closed = true
			b.report(ingress, fault.New(ReasonInvalidAnnotation, "annotation %.100q differs from that of %s, whose annotations a canary takes, so the "+
				"canary gets no traffic", key, route.Source).WithRemedy("set it there, or remove it").Closing())
		}
	}
	upstream := main.options.nginx.Upstream
	upstream.Balance, upstream.ClusterIP = o.nginx.Upstream.Balance, o.nginx.Upstream.ClusterIP
	// Named for both, since one canary may join Ingresses that speak differently.
	resolved := b.resolve(ingress.Namespace, path.Backend, requests)
	plain := resolved.name
	if resolved = b.vary(resolved, ingress, upstream); resolved.name != plain && resolved.name != "" {
		resolved.name += "@" + main.ingress.Name
	}
	b.report(ingress, resolved.problems...)
	if closed || resolved.name == "" || len(route.Backends) == 0 {
		return
	}
	canary := *o.nginx.Canary
	canary.Backend, canary.Source = resolved.name, sourceOf(ingress)
	canary.Sticky = !o.nginx.LegacyCanary && !main.options.nginx.LegacyCanary && slices.ContainsFunc(route.Filters, func(f routing.Filter) bool { return f.Affinity != nil })
	route.Filters = append(slices.Clip(route.Filters), routing.Filter{Canary: &canary})
	b.table.Routes[main.key], b.table.Backends[resolved.name] = route, resolved.backend
}
