package ingress

import (
	"net/url"
	"slices"
	"strings"

	networkingv1 "k8s.io/api/networking/v1"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/control/translate/annotations"
	"github.com/berth-lb/berth/internal/routing"
)

const movedPermanently, permanentRedirect = 301, 308

// redirecting is a route that only redirects, behind the address rules, client certificate and HTTPS redirect of another.
func redirecting(like routing.Route, path routing.PathMatch, to *routing.Redirect) routing.Route {
	route := routing.Route{Host: like.Host, Path: path, Source: like.Source, Owner: like.Owner, Backends: unguarded(like)}
	if len(like.Backends)+len(like.Filters) == 0 {
		return route // It is closed.
	}
	for _, f := range like.Filters {
		if f.SourceRanges != nil || f.DenyRanges != nil || f.ClientCertificate != nil || f.Redirect != nil && f.Redirect.OnlyPlain {
			route.Filters = append(route.Filters, f)
		}
	}
	route.Filters = append(route.Filters, routing.Filter{Redirect: to})
	return route
}

// unguarded is a route's backends, for one that only redirects, unless that would leave them without a guard.
func unguarded(route routing.Route) []routing.WeightedBackend {
	if slices.ContainsFunc(route.Filters, routing.Filter.Guards) {
		return nil
	}
	return route.Backends
}

// ownRules are an Ingress's routes on a host, but for a solver's.
func (b *builder) ownRules(ingress *networkingv1.Ingress, host string) (own []rule) {
	for _, r := range b.site(host, ingress.Namespace).rules {
		if r.ingress == ingress && !isSolver(r.match) {
			own = append(own, r)
		}
	}
	return own
}

func (b *builder) routeAt(host, path string, kinds ...routing.PathType) (routing.Route, bool) {
	for _, kind := range kinds {
		if route, found := b.table.Routes[routing.Route{Host: host, Path: routing.PathMatch{Type: kind, Value: path}}.Key()]; found {
			return route, true
		}
	}
	return routing.Route{}, false
}

func (b *builder) addDerived(route routing.Route, from rule) {
	b.table.Routes[route.Key()] = route
	if s := b.site(route.Host, route.Owner); !slices.ContainsFunc(s.rules, func(r rule) bool { return r.key == route.Key() }) {
		s.rules = append(s.rules, rule{key: route.Key(), match: route.Path, ingress: from.ingress, options: from.options})
	}
}

// addRedirects adds app-root, and with compatibility the redirect from /x to a rule's /x/.
func (b *builder) addRedirects(ingress *networkingv1.Ingress, o *options) {
	if o.nginx.AppRoot == nil && !b.target.Frontend.IngressNginx {
		return
	}
	hosts := ruleHosts(ingress)
	if ingress.Namespace == b.target.Claim.Namespace {
		hosts = append(hosts, "")
	}
	slices.Sort(hosts)
	for _, host := range slices.Compact(hosts) {
		own := b.ownRules(ingress, host)
		for _, r := range own {
			bare, slashed := strings.CutSuffix(r.match.Value, "/")
			if !b.target.Frontend.IngressNginx || !slashed || bare == "" || r.match.Type == routing.PathRegex {
				continue
			}
			if _, taken := b.routeAt(host, bare, routing.PathExact, routing.PathPrefix, routing.PathBegins); !taken {
				to := routing.Template{{Text: (&url.URL{Path: r.match.Value}).EscapedPath()}, {Variable: routing.VarQueryMark}, {Variable: routing.VarQuery}}
				b.addDerived(redirecting(b.table.Routes[r.key], routing.PathMatch{Type: routing.PathExact, Value: bare}, o.nginx.RedirectTo(movedPermanently, to)), r)
			}
		}
		if o.nginx.AppRoot != nil && len(own) > 0 {
			b.addAppRoot(own[0], host)
		}
	}
}

func (b *builder) addAppRoot(r rule, host string) {
	root, taken := b.routeAt(host, "/", routing.PathExact, routing.PathPrefix)
	redirected := root.Path.Type == routing.PathExact && root.Source != sourceOf(r.ingress) &&
		slices.ContainsFunc(root.Filters, func(f routing.Filter) bool {
			return f.Redirect != nil && !f.Redirect.OnlyPlain && f.Redirect.Location.String() != r.options.nginx.AppRoot.Location.String()
		})
	if taken && redirected {
		b.report(r.ingress, fault.New(ReasonPathConflict, "app-root is ignored on host %q, whose path / is served by %s",
			host, sourceFor(r.ingress.Namespace, root.Owner, root.Source)).WithRemedy("remove one of the two").In(annotations.AppRoot))
		return
	}
	b.addDerived(redirecting(b.table.Routes[r.key], routing.PathMatch{Type: routing.PathExact, Value: "/"}, r.options.nginx.AppRoot), r)
}

// redirectPassthrough sends plain HTTP to a host that is passed through, if the annotations ask.
func (b *builder) redirectPassthrough(ingress *networkingv1.Ingress, route routing.Route, o *options) {
	passed, _ := b.passthroughOf(route.Host)
	redirect := o.nginx.HTTPSRedirect(b.place(route, o))
	if _, taken := b.routeAt(route.Host, "", routing.PathFallback); taken || redirect == nil || o.closed || passed.Source != sourceOf(ingress) {
		return
	}
	route.Path, route.Filters = routing.PathMatch{Type: routing.PathFallback}, append(slices.Clone(passed.Filters), routing.Filter{Redirect: redirect})
	b.table.Routes[route.Key()] = route
}
