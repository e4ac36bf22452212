package migrate

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	networkingv1 "k8s.io/api/networking/v1"

	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/control/translate/annotations"
	"github.com/berth-lb/berth/internal/control/translate/ingress"
	"github.com/berth-lb/berth/internal/routing"
)

// This file finds what would change for an Ingress although Berth can serve it with no fault. "The controller" is
// ingress-nginx. Each difference is a finding, whose outcome is Different or Blocked.

// oneSidedDifferences finds where only one of Berth and the controller would act on the Ingress or on one of its
// annotations. Berth reports no fault for these cases, because the Ingress itself is valid.
func (t *takeover) oneSidedDifferences(each *networkingv1.Ingress) []Finding {
	var findings []Finding
	c := t.Controller
	class := ingress.ClassOf(each)
	switch {
	case class == "" && !c.isEnabled(ArgWithoutClass):
		findings = append(findings, findingf(Blocked, "NewlyServed",
			"this Ingress names no class, so the controller ignores it, "+
				"but the claim would serve it as the default class; delete the Ingress, or accept that with --%s",
			ArgWithoutClass))
	case class != "" && each.Spec.IngressClassName == nil && class != c.annotatedClass():
		findings = append(findings, findingf(Blocked, "NewlyServed",
			"it is annotated with class %s, but the controller's --ingress-class is %s, so only the claim would serve it; "+
				"delete the Ingress, or set its ingressClassName", class, c.annotatedClass()))
	}
	prefix := strings.TrimSuffix(cmp.Or(c.Arguments[ArgPrefix], annotations.Prefix), "/") + "/"
	for _, key := range slices.Sorted(maps.Keys(each.Annotations)) {
		name, controllerReads := strings.CutPrefix(key, prefix)
		berthReads := hasPrefix(key, annotations.Prefix, annotations.OldPrefix, "berth.dev/")
		switch {
		case controllerReads && !berthReads:
			if each.Annotations[annotations.Prefix+name] != each.Annotations[key] {
				findings = append(findings, findingf(Blocked, "AnnotationPrefix", "Berth does not read %s; add it as %s%s",
					key, annotations.Prefix, name))
			}
		case berthReads && !controllerReads:
			_, name, _ = strings.Cut(key, "/")
			if each.Annotations[prefix+name] != each.Annotations[key] {
				findings = append(findings, findingf(Different, "AnnotationWasOff",
					"the controller ignores %s, since it reads only %s, but Berth applies it; remove the annotation to keep the old behaviour",
					key, prefix))
			}
		case !controllerReads: // Neither reads the annotation. In the cases below, both do.
		case name == "ssl-passthrough" && isTrue(each.Annotations[key]) && !c.isEnabled(ArgPassthrough):
			findings = append(findings, findingf(Different, "PassthroughWasOff",
				"the controller terminates TLS itself, since it lacks --%s, but Berth would pass TLS through; "+
					"remove %s to keep the old behaviour", ArgPassthrough, key))
		case strings.HasSuffix(name, "-snippet") && !isTrue(t.setting("allow-snippet-annotations")):
			findings = append(findings, findingf(Different, "AnnotationWasOff",
				"without allow-snippet-annotations, a controller of release 1.9 or later does not run %s, but Berth reads it; "+
					"remove the annotation to keep the old behaviour", key))
		}
	}
	return findings
}

// hostIndex lists the Ingresses and the routes of each host.
type hostIndex struct {
	ingresses map[string][]*networkingv1.Ingress
	routes    map[string][]routing.Route
}

func indexHosts(ingresses []*networkingv1.Ingress, table *routing.Table) hostIndex {
	h := hostIndex{ingresses: map[string][]*networkingv1.Ingress{}, routes: map[string][]routing.Route{}}
	for _, each := range ingresses {
		for _, rule := range each.Spec.Rules {
			h.ingresses[rule.Host] = append(h.ingresses[rule.Host], each)
		}
	}
	if table != nil {
		for _, key := range slices.Sorted(maps.Keys(table.Routes)) {
			route := table.Routes[key]
			h.routes[route.Host] = append(h.routes[route.Host], route)
		}
	}
	return h
}

// differences finds how an Ingress is affected by other Ingresses on its hosts. The controller applies some
// annotations to a whole host, but Berth applies them only within the namespace that sets them.
func (h hostIndex) differences(each *networkingv1.Ingress) []Finding {
	var findings []Finding
	for _, rule := range each.Spec.Rules {
		ownRoutes := slices.DeleteFunc(slices.Clone(h.routes[rule.Host]), func(route routing.Route) bool {
			return route.Source != objectref.Of(objectref.Ingress, each) || route.Path.Type == routing.PathPassthrough
		})
		if len(ownRoutes) == 0 {
			continue
		}
		// Only a literal path other than / could match differently as a regular expression.
		hasLiteralPath := slices.ContainsFunc(ownRoutes, func(route routing.Route) bool {
			return route.Path.Type != routing.PathRegex && route.Path.Type != routing.PathFallback && route.Path.Value != "/"
		})
		servesWithoutCertificate := slices.ContainsFunc(ownRoutes, func(route routing.Route) bool {
			checksCertificate := func(filter routing.Filter) bool { return filter.ClientCertificate != nil }
			return len(route.Backends) > 0 && !slices.ContainsFunc(route.Filters, checksCertificate)
		})
		for _, other := range h.ingresses[rule.Host] {
			if other.Namespace == each.Namespace {
				continue
			}
			if servesWithoutCertificate && other.Annotations[annotations.Prefix+"auth-tls-secret"] != "" {
				findings = append(findings, findingf(Blocked, "SharedHost",
					"the controller asks all clients of %s for a certificate, because of Ingress %s, "+
						"but Berth applies that only in the other Ingress's namespace; add auth-tls-secret to this Ingress",
					rule.Host, nameOf(other)))
			}
			for _, name := range []string{"server-alias", "server-snippet", "ssl-ciphers"} {
				value := other.Annotations[annotations.Prefix+name]
				if value == "" || value == each.Annotations[annotations.Prefix+name] {
					continue
				}
				// If the snippet closes the other Ingress's routes, it may be an access rule that protects this Ingress too.
				outcome := Different
				if name == "server-snippet" && h.isClosed(rule.Host, other) {
					outcome = Blocked
				}
				findings = append(findings, findingf(outcome, "SharedHost",
					"the controller applies %s of Ingress %s to all of %s, but Berth applies it only in that Ingress's namespace; "+
						"give this Ingress the same setting", name, nameOf(other), rule.Host))
			}
			otherUsesRegex := isTrue(other.Annotations[annotations.Prefix+"use-regex"]) ||
				other.Annotations[annotations.Prefix+"rewrite-target"] != ""
			if hasLiteralPath && otherUsesRegex {
				findings = append(findings, findingf(Different, "SharedHost",
					"the controller treats every path of %s as a regular expression, because of Ingress %s, "+
						"but Berth applies that only in the other Ingress's namespace; add use-regex to this Ingress",
					rule.Host, nameOf(other)))
			}
		}
		if source := h.fallsThroughTo(rule.Host); source != "" {
			findings = append(findings, findingf(Different, "FallsThrough",
				"a request for %s that matches none of this Ingress's paths may go to %s, whereas the controller uses the default backend; "+
					"add the path / to prevent that", rule.Host, source))
		}
	}
	return findings
}

// crossNamespaceCanary returns a finding if the Ingress is a canary whose main Ingress may be in another
// namespace. The controller pairs such Ingresses, and Berth does not.
func (h hostIndex) crossNamespaceCanary(each *networkingv1.Ingress, faults []Finding) []Finding {
	if !slices.ContainsFunc(faults, func(fault Finding) bool { return fault.Reason == ingress.ReasonOrphanCanary }) {
		return nil
	}
	for _, rule := range each.Spec.Rules {
		for _, other := range h.ingresses[rule.Host] {
			if other.Namespace != each.Namespace && !isTrue(other.Annotations[annotations.Prefix+"canary"]) {
				return []Finding{
					findingf(Blocked, "SharedHost",
						"the controller may join this canary to Ingress %s, but Berth joins only Ingresses of one namespace; "+
							"move the canary to that Ingress's namespace", nameOf(other)),
				}
			}
		}
	}
	return nil
}

// isClosed reports whether all of the Ingress's routes on the host are closed.
func (h hostIndex) isClosed(host string, each *networkingv1.Ingress) bool {
	return !slices.ContainsFunc(h.routes[host], func(route routing.Route) bool {
		return route.Source == objectref.Of(objectref.Ingress, each) && !route.IsClosed()
	})
}

// fallsThroughTo names the Ingress whose wildcard or hostless rule gets the requests that match no path of the
// host. It returns "" if there is none.
func (h hostIndex) fallsThroughTo(host string) string {
	ownRoutes := h.routes[host]
	// Nothing falls through if the host has a route for every path. These are the usual ways to write that route.
	if host == "" || slices.ContainsFunc(ownRoutes, func(route routing.Route) bool {
		return route.Path.Type != routing.PathExact && slices.Contains([]string{"/", "/.*", "/(.*)", "/?(.*)"}, route.Path.Value)
	}) {
		return ""
	}
	_, parent, _ := strings.Cut(host, ".")
	for _, route := range slices.Concat(h.routes["*."+parent], h.routes[""]) {
		sameTeam := slices.ContainsFunc(ownRoutes, func(other routing.Route) bool { return other.Owner == route.Owner })
		hasOtherTeamsDefault := slices.ContainsFunc(ownRoutes, func(other routing.Route) bool {
			return other.Path.Type == routing.PathFallback && other.Owner != route.Owner
		})
		isPathRule := route.Path.Type != routing.PathFallback && route.Path.Type != routing.PathPassthrough
		// A wildcard rule can get the host's requests only if its namespace routes the host too. No wider rule gets them
		// if the host has a default backend of another namespace.
		mayServeHost := !hasOtherTeamsDefault && (route.Host == "" || sameTeam)
		if route.Host != host && isPathRule && mayServeHost {
			return route.Source.String()
		}
	}
	return ""
}
