package ingress

import (
	"slices"
	"strings"

	networkingv1 "k8s.io/api/networking/v1"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/routing"
)

// otherName is an alias of a host, or its name with or without "www.".
type otherName struct {
	name, host string
	ingress    *networkingv1.Ingress
}

func (b *builder) addOtherNames(ingress *networkingv1.Ingress, o *options) (added []otherName) {
	if o.nginx.Aliases == nil && !o.nginx.FromWWW {
		return nil
	}
	aliases := o.nginx.Aliases
	for _, host := range ruleHosts(ingress) {
		own := b.ownRules(ingress, host)
		if len(own) == 0 || slices.ContainsFunc(added, func(n otherName) bool { return n.host == host }) {
			continue
		}
		for _, written := range aliases {
			if alias, free := b.takeName(ingress, written, "server-alias"); free {
				for _, r := range b.site(host, ingress.Namespace).rules {
					if route := b.table.Routes[r.key]; r.match.Type != routing.PathPassthrough {
						route.Host = alias
						b.table.Routes[route.Key()] = route
					}
				}
				added = append(added, otherName{alias, host, ingress})
			}
		}
		aliases = nil // They are the first host's.
		if !o.nginx.FromWWW {
			continue
		}
		if name, free := b.takeName(ingress, otherOfWWW(host), "from-to-www-redirect"); free {
			to := routing.Template{{Variable: routing.VarScheme}, {Text: "://" + host}, {Variable: routing.VarURI}}
			like := b.table.Routes[own[0].key]
			route := routing.Route{Host: name, Path: routing.PathMatch{Type: routing.PathPrefix, Value: "/"}, Source: like.Source, Owner: like.Owner, Backends: unguarded(like),
				Filters: []routing.Filter{{Redirect: &routing.Redirect{Status: permanentRedirect, Location: to}}}}
			b.table.Routes[route.Key()] = route
			added = append(added, otherName{name, host, ingress})
		}
	}
	if len(aliases) > 0 {
		b.report(ingress, fault.New(ReasonInvalidAnnotation, "server-alias is ignored, since the Ingress serves no named host").
			WithRemedy("give a rule a host, or remove it"))
	}
	return added
}

// otherOfWWW adds "www." to a host, or removes it.
func otherOfWWW(host string) string {
	if bare, had := strings.CutPrefix(host, "www."); had {
		return bare
	}
	return "www." + host
}

// takeName gives an Ingress a name that it may route and that no rule has.
func (b *builder) takeName(ingress *networkingv1.Ingress, written, annotation string) (string, bool) {
	name, problem := parseHost(written)
	if problem == nil {
		problem = b.checkOwner(ingress, name)
	}
	if problem != nil {
		b.report(ingress, fault.New(problem.Reason, "%s: %w", annotation, problem))
		return "", false
	}
	rival := b.firstOnHost[name]
	switch {
	case rival == nil:
		b.occupy(name, ingress)
		return name, true
	case rival != ingress:
		b.report(ingress, fault.New(ReasonHostConflict, "%s is ignored for host %s, which %s has",
			annotation, name, sourceFor(ingress.Namespace, rival.Namespace, sourceOf(rival))).WithRemedy("remove one of the two"))
	}
	return "", false
}

// certifyOtherNames serves a host's certificate for those of its other names that it covers.
func (b *builder) certifyOtherNames(names []otherName) {
	for _, n := range names {
		own, certified := b.certified[n.host]
		if _, taken := b.certified[n.name]; taken || !certified || own.secret.Namespace != n.ingress.Namespace {
			continue
		}
		if leaf := b.secrets.pair(own.secret).leaf; leaf != nil && leaf.VerifyHostname(n.name) == nil {
			b.certified[n.name] = own
		}
	}
}
