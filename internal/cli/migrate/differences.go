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

// unread finds what only one of the two acts on, which is no fault of the Ingress.
func (t *takeover) unread(each *networkingv1.Ingress) []Finding {
	var findings []Finding
	c := t.Controller
	switch class := ingress.ClassOf(each); {
	case class == "" && !c.has(ArgWithoutClass):
		findings = append(findings, findingf(Blocked, "NewlyServed", "it names no class, so the controller ignores it, but the claim takes the default class's place and would publish it; delete it, or accept that with --%s", ArgWithoutClass))
	case class != "" && each.Spec.IngressClassName == nil && class != c.annotatedClass():
		findings = append(findings, findingf(Blocked, "NewlyServed", "it is annotated with class %s, but the controller's --ingress-class is %s, so only the claim would publish it; delete it, or give it ingressClassName", class, c.annotatedClass()))
	}
	prefix := strings.TrimSuffix(cmp.Or(c.Arguments[ArgPrefix], annotations.Prefix), "/") + "/"
	for _, key := range slices.Sorted(maps.Keys(each.Annotations)) {
		name, controllerReads := strings.CutPrefix(key, prefix)
		switch berthReads := hasPrefix(key, annotations.Prefix, annotations.OldPrefix, "berth.dev/"); {
		case controllerReads && !berthReads:
			if each.Annotations[annotations.Prefix+name] != each.Annotations[key] {
				findings = append(findings, findingf(Blocked, "AnnotationPrefix", "Berth does not read %s; add it as %s%s", key, annotations.Prefix, name))
			}
		case berthReads && !controllerReads:
			if _, name, _ = strings.Cut(key, "/"); each.Annotations[prefix+name] != each.Annotations[key] {
				findings = append(findings, findingf(Different, "AnnotationWasOff", "the controller ignores %s, since it reads only %s, but Berth does not; remove it to keep things as they are", key, prefix))
			}
		case !controllerReads:
		case name == "ssl-passthrough" && isTrue(each.Annotations[key]) && !c.has(ArgPassthrough):
			findings = append(findings, findingf(Different, "PassthroughWasOff", "the controller ends TLS itself, since it lacks --%s, but Berth passes it through; remove %s to keep things as they are", ArgPassthrough, key))
		case strings.HasSuffix(name, "-snippet") && !isTrue(t.setting("allow-snippet-annotations")):
			findings = append(findings, findingf(Different, "AnnotationWasOff", "without allow-snippet-annotations, a controller of release 1.9 or later does not run %s, but Berth reads it; remove it to keep things as they are", key))
		}
	}
	return findings
}

// hostIndex has the Ingresses and the routes of each host.
type hostIndex struct {
	ingresses map[string][]*networkingv1.Ingress
	routes    map[string][]routing.Route
}

func indexHosts(ingresses []*networkingv1.Ingress, table *routing.Table) hostIndex {
	h := hostIndex{map[string][]*networkingv1.Ingress{}, map[string][]routing.Route{}}
	for _, each := range ingresses {
		for _, rule := range each.Spec.Rules {
			h.ingresses[rule.Host] = append(h.ingresses[rule.Host], each)
		}
	}
	if table != nil {
		for _, key := range slices.Sorted(maps.Keys(table.Routes)) {
			h.routes[table.Routes[key].Host] = append(h.routes[table.Routes[key].Host], table.Routes[key])
		}
	}
	return h
}

// differences compares the routes with what the controller does to a whole host, whichever namespace asks.
func (h hostIndex) differences(each *networkingv1.Ingress) []Finding {
	var findings []Finding
	for _, rule := range each.Spec.Rules {
		own := slices.DeleteFunc(slices.Clone(h.routes[rule.Host]), func(route routing.Route) bool {
			return route.Source != objectref.Of(objectref.Ingress, each) || route.Path.Type == routing.PathPassthrough
		})
		if len(own) == 0 {
			continue
		}
		literal := slices.ContainsFunc(own, func(route routing.Route) bool {
			return route.Path.Type != routing.PathRegex && route.Path.Type != routing.PathFallback && route.Path.Value != "/"
		})
		open := slices.ContainsFunc(own, func(route routing.Route) bool {
			return len(route.Backends) > 0 && !slices.ContainsFunc(route.Filters, func(filter routing.Filter) bool { return filter.ClientCertificate != nil })
		})
		for _, other := range h.ingresses[rule.Host] {
			if other.Namespace == each.Namespace {
				continue
			}
			if open && other.Annotations[annotations.Prefix+"auth-tls-secret"] != "" {
				findings = append(findings, findingf(Blocked, "SharedHost", "the controller asks all clients of %s for a certificate, because of Ingress %s, but Berth keeps that to its namespace; add auth-tls-secret here", rule.Host, nameOf(other)))
			}
			for _, name := range []string{"server-alias", "server-snippet", "ssl-ciphers"} {
				if other.Annotations[annotations.Prefix+name] == "" || other.Annotations[annotations.Prefix+name] == each.Annotations[annotations.Prefix+name] {
					continue
				}
				// A snippet that closes its own routes may be what guards these.
				verdict := Different
				if name == "server-snippet" && h.isClosed(rule.Host, other) {
					verdict = Blocked
				}
				findings = append(findings, findingf(verdict, "SharedHost", "the controller applies %s of Ingress %s to all of %s, but Berth keeps it to that namespace; do here what it does", name, nameOf(other), rule.Host))
			}
			if literal && (isTrue(other.Annotations[annotations.Prefix+"use-regex"]) || other.Annotations[annotations.Prefix+"rewrite-target"] != "") {
				findings = append(findings, findingf(Different, "SharedHost", "the controller takes every path of %s for a regular expression, because of Ingress %s, but Berth keeps that to its namespace; add use-regex here to keep it", rule.Host, nameOf(other)))
			}
		}
		if source := h.fallsThroughTo(rule.Host); source != "" {
			findings = append(findings, findingf(Different, "FallsThrough", "a request for %s that matches none of its paths may go to %s, where the controller uses the default backend; add the path / to keep it from that", rule.Host, source))
		}
	}
	return findings
}

// strandedCanary finds a canary that the controller joins to an Ingress of another namespace.
func (h hostIndex) strandedCanary(each *networkingv1.Ingress, faults []Finding) []Finding {
	if !slices.ContainsFunc(faults, func(fault Finding) bool { return fault.Reason == ingress.ReasonOrphanCanary }) {
		return nil
	}
	for _, rule := range each.Spec.Rules {
		for _, other := range h.ingresses[rule.Host] {
			if other.Namespace != each.Namespace && !isTrue(other.Annotations[annotations.Prefix+"canary"]) {
				return []Finding{findingf(Blocked, "SharedHost", "the controller may join this canary to Ingress %s, but Berth keeps canaries to their namespace; move it there", nameOf(other))}
			}
		}
	}
	return nil
}

func (h hostIndex) isClosed(host string, each *networkingv1.Ingress) bool {
	return !slices.ContainsFunc(h.routes[host], func(route routing.Route) bool {
		return route.Source == objectref.Of(objectref.Ingress, each) && !route.Shut()
	})
}

// fallsThroughTo names a wildcard or hostless rule that gets what a host's own rules leave.
func (h hostIndex) fallsThroughTo(host string) string {
	own := h.routes[host]
	if host == "" || slices.ContainsFunc(own, func(route routing.Route) bool {
		return route.Path.Type != routing.PathExact && slices.Contains([]string{"/", "/.*", "/(.*)", "/?(.*)"}, route.Path.Value)
	}) {
		return ""
	}
	_, parent, _ := strings.Cut(host, ".")
	for _, route := range slices.Concat(h.routes["*."+parent], h.routes[""]) {
		sameTeam := slices.ContainsFunc(own, func(other routing.Route) bool { return other.Owner == route.Owner })
		shielded := slices.ContainsFunc(own, func(other routing.Route) bool {
			return other.Path.Type == routing.PathFallback && other.Owner != route.Owner
		})
		if route.Host != host && route.Path.Type != routing.PathFallback && route.Path.Type != routing.PathPassthrough && !shielded && (route.Host == "" || sameTeam) {
			return route.Source.String()
		}
	}
	return ""
}
