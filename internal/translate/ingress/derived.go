package ingress

import (
	"cmp"
	"maps"
	"net/url"
	"slices"
	"strings"

	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/utils/ptr"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/routing"
)

const movedPermanently, permanentRedirect = 301, 308

// addCanaries joins each path to the same one of another Ingress in the namespace. A canary makes no route.
func (b *builder) addCanaries(ingress *networkingv1.Ingress, o *options) {
	rules := ingress.Spec.Rules
	if len(rules) == 0 {
		rules = []networkingv1.IngressRule{{}}
	}
	for _, r := range rules {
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
		b.report(ingress, problemf(ReasonOrphanCanary, "no Ingress in namespace %s serves path %.300q on host %q, so its canary gets no traffic; "+
			"give both the same host, path and path type", ingress.Namespace, path.Path, host))
		return
	}
	main, route := rules[i], b.table.Routes[rules[i].key]
	if at := slices.IndexFunc(route.Filters, func(f routing.Filter) bool { return f.Canary != nil }); at >= 0 {
		b.report(ingress, problemf(ReasonPathConflict, "path %.300q on host %q has the older canary %s; remove one of the two", path.Path, host, route.Filters[at].Canary.Source))
		return
	}
	closed := o.closed
	differences := o.nginx.Beside(&main.options.nginx)
	b.reportAnnotations(ingress, differences)
	for _, p := range differences {
		closed = closed || p.Closes
	}
	for key, text := range ingress.Annotations {
		if strings.HasPrefix(key, berthv1.AnnotationPrefix) && text != main.ingress.Annotations[key] {
			closed = true
			b.report(ingress, closing(problemf(ReasonInvalidAnnotation, "annotation %.100q differs from that of %s, whose annotations a canary takes, "+
				"so the canary gets no traffic; set it there, or remove it", key, route.Source)))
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

// redirecting is a route that only redirects, behind the address rules, client certificate and HTTPS redirect of another.
func redirecting(like routing.Route, path routing.PathMatch, to *routing.Redirect) routing.Route {
	route := routing.Route{Host: like.Host, Path: path, Source: like.Source, Owner: like.Owner, Backends: unguarded(like)}
	if len(like.Backends)+len(like.Filters) == 0 {
		return route // It is closed.
	}
	for _, f := range like.Filters {
		if f.SourceRanges != nil || f.DenyRanges != nil || f.ClientCertificate != nil || f.HTTPSRedirect != nil {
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
		s.rules = append(s.rules, rule{key: route.Key(), match: route.Path, start: literalStart(route.Path), ingress: from.ingress, options: from.options})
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
	if other, serves := b.otherTeamAtRoot(host, r.ingress.Namespace); serves && !taken {
		root, taken = other, true
	}
	redirected := root.Path.Type == routing.PathExact && root.Source != sourceOf(r.ingress) &&
		slices.ContainsFunc(root.Filters, func(f routing.Filter) bool {
			return f.Redirect != nil && f.Redirect.Location.String() != r.options.nginx.AppRoot.Location.String()
		})
	if taken && (root.Owner != r.ingress.Namespace || redirected) {
		b.report(r.ingress, problemf(ReasonPathConflict, "app-root is ignored on host %q, whose path / is served by %s; remove one of the two", host, root.Source))
		return
	}
	b.addDerived(redirecting(b.table.Routes[r.key], routing.PathMatch{Type: routing.PathExact, Value: "/"}, r.options.nginx.AppRoot), r)
}

// otherTeamAtRoot is another namespace's expression or default backend that serves the path /.
func (b *builder) otherTeamAtRoot(host, namespace string) (routing.Route, bool) {
	for _, other := range slices.Sorted(maps.Keys(b.sites[host])) {
		for _, r := range b.sites[host][other].rules {
			serves := r.match.Type == routing.PathFallback
			if r.match.Type == routing.PathRegex && other != namespace {
				expression, err := routing.CompilePath(r.match.Value)
				serves = err == nil && expression.MatchString("/")
			}
			if serves && other != namespace {
				return b.table.Routes[r.key], true
			}
		}
	}
	return routing.Route{}, false
}

// redirectPassthrough sends plain HTTP to a host that is passed through, if the annotations ask.
func (b *builder) redirectPassthrough(ingress *networkingv1.Ingress, route routing.Route, o *options) {
	passed, _ := b.passthroughOf(route.Host)
	redirect := o.nginx.HTTPSRedirect(b.place(route, o))
	if _, taken := b.routeAt(route.Host, "", routing.PathFallback); taken || redirect == nil || o.closed || passed.Source != sourceOf(ingress) {
		return
	}
	route.Path, route.Filters = routing.PathMatch{Type: routing.PathFallback}, append(slices.Clone(passed.Filters), routing.Filter{HTTPSRedirect: redirect})
	b.table.Routes[route.Key()] = route
}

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
		other, had := strings.CutPrefix(host, "www.")
		if !had {
			other = "www." + host
		}
		if !o.nginx.FromWWW {
			continue
		}
		if name, free := b.takeName(ingress, other, "from-to-www-redirect"); free {
			to := routing.Template{{Variable: routing.VarScheme}, {Text: "://" + host}, {Variable: routing.VarURI}}
			like := b.table.Routes[own[0].key]
			route := routing.Route{Host: name, Path: routing.PathMatch{Type: routing.PathPrefix, Value: "/"}, Source: like.Source, Owner: like.Owner, Backends: unguarded(like),
				Filters: []routing.Filter{{Redirect: &routing.Redirect{Status: permanentRedirect, Location: to}}}}
			b.table.Routes[route.Key()] = route
			added = append(added, otherName{name, host, ingress})
		}
	}
	if len(aliases) > 0 {
		b.report(ingress, problemf(ReasonInvalidAnnotation, "server-alias is ignored, since the Ingress serves no named host; give a rule a host, or remove it"))
	}
	return added
}

// takeName gives an Ingress a name that no rule has, and that no other namespace has a certificate for.
func (b *builder) takeName(ingress *networkingv1.Ingress, written, annotation string) (string, bool) {
	name, problem := parseHost(written)
	if problem != nil {
		b.report(ingress, problemf(problem.reason, "%s: %s", annotation, problem.message))
		return "", false
	}
	rival := b.firstOnHost[name]
	for _, h := range b.holds[name] {
		if rival == nil && h.ingress.Namespace != ingress.Namespace {
			rival = h.ingress
		}
	}
	switch {
	case rival == nil:
		b.occupy(name, ingress)
		return name, true
	case rival != ingress:
		b.report(ingress, problemf(ReasonHostConflict, "%s is ignored for host %s, which Ingress %s has; remove one of the two", annotation, name, nameOf(rival)))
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
