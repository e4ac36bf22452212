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

// A canary is an Ingress with ingress-nginx's canary annotation. It takes a share of the requests of another Ingress, the
// main Ingress. This file adds the canary to the main Ingress's routes, as a filter.

// addCanaries attaches each path of a canary Ingress to the route for the same host and path in the same namespace.
// The Ingress that made that route is the main Ingress. A canary makes no route of its own.
func (b *builder) addCanaries(ingress *networkingv1.Ingress, o *options) {
	for _, rule := range rulesOf(ingress) {
		host, problem := b.checkRuleHost(ingress, rule.Host)
		if problem != nil {
			b.report(ingress, problem)
			continue
		}
		for _, path := range pathsOf(rule) {
			b.addCanary(ingress, o, host, path, false)
		}
		if defaultBackend := ingress.Spec.DefaultBackend; defaultBackend != nil {
			b.addCanary(ingress, o, host, networkingv1.HTTPIngressPath{Backend: *defaultBackend}, true)
		}
	}
}

// addCanary adds a canary filter to the main route of one path. isDefault is true if the path is the canary's default backend.
func (b *builder) addCanary(ingress *networkingv1.Ingress, o *options, host string, path networkingv1.HTTPIngressPath, isDefault bool) {
	main, found := b.findMainRoute(ingress.Namespace, host, path, isDefault)
	if !found {
		b.report(ingress, fault.New(ReasonOrphanCanary,
			"no Ingress in namespace %s serves path %.300q on host %q, so its canary gets no traffic", ingress.Namespace, path.Path, host).
			WithRemedy("give the canary the same host, path and path type as its main Ingress"))
		return
	}
	route := b.table.Routes[main.key]
	if i := slices.IndexFunc(route.Filters, func(f routing.Filter) bool { return f.Canary != nil }); i >= 0 {
		b.report(ingress, fault.New(ReasonPathConflict, "path %.300q on host %q already has the older canary %s",
			path.Path, host, route.Filters[i].Canary.Source).WithRemedy("remove one of the canaries"))
		return
	}
	mayServe := b.checkCanaryAnnotations(ingress, o, main)

	// The canary's backend uses the main Ingress's settings, except for how it is balanced.
	settings := main.options.nginx.Backend
	settings.Balance = o.nginx.Backend.Balance
	settings.UseClusterIP = o.nginx.Backend.UseClusterIP
	unannotated := b.resolveBackend(ingress.Namespace, path.Backend, httpTraffic)
	resolved := b.applyBackendSettings(unannotated, ingress, settings)
	if resolved.isUsable() && resolved.name != unannotated.name {
		// One canary may join several main Ingresses that have different settings, so the backend's name includes both Ingresses.
		resolved.name += "@" + main.ingress.Name
	}
	b.report(ingress, resolved.problems...)
	// A main route with no backend is closed, and a canary must not reopen it.
	if !mayServe || !resolved.isUsable() || len(route.Backends) == 0 {
		return
	}

	canary := *o.nginx.Canary
	canary.Backend = resolved.name
	canary.Source = sourceOf(ingress)
	hasAffinity := slices.ContainsFunc(route.Filters, func(f routing.Filter) bool { return f.Affinity != nil })
	// With an affinity cookie, a client stays on the canary or off it, unless either Ingress asks for the legacy
	// behavior.
	canary.Sticky = hasAffinity && !o.nginx.LegacyCanary && !main.options.nginx.LegacyCanary
	route.Filters = append(slices.Clip(route.Filters), routing.Filter{Canary: &canary})
	b.table.Routes[main.key] = route
	b.table.Backends[resolved.name] = resolved.backend
}

// findMainRoute finds the route that a canary's path joins. Both must have the same written path, and both or neither must be Exact.
func (b *builder) findMainRoute(namespace, host string, path networkingv1.HTTPIngressPath, isDefault bool) (routeOrigin, bool) {
	isExact := func(path networkingv1.HTTPIngressPath) bool {
		return ptr.Deref(path.PathType, "") == networkingv1.PathTypeExact
	}
	for _, origin := range b.scope(host, namespace).routes {
		forwardsRequests := origin.written.Backend.Service != nil && origin.match.Type != routing.PathPassthrough
		sameKind := (origin.match.Type == routing.PathFallback) == isDefault
		samePath := cmp.Or(origin.written.Path, "/") == cmp.Or(path.Path, "/") && isExact(origin.written) == isExact(path)
		if forwardsRequests && sameKind && samePath {
			return origin, true
		}
	}
	return routeOrigin{}, false
}

// checkCanaryAnnotations records a fault for each annotation in which a canary differs from its main Ingress.
// It reports whether the canary may get traffic. The canary gets none if an access rule or a berth.dev annotation differs,
// because only the main Ingress's annotations would be applied.
func (b *builder) checkCanaryAnnotations(canary *networkingv1.Ingress, o *options, main routeOrigin) (mayServe bool) {
	differences := o.nginx.CheckCanary(&main.options.nginx)
	b.report(canary, differences...)
	mayServe = !o.closed && !slices.ContainsFunc(differences, closesRoute)
	for key, text := range canary.Annotations {
		mustMatch := strings.HasPrefix(key, berthv1.AnnotationPrefix) && key != berthv1.AnnotationShareHostsWith
		if mustMatch && text != main.ingress.Annotations[key] {
			mayServe = false
			b.report(canary, fault.New(ReasonInvalidAnnotation,
				"annotation %.100q has another value on the main %s, so this canary gets no traffic",
				key, b.table.Routes[main.key].Source).
				WithRemedy("set the same value on the main Ingress, or remove the annotation from the canary").Closing())
		}
	}
	return mayServe
}
