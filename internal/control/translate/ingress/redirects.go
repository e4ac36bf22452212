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

// This file adds the routes that only redirect: app-root, the redirect from /x to /x/, and the redirect to HTTPS on a
// passthrough host. Each is derived from a route of the Ingress. "Compatibility" is the claim's setting compatibility:
// IngressNginx.

// The HTTP statuses of the redirects that this package adds. The package does no I/O, so it does not import net/http.
const (
	statusMovedPermanently  = 301
	statusPermanentRedirect = 308
)

// redirectRoute returns a route that only redirects, on the host of a base route.
// The new route keeps the base route's source ranges, denylist, client certificate check and HTTPS redirect. If the base
// route is closed, so is the new route.
func redirectRoute(base routing.Route, path routing.PathMatch, redirect *routing.Redirect) routing.Route {
	route := routing.Route{Host: base.Host, Path: path, Source: base.Source, Owner: base.Owner, Backends: backendsIfUnprotected(base)}
	if isClosed(base) {
		return route
	}
	for _, filter := range base.Filters {
		checksClient := filter.SourceRanges != nil || filter.DenyRanges != nil || filter.ClientCertificate != nil
		redirectsToHTTPS := filter.Redirect != nil && filter.Redirect.OnlyPlain
		if checksClient || redirectsToHTTPS {
			route.Filters = append(route.Filters, filter)
		}
	}
	route.Filters = append(route.Filters, routing.Filter{Redirect: redirect})
	return route
}

// isClosed reports whether a route has neither backends nor filters, which is how the builder closes a route.
func isClosed(route routing.Route) bool {
	return len(route.Backends)+len(route.Filters) == 0
}

// backendsIfUnprotected returns the backends for a redirect route that is derived from the given route.
// A redirect route lacks some access rules, such as logins. So it gets no backends from a route that has any access rule.
func backendsIfUnprotected(route routing.Route) []routing.WeightedBackend {
	if slices.ContainsFunc(route.Filters, routing.Filter.IsAccessRule) {
		return nil
	}
	return route.Backends
}

// routesOf returns an Ingress's routes on a host. It leaves out the paths of ACME solvers.
func (b *builder) routesOf(ingress *networkingv1.Ingress, host string) (origins []routeOrigin) {
	for _, origin := range b.scope(host, ingress.Namespace).routes {
		if origin.ingress == ingress && !isACMESolver(origin.match) {
			origins = append(origins, origin)
		}
	}
	return origins
}

// findRoute looks in the table for a route with a host and a path. It tries each of the path types in turn.
func (b *builder) findRoute(host, path string, pathTypes ...routing.PathType) (routing.Route, bool) {
	for _, pathType := range pathTypes {
		key := routing.Route{Host: host, Path: routing.PathMatch{Type: pathType, Value: path}}.Key()
		if route, found := b.table.Routes[key]; found {
			return route, true
		}
	}
	return routing.Route{}, false
}

// addDerivedRoute adds a route that no path of an Ingress asks for, such as a redirect. It replaces any route with the same key.
// The route is recorded under the Ingress and the options of the route that it is derived from.
func (b *builder) addDerivedRoute(route routing.Route, from routeOrigin) {
	key := route.Key()
	b.table.Routes[key] = route
	scope := b.scope(route.Host, route.Owner)
	if !slices.ContainsFunc(scope.routes, func(origin routeOrigin) bool { return origin.key == key }) {
		scope.routes = append(scope.routes, routeOrigin{key: key, match: route.Path, ingress: from.ingress, options: from.options})
	}
}

// addRedirects adds an Ingress's app-root redirect on each of its hosts. With compatibility, it also adds the redirects from /x to /x/.
func (b *builder) addRedirects(ingress *networkingv1.Ingress, o *options) {
	compatible := b.target.Frontend.IngressNginx
	if o.nginx.AppRoot == nil && !compatible {
		return
	}
	hosts := ruleHosts(ingress)
	if ingress.Namespace == b.target.Claim.Namespace {
		hosts = append(hosts, "") // The claim's namespace may also have rules with no host.
	}
	slices.Sort(hosts)
	for _, host := range slices.Compact(hosts) {
		origins := b.routesOf(ingress, host)
		if compatible {
			for _, origin := range origins {
				b.addSlashRedirect(host, origin, o)
			}
		}
		if o.nginx.AppRoot != nil && len(origins) > 0 {
			b.addAppRoot(host, origins[0])
		}
	}
}

// addSlashRedirect redirects /x to a route's path /x/, as nginx does. It does nothing if /x has a route of its own.
func (b *builder) addSlashRedirect(host string, origin routeOrigin, o *options) {
	withoutSlash, endsInSlash := strings.CutSuffix(origin.match.Value, "/")
	if !endsInSlash || withoutSlash == "" || origin.match.Type == routing.PathRegex {
		return
	}
	if _, taken := b.findRoute(host, withoutSlash, routing.PathExact, routing.PathPrefix, routing.PathBegins); taken {
		return
	}
	location := routing.Template{
		{Text: (&url.URL{Path: origin.match.Value}).EscapedPath()},
		{Variable: routing.VarQueryMark},
		{Variable: routing.VarQuery},
	}
	redirect := o.nginx.RedirectTo(statusMovedPermanently, location)
	path := routing.PathMatch{Type: routing.PathExact, Value: withoutSlash}
	b.addDerivedRoute(redirectRoute(b.table.Routes[origin.key], path, redirect), origin)
}

// addAppRoot redirects a host's exact path / to an Ingress's app-root. The redirect is derived from one of the Ingress's routes.
// If another Ingress already redirects / to a different place, that redirect stays, and the conflict is reported.
func (b *builder) addAppRoot(host string, origin routeOrigin) {
	appRoot := origin.options.nginx.AppRoot
	redirectsElsewhere := func(filter routing.Filter) bool {
		return filter.Redirect != nil && !filter.Redirect.OnlyPlain && filter.Redirect.Location.String() != appRoot.Location.String()
	}
	root, taken := b.findRoute(host, "/", routing.PathExact)
	if taken && root.Source != sourceOf(origin.ingress) && slices.ContainsFunc(root.Filters, redirectsElsewhere) {
		b.report(origin.ingress, fault.New(ReasonPathConflict, "app-root is ignored on host %q, whose path / is served by %s",
			host, describeIngressTo(origin.ingress.Namespace, root.Owner, root.Source)).
			WithRemedy("remove app-root, or remove the path / from that Ingress").InPart(annotations.AppRoot))
		return
	}
	path := routing.PathMatch{Type: routing.PathExact, Value: "/"}
	b.addDerivedRoute(redirectRoute(b.table.Routes[origin.key], path, appRoot), origin)
}

// addPassthroughRedirect redirects plain HTTP to HTTPS on a host that the Ingress passes through, if its annotations ask for that.
// The redirect is the host's fallback route, and has the passthrough route's access rules.
func (b *builder) addPassthroughRedirect(ingress *networkingv1.Ingress, route routing.Route, o *options) {
	passthrough, _ := b.findPassthrough(route.Host)
	redirect := o.nginx.HTTPSRedirect(b.routeContext(route, o))
	_, hasFallback := b.findRoute(route.Host, "", routing.PathFallback)
	// Add nothing if no redirect is wanted, an access rule is broken, the host has a fallback route already, or the
	// host's passthrough is not this Ingress's.
	if redirect == nil || o.closed || hasFallback || passthrough.Source != sourceOf(ingress) {
		return
	}
	route.Path = routing.PathMatch{Type: routing.PathFallback}
	route.Filters = append(slices.Clone(passthrough.Filters), routing.Filter{Redirect: redirect})
	b.table.Routes[route.Key()] = route
}
