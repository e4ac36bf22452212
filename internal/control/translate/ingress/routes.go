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

// rulesOf gives an Ingress with no rules one for any host.
func rulesOf(ingress *networkingv1.Ingress) []networkingv1.IngressRule {
	if len(ingress.Spec.Rules) == 0 {
		return []networkingv1.IngressRule{{}}
	}
	return ingress.Spec.Rules
}

func (b *builder) addRoutes(ingress *networkingv1.Ingress, options *options) {
	rules, fallback := ingress.Spec.Rules, ingress.Spec.DefaultBackend
	if len(rules) == 0 && fallback != nil {
		rules = []networkingv1.IngressRule{{}}
	}
	asksForRoutes := fallback != nil
	for _, rule := range rules {
		paths := pathsOf(rule)
		asksForRoutes = asksForRoutes || len(paths) > 0
		host, problem := b.ruleHost(ingress, rule.Host)
		if problem != nil {
			b.report(ingress, problem)
			continue
		}
		b.reportTakenHost(ingress, host)
		route := routing.Route{Host: host, Source: sourceOf(ingress), Owner: ingress.Namespace}
		for _, path := range paths {
			b.addPath(ingress, route, path, options)
		}
		if fallback != nil {
			route.Path = routing.PathMatch{Type: routing.PathFallback}
			b.addRoute(ingress, route, networkingv1.HTTPIngressPath{Backend: *fallback}, options)
		}
	}
	if !asksForRoutes && len(ingress.Spec.TLS) == 0 {
		b.report(ingress, fault.New(ReasonNoRules, "the Ingress routes nothing").WithRemedy("add a path under spec.rules[].http.paths, or a spec.defaultBackend"))
	}
}

// addRoute keeps a route whose backend or access rule is at fault. It then answers
// 503, where leaving it out would hand its requests to some other application.
func (b *builder) addRoute(ingress *networkingv1.Ingress, route routing.Route, path networkingv1.HTTPIngressPath, options *options) {
	carried := requests
	if route.Path.Type == routing.PathPassthrough {
		carried = tcpStreams
	}
	resolved, helpers := b.equip(ingress, &route, path, carried, options)

	key := route.Key()
	if winner, taken := b.table.Routes[key]; taken {
		alike := len(route.Backends) > 0 && reflect.DeepEqual(winner.Backends, route.Backends) &&
			reflect.DeepEqual(winner.Filters, route.Filters) && winner.IdleTimeout == route.IdleTimeout
		// An Ingress's default backend comes here once for each rule, and may be shared by its neighbours.
		if route.Path.Type == routing.PathFallback && (alike || winner.Source == route.Source) {
			return
		}
		b.report(ingress, b.conflict(route, winner))
		return
	}
	b.report(ingress, resolved.problems...)
	if len(route.Backends) > 0 {
		b.table.Backends[resolved.name] = resolved.backend
	}
	for _, helper := range helpers {
		b.report(ingress, helper.problems...)
		if helper.name != "" && slices.ContainsFunc(route.Filters, func(f routing.Filter) bool { return f.Backend() == helper.name }) {
			b.table.Backends[helper.name] = helper.backend
		}
	}
	b.table.Routes[key] = route
	if ingress == nil {
		return
	}
	site := b.site(route.Host, route.Owner)
	site.rules = append(site.rules, rule{key: key, match: route.Path, written: path, ingress: ingress, options: options})
	b.occupy(route.Host, ingress)
}

func (b *builder) occupy(host string, ingress *networkingv1.Ingress) {
	if b.firstOnHost[host] == nil {
		b.firstOnHost[host] = ingress
	}
}

func (b *builder) conflict(loser, winner routing.Route) *fault.Fault {
	where, older := describeHost(loser.Host), sourceFor(loser.Owner, winner.Owner, winner.Source)
	switch {
	case loser.Path.Type == routing.PathPassthrough && winner.Source == loser.Source:
		return fault.New(ReasonPassthroughConflict, "%s is passed through twice, and the first is served", where).WithRemedy("remove the other")
	case loser.Path.Type == routing.PathPassthrough:
		return fault.New(ReasonPassthroughConflict, "%s is passed through by the older %s", where, older).WithRemedy("change the host, or remove it there")
	case winner.Source == b.target.source():
		return fault.New(ReasonDefaultBackendConflict, "unknown hosts go to the spec.defaultBackend of %s, not to this Ingress's", winner.Source).
			WithRemedy("remove one of the two")
	case loser.Path.Type == routing.PathFallback:
		return fault.New(ReasonDefaultBackendConflict, "the default backend for %s is that of the older %s", where, older).
			WithRemedy("remove spec.defaultBackend from one of the two")
	}
	what := fmt.Sprintf("%s path %q on %s", loser.Path.Type, loser.Path.Value, where)
	if winner.Source == loser.Source {
		return fault.New(ReasonPathConflict, "%s is listed twice, and the first is served", what).WithRemedy("remove the other")
	}
	return fault.New(ReasonPathConflict, "%s is served by the older %s", what, older).WithRemedy("change the host or path, or remove it there")
}

// ruleHost is the host of a rule, if the Ingress may route it.
func (b *builder) ruleHost(ingress *networkingv1.Ingress, written string) (string, *fault.Fault) {
	if written != "" {
		host, problem := parseHost(written)
		if problem != nil {
			return "", problem
		}
		return host, b.checkOwner(ingress, host)
	}
	if ingress.Namespace != b.target.Claim.Namespace {
		return "", fault.New(ReasonHostRequired, "only the claim's own namespace may serve unknown hosts, so a rule with no host, or a default backend with no "+
			"rules, is ignored").WithRemedy("name a host in every entry of spec.rules")
	}
	return "", nil
}

func parseHost(written string) (string, *fault.Fault) {
	host := strings.TrimSuffix(strings.ToLower(written), ".")
	if len(validation.IsDNS1123Subdomain(strings.TrimPrefix(host, "*."))) > 0 {
		return "", fault.New(ReasonInvalidHost, "host %.300q is not a DNS name", written).
			WithRemedy("write it like shop.example.com or *.example.com, with no scheme or port")
	}
	return host, nil
}

// appendHosts adds those of the names that are valid.
func appendHosts(hosts []string, names ...string) []string {
	for _, written := range names {
		if host, problem := parseHost(written); problem == nil {
			hosts = append(hosts, host)
		}
	}
	return hosts
}
