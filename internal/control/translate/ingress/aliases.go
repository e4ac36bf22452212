package ingress

import (
	"slices"
	"strings"

	networkingv1 "k8s.io/api/networking/v1"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/routing"
)

// This file adds the extra host names that ingress-nginx's annotations ask for. A name in server-alias gets a copy of the
// routes that the namespace has on the original host. A name from from-to-www-redirect gets one redirect to the original
// host.

// alias is an extra name for one of an Ingress's hosts. It comes from server-alias or from from-to-www-redirect.
type alias struct {
	name, host string
	ingress    *networkingv1.Ingress
}

// addAliases adds the routes for an Ingress's server-alias and from-to-www-redirect, and returns the names that it has added.
// The names in server-alias belong to the first host on which the Ingress has a route.
func (b *builder) addAliases(ingress *networkingv1.Ingress, o *options) (added []alias) {
	if o.nginx.Aliases == nil && !o.nginx.RedirectWWW {
		return nil
	}
	unassigned := o.nginx.Aliases
	for _, host := range ruleHosts(ingress) {
		origins := b.routesOf(ingress, host)
		alreadyDone := slices.ContainsFunc(added, func(each alias) bool { return each.host == host })
		if len(origins) == 0 || alreadyDone {
			continue
		}
		for _, writtenName := range unassigned {
			if name, reserved := b.reserveAlias(ingress, writtenName, "server-alias"); reserved {
				b.copyRoutes(b.scope(host, ingress.Namespace), name)
				added = append(added, alias{name, host, ingress})
			}
		}
		unassigned = nil
		if !o.nginx.RedirectWWW {
			continue
		}
		if name, reserved := b.reserveAlias(ingress, toggleWWW(host), "from-to-www-redirect"); reserved {
			b.addHostRedirect(name, b.table.Routes[origins[0].key])
			added = append(added, alias{name, host, ingress})
		}
	}
	if len(unassigned) > 0 {
		b.report(ingress, fault.New(ReasonInvalidAnnotation, "server-alias is ignored, since the Ingress serves no named host").
			WithRemedy("give a rule a host, or remove server-alias"))
	}
	return added
}

// copyRoutes copies all of a scope's routes to another host, except for a passthrough.
func (b *builder) copyRoutes(from *hostScope, toHost string) {
	for _, origin := range from.routes {
		if origin.match.Type != routing.PathPassthrough {
			route := b.table.Routes[origin.key]
			route.Host = toHost
			b.table.Routes[route.Key()] = route
		}
	}
}

// addHostRedirect adds a route that redirects every request for fromHost to the same URL on another route's host.
func (b *builder) addHostRedirect(fromHost string, to routing.Route) {
	location := routing.Template{{Variable: routing.VarScheme}, {Text: "://" + to.Host}, {Variable: routing.VarURI}}
	route := routing.Route{
		Host:     fromHost,
		Path:     rootPrefix(),
		Source:   to.Source,
		Owner:    to.Owner,
		Backends: backendsIfUnprotected(to),
		Filters:  []routing.Filter{{Redirect: &routing.Redirect{Status: statusPermanentRedirect, Location: location}}},
	}
	b.table.Routes[route.Key()] = route
}

// toggleWWW removes "www." from a host that starts with it, and adds "www." to any other host.
func toggleWWW(host string) string {
	if bare, hadWWW := strings.CutPrefix(host, "www."); hadWWW {
		return bare
	}
	return "www." + host
}

// reserveAlias reserves an alias for an Ingress, and returns the alias in its normal form. It reports a fault if the
// alias is invalid, belongs to another namespace, or is routed by another Ingress. The fault's message names the given
// annotation.
func (b *builder) reserveAlias(ingress *networkingv1.Ingress, written, annotation string) (name string, reserved bool) {
	name, problem := parseHost(written)
	if problem == nil {
		problem = b.checkOwner(ingress, name)
	}
	if problem != nil {
		b.report(ingress, fault.New(problem.Reason, "%s: %w", annotation, problem))
		return "", false
	}
	first := b.firstOnHost[name]
	if first == nil {
		b.recordFirstOnHost(name, ingress)
		return name, true
	}
	// If the Ingress routes the name itself, the alias is not needed, and that is not a fault.
	if first != ingress {
		b.report(ingress, fault.New(ReasonHostConflict, "%s is ignored for host %s, which %s already routes",
			annotation, name, describeIngressTo(ingress.Namespace, first.Namespace, sourceOf(first))).
			WithRemedy("remove the host from this annotation, or from the Ingress that routes it"))
	}
	return "", false
}

// assignAliasCertificates gives each alias that has no certificate the certificate of its host.
// That certificate must cover the alias, and must come from the namespace of the alias's Ingress.
func (b *builder) assignAliasCertificates(aliases []alias) {
	for _, each := range aliases {
		_, aliasHasCertificate := b.hostCertificates[each.name]
		hostChoice, hostHasCertificate := b.hostCertificates[each.host]
		if aliasHasCertificate || !hostHasCertificate || hostChoice.secret.Namespace != each.ingress.Namespace {
			continue
		}
		if leaf := b.secrets.keyPair(hostChoice.secret).leaf; leaf != nil && leaf.VerifyHostname(each.name) == nil {
			b.hostCertificates[each.name] = hostChoice
		}
	}
}
