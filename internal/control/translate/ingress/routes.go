package ingress

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/routing"
)

// This file makes a route of each path of an Ingress, and reports conflicts. Ingresses are added from the oldest on, so
// the route that is in the table already wins.

// rulesOf returns an Ingress's rules. For an Ingress that has none, it returns one empty rule, which matches any host.
func rulesOf(ingress *networkingv1.Ingress) []networkingv1.IngressRule {
	if len(ingress.Spec.Rules) == 0 {
		return []networkingv1.IngressRule{{}}
	}
	return ingress.Spec.Rules
}

// addRoutes adds a route for each path of an Ingress. The Ingress's default backend becomes a fallback route on each of its hosts.
func (b *builder) addRoutes(ingress *networkingv1.Ingress, o *options) {
	rules := ingress.Spec.Rules
	defaultBackend := ingress.Spec.DefaultBackend
	if defaultBackend != nil {
		rules = rulesOf(ingress)
	}
	asksForRoutes := defaultBackend != nil
	for _, rule := range rules {
		paths := pathsOf(rule)
		asksForRoutes = asksForRoutes || len(paths) > 0
		host, problem := b.checkRuleHost(ingress, rule.Host)
		if problem != nil {
			b.report(ingress, problem)
			continue
		}
		b.reportIfTakenByGateway(ingress, host)
		route := routing.Route{Host: host, Source: sourceOf(ingress), Owner: ingress.Namespace}
		for _, path := range paths {
			b.addPath(ingress, route, path, o)
		}
		if defaultBackend != nil {
			route.Path = routing.PathMatch{Type: routing.PathFallback}
			b.addRoute(ingress, route, networkingv1.HTTPIngressPath{Backend: *defaultBackend}, o)
		}
	}
	if !asksForRoutes && len(ingress.Spec.TLS) == 0 {
		b.report(ingress, fault.New(ReasonNoRules, "the Ingress routes nothing").
			WithRemedy("add a path under spec.rules[].http.paths, or a spec.defaultBackend"))
	}
}

// addRoute gives a route its backend and filters, and adds it to the table. The Ingress is nil for the claim's default backend.
// If the table already has a route for the same host and path, that route stays, and the conflict is reported.
//
// A route whose backend or access rule has a fault is still added, and answers 503.
// Leaving it out would hand its requests to some other application.
func (b *builder) addRoute(ingress *networkingv1.Ingress, route routing.Route, path networkingv1.HTTPIngressPath, o *options) {
	backends := b.configureRoute(ingress, &route, path, o)

	key := route.Key()
	if winner, taken := b.table.Routes[key]; taken {
		// A default backend is added once for each rule, and other Ingresses on the host may have an equal one. Neither is a conflict.
		isRepeatedDefault := route.Path.Type == routing.PathFallback && (winner.Source == route.Source || servesAlike(route, winner))
		if !isRepeatedDefault {
			b.report(ingress, b.conflictFault(route, winner))
		}
		return
	}
	b.report(ingress, backends.main.problems...)
	if len(route.Backends) > 0 {
		b.table.Backends[backends.main.name] = backends.main.backend
	}
	for _, extra := range []namedBackend{backends.errorPages, backends.auth, backends.mirror} {
		b.report(ingress, extra.problems...)
		usesExtra := func(filter routing.Filter) bool { return filter.Backend() == extra.name }
		if extra.isUsable() && slices.ContainsFunc(route.Filters, usesExtra) {
			b.table.Backends[extra.name] = extra.backend
		}
	}
	b.table.Routes[key] = route
	if ingress == nil {
		return
	}
	scope := b.scope(route.Host, route.Owner)
	scope.routes = append(scope.routes, routeOrigin{key: key, match: route.Path, written: path, ingress: ingress, options: o})
	b.recordFirstOnHost(route.Host, ingress)
}

// servesAlike reports whether two routes are open, and have the same backends, filters and timeout.
func servesAlike(a, b routing.Route) bool {
	sameBackends := len(a.Backends) > 0 && reflect.DeepEqual(a.Backends, b.Backends)
	return sameBackends && reflect.DeepEqual(a.Filters, b.Filters) && a.IdleTimeout == b.IdleTimeout
}

// recordFirstOnHost records an Ingress as the oldest on a host, unless the host already has one.
func (b *builder) recordFirstOnHost(host string, ingress *networkingv1.Ingress) {
	if b.firstOnHost[host] == nil {
		b.firstOnHost[host] = ingress
	}
}

// conflictFault returns the fault of a route that is not served, because an earlier route has the same host and path.
func (b *builder) conflictFault(loser, winner routing.Route) *fault.Fault {
	where := describeHost(loser.Host)
	older := describeIngressTo(loser.Owner, winner.Owner, winner.Source)
	switch {
	case loser.Path.Type == routing.PathPassthrough && winner.Source == loser.Source:
		return fault.New(ReasonPassthroughConflict, "%s has TLS passthrough in two rules, and only the first rule is served", where).
			WithRemedy("remove the second rule")
	case loser.Path.Type == routing.PathPassthrough:
		return fault.New(ReasonPassthroughConflict, "%s has TLS passthrough in the older %s", where, older).
			WithRemedy("change the host, or remove the host from the older Ingress")
	case winner.Source == b.target.claimRef():
		return fault.New(ReasonDefaultBackendConflict,
			"this Ingress's default backend is ignored, since unknown hosts go to the spec.defaultBackend of %s", winner.Source).
			WithRemedy("remove the default backend from the Ingress or from the claim")
	case loser.Path.Type == routing.PathFallback:
		return fault.New(ReasonDefaultBackendConflict, "the default backend for %s comes from the older %s", where, older).
			WithRemedy("remove spec.defaultBackend from one of the Ingresses")
	}
	what := fmt.Sprintf("%s path %q on %s", loser.Path.Type, loser.Path.Value, where)
	if winner.Source == loser.Source {
		return fault.New(ReasonPathConflict, "%s is listed twice, and only the first entry is served", what).WithRemedy("remove the second entry")
	}
	return fault.New(ReasonPathConflict, "%s is served by the older %s", what, older).
		WithRemedy("change the host or path, or remove the path from the older Ingress")
}

// checkRuleHost returns a rule's host in its normal form. It returns a fault if the host is invalid, or the Ingress may not route it.
func (b *builder) checkRuleHost(ingress *networkingv1.Ingress, written string) (string, *fault.Fault) {
	if written != "" {
		host, problem := parseHost(written)
		if problem != nil {
			return "", problem
		}
		return host, b.checkOwner(ingress, host)
	}
	if ingress.Namespace != b.target.Claim.Namespace {
		return "", fault.New(ReasonHostRequired, "only the claim's own namespace may serve unknown hosts, "+
			"so a rule with no host, or a default backend with no rules, is ignored").
			WithRemedy("name a host in every entry of spec.rules")
	}
	return "", nil
}

// parseHost checks that a host is a DNS name or a wildcard. It returns the host in lower case, without a final dot.
func parseHost(written string) (string, *fault.Fault) {
	host := strings.TrimSuffix(strings.ToLower(written), ".")
	if len(validation.IsDNS1123Subdomain(strings.TrimPrefix(host, "*."))) > 0 {
		return "", fault.New(ReasonInvalidHost, "host %.300q is not a DNS name", written).
			WithRemedy("write it like shop.example.com or *.example.com, with no scheme or port")
	}
	return host, nil
}

// appendValidHosts appends each name in its normal form, and skips the names that are not valid hosts.
func appendValidHosts(hosts []string, names ...string) []string {
	for _, written := range names {
		if host, problem := parseHost(written); problem == nil {
			hosts = append(hosts, host)
		}
	}
	return hosts
}
